"""`scan`."""

from collections.abc import Callable, Sequence
from typing import Any

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_SPEC, Node, data
from gpupipe.core.text import comparable
from gpupipe.core.values import as_value, owned
from gpupipe.devices.loading import load
from gpupipe.devices.registry import get_device
from gpupipe.ops.collector import Collector
from gpupipe.ops.function import is_pure
from gpupipe.ops.unary import ReadingCursor


class Scan(Node):
    source: Node
    initial_state: Any = data()
    function: Callable[[Any, Any], Any]

    @property
    def cardinality(self) -> int:
        return self.source.cardinality

    def is_pure(self) -> bool:
        return is_pure(self.function)

    def infer_spec(self, *input_specs: Any) -> Any:
        return UNKNOWN_SPEC

    def open(self, context: Context, state: State) -> Cursor:
        return _ScanCursor(self, context, state)

    def explain(self, *input_specs: Any) -> str:
        return "per element: each needs the state that the one before left"


def accumulator(initial: Any, device: str) -> Any:
    """A copy of a user's nest of values, as a function on `device` gets them."""

    def convert(leaf: Any) -> Any:
        value = owned(as_value(leaf))
        on_device = getattr(value, "ndim", 0) and value.dtype != object
        return get_device(device).asarray(value) if on_device else comparable(value)

    return nest.map_leaves(convert, initial)


class _ScanCursor(ReadingCursor[Scan]):
    def __init__(self, node: Scan, context: Context, state: State) -> None:
        super().__init__(node, context, state, loaded=True)
        self._device = node.device
        carried = load(state["carried"]).elements()[0] if "carried" in state else node.initial_state
        self._carried = accumulator(carried, self._device)
        if any(state.get("python", ())):
            leaves, structure = nest.flatten(self._carried)
            self._carried = structure.unflatten(
                leaf.tolist() if python else leaf for leaf, python in zip(leaves, state["python"], strict=True)
            )
        self._collector = Collector(node.label, self._device)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        position = self.position
        chunk = self.next_chunk(max_rows)
        if chunk is None or chunk.error:
            return None if chunk is None else (chunk,)
        function, next_element = self.node.function, iter(chunk.arguments()).__next__

        def step() -> Any:
            result = function(self._carried, next_element())
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise SpecError("scan: the function must return a pair, (new state, element)")
            self._carried, element = result
            return element

        with get_device(self._device).active():
            return self._collector.collect(step, range(position, self.position))

    def progress(self) -> State:
        carried = Collector("the state of scan").one(self._carried)
        # These are stored as arrays, but add and promote differently.
        python = [type(leaf) in (list, bool, int, float, complex) for leaf in nest.flatten(self._carried)[0]]
        return {**super().progress(), "carried": carried, "python": python}
