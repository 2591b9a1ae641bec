"""Rows of a 32-float vector, four numbers and a label, from Parquet to fully shuffled batches.

Contenders decode the file once, before the passes that are timed, unless their name says otherwise.
"""

import numpy as np

TITLE = "Parquet: full shuffle, batch"
GOAL = 2
ROWS, WIDTH, BATCH = 500_000, 32, 1024


def prepare(folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(0)
    columns = {
        "vector": pa.FixedSizeListArray.from_arrays(rng.random(ROWS * WIDTH, np.float32), WIDTH),
        **{f"x{index}": rng.random(ROWS, np.float32) for index in range(4)},
        "label": rng.integers(0, 10, ROWS),
    }
    pq.write_table(pa.table(columns), folder / "rows.parquet", row_group_size=100_000)


def with_gpupipe(folder, cached=True):
    import gpupipe as gp

    rows = gp.Dataset.from_parquet(folder / "rows.parquet")
    return (rows.cache() if cached else rows).shuffle(ROWS, seed=0).batch(BATCH).__iter__


def read_arrays(folder):
    import pyarrow.parquet as pq

    table = pq.read_table(folder / "rows.parquet")
    arrays = {name: table[name].to_numpy() for name in table.column_names[1:]}
    return arrays | {"vector": table["vector"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)}


def with_data_loader(folder, cached=True):
    """Whole batches at a time, by `take` on NumPy arrays: far faster than a row at a time."""
    from torch.utils.data import DataLoader, Dataset

    class Rows(Dataset):
        def __init__(self):
            self.arrays = read_arrays(folder)

        def __getitem__(self, ids):
            return {name: array.take(ids, axis=0) for name, array in self.arrays.items()}

    rng, kept = np.random.default_rng(0), Rows() if cached else None

    def start_pass():
        batches = np.split(rng.permutation(ROWS), range(BATCH, ROWS, BATCH))
        return iter(DataLoader(kept or Rows(), batch_size=None, sampler=batches))

    return start_pass


def with_hugging_face(folder):
    import datasets

    datasets.disable_progress_bars()
    rows = datasets.Dataset.from_parquet(
        str(folder / "rows.parquet"), cache_dir=str(folder / "cache"), keep_in_memory=True
    )
    rows, rng = rows.with_format("numpy"), np.random.default_rng(0)

    def start_pass():
        return rows.shuffle(generator=rng, keep_in_memory=True).iter(BATCH)

    return start_pass


CONTENDERS = {
    "gpupipe": with_gpupipe,
    "gpupipe, decoding each pass": lambda folder: with_gpupipe(folder, cached=False),
    "PyArrow + DataLoader": with_data_loader,
    "PyArrow + DataLoader, decoding each pass": lambda folder: with_data_loader(folder, cached=False),
    "Hugging Face datasets": with_hugging_face,
}


def summarize(batches):
    totals = dict.fromkeys(["items", "sum", "sum by label"], 0.0)
    for batch in batches:
        arrays = {name: np.asarray(values, np.float64) for name, values in batch.items()}
        totals["items"] += len(arrays["label"])
        totals["sum"] += sum(values.sum() for values in arrays.values())
        totals["sum by label"] += arrays["vector"].sum(axis=1) @ arrays["label"]
    return totals
