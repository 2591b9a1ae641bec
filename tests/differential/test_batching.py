import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, grid, is_refused

CUBE = np.arange(42, dtype=np.int16).reshape(7, 2, 3)
WORDS = ["a", "", "bc", "é", "d", "ef", "g"]
LENGTHS = (2, 0, 5, 1, 3, 3, 7, 4, 1, 6, 2)
INPUTS = {
    "empty": lambda t: t.range(0),
    "seven": lambda t: t.range(7),
    "unknown": lambda t: t.unknown(7),
    "endless": lambda t: t.range(3).repeat(),
    "nest": lambda t: t.slices((CUBE, {"text": WORDS, "flag": CUBE[:, 0, 0] > 9})),
}
BOTH = [False, True]


def over(name, step, of=INPUTS, **arguments):
    return grid(name, lambda t, of, **choice: step(INPUTS[of](t), **choice), of=of, **arguments)


def declared(t, values, shape, dtype="int64"):
    """Elements whose spec both libraries are told."""
    return t.Dataset.from_generator(lambda: iter(values), output_signature=t.TensorSpec(shape, dtype))


def matrices(t):
    return declared(t, [np.full(shape, 7) for shape in [(1, 2), (3, 1), (0, 4), (2, 2)]], (None, None))


def labelled(t):
    return t.Dataset.zip({"tokens": t.sequences(*LENGTHS), "label": t.range(99)})


def bucketed(t, boundaries=(2, 5), sizes=(3, 2, 2), **options):
    return t.sequences(*LENGTHS).bucket_by_sequence_length(t.length, list(boundaries), list(sizes), **options)


