"""What a file declares to be a list is a `Ragged` when batched, whatever the lengths in the batch."""

import numpy as np
import pytest

import gpupipe as gp
from tests.support import listed

ROWS = [[1], [2, 3], [4], [5]]


def test_parquet_lists(tmp_path, device):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"ids": ROWS, "n": range(4)}), tmp_path / "a.parquet")
    dataset = gp.Dataset.from_parquet(tmp_path / "a.parquet").to_device(device).map(lambda n: n + 1, on="n").batch(2)
    assert listed(dataset) == [{"ids": ROWS[:2], "n": [1, 2]}, {"ids": ROWS[2:], "n": [3, 4]}]
    assert {type(batch["ids"]) for batch in dataset} == {gp.Ragged}


def test_variable_length_features():
    tf = pytest.importorskip("tensorflow")
    features = [{"ids": {"int64_list": {"value": row}}} for row in ROWS]
    records = [tf.train.Example(features={"feature": each}).SerializeToString() for each in features]
    dataset = gp.Dataset.from_list(records).map(gp.parse_example({"ids": gp.VarLenFeature(np.int64)})).batch(2)
    assert listed(dataset) == [{"ids": ROWS[:2]}, {"ids": ROWS[2:]}]
    assert dataset.element_spec == {"ids": gp.RaggedSpec((None, None), np.int64)}
