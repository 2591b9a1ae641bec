"""Drawing a graph with Graphviz."""

from gpupipe.core.arrays import HOST
from gpupipe.dataset.base import DatasetBase, node_of
from gpupipe.graph.names import CONTROL, GraphNode, bare_name, named

_LONGEST_LINE = 200
# Graphviz reads both backslash escapes and HTML entities in a quoted label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(dataset: DatasetBase) -> str:
    """The graph in the DOT language. Captured datasets have dashed edges, and nodes on a GPU are filled."""
    graph = named(node_of("graph.to_dot", dataset))
    ids = {entry.name: f"n{index}" for index, entry in enumerate(graph)}
    lines = []
    for entry in graph:
        label = "\\n".join(map(_escaped, _label(entry)))
        fill = "" if entry.node.device == HOST else ", style=filled, fillcolor=palegreen"
        lines.append(f'{ids[entry.name]} [label="{label}"{fill}];')
        for reference in entry.inputs:
            style = " [style=dashed]" if reference.startswith(CONTROL) else ""
            lines.append(f"{ids[bare_name(reference)]} -> {ids[entry.name]}{style};")
    return "\n  ".join(["digraph dataset {", "node [shape=box];", *lines]) + "\n}\n"


def _label(entry: GraphNode) -> list[str]:
    lines = [entry.name, entry.op] if entry.node.name else [entry.name]
    for key, value in entry.node.parameters(without=("data",)).items():
        if isinstance(value, int | float | str) and key != "name":
            lines.append(f"{key}={value}")
        elif callable(value):
            lines.append(f"{key}={getattr(value, '__name__', type(value).__name__)}")
    return lines


def _escaped(line: str) -> str:
    if len(line) > _LONGEST_LINE:
        line = line[:_LONGEST_LINE] + "..."
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line).translate(_ESCAPES)
