"""`cupy.cuda`'s devices, streams and events."""

import itertools

from tests.cuda.double.machine import machine

_pointers = itertools.count(0x1000, 0x10)
_queues = {}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        names = {2: "MemoryAllocation", 35: "InsufficientDriver", 100: "NoDevice", 101: "InvalidDevice"}
        super().__init__(f"cudaError{names.get(status, status)}")


def getDevice():
    return machine.thread.device


def setDevice(device):
    if not 0 <= device < machine.device_count:
        raise CUDARuntimeError(101)
    machine.thread.device = device


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        machine.thread.devices.append(getDevice())
        return self.use()

    def __exit__(self, *args):
        setDevice(machine.thread.devices.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        machine.synchronize(machine.everything(self.id))


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._device, self._clock, self._timed = getDevice(), {}, not disable_timing

    @property
    def done(self):
        return machine.reached(self._clock)

    def record(self, stream=None):
        queue = (stream or get_current_stream())._queue
        if queue.device != self._device:
            raise CUDARuntimeError(400)
        self._clock = machine.position(queue)

    def synchronize(self):
        machine.synchronize(self._clock)


def get_elapsed_time(start_event, end_event):
    """A millisecond for each operation between the two, and never none."""
    assert start_event._timed and end_event._timed and start_event.done and end_event.done
    return 0.5 + sum(end_event._clock.values()) - sum(start_event._clock.values())


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr, self.device_id = (0, -1) if null else (next(_pointers), getDevice())
        if not null:
            _queues[self.ptr] = machine.new_queue(blocking=not non_blocking)

    @classmethod
    def from_external(cls, obj):
        stream = cls(null=True)
        version, stream.ptr = obj.__cuda_stream__()
        assert version == 0 and type(stream.ptr) is int
        return stream

    @property
    def _queue(self):
        return machine.legacy[getDevice()] if self.ptr in (0, 1) else _queues[self.ptr]

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        previous = getDevice(), get_current_stream()
        self.use()
        machine.thread.entered.append(previous)
        return self

    def __exit__(self, *args):
        device, stream = machine.thread.entered.pop()
        machine.thread.streams[device] = stream

    def use(self):
        if self.device_id not in (-1, getDevice()):
            raise RuntimeError("the stream belongs to another device than the current one")
        machine.thread.streams[getDevice()] = self
        return self

    @property
    def done(self):
        return machine.reached(self._queue.clock)

    def synchronize(self):
        machine.synchronize(machine.position(self._queue))

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        machine.wait(self._queue, event._clock)


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return machine.thread.streams.get(getDevice() if device_id == -1 else device_id, Stream.null)


def current_queue():
    return get_current_stream()._queue
