"""Turning one library's batches into another's arrays, by the cheapest public route."""

import numpy as np


def to_torch(build):
    """Through DLPack, which copies nothing."""

    def converting(folder):
        import torch

        start_pass = build(folder)
        return lambda: (tuple(map(torch.from_dlpack, batch)) for batch in start_pass())

    return converting


def to_jax(build):
    """A compiled identity takes host arrays in C++, where `device_put` goes through Python for each."""

    def converting(folder):
        import jax

        start_pass, put = build(folder), jax.jit(lambda *arrays: arrays)
        return lambda: (put(*map(np.from_dlpack, batch)) for batch in start_pass())

    return converting
