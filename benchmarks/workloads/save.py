"""Saving a dataset."""

from benchmarks import saved_rows

TITLE = "save 3 kB rows"
GOAL = 2
CONTENDERS = saved_rows.savers(None)
prepare = saved_rows.preparing(rows=100_000)
summarize = saved_rows.summarize_saved
