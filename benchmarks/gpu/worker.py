"""One measurement, in a process of its own."""

import json
import sys
from pathlib import Path

from benchmarks.gpu import limits, workloads
from gpupipe.devices.registry import get_device


def measure(scale: float, name: str, contender: str | None = None) -> dict:
    if contender is None:
        return {"rows": limits.MEASURES[name](scale)}
    return workloads.measure(name, contender, scale, "cuda", get_device("cuda").cuda.runtime.deviceSynchronize)


if __name__ == "__main__":
    output, scale, *what = sys.argv[1:]
    Path(output).write_text(json.dumps(measure(float(scale), *what)))
