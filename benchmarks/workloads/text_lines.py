"""Lines of 20 to 140 letters from four files, as batches of Python `bytes`."""

import numpy as np

from benchmarks.peers import tf_record_batches

TITLE = "text lines: read, batch"
GOAL = 5
FILES, LINES_PER_FILE, BATCH = 4, 500_000, 1024


def paths(folder):
    return [str(folder / f"{index}.txt") for index in range(FILES)]


def prepare(folder):
    rng = np.random.default_rng(0)
    for path in paths(folder):
        ends = np.cumsum(rng.integers(21, 142, LINES_PER_FILE))
        letters = rng.integers(ord("a"), ord("z") + 1, ends[-1], np.uint8)
        letters[ends - 1] = ord("\n")
        letters.tofile(path)


def with_gpupipe(folder):
    import gpupipe as gp

    return gp.TextLineDataset(paths(folder)).batch(BATCH).__iter__


def with_tf_data(folder, interleaved=False):
    import tensorflow as tf

    dataset = tf_record_batches(tf.data.TextLineDataset, paths(folder), BATCH, interleaved)
    return dataset.prefetch(tf.data.AUTOTUNE).as_numpy_iterator


CONTENDERS = {
    "gpupipe": with_gpupipe,
    "tf.data": with_tf_data,
    "tf.data, files in parallel": lambda folder: with_tf_data(folder, interleaved=True),
}


def summarize(batches):
    totals = dict.fromkeys(["items", "letters", "first letters"], 0)
    for batch in batches:
        totals["items"] += len(batch)
        totals["letters"] += sum(map(len, batch))
        totals["first letters"] += sum(line[0] for line in batch)
    return totals
