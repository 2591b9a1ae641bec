"""The image operations. Each says how it changes a pass; none touches a pixel."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from gpupipe.core import random
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node
from gpupipe.core.spec import as_dtype
from gpupipe.image.geometry import MOST_CHANNELS, Pass
from gpupipe.ops.map import MapOperation

Size: TypeAlias = tuple[int | None, int | None]
_CROP_ATTEMPTS = 10


@dataclass(frozen=True)
class Step(MapOperation):
    seed: int | None = field(default=None, kw_only=True)

    name: ClassVar[str]
    is_random: ClassVar[bool] = False

    def joins(self, work: Pass) -> bool:
        """Whether adding this step to `work` gives exactly what running it afterwards would."""
        return True

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        """Add this step to `work`. Raises `SpecError` if any of the images does not suit it."""

    def result_size(self, size: Size) -> Size:
        return size

    def described(self) -> tuple[Any, ...]:
        """Plain values, which states, fingerprints and graph files can hold. `step_from` undoes it."""
        return (self.name, *(getattr(self, each.name) for each in dataclasses.fields(self) if not each.kw_only))

    def node(self, source: Node, on: Any, name: str | None) -> Node:
        from gpupipe.image.node import ImageMap

        draws = (random.Stream(self.name, self.seed),) if self.is_random else ()
        return ImageMap(source, (self.described(),), draws, on, name=name)

    def __call__(self, image: Any) -> Any:
        """For use inside a user's own function."""
        from gpupipe.image.program import apply_now

        if self.is_random:
            raise TypeError(f"{self.name} draws from its pipeline's seed; give it to dataset.map(..., on=key) itself")
        return apply_now(self, image)


@dataclass(frozen=True)
class Decode(Step):
    apply_exif_orientation: bool
    max_pixels: int
    on_gpu: bool

    name = "decode"


