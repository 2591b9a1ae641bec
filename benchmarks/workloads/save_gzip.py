"""Saving a compressed dataset."""

from functools import partial

from benchmarks import saved_rows

TITLE = "save 3 kB rows with GZIP"
GOAL = 2
CONTENDERS = saved_rows.savers("GZIP")
prepare = partial(saved_rows.write_input, rows=30_000)
summarize = saved_rows.summarize_saved
