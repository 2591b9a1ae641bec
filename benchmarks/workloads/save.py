"""Saving a dataset."""

from functools import partial

from benchmarks import saved_rows

TITLE = "save 3 kB rows"
GOAL = 2
CONTENDERS = saved_rows.savers(None)
prepare = partial(saved_rows.write_input, rows=100_000)
summarize = saved_rows.summarize_saved
