"""A child that is forked while another thread is inside gpupipe can run its own passes."""

import os
import signal
import threading
import time

import pytest

import gpupipe as gp
from gpupipe.core import random

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def shuffled():
    return sorted(gp.Dataset.range(10).shuffle(10, seed=0))


def child_shuffles():
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(shuffled() != list(range(10)))
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def test_while_a_thread_works_out_an_order(monkeypatch):
    bits, inside, forked = random.bits, threading.Event(), threading.Event()

    def held(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return bits(*arguments)

    monkeypatch.setattr(random, "bits", held)
    thread = threading.Thread(target=shuffled)
    thread.start()
    inside.wait()
    try:
        assert child_shuffles()
    finally:
        forked.set()
        thread.join()


def test_while_a_thread_counts_a_pass():
    inside = threading.Event()

    def count():
        with random.PASS_LOCK:
            inside.set()
            time.sleep(0.1)

    threading.Thread(target=count).start()
    inside.wait()
    assert child_shuffles()
