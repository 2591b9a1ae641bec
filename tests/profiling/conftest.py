import threading
import time

import pytest


class Clock:
    """Moves only when a test says so, which makes a profile's figures exact."""

    def __init__(self):
        self.now = 0.0
        self._cpu = threading.local()

    def cpu(self):
        return getattr(self._cpu, "seconds", 0.0)

    def sleep(self, seconds):
        self.now += seconds

    def work(self, seconds):
        self._cpu.seconds = self.cpu() + seconds
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(time, "thread_time", clock.cpu)
    return clock
