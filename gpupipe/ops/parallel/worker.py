"""What runs in a worker process."""

import itertools
import os
import pickle
import random
import socket
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.ops.parallel.channel import Channel, mapped_frames
from gpupipe.ops.parallel.pickling import loads, portable, sendable
from gpupipe.ops.rowwise import Transform
from gpupipe.storage.fingerprint import watch

# Slow to import and safe to fork. Once a worker has needed one, later workers are born with it.
PRELOADABLE = (
    "torch",
    "torchvision",
    "PIL.Image",
    "cv2",
    "scipy",
    "sklearn",
    "pandas",
    "numba",
    "datasets",
    "transformers",
)


def work(descriptors: Sequence[int]) -> None:
    """`descriptors`: standard output and error, the job's file, then a socket and a file for each channel."""
    output, errors, job, *ends = descriptors
    os.dup2(output, 1)
    os.dup2(errors, 2)
    channels = []
    for connection, file in zip(ends[::2], ends[1::2], strict=True):
        channel = Channel(socket.socket(fileno=connection), open(file, "r+b", buffering=0), in_worker=True)  # noqa: SIM115
        channels.append(channel)
        # A child of the user's function must not hide this process's death.
        os.set_inheritable(connection, False)
        os.register_at_fork(after_in_child=channel.close)
    transform = _load(job)
    for channel in itertools.cycle(channels):
        _answer(channel, transform)


def _load(job: int) -> Transform | BaseException:
    try:
        *frames, surroundings = mapped_frames(job)
        folder, sys.path[:], sys.argv[:], environment = pickle.loads(surroundings)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        transform: Transform = loads(frames)(False)
    except Exception as error:
        error.add_note("gpupipe: a worker process could not load the function; threads need no pickling")
        return error
    # Only now, because importing the user's modules may have set a fixed seed.
    random.seed()
    np.random.seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    return transform


def _answer(channel: Channel, transform: Transform | BaseException) -> None:
    """Replies with (the results or what ends the pass, the libraries worth preloading, the files read)."""
    try:
        chunk, position, watched = channel.receive()
        if isinstance(transform, BaseException):
            raise transform
        with watch.noting(watched) as reads:
            results = list(map(sendable, transform(chunk, position)))
        _reply(channel, results, reads)
    except ConnectionError:
        sys.exit()
    except BaseException as error:
        _reply(channel, portable(error), {})


def _reply(channel: Channel, outcome: Any, reads: watch.Reads) -> None:
    # The process ends by being killed.
    sys.stdout.flush()
    sys.stderr.flush()
    channel.send((outcome, [name for name in PRELOADABLE if name in sys.modules], reads))
