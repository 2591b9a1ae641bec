"""`explain()`: the pipeline as it will run."""

from gpupipe.core.node import Node
from gpupipe.plan.rewrite import Planner
from gpupipe.plan.specs import static_spec


class Report(str):
    """Text that also reads well at the interactive prompt."""

    def __repr__(self) -> str:
        return str(self)


def explain(root: Node) -> Report:
    return Report("\n".join(_lines(Planner()(root))))


def _lines(node: Node) -> list[str]:
    lines = []
    for before in node.inputs:
        branch = _lines(before)
        lines += branch if len(node.inputs) == 1 else ["+ " + branch[0], *("| " + line for line in branch[1:])]
    note = node.explain(*map(static_spec, node.inputs))
    return [*lines, f"{node.label}: {note}" if note else node.label]
