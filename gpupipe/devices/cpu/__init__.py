"""The CPU back end: NumPy, Numba and a thread pool."""
