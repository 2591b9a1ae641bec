"""The tests, the sanitiser and the benchmarks that need a real GPU."""
