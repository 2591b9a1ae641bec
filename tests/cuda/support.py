"""Stand-ins for what surrounds CuPy: another library's GPU array, and NVML."""

import sys
from types import SimpleNamespace

import pynvml


class ForeignArray:
    """A GPU array of some other library, which computes on `stream`."""

    def __init__(self, array, stream=None):
        self.array, self._stream = array, stream

    def __dlpack_device__(self):
        return 2, self.array.device.id

    def __dlpack__(self, **options):
        with self._stream or sys.modules["cupy"].cuda.Stream.null:
            return self.array.__dlpack__(**options)

    def hand_to(self, consumer):
        """What `__dlpack__` does, for the double."""
        consumer.wait_event((self._stream or type(consumer).null).record())
        return self.array[...]


def fake_nvml(newest_cuda=13000, count=2):
    """Its GPUs come in the opposite order to the double's, and the first reports no utilisation."""

    def utilization(handle):
        if handle == 0:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=37)

    answers = {
        "nvmlDeviceGetCount": lambda: count,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByPciBusId": [b"0000:3F:00.0", b"0000:40:00.0"].index,
        "nvmlDeviceGetName": lambda handle: f"Card {handle}",
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(total=100, free=70 + handle, used=30 - handle),
        "nvmlDeviceGetCudaComputeCapability": lambda handle: (9, 0),
        "nvmlDeviceGetUtilizationRates": utilization,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlSystemGetCudaDriverVersion": lambda: newest_cuda,
    }
    assert all(hasattr(pynvml, name) for name in answers)
    return SimpleNamespace(NVMLError=pynvml.NVMLError, **answers)