CASES = {
    **over("batch", lambda ds, size, drop: ds.batch(size, drop), size=[1, 3, 7, 9], drop=BOTH),
    **over("batch twice", lambda ds: ds.batch(2, True).batch(2)),
    **over("parallel batch", lambda ds: ds.batch(2, num_parallel_calls=2, deterministic=True)),
    **over("padded_batch", lambda ds, drop: ds.padded_batch(3, drop_remainder=drop), drop=BOTH),
    **over("ragged_batch", lambda ds, drop: ds.ragged_batch(3, drop), drop=BOTH),
    **over("unbatch", lambda ds, drop: ds.batch(3, drop).unbatch(), drop=BOTH),
    **over("rebatch", lambda ds, size, drop: ds.batch(3).rebatch(size, drop), size=[1, 2, 5, 9, [1, 3]], drop=BOTH),
    **over(
        "rebatch of whole batches", lambda ds, size: ds.batch(4, True).rebatch(size), size=[2, 3, 8, [2, 2], [3, 1]]
    ),
    "batch of empty rows": lambda t: t.slices(np.zeros((3, 0))).batch(2),
    "batch of equal lengths": lambda t: t.sequences(2, 2, 3, 3).batch(2),
    "batch of unequal lengths": lambda t: t.sequences(2, 2, 1, 3, 4, 4).batch(2),
    **grid(
        "padded_batch",
        lambda t, shape, fill, drop: t.sequences(*LENGTHS).padded_batch(4, shape, fill, drop),
        shape=[None, [None], [-1], [8], 7],
        fill=[None, np.int64(-1)],
        drop=BOTH,
    ),
    "padded_batch of empty rows": lambda t: t.sequences(0, 0, 1).padded_batch(2),
    "padded_batch too short for one batch": lambda t: t.sequences(1, 2, 5, 1, 2, 2).padded_batch(2, [3]),
    "padded_batch of fixed shapes": lambda t: t.slices(CUBE).padded_batch(3, [4, None]),
    "padded_batch with a shape as a tuple": lambda t: t.slices(CUBE).padded_batch(3, (3, 5)),
    **grid("padded_batch of matrices", lambda t, shape: matrices(t).padded_batch(3, shape), shape=[None, [3, None]]),
    **grid(
        "padded_batch of text",
        lambda t, fill: declared(t, [["a"], ["b", "é"], []], (None,), t.text).padded_batch(3, None, fill),
        fill=[None, "<pad>"],
    ),
    "padded_batch of a dict": lambda t: labelled(t).padded_batch(4),
    "padded_batch with one fill for all": lambda t: labelled(t).padded_batch(4, padding_values=np.int64(9)),
    "padded_batch with settings for each": lambda t: labelled(t).padded_batch(
        4, {"tokens": [9], "label": []}, {"label": None, "tokens": np.int64(-2)}
    ),
    "padded_batch of a tuple": lambda t: t.Dataset.zip(t.sequences(1, 2), t.sequences(3, 1)).padded_batch(
        2, ([4], [None]), (np.int64(-1), np.int64(100))
    ),
    **grid(
        "ragged_batch", lambda t, size, drop: t.sequences(*LENGTHS).ragged_batch(size, drop), size=[1, 4], drop=BOTH
    ),
    "ragged_batch of equal lengths": lambda t: declared(t, [[1, 2], [3, 4]], (None,)).ragged_batch(2),
    "ragged_batch of a dict": lambda t: labelled(t).ragged_batch(4),
    "ragged_batch of text": lambda t: declared(t, [["a"], ["b", "é"], []], (None,), t.text).ragged_batch(2),
    "ragged_batch of vectors": lambda t: declared(t, [CUBE[:2, 0], CUBE[:5, 1]], (None, 3)).ragged_batch(2),
    "ragged_batch with int32 offsets": lambda t: t.sequences(1, 2).ragged_batch(2, row_splits_dtype="int32"),
    "unbatch of rows": lambda t: t.slices(CUBE).unbatch(),
    "unbatch twice": lambda t: t.slices(CUBE).unbatch().unbatch(),
    "unbatch of varying lengths": lambda t: t.sequences(*LENGTHS).unbatch(),
    "unbatch of empty rows": lambda t: t.slices(np.zeros((3, 0))).unbatch(),
    "rebatch of varying lengths": lambda t: t.sequences(*LENGTHS).rebatch(4),
    **grid("bucket", lambda t, drop: bucketed(t, drop_remainder=drop), drop=BOTH),
    "bucket with one bucket": lambda t: bucketed(t, [], [4]),
    "bucket with an empty bucket": lambda t: bucketed(t, [2, 5, 50], [1, 2, 3, 4]),
    "bucket with a fill": lambda t: bucketed(t, padding_values=np.int64(-1)),
    "bucket with a shape": lambda t: bucketed(t, padded_shapes=[8]),
    "bucket padded to the boundary": lambda t: bucketed(t, [2, 5, 9], [3, 2, 2, 2], pad_to_bucket_boundary=True),
    "bucket without padding": lambda t: t.sequences(1, 2, 1, 2, 2).bucket_by_sequence_length(
        t.length, [2], [2, 2], no_padding=True
    ),
    "bucket of a dict": lambda t: labelled(t).bucket_by_sequence_length(lambda e: t.length(e["tokens"]), [3], [2, 4]),
    "bucket of a tuple": lambda t: (
        t.sequences(*LENGTHS).enumerate().bucket_by_sequence_length(lambda index, tokens: t.length(tokens), [3], [2, 4])
    ),
}
REFUSED = {
    **grid(
        "size",
        lambda t, op, size: getattr(t.range(4), op)(size),
        op=["batch", "padded_batch", "ragged_batch"],
        size=[0, -1],
    ),
    "padded_batch with another rank": lambda t: t.sequences(1).padded_batch(1, [2, 2]),
    "padded_batch with a smaller shape": lambda t: t.slices(CUBE).padded_batch(1, [1, 3]),
    "padded_batch with a text fill": lambda t: t.sequences(1, 2).padded_batch(2, None, "x"),
    "padded_batch with a vector fill": lambda t: t.sequences(1, 2).padded_batch(2, None, np.arange(2)),
    "padded_batch with other keys": lambda t: labelled(t).padded_batch(1, {"tokens": [9]}),
    "padded_batch of windows": lambda t: t.range(4).window(2).padded_batch(2),
    "unbatch of scalars": lambda t: t.range(3).unbatch(),
    "unbatch of unequal lengths": lambda t: t.Dataset.from_tensors((np.arange(2), np.arange(3))).unbatch(),
    "rebatch of scalars": lambda t: t.range(3).rebatch(2),
    "rebatch of unequal lengths": lambda t: t.Dataset.from_tensors((np.arange(2), np.arange(3))).rebatch(2),
    "bucket with too few sizes": lambda t: bucketed(t, [2, 5], [1, 1]),
    "bucket past the last boundary": lambda t: bucketed(t, [1], [1, 1], pad_to_bucket_boundary=True),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees(name, oracle):
    assert_agree(CASES[name], oracle)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name, oracle):
    assert is_refused(REFUSED[name], oracle) and is_refused(REFUSED[name], GPUPIPE)
