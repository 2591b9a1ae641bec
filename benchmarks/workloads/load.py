"""A shuffled pass over a saved dataset."""

from benchmarks import saved_rows

TITLE = "load, full shuffle, batch"
GOAL = 20
CONTENDERS = saved_rows.loaders(None, shuffled=True)
prepare = saved_rows.preparing(rows=100_000)
summarize = saved_rows.summarize
