"""Facts about GPUs from the driver's management library, which needs neither CuPy nor a CUDA context."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple


class Card(NamedTuple):
    model: str | None = None
    total_bytes: int | None = None
    free_bytes: int | None = None
    capability: tuple[int, int] | None = None


@functools.cache
def _library() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(question: Callable[[Any], Any]) -> Any:
    """The answer, or None: any one query may be unsupported under MIG or in a container."""
    library = _library()
    if library is None:
        return None
    try:
        return question(library)
    except library.NVMLError:
        return None


def _handle(bus_id: str) -> Any:
    # NVML numbers GPUs in its own order, and ignores CUDA_VISIBLE_DEVICES.
    return _ask(lambda nvml: nvml.nvmlDeviceGetHandleByPciBusId(bus_id.encode()))


def _describe(handle: Any) -> Card:
    if handle is None:
        return Card()
    memory = _ask(lambda nvml: nvml.nvmlDeviceGetMemoryInfo(handle))
    return Card(
        _ask(lambda nvml: nvml.nvmlDeviceGetName(handle)),
        getattr(memory, "total", None),
        getattr(memory, "free", None),
        _ask(lambda nvml: tuple(nvml.nvmlDeviceGetCudaComputeCapability(handle))),
    )


def card(bus_id: str) -> Card:
    return _describe(_handle(bus_id))


def cards() -> list[Card]:
    count = _ask(lambda nvml: nvml.nvmlDeviceGetCount()) or 0
    return [_describe(_ask(functools.partial(_handle_at, index))) for index in range(count)]


def _handle_at(index: int, nvml: Any) -> Any:
    return nvml.nvmlDeviceGetHandleByIndex(index)


def driver_version() -> str | None:
    return _ask(lambda nvml: nvml.nvmlSystemGetDriverVersion())


def newest_cuda() -> int | None:
    """The newest CUDA that the driver runs: 12040 is 12.4."""
    return _ask(lambda nvml: nvml.nvmlSystemGetCudaDriverVersion())


def sample(device_name: str) -> dict[str, int]:
    """Whichever of `memory_used_bytes`, `memory_total_bytes` and `utilization_percent` the device reports now."""
    from gpupipe.devices.cuda.probe import bus_id

    if not device_name.startswith("cuda:") or (handle := _handle(bus_id(int(device_name[5:])))) is None:
        return {}
    found: dict[str, int] = {}
    if (memory := _ask(lambda nvml: nvml.nvmlDeviceGetMemoryInfo(handle))) is not None:
        found |= {"memory_used_bytes": memory.used, "memory_total_bytes": memory.total}
    if (rates := _ask(lambda nvml: nvml.nvmlDeviceGetUtilizationRates(handle))) is not None:
        found["utilization_percent"] = rates.gpu
    return found
