import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_same

tf = pytest.importorskip("tensorflow")


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_that_tensorflow_wrote(tmp_path, compression):
    rng, path, train = np.random.default_rng(0), str(tmp_path / "data"), tf.train
    with tf.io.TFRecordWriter(path, compression) as writer:
        for row in range(300):
            features = {
                "x": train.Feature(float_list=train.FloatList(value=rng.normal(size=40))),
                "ids": train.Feature(
                    int64_list=train.Int64List(value=rng.integers(-(2**63), 2**63, row % 5) >> row % 64)
                ),
                "raw": train.Feature(bytes_list=train.BytesList(value=[rng.bytes(row * 5)])),
                "y": train.Feature(int64_list=train.Int64List(value=[row])) if row % 2 else train.Feature(),
            }
            writer.write(train.Example(features=train.Features(feature=features)).SerializeToString())

    def specs(module, text):
        fixed = {"x": ((5, 8), "float32"), "raw": ((), text), "y": ((), "int64", -1)}
        return {name: module.FixedLenFeature(*args) for name, args in fixed.items()} | {
            "ids": module.VarLenFeature("int64")
        }

    ours, theirs = gp.TFRecordDataset(path, compression), tf.data.TFRecordDataset(path, compression)
    assert list(ours) == list(theirs.as_numpy_iterator())
    for found, batch in zip(ours.batch(64).map(gp.parse_example(specs(gp, bytes))), theirs.batch(64), strict=True):
        expected = tf.io.parse_example(batch, specs(tf.io, tf.string))
        assert found.pop("ids").to_list() == tf.RaggedTensor.from_sparse(expected.pop("ids")).to_list()
        assert_same(found, {name: value.numpy() for name, value in expected.items()})


@pytest.mark.parametrize("reads", [None, 1, 2, 3, 5, 20])
def test_the_order_of_parallel_reads(tmp_path, reads):
    paths = []
    for index, count in enumerate([7, 0, 30, 1, 0, 0, 12, 12, 25, 2]):
        paths.append(str(tmp_path / str(index)))
        (tmp_path / str(index)).write_bytes(b"".join(b"%d-%02d\r\n" % (index, line) for line in range(count)))
    for name, args in [("TextLineDataset", ()), ("FixedLengthRecordDataset", (6,))]:
        expected = list(getattr(tf.data, name)(paths, *args, num_parallel_reads=reads).as_numpy_iterator())
        ours = getattr(gp, name)(paths, *args, num_parallel_reads=reads)
        assert list(ours) == expected
        assert [line for batch in ours.batch(7) for line in batch] == expected
