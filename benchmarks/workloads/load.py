"""A shuffled pass over a saved dataset."""

from functools import partial

from benchmarks import saved_rows

TITLE = "load, full shuffle, batch"
GOAL = 20
CONTENDERS = saved_rows.loaders(None, shuffled=True)
prepare = partial(saved_rows.write_input, rows=100_000)
summarize = saved_rows.summarize
