from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, described, grid, is_refused

Pair = namedtuple("Pair", "left right")
DTYPES = [
    *["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"],
    "float16",
    "float32",
    "float64",
    "complex64",
]
MATRIX = np.arange(12).reshape(4, 3)
NESTS = {
    "matrix": MATRIX,
    "strided": MATRIX.T[::-1],
    "no rows": np.zeros((0, 2), np.float32),
    "empty rows": np.zeros((2, 0), np.int32),
    "one tuple": (MATRIX,),
    "nested": (MATRIX, {"b": MATRIX[:, 0], "a": Pair(MATRIX / 2, (MATRIX > 3,))}),
    "text": ["a", "", "é\0"],
    "bytes matrix": [[b"a", b"\xff"], [b"", b"bc"]],
    "bools": [True, False],
    "bfloat16": MATRIX.astype(ml_dtypes.bfloat16),
    **{dtype: MATRIX.astype(dtype) for dtype in DTYPES},
}


def generated(t, values, spec):
    return t.Dataset.from_generator(lambda: iter(values), output_signature=spec)


CASES = {
    **grid(
        "range",
        lambda t, args: t.range(*args),
        args=[
            (0,),
            (5,),
            (-3,),
            (2, 5),
            (5, 2),
            (2, 11, 3),
            (10, 2, -3),
            (2, 10, -1),
            (-2, -9, -2),
            (2**62, 2**62 + 2),
        ],
    ),
    **grid(
        "range", lambda t, dtype: t.range(1, 6, 2, output_type=dtype), dtype=["int32", "uint8", "float32", "float64"]
    ),
    **grid("counter", lambda t, start, step: t.Dataset.counter(start, step), start=[0, -4], step=[1, -3, 0]),
    "counter of int32": lambda t: t.Dataset.counter(dtype="int32"),
    **grid("from_tensor_slices", lambda t, nest: t.slices(NESTS[nest]), nest=NESTS),
    **grid("from_tensors", lambda t, nest: t.Dataset.from_tensors(NESTS[nest]), nest=NESTS),
    **grid("from_tensors", lambda t, value: t.Dataset.from_tensors(value), value=[np.int8(3), "é", True]),
    "slices of datasets": lambda t: t.slices([t.range(2), t.range(3)]),
    "generator of scalars": lambda t: generated(t, [1, 2, 3], t.TensorSpec((), "int16")),
    "generator of nothing": lambda t: generated(t, [], t.TensorSpec((2,), "float32")),
    "generator of rows": lambda t: generated(t, [[1], [], [2, 3]], t.TensorSpec((None,), "int64")),
    "generator of any rank": lambda t: generated(t, [1, [2, 3], [[4]]], t.TensorSpec(None, "int64")),
    "generator of text": lambda t: generated(t, ["é", b"b"], t.TensorSpec((), t.text)),
    "generator of nests": lambda t: generated(
        t, [(1, {"a": [0.5]})] * 2, (t.TensorSpec((), "int32"), {"a": t.TensorSpec((1,), "float32")})
    ),
    "generator with a bad shape": lambda t: generated(t, [[1], [2, 3], [4]], t.TensorSpec((1,), "int64")),
    "generator with a bad type": lambda t: generated(t, [1, "x", 3], t.TensorSpec((), "int64")),
    "generator, repeated": lambda t: generated(t, [1, 2], t.TensorSpec((), "int64")).repeat(2).batch(3),
    "generator with output_types": lambda t: t.Dataset.from_generator(lambda: [1, [2, 3]], "int64"),
    "generator with output_shapes": lambda t: t.Dataset.from_generator(
        lambda: [(1, [2, 3])], ("int64", "float32"), ([], [None])
    ),
    "generator with args": lambda t: t.Dataset.from_generator(
        lambda n, text: [text] * n, args=(2, "é"), output_signature=t.TensorSpec((), t.text)
    ),
}
REFUSED = {
    "range without arguments": lambda t: t.range(),
    "range with four arguments": lambda t: t.range(1, 2, 3, 4),
    "range with step 0": lambda t: t.range(1, 5, 0),
    "slices of a scalar": lambda t: t.slices(np.int64(1)),
    "slices of nothing": lambda t: t.slices(()),
    "slices of unequal lengths": lambda t: t.slices((np.arange(2), np.arange(3))),
    "slices of a ragged list": lambda t: t.slices([[1], [2, 3]]),
    "slices of text and numbers": lambda t: t.slices(["a", 1]),
    "generator without types": lambda t: t.Dataset.from_generator(lambda: [1]),
    "generator that is not callable": lambda t: t.Dataset.from_generator(iter([1]), "int64"),
    "generator with types and a signature": lambda t: t.Dataset.from_generator(
        lambda: [1], "int64", output_signature=t.TensorSpec((), "int64")
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees(name, oracle):
    assert_agree(CASES[name], oracle)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name, oracle):
    assert is_refused(REFUSED[name], oracle) and is_refused(REFUSED[name], GPUPIPE)


def test_from_list(tf):
    values = [(np.int32(n), {"a": np.arange(2.0) + n, "b": "x" * n}) for n in range(3)]
    ours, theirs = GPUPIPE.Dataset.from_list(values), tf.data.experimental.from_list(values)
    assert list(map(described, ours)) == list(map(described, theirs))
    assert len(ours) == len(theirs)
