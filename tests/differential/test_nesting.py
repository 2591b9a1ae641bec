"""Operations over datasets of datasets."""

import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, grid, is_refused

MATRIX = np.arange(12, dtype=np.int32).reshape(4, 3)
SIZES = np.array([3, 0, 5, 1, 0, 0, 4, 2, 6])
BOTH = [False, True]


def interleaved(t, *args, **options):
    return t.slices(SIZES).enumerate().interleave(lambda i, n: t.range(10 * i, 10 * i + n), *args, **options)


def grouped(t, count=14, key=lambda x: x * x % 5, reduce=lambda key, window: window.batch(99), **options):
    return t.range(count).group_by_window(key, reduce, **options)


def chosen(t, choices, sizes=(2, 5, 3), **options):
    datasets = [t.range(10 * index, 10 * index + size) for index, size in enumerate(sizes)]
    return t.Dataset.choose_from_datasets(datasets, t.slices(np.array(choices, np.int64)), **options)


def capturing(t):
    other = t.range(5, 7)
    return t.range(3).flat_map(lambda x: other.map(lambda y: x * y))


def lifted(t, source, function, cycle):
    """A function that uses `t` is not provably pure. These use only the class, so they run on whole chunks."""
    D = t.Dataset
    rows = t.slices((MATRIX, MATRIX[:, 0]))
    if source == "windows":
        dataset, functions = (
            rows.repeat(2).window(3, 2),
            {
                "first": lambda a, b: a,
                "zip": lambda a, b: D.zip(a, b).batch(2),
                "batch": lambda a, b: a.batch(3, True),
                "cut": lambda a, b: b.skip(1).take(1).repeat(2),
            },
        )
    else:
        dataset, functions = (
            rows,
            {
                "first": lambda a, b: D.from_tensor_slices(a),
                "zip": lambda a, b: D.zip(D.from_tensor_slices(a), D.from_tensors(b).repeat(2)),
                "batch": lambda a, b: D.from_tensor_slices({"a": a}).batch(2),
                "cut": lambda a, b: D.from_tensor_slices(a).skip(1).take(1).repeat(2),
            },
        )
    return dataset.interleave(functions[function], cycle, 2) if cycle else dataset.flat_map(functions[function])


