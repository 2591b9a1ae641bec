"""Examples of 32 floats, 16 token ids and a label, from four TFRecord files, in order, in batches."""

import numpy as np

from benchmarks.peers import tf_record_batches

TITLE = "TFRecord: read, check CRCs, parse tf.Example"
GOAL = 3
FILES, RECORDS_PER_FILE, BATCH = 4, 150_000, 1024
FLOATS, TOKENS = 32, 16


def paths(folder):
    return [str(folder / f"{index}.tfrecord") for index in range(FILES)]


def prepare(folder):
    import tensorflow as tf

    rng = np.random.default_rng(0)
    for path in paths(folder):
        floats = rng.random((RECORDS_PER_FILE, FLOATS), np.float32).tolist()
        tokens = rng.integers(0, 50_000, (RECORDS_PER_FILE, TOKENS)).tolist()
        with tf.io.TFRecordWriter(path) as writer:
            for x, ids in zip(floats, tokens, strict=True):
                example = tf.train.Example()
                features = example.features.feature
                features["x"].float_list.value.extend(x)
                features["tokens"].int64_list.value.extend(ids)
                features["label"].int64_list.value.append(ids[0] % 10)
                writer.write(example.SerializeToString())


def specs(fixed):
    return {"x": fixed([FLOATS], "float32"), "tokens": fixed([TOKENS], "int64"), "label": fixed([], "int64")}


def with_gpupipe(folder, batch_first=True):
    import gpupipe as gp

    records, parse = gp.TFRecordDataset(paths(folder)), gp.parse_example(specs(gp.FixedLenFeature))
    dataset = records.batch(BATCH).map(parse) if batch_first else records.map(parse).batch(BATCH)
    return dataset.__iter__


def with_tf_data(folder, interleaved=False):
    import tensorflow as tf

    dataset = tf_record_batches(tf.data.TFRecordDataset, paths(folder), BATCH, interleaved)
    features = specs(tf.io.FixedLenFeature)
    dataset = dataset.map(lambda records: tf.io.parse_example(records, features), tf.data.AUTOTUNE)
    return dataset.prefetch(tf.data.AUTOTUNE).as_numpy_iterator


CONTENDERS = {
    "gpupipe": with_gpupipe,
    "gpupipe, parse then batch": lambda folder: with_gpupipe(folder, batch_first=False),
    "tf.data": with_tf_data,
    "tf.data, files in parallel": lambda folder: with_tf_data(folder, interleaved=True),
}


def summarize(batches):
    totals = dict.fromkeys(["items", "x", "tokens", "label"], 0.0)
    for batch in batches:
        totals["items"] += len(batch["label"])
        for name, values in batch.items():
            totals[name] += values.sum(dtype=np.float64)
    return totals
