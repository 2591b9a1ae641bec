"""The node of `distribute`."""

from importlib.util import find_spec
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import UNKNOWN_CARDINALITY, Node, tuning

DISTRIBUTED_EPOCH = "distributed_epoch"
PARALLEL_EPOCHS = "parallel_epochs"


class DataService(Node):
    source: Node
    processing_mode: str
    service: str | None = tuning(default=None)
    num_workers: int | None = tuning(default=None)

    @property
    def label(self) -> str:
        return "distribute" + (f" {self.name!r}" if self.name else "")

    @property
    def cardinality(self) -> int:
        each = self.source.cardinality
        if self.processing_mode == DISTRIBUTED_EPOCH or each <= 0:
            return each
        return UNKNOWN_CARDINALITY if self.num_workers is None else each * self.num_workers

    def signature(self) -> str:
        copies = self.num_workers if self.processing_mode == PARALLEL_EPOCHS else None
        return f"{self.op}(processing_mode={self.processing_mode!r}, num_workers={copies})"

    def explain(self, *input_specs: Any) -> str:
        return f"{self.processing_mode} on Ray at {self.service or 'this machine'}"

    def open(self, context: Context, state: State) -> Cursor:
        return _ServiceCursor(self, context, state)


class _ServiceCursor(Cursor):
    """The order may depend on the number of workers, so a restored pass keeps that, on a cluster of any size."""

    def __init__(self, node: DataService, context: Context, state: State) -> None:
        if find_spec("ray") is None:
            raise ModuleNotFoundError('distribute needs Ray: pip install ".[ray]" in the gpupipe checkout', name="ray")
        from gpupipe.distributed.cluster import connect
        from gpupipe.distributed.layout import Layout

        cluster = connect(node.service)
        self._workers: int = state.get("workers") or node.num_workers or cluster.cpus()
        layout = Layout(cluster, self._workers, context.pure)
        arrange = layout.copies if node.processing_mode == PARALLEL_EPOCHS else layout.divided
        self._input = context.open(arrange(node.source), state.get("input", {}))

    def read(self, max_rows: int) -> Chunk | None:
        return self._input.read(max_rows)

    def state(self) -> State:
        return {"workers": self._workers, "input": self._input.state()}

    def close(self) -> None:
        self._input.close()
