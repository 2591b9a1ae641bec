"""A CPU-heavy function on a local Ray: the log spectrogram of each of many short signals."""

import numpy as np

from benchmarks import on_ray
from benchmarks.arrays import preparing

TITLE = "distribute: log spectrograms of 16 kB signals on a local Ray"
GOAL = 1
TOLERANCE = 1e-5
ROWS, SAMPLES, WINDOW, HOP = 16_384, 4096, 256, 32
summarize = on_ray.summarize


@preparing
def prepare(rng):
    return [rng.standard_normal((ROWS, SAMPLES), np.float32)]


def spectrograms(signals):
    window, bands = np.hanning(WINDOW).astype(np.float32), []
    for signal in signals:
        frames = np.lib.stride_tricks.sliding_window_view(signal, WINDOW)[::HOP]
        power = np.abs(np.fft.rfft(frames * window)[:, 1:]) ** 2
        bands.append(np.log1p(power.reshape(len(frames), 16, -1).sum(axis=2)))
    return np.stack(bands)


CONTENDERS = on_ray.contenders(spectrograms)