@dataclass(frozen=True)
class CenterCrop(Step):
    size: tuple[int, int]

    name = "center_crop"

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        spare_rows, spare_columns = _spare(self.name, work, self.size, 0)
        work.rows = work.rows.cropped(spare_rows // 2, self.size[0])
        work.columns = work.columns.cropped(spare_columns // 2, self.size[1])

    def result_size(self, size: Size) -> Size:
        return self.size


@dataclass(frozen=True)
class RandomCrop(Step):
    size: tuple[int, int]
    padding: int

    name = "random_crop"
    is_random = True

    def joins(self, work: Pass) -> bool:
        # A pass pads before it normalises.
        return not self.padding or work.affine is None

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        spare_rows, spare_columns = _spare(self.name, work, self.size, self.padding)
        top = random.below(random.derive(key, 0), positions, spare_rows + 1) - self.padding
        left = random.below(random.derive(key, 1), positions, spare_columns + 1) - self.padding
        work.rows, work.columns = work.rows.cropped(top, self.size[0]), work.columns.cropped(left, self.size[1])
        work.only_crops &= not self.padding

    def result_size(self, size: Size) -> Size:
        return self.size


def _spare(name: str, work: Pass, size: tuple[int, int], padding: int) -> tuple[Any, Any]:
    rows, columns = work.rows.size + 2 * padding - size[0], work.columns.size + 2 * padding - size[1]
    if np.any(rows < 0) or np.any(columns < 0):
        image = f"{np.min(work.rows.size)}x{np.min(work.columns.size)} image"
        padded = f" with padding {padding}" if padding else ""
        raise SpecError(
            f"{name}: a crop of {size[0]}x{size[1]} (height x width) does not fit a {image}{padded}; "
            "resize the image first, or crop less"
        )
    return rows, columns


@dataclass(frozen=True)
class RandomFlip(Step):
    vertical: bool

    name = "random_flip"
    is_random = True

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        chosen = random.uniform(key, positions) < 0.5
        if self.vertical:
            work.rows = work.rows.flipped(chosen)
        else:
            work.columns = work.columns.flipped(chosen)
        work.only_crops = False


@dataclass(frozen=True)
class Resize(Step):
    size: int | tuple[int, int]

    name = "resize"

    def joins(self, work: Pass) -> bool:
        return work.only_crops

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        if work.source.kind == "b":
            raise SpecError(f"{self.name}: cannot blend bool pixels; cast them to uint8 or float32 first")
        if not (np.all(work.rows.size) and np.all(work.columns.size)):
            raise SpecError(f"{self.name}: the image has no pixels")
        self.select(work, key, positions)
        height, width = self._scaled(work.rows.size, work.columns.size)
        work.rows, work.columns = work.rows.resized(height), work.columns.resized(width)
        work.resizes, work.only_crops = True, False

    def select(self, work: Pass, key: int, positions: np.ndarray) -> None:
        """Crop `work` to the part that is resized."""

    def result_size(self, size: Size) -> Size:
        if isinstance(self.size, int) and not all(size):
            return None, None
        return self._scaled(*size)

    def _scaled(self, height: Any, width: Any) -> tuple[Any, Any]:
        if not isinstance(self.size, int):
            return self.size
        short = np.minimum(height, width)
        return height * self.size // short, width * self.size // short


@dataclass(frozen=True)
class RandomResizedCrop(Resize):
    scale: tuple[float, float]
    ratio: tuple[float, float]

    name = "random_resized_crop"
    is_random = True

    def select(self, work: Pass, key: int, positions: np.ndarray) -> None:
        """The first of ten random boxes that fits; failing that, the largest central one of an allowed ratio."""
        height, width = work.rows.size, work.columns.size
        attempts = positions * _CROP_ATTEMPTS + np.arange(_CROP_ATTEMPTS)[:, None]
        (least, most), (narrowest, widest) = self.scale, self.ratio
        area = height * width * (least + (most - least) * random.uniform(random.derive(key, 0), attempts))
        ratio = narrowest * (widest / narrowest) ** random.uniform(random.derive(key, 1), attempts)
        heights, widths = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
        fits = (heights >= 1) & (heights <= height) & (widths >= 1) & (widths <= width)
        chosen = fits.argmax(axis=0), np.arange(len(positions))
        found = fits[chosen]
        boxes = (work.rows, heights, width / narrowest), (work.columns, widths, height * widest)
        axes = []
        for index, (axis, drawn, longest) in enumerate(boxes, start=2):
            size = np.where(found, drawn[chosen], np.minimum(np.maximum(np.rint(longest), 1), axis.size))
            size = size.astype(np.int64)
            offset = random.below(random.derive(key, index), positions, axis.size - size + 1)
            axes.append(axis.cropped(np.where(found, offset, (axis.size - size) // 2), size))
        work.rows, work.columns = axes


@dataclass(frozen=True)
class Normalize(Step):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: str

    name = "normalize"

    def joins(self, work: Pass) -> bool:
        # A wider result would change the precision that the resize works in.
        return work.affine is None and not (work.resizes and self.dtype == "float64")

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        for name, values in ("mean", self.mean), ("std", self.std):
            if len(values) not in (1, work.channels):
                raise SpecError(
                    f"normalize: {name} has {len(values)} values, but the images have {work.channels} channels; "
                    "give one value, or one for each channel"
                )
        means, deviations = (self.mean * MOST_CHANNELS)[:MOST_CHANNELS], (self.std * MOST_CHANNELS)[:MOST_CHANNELS]
        work.affine = (*means, *(1 / deviation for deviation in deviations))
        work.target, work.only_crops = as_dtype(self.dtype), False


@dataclass(frozen=True)
class ChannelsFirst(Step):
    name = "channels_first"

    def extend(self, work: Pass, key: int, positions: np.ndarray) -> None:
        work.planar = True


_KINDS: dict[str, Any] = {
    kind.name: kind
    for kind in (Decode, CenterCrop, RandomCrop, RandomFlip, Resize, RandomResizedCrop, Normalize, ChannelsFirst)
}


def step_from(described: tuple[Any, ...]) -> Step:
    name, *arguments = described
    return _KINDS[name](*arguments)
