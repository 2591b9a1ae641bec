"""A CPU-heavy function on a local Ray: the log spectrogram of each of many short signals."""

import numpy as np

from benchmarks import on_ray

TITLE = "distribute: log spectrograms of 16 kB signals on a local Ray"
GOAL = 1
TOLERANCE = 1e-5
ROWS, SAMPLES, WINDOW, HOP = 16_384, 4096, 256, 32
summarize = on_ray.summarize


def prepare(folder):
    np.save(folder / "signals.npy", np.random.default_rng(0).standard_normal((ROWS, SAMPLES), np.float32))


def load(folder):
    return np.load(folder / "signals.npy")


def spectrograms(signals):
    window, bands = np.hanning(WINDOW).astype(np.float32), []
    for signal in signals:
        frames = np.lib.stride_tricks.sliding_window_view(signal, WINDOW)[::HOP]
        power = np.abs(np.fft.rfft(frames * window)[:, 1:]) ** 2
        bands.append(np.log1p(power.reshape(len(frames), 16, -1).sum(axis=2)))
    return np.stack(bands)


def pipeline(folder):
    return on_ray.pipeline_over(load(folder), spectrograms)


CONTENDERS = on_ray.contenders(load, spectrograms)
