"""The vector instructions of the CPU image kernel, written in LLVM's portable vector types.

Numba's own vectoriser gives up on interleaved channels, mirrored rows and rows of 32 pixels. Each block is compiled
for the `Format` in the type of its first argument, and works on raw addresses.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from gpupipe.image.geometry import MOST_CHANNELS, Format
from gpupipe.image.vectors import Vectors, bytes_of, scalar_type

# How much one call of `finish`, `blend_rows` and `blend_columns` does.
PIXELS, VALUES, GROUP = 16, 64, 4


class FormatType(types.Type):
    def __init__(self, format: Format) -> None:
        self.format = format
        super().__init__("image_" + "_".join(map(str, format)))


register_model(FormatType)(models.OpaqueModel)
unbox(FormatType)(lambda kind, value, boxer: NativeValue(boxer.context.get_dummy_value()))


@functools.cache
class Typed:
    """A `Format` as an argument of a kernel, which is compiled once for each."""

    def __init__(self, format: Format) -> None:
        self._numba_type_ = FormatType(format)


def _block(write: Callable[..., None]) -> Any:
    """An intrinsic `block(format, (arguments...))` whose code is `write(vectors, format, *arguments)`."""

    def declare(typing_context: Any, typed: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            write(Vectors(builder), typed.format, *cgutils.unpack_tuple(builder, values[1]))

        return types.void(typed, arguments), generate

    return intrinsic(declare)


@intrinsic
def facts(typing_context: Any, typed: Any) -> Any:
    """The fields of a `Format` as constants, with each dtype as its number of bytes."""
    format = typed.format
    numbers = (*map(bytes_of, format[:3]), format.channels, *map(int, format[4:]))
    result = types.UniTuple(types.int64, len(numbers))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, result, [context.get_constant(types.int64, each) for each in numbers])

    return result(typed), generate


@_block
def store_weight(vectors: Vectors, format: Format, address: Any, weight: Any, total: Any) -> None:
    """`weight / total`, once for each lane of a pixel."""
    builder, work = vectors.builder, scalar_type(format.work)
    share = builder.fdiv(builder.sitofp(weight, work), builder.sitofp(total, work))
    vectors.store(address, vectors.splat(share, MOST_CHANNELS))


@_block
def finish(vectors: Vectors, format: Format, source: Any, low: Any, high: Any, inside: Any, *rest: Any) -> None:
    """Pad, mirror, normalise, cast and store `count` of 16 pixels. Source pixels outside `low:high` are padding."""
    mirrored, affine, target, plane_bytes, count = rest
    builder, channels = vectors.builder, format.channels
    pixel_of = [lane // channels for lane in range(PIXELS * channels)]
    pixels = vectors.load_some(source, format.source, vectors.within(pixel_of, low, high), inside)
    backwards = [(PIXELS - 1 - pixel) * channels + lane % channels for lane, pixel in enumerate(pixel_of)]
    pixels = builder.select(mirrored, vectors.pick(pixels, backwards), pixels)
    constants = vectors.of(vectors.narrowed(each, format.work) for each in cgutils.unpack_tuple(builder, affine))
    planes: Iterable[range] = [range(len(pixel_of))]
    if format.planar:
        planes = [range(channel, len(pixel_of), channels) for channel in range(channels)]
    for lanes in planes:
        values = vectors.pick(pixels, lanes)
        if format.normalizes:
            mean = vectors.pick(constants, [lane % channels for lane in lanes])
            scale = vectors.pick(constants, [MOST_CHANNELS + lane % channels for lane in lanes])
            centred = builder.fsub(vectors.to_work(values, format.source, format.work), mean)
            values = vectors.from_work(builder.fmul(centred, scale), format.target)
        with builder.if_else(builder.icmp_signed("==", count, count.type(PIXELS)), likely=True) as (whole, part):
            with whole:
                vectors.store(target, values)
            with part:
                vectors.store_some(target, values, vectors.within([pixel_of[i] for i in lanes], count.type(0), count))
        target = builder.add(target, plane_bytes)


@_block
def blend_rows(vectors: Vectors, format: Format, source: Any, stride: Any, count: Any, *rest: Any) -> None:
    """The weighted sum of `count` of 64 values from each of `taps` rows."""
    inside, weights, weight_stride, taps, target = rest
    builder = vectors.builder
    wanted = vectors.within(range(VALUES), count.type(0), count)
    total = vectors.variable(format.work, VALUES)
    with cgutils.for_range(builder, taps) as tap:
        row = vectors.load_some(vectors.at(source, tap.index, stride), format.source, wanted, inside, clear=False)
        weight = vectors.pick(vectors.load(vectors.at(weights, tap.index, weight_stride), format.work, 1), [0] * VALUES)
        builder.store(vectors.fma(weight, vectors.to_work(row, format.source, format.work), builder.load(total)), total)
    vectors.store(target, builder.load(total))


@_block
def blend_columns(vectors: Vectors, format: Format, starts: Any, weights: Any, taps: Any, target: Any) -> None:
    """Four pixels in the source's dtype, each the weighted sum of `taps` pixels from its address in `starts`."""
    builder, lanes, size = vectors.builder, GROUP * MOST_CHANNELS, bytes_of(format.work)
    number = taps.type
    addresses = [builder.load(vectors.pointer(builder.add(starts, number(8 * i)), number)) for i in range(GROUP)]
    total = vectors.variable(format.work, lanes)
    with cgutils.for_range(builder, taps) as tap:
        places = (vectors.at(address, tap.index, number(format.channels * size)) for address in addresses)
        pixels = vectors.joined([vectors.load(place, format.work, MOST_CHANNELS) for place in places])
        weight = vectors.load(vectors.at(weights, tap.index, number(lanes * size)), format.work, lanes)
        before = builder.load(total)
        after = vectors.fma(weight, pixels, before)
        if "float" in format.source:
            # A spare tap has no weight, but may lie on a NaN.
            after = builder.select(builder.fcmp_ordered("==", weight, weight.type(None)), before, after)
        builder.store(after, total)
    used = [lane for lane in range(lanes) if lane % MOST_CHANNELS < format.channels]
    rounded = vectors.from_work(builder.load(total), format.source)
    vectors.store(target, vectors.pick(rounded, used + used[-1:] * (lanes - len(used))))