CASES = {
    **grid("lifted", lifted, source=["windows", "rows"], function=["first", "zip", "batch", "cut"], cycle=[0, 3]),
    "flat_map of ranges": lambda t: t.slices(SIZES).flat_map(lambda n: t.range(n)),
    "flat_map of slices": lambda t: t.slices(MATRIX).flat_map(t.Dataset.from_tensor_slices),
    "flat_map of a tuple": lambda t: t.slices((MATRIX, MATRIX[:, 0])).flat_map(
        lambda row, x: t.slices({"row": row}).map(lambda e: (e, x))
    ),
    "flat_map of repeats": lambda t: t.slices(SIZES).flat_map(lambda n: t.Dataset.from_tensors(n).repeat(n)),
    "flat_map of batches": lambda t: t.slices(SIZES).flat_map(lambda n: t.range(n).batch(2)),
    "flat_map, nested": lambda t: t.range(5).flat_map(lambda n: t.range(n).flat_map(lambda m: t.range(m))),
    "flat_map of an endless dataset": lambda t: t.range(3).flat_map(lambda n: t.Dataset.counter()),
    "flat_map of listed datasets": lambda t: t.slices([t.range(2), t.range(0), t.range(3)]).flat_map(lambda ds: ds),
    "flat_map of a captured dataset": capturing,
    "flat_map after errors": lambda t: t.failing(5, 2).flat_map(lambda n: t.range(n)),
    "flat_map of errors": lambda t: t.range(2).flat_map(lambda n: t.failing(3, 1)),
    **grid("interleave", lambda t, cycle, block: interleaved(t, cycle, block), cycle=[1, 2, 3, 20], block=[None, 2, 9]),
    **grid(
        "parallel interleave",
        lambda t, cycle, block, calls: interleaved(t, cycle, block, calls),
        cycle=[2, 4],
        block=[1, 3],
        calls=[-1, 2],
    ),
    "interleave of endless datasets": lambda t: t.range(5).interleave(lambda n: t.Dataset.counter(n, 10), 3, 2),
    "interleave of an endless dataset": lambda t: t.Dataset.counter().interleave(lambda n: t.range(n % 4), 3),
    "interleave of slices": lambda t: t.slices(MATRIX).interleave(t.Dataset.from_tensor_slices, 3, 2),
    "interleave of windows": lambda t: t.range(11).window(4).interleave(lambda window: window, 2),
    "interleave, ignoring errors": lambda t: t.range(2).interleave(lambda n: t.failing(3, 1), 1).ignore_errors(),
    **grid(
        "window",
        lambda t, size, shift, stride, drop: t.range(8).window(size, shift, stride, drop),
        size=[1, 3, 9],
        shift=[None, 1, 2, 5],
        stride=[1, 3],
        drop=BOTH,
    ),
    **grid("window of nothing", lambda t, drop: t.range(0).window(2, drop_remainder=drop), drop=BOTH),
    "window of an unknown count": lambda t: t.unknown(5).window(2, 1),
    "window of an endless dataset": lambda t: t.Dataset.counter().window(2, 3),
    "window of a nest": lambda t: t.slices((MATRIX, {"a": ["w", "x", "y", "z"]})).window(3, 2),
    "window, batched": lambda t: t.range(7).window(3, 1, 1, True).flat_map(lambda window: window.batch(3)),
    "window, padded": lambda t: t.sequences(1, 3, 0, 2).window(2, 1).flat_map(lambda window: window.padded_batch(2)),
    "window, reduced": lambda t: (
        t.range(7).window(3).map(lambda window: window.reduce(np.int64(0), lambda s, x: s + x))
    ),
    "window of windows": lambda t: t.range(7).window(2).window(2),
    **grid("group_by_window", lambda t, size: grouped(t, window_size=size), size=[1, 2, 3, 99]),
    "group_by_window with a size for each key": lambda t: grouped(t, window_size_func=lambda key: key + 1),
    "group_by_window flushes in order of key": lambda t: grouped(t, key=lambda x: 2 - x % 5, window_size=9),
    "group_by_window without batching": lambda t: grouped(t, reduce=lambda key, window: window, window_size=3),
    "group_by_window that uses the key": lambda t: grouped(
        t, reduce=lambda key, window: window.map(lambda x: (key, x)), window_size=2
    ),
    "group_by_window that drops windows": lambda t: grouped(
        t, reduce=lambda key, window: window.batch(4, True), window_size=4
    ),
    "group_by_window of a tuple": lambda t: t.slices((np.arange(4), MATRIX)).group_by_window(
        lambda index, row: index % 2, lambda key, window: window.batch(2), 2
    ),
    **grid(
        "choose_from_datasets",
        lambda t, choices, stop: chosen(t, choices, stop_on_empty_dataset=stop),
        choices=[[], [1, 1, 0, 2], [0, 0, 0, 1, 2], [0, 1, 2] * 6],
        stop=BOTH,
    ),
    "choose_from_datasets by default": lambda t: chosen(t, [0, 0, 0, 1]),
    "choose_from_datasets of one": lambda t: chosen(t, [0, 0], [5]),
    "choose_from_datasets ends when all have": lambda t: t.Dataset.choose_from_datasets(
        [t.range(1), t.range(3)], t.range(2).repeat(), False
    ),
    "choose_from_datasets of other sizes": lambda t: t.Dataset.choose_from_datasets(
        [t.slices(MATRIX), t.slices(MATRIX.T)], t.range(2).repeat(2)
    ),
}
REFUSED = {
    "flat_map to an array": lambda t: t.range(2).flat_map(lambda x: x),
    "interleave to an array": lambda t: t.range(2).interleave(lambda x: x, 2),
    **grid("interleave", lambda t, args: interleaved(t, *args), args=[(0,), (-2,), (2, 0), (2, 1, 0)]),
    **grid("window", lambda t, args: t.range(5).window(*args), args=[(0,), (-1,), (2, 0), (2, 1, 0)]),
    "group_by_window without a size": grouped,
    "group_by_window with two sizes": lambda t: grouped(t, window_size=2, window_size_func=lambda key: key),
    "group_by_window of size 0": lambda t: grouped(t, window_size=0),
    "group_by_window with a size of 0 for a key": lambda t: grouped(t, window_size_func=lambda key: key * 0),
    "group_by_window with a float key": lambda t: grouped(t, key=lambda x: x / 2, window_size=2),
    "group_by_window to an array": lambda t: grouped(t, reduce=lambda key, window: key, window_size=2),
    **grid("choose_from_datasets", lambda t, choices: chosen(t, choices), choices=[[3], [-1], [[0]]]),
    "choose_from_datasets of none": lambda t: chosen(t, [0], []),
    "choose_from_datasets of other dtypes": lambda t: t.Dataset.choose_from_datasets(
        [t.range(2), t.slices(MATRIX[0])], t.range(2)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees(name, oracle):
    assert_agree(CASES[name], oracle)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name, oracle):
    assert is_refused(REFUSED[name], oracle) and is_refused(REFUSED[name], GPUPIPE)
