"""Running one pipeline through gpupipe and through tf.data.

A case is a function of a `Library`. Two differences are allowed everywhere, as long as what gpupipe says is true:
it may know a cardinality, or a size in a spec, that tf.data does not.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import gpupipe as gp

MOST_ELEMENTS = 120
FAILED = "failed"


class Leaf(NamedTuple):
    dtype: str
    shape: tuple | None
    values: Any = None


@dataclass
class Library:
    """What a case may use. Operators, indexing and NumPy arrays work in both as they are."""

    Dataset: type
    TensorSpec: type
    text: Any
    cast: Any
    fill: Any
    arange: Any
    length: Any
    sum: Any
    # `checked(x, ok)` is `x`, or an error if `ok` is false.
    checked: Any
    # The module itself.
    root: Any

    @classmethod
    def of_gpupipe(cls):
        def checked(value, ok):
            if not ok:
                raise ArithmeticError(value)
            return value

        return cls(
            gp.Dataset,
            gp.TensorSpec,
            bytes,
            lambda x, dtype: x.astype(dtype),
            np.full,
            np.arange,
            len,
            np.sum,
            checked,
            gp,
        )

    @classmethod
    def of_tensorflow(cls, tf):
        def checked(value, ok):
            with tf.control_dependencies([tf.debugging.Assert(ok, ["bad element"])]):
                return tf.identity(value)

        def length(value):
            return tf.shape(value)[0]

        return cls(
            tf.data.Dataset, tf.TensorSpec, tf.string, tf.cast, tf.fill, tf.range, length, tf.reduce_sum, checked, tf
        )

    def range(self, *args, **kwargs):
        return self.Dataset.range(*args, **kwargs)

    def slices(self, tensors):
        return self.Dataset.from_tensor_slices(tensors)

    def assert_cardinality(self, dataset, count):
        if self.root is gp:
            return dataset.assert_cardinality(count)
        return dataset.apply(self.root.data.experimental.assert_cardinality(count))

    def unknown(self, count):
        """`range(count)`, with an unknown cardinality."""
        return self.range(count).filter(lambda x: x >= 0)

    def failing(self, count, *bad):
        """`range(count)`, with an error in place of each of `bad`."""
        ok = np.isin(np.arange(count), bad, invert=True)
        return self.slices((np.arange(count), ok)).map(self.checked)

    def sequences(self, *lengths):
        """Element i is `lengths[i]` copies of i + 1."""
        return self.slices((np.array(lengths), np.arange(1, len(lengths) + 1))).map(lambda n, x: self.fill([n], x))


GPUPIPE = Library.of_gpupipe()


def _map_nest(leaf, value):
    """With the kind of each tuple spelled out, since a named tuple equals a plain one."""
    if isinstance(value, dict):
        return {key: _map_nest(leaf, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [type(value).__name__, *(_map_nest(leaf, part) for part in value)]
    return leaf(value)


def _dtype_name(dtype):
    dtype = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
    return "text" if dtype.kind in "OS" else dtype.name


def described(element):
    """An element of either library as plain data: structure, dtypes, shapes and values."""

    def leaf(value):
        if hasattr(value, "element_spec"):
            return Leaf("dataset", None, [described(each) for each in value])
        if hasattr(value, "to_list"):
            return Leaf(f"ragged {_dtype_name(value.dtype)}", None, value.to_list())
        value = value.numpy() if hasattr(value, "numpy") else value
        array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
        return Leaf(_dtype_name(array.dtype), array.shape, array.tolist())

    return _map_nest(leaf, element)


def described_spec(element_spec):
    def leaf(spec):
        if hasattr(spec, "element_spec"):
            return Leaf("dataset", None, described_spec(spec.element_spec))
        shape = None if spec.shape is None or getattr(spec.shape, "rank", 0) is None else tuple(spec.shape)
        return Leaf(("ragged " if "Ragged" in type(spec).__name__ else "") + _dtype_name(spec.dtype), shape)

    return _map_nest(leaf, element_spec)


def covers(spec, other):
    """Whether a described spec allows `other`, which is a described spec or element."""
    if isinstance(spec, Leaf):
        if not isinstance(other, Leaf) or spec.dtype != other.dtype:
            return False
        if spec.dtype == "dataset":
            is_spec = not isinstance(other.values, list) or (other.values and isinstance(other.values[0], str))
            return all(covers(spec.values, each) for each in ([other.values] if is_spec else other.values))
        if spec.shape is None or (other.shape is None and other.values is not None):
            return True
        same_rank = other.shape is not None and len(spec.shape) == len(other.shape)
        return same_rank and all(ours in (None, theirs) for ours, theirs in zip(spec.shape, other.shape, strict=True))
    if isinstance(spec, dict):
        return isinstance(other, dict) and spec.keys() == other.keys() and all(covers(spec[k], other[k]) for k in spec)
    if isinstance(spec, list):
        return isinstance(other, list) and len(spec) == len(other) and all(map(covers, spec, other))
    return spec == other


def elements(dataset, limit=MOST_ELEMENTS):
    """One pass, with `FAILED` in place of each error."""
    iterator, seen = iter(dataset), []
    for _ in itertools.repeat(None, limit):
        try:
            element = next(iterator)
        except StopIteration:
            break
        except Exception:
            seen.append(FAILED)
            if seen[-5:] == [FAILED] * 5:
                break
        else:
            seen.append(described(element))
    return seen


def built(case, library):
    if library is GPUPIPE:
        return case(library)
    # AutoGraph would take most of the time, and no case needs it.
    return library.root.autograph.experimental.do_not_convert(lambda: case(library))()


def assert_agree(case, oracle, *, ordered=True, spec=True):
    ours, theirs = built(case, GPUPIPE), built(case, oracle)
    found, expected = elements(ours), elements(theirs)
    assert (found == expected) if ordered else (sorted(found, key=repr) == sorted(expected, key=repr)), (
        found,
        expected,
    )
    count, expected_count = ours.cardinality(), int(theirs.cardinality())
    if count != expected_count:
        assert expected_count == gp.UNKNOWN_CARDINALITY, f"cardinality {count}, not {expected_count}"
        assert len(found) == (MOST_ELEMENTS if count == gp.INFINITE_CARDINALITY else min(count, MOST_ELEMENTS))
    if spec:
        our_spec, their_spec = described_spec(ours.element_spec), described_spec(theirs.element_spec)
        assert covers(their_spec, our_spec), f"element_spec {our_spec}, not {their_spec}"
        assert all(covers(our_spec, each) for each in found if each != FAILED), f"element_spec {our_spec} is untrue"


def is_refused(case, library):
    """Whether building the pipeline raises, or else its first element does."""
    try:
        next(iter(built(case, library)), None)
    except Exception as error:
        # Else a misspelt case would pass.
        return library is not GPUPIPE or not isinstance(error, AttributeError | NameError)
    return False


def grid(name, case, **arguments):
    """`case(library, **choice)` for every combination of the arguments, by name."""
    choices = (dict(zip(arguments, values, strict=True)) for values in itertools.product(*arguments.values()))
    return {
        f"{name}({', '.join(f'{key}={value}' for key, value in choice.items())})": (
            lambda library, choice=choice: case(library, **choice)
        )
        for choice in choices
    }
