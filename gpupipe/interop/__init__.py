"""Loaders for PyTorch and JAX. Each framework is imported only when its loader is asked for."""
