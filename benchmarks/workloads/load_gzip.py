"""A pass over a compressed dataset, in order."""

from benchmarks import saved_rows

TITLE = "load with GZIP, batch"
GOAL = 2
CONTENDERS = saved_rows.loaders("GZIP", shuffled=False)
prepare = saved_rows.preparing(rows=100_000)
summarize = saved_rows.summarize
