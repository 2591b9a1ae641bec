"""Datasets from the user's own Python objects."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from gpupipe.core import arguments, nest
from gpupipe.core.errors import SpecError
from gpupipe.core.spec import DatasetSpec, TensorSpec
from gpupipe.core.values import as_value, owned
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.per_element import parallel_options
from gpupipe.sources.generator import Generator
from gpupipe.sources.indexed import Fetch
from gpupipe.sources.range import Range


class External(DatasetBase):
    @classmethod
    def from_generator(
        cls,
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] | None = None,
        output_signature: Any = None,
        finalize: Callable[[], Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """The elements of `generator(*args)`, which is called anew for each pass.

        `finalize()` runs once for each such call, when its elements end or are no longer wanted.
        """
        if not callable(generator):
            raise TypeError(
                f"from_generator: generator must be callable, not {type(generator).__name__}; "
                "pass the function itself, so that each pass can call it"
            )
        if finalize is not None:
            arguments.function("from_generator", "finalize", finalize)
        signature = _signature(output_types, output_shapes, output_signature)
        return cls._of(Generator(generator, signature, _generator_arguments(args), finalize, name=name))

    @classmethod
    def from_source(
        cls, source: Any, num_parallel_calls: int | None = None, name: str | None = None, *, processes: bool = False
    ) -> Self:
        """`source[0]`, `source[1]`, and so on, such as a PyTorch or Hugging Face dataset's elements.

        A `shuffle`, `shard` or `skip` that follows picks indices, and only those are fetched.
        """
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise TypeError(
                f"from_source needs an object with __len__ and __getitem__, not {type(source).__name__}; "
                "use from_generator for one that can only be iterated"
            )
        options, length = parallel_options("from_source", num_parallel_calls, processes), len(source)
        return cls._of(Fetch(Range(0, length, 1), source, length, name=name, **options))


def _generator_arguments(args: Any) -> tuple[Any, ...]:
    if isinstance(args, str | bytes) or not (args is None or isinstance(args, Iterable)):
        raise TypeError(f"from_generator: args must be a tuple of arguments, such as ({args!r},)")
    try:
        return () if args is None else tuple(owned(as_value(arg)) for arg in args)
    except SpecError as error:
        raise SpecError(f"from_generator: args: {error}, or let the generator capture it") from None


def _signature(types: Any, shapes: Any, signature: Any) -> Any:
    if signature is not None:
        if types is not None or shapes is not None:
            raise TypeError("from_generator: give output_signature, or output_types and output_shapes, not both")
        for spec in nest.flatten(signature)[0]:
            if not isinstance(spec, TensorSpec | DatasetSpec):
                raise TypeError(
                    f"from_generator: output_signature must be a gp.TensorSpec, or tuples and dicts of them, not {spec}"
                )
        return signature
    if types is None:
        raise TypeError("from_generator needs output_signature, such as gp.TensorSpec((), np.int64), or output_types")
    if isinstance(types, list):  # as tf.data does, one type for each component
        types, shapes = tuple(types), tuple(shapes) if isinstance(shapes, list) else shapes
    dtypes, structure = nest.flatten(types)
    try:
        sizes = [None] * len(dtypes) if shapes is None else structure.flatten_up_to(shapes)
    except ValueError:
        raise TypeError(f"from_generator: output_shapes {shapes} is not arranged as output_types {types}") from None
    return structure.unflatten(map(TensorSpec, sizes, dtypes))
