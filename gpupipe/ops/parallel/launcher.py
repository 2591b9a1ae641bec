"""A small process that forks the workers.

Forking the user's own process is unsafe once it has threads or CUDA, and a new interpreter for each worker is
slow. This one is started afresh, runs none of the user's code and starts no thread, so its forks are safe and quick.
"""

import gc
import importlib
import os
import selectors
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any

from gpupipe.ops.parallel.worker import PRELOADABLE, work

_MOST_DESCRIPTORS = 16


def serve(descriptor: int) -> None:
    """Each request is a flag for each of `PRELOADABLE`, with a lifeline and the descriptors for `work`.

    When a lifeline closes, as all do if the parent dies, its worker is killed and the exit code is sent back.
    """
    importlib.import_module("gpupipe.ops.random_map")  # and with it numpy.random, which every worker seeds
    requests = socket.socket(fileno=descriptor)
    selector = selectors.DefaultSelector()
    selector.register(requests, selectors.EVENT_READ)
    try:
        while True:
            for key, _ in selector.select():
                if key.fileobj is not requests:
                    selector.unregister(key.fileobj)
                    _end(key.fileobj, key.data)
                elif not _launch(requests, selector):
                    return
    finally:
        for key in selector.get_map().values():
            if key.fileobj is not requests:
                _end(key.fileobj, key.data)
        os._exit(0)


def _launch(requests: socket.socket, selector: selectors.BaseSelector) -> bool:
    flags, descriptors, _, _ = socket.recv_fds(requests, len(PRELOADABLE), _MOST_DESCRIPTORS)
    if not flags:
        return False
    for name, wanted in zip(PRELOADABLE, flags, strict=True):
        if wanted:
            with suppress(Exception):  # the worker will report it
                importlib.import_module(name)
    lifeline = socket.socket(fileno=descriptors.pop(0))
    # A collection in the worker would otherwise write to, and so copy, every page of objects that it inherits.
    gc.freeze()
    try:
        worker = os.fork()
    except OSError:
        traceback.print_exc()
        lifeline.close()
    else:
        if worker == 0:
            _become_worker(descriptors, [lifeline, *(key.fileobj for key in selector.get_map().values()), selector])
        selector.register(lifeline, selectors.EVENT_READ, worker)
    for each in descriptors:
        os.close(each)
    return True


def _become_worker(descriptors: list[int], inherited: list[Any]) -> None:
    try:
        for each in inherited:
            each.close()
        work(descriptors)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)


def _end(lifeline: Any, worker: int) -> None:
    os.kill(worker, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with lifeline, suppress(OSError):
        lifeline.sendall(str(code).encode())
