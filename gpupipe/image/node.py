"""The node of one image operation, or of several that the planner has joined."""

from functools import partial
from typing import Any

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node
from gpupipe.core.random import Stream
from gpupipe.image.checks import result_spec
from gpupipe.image.inputs import count_images
from gpupipe.image.program import Program
from gpupipe.image.steps import ChannelsFirst, Decode, step_from
from gpupipe.ops.fusable import Fusable
from gpupipe.ops.rowwise import Transform, on_component


class ImageMap(Fusable):
    # Each is a `Step.described()`.
    steps: tuple[tuple[Any, ...], ...]
    # One for each random step, in order.
    draws: tuple[Stream, ...] = ()
    on: Any = None

    def __post_init__(self) -> None:
        if (before := self._before()) and before.steps[-1][0] == ChannelsFirst.name:
            raise SpecError(f"{self.label} takes HWC images, but it follows channels_first; put channels_first last")

    @property
    def label(self) -> str:
        return " + ".join(step[0] for step in self.steps) + (f" {self.name!r}" if self.name else "")

    @property
    def decodes(self) -> bool:
        return self.steps[0][0] == Decode.name

    def _before(self) -> "ImageMap | None":
        return self.source if isinstance(self.source, ImageMap) and self.source.on == self.on else None

    def fused(self) -> Node:
        before = self._before()
        if before is None or self.decodes:
            return self
        steps, draws = before.steps + self.steps, before.draws + self.draws
        return ImageMap(before.source, steps, draws, self.on, name=self.name or before.name)

    def can_run_later(self) -> bool:
        return not self.draws

    def transform(self, context: Context) -> Transform:
        steps, keys = list(map(step_from, self.steps)), map(context.key, self.draws)
        keyed = [(step, next(keys) if step.is_random else 0) for step in steps]
        # A profile must find the work in this step.
        program = Program(keyed, partial(context.positions, self), self.device, self.label, context.observe is None)
        return on_component(self.on, program)

    def samples(self, chunk: Chunk) -> int:
        try:
            return count_images(chunk if self.on is None else chunk.component(self.on), self.decodes)
        except SpecError:  # the transform reports it
            return chunk.rows

    def infer_spec(self, *input_specs: Any) -> Any:
        (spec,) = input_specs
        result = spec if self.on is None else nest.component(spec, self.on)
        for step in self.steps:
            result = result_spec(step_from(step), result)
        return result if self.on is None else nest.with_component(spec, self.on, result)

    def explain(self, *input_specs: Any) -> str:
        return "decoded on all cores, straight into the image kernel" if self.decodes else "fused with the gather"
