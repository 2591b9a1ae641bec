"""One module for each workload. `benchmarks/contender.py` says what a module provides."""
