"""Compiling CUDA source with the real NVRTC, which needs no GPU."""

import functools
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from gpupipe import kernels

ARCHITECTURES = ("sm_80", "sm_90")
CACHE = Path(__file__).parents[2] / ".pytest_cache" / "kernels"
# What CuPy adds to a kernel's own options.
_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


class Compiled(NamedTuple):
    ptx: str
    # The assembler's report: registers, stack frames and spills.
    log: str


def cached(suffix, key, build):
    """The path of a file that `build(path)` makes once for each `key`, safely across processes."""
    path = CACHE / (hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            build(Path(folder) / path.name)
            os.replace(Path(folder) / path.name, path)
    return path


@functools.cache
def library():
    """CuPy's binding of NVRTC, or None. Call it before the double takes CuPy's place."""
    try:
        from cupy_backends.cuda.libs import nvrtc

        nvrtc.getVersion()
    except (ImportError, RuntimeError):
        return None
    return nvrtc


def compile_for(source, architecture, options=kernels.OPTIONS):
    nvrtc = library()
    source = kernels.standalone(source)
    options = (*options, *_CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v")

    def build(path):
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            assert nvrtc.getCUBIN(program)
            path.write_text(json.dumps([nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)]))
        except nvrtc.NVRTCError:
            raise AssertionError(f"NVRTC refuses this for {architecture}:\n{nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    return Compiled(*json.loads(cached(".json", (source, options, nvrtc.getVersion()), build).read_text()))


def compile_everywhere(source):
    """{architecture: Compiled}. Skips the test where NVRTC is not installed."""
    if library() is None:
        import pytest

        pytest.skip("NVRTC is not installed")
    return {architecture: compile_for(source, architecture) for architecture in ARCHITECTURES}


def assert_only_registers(compiled):
    usage = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", compiled.log)
    assert usage and set(usage) == {"0"}, compiled.log
