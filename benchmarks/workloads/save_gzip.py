"""Saving a compressed dataset."""

from benchmarks import saved_rows

TITLE = "save 3 kB rows with GZIP"
GOAL = 2
CONTENDERS = saved_rows.savers("GZIP")
prepare = saved_rows.preparing(rows=30_000)
summarize = saved_rows.summarize_saved
