"""`cupy.RawKernel`: the real source, built with g++, and also given to NVRTC where that is installed."""

import ctypes
import functools
import re
import subprocess
from pathlib import Path

import numpy as np

from tests.cuda import nvrtc
from tests.cuda.double.arrays import ndarray, require_current
from tests.cuda.double.machine import Access, machine
from tests.cuda.double.memory import MemoryPointer
from tests.cuda.double.streams import current_queue

_HEADER = (Path(__file__).parent / "host.h").read_text()
_COMPILER = ("g++", "-std=c++17", "-x", "c++", "-w")
_FLAGS = (
    "-O1",
    "-shared",
    "-fPIC",
    "-fsanitize=alignment,null",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-Wl,-Bsymbolic",
)
_MOST_PARAMETERS = 4096


class CompileException(Exception):
    pass


def _compiler(source, *flags):
    finished = subprocess.run([*_COMPILER, *flags, "-"], input=source, capture_output=True, text=True)
    if finished.returncode:
        raise CompileException(finished.stderr)
    return finished.stdout


@functools.cache
def _library(source, options):
    assert source.isascii(), "CuPy writes the source to a file in the locale's encoding"
    if nvrtc.library() is not None:
        for architecture in nvrtc.ARCHITECTURES:
            nvrtc.compile_for(source, architecture, options)

    def build(path):
        names = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)", _compiler(source, "-E"))
        exports = "".join(f"\nEXPORT({name})" for name in names)
        _compiler(f'{_HEADER}\n#line 1 "kernel.cu"\n{source}{exports}', *_FLAGS, "-o", str(path))

    return ctypes.CDLL(str(nvrtc.cached(".so", (_HEADER, source, _FLAGS), build)))


class RawKernel:
    def __init__(self, code, name, options=(), backend="nvrtc"):
        assert isinstance(options, tuple)
        self.code, self.name, self.options = code, name, options

    def compile(self, log_stream=None):
        library = _library(self.code, self.options)
        kinds, sizes = ctypes.create_string_buffer(_MOST_PARAMETERS), (ctypes.c_int * _MOST_PARAMETERS)()
        count = library[f"describe_{self.name}"](kinds, sizes)
        self._parameters = list(zip(kinds.value.decode(), sizes[:count], strict=True))
        self._run = library[f"run_{self.name}"]

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not hasattr(self, "_run"):
            self.compile()
        (blocks,), (threads,) = grid, block
        assert type(args) is tuple and 0 < blocks < 1 << 31 and 0 < threads <= 1024
        assert len(args) == len(self._parameters), f"{self.name} takes {len(self._parameters)} arguments"
        accesses = []
        packed = b"".join(self._pack(index, value, accesses) for index, value in enumerate(args))
        guarded = [(access.block, access.block.size) for access in accesses]
        name, kernel = self.name, self._run

        def run():
            if kernel(blocks, threads, packed):
                machine.fault(f"{name} made a misaligned or null access")
            if not all(block.intact(size) for block, size in guarded):
                machine.fault(f"{name} wrote outside its buffers")

        machine.counts["launches"] += 1
        machine.launched.append(name)
        machine.enqueue(current_queue(), name, run, accesses)

    def _pack(self, index, value, accesses):
        """CuPy would pass anything at all; here the argument must fit the parameter."""
        kind, size = self._parameters[index]
        wrong = f"argument {index} of {self.name} does not fit its parameter: {value!r}"
        if kind in "rw":
            if value is None:
                return bytes(8)
            assert isinstance(value, ndarray | MemoryPointer), wrong
            pointer = value.data if isinstance(value, ndarray) else value
            require_current(pointer.device_id)
            block = pointer.mem._block
            whole = Access(block, 0, block.size, kind == "w")
            accesses.append(whole if value is pointer else value._access(kind == "w"))
            return pointer.ptr.to_bytes(8, "little")
        assert isinstance(value, np.generic | np.ndarray | int | float), wrong
        value = np.asarray(value)
        assert value.size == 1 and value.nbytes == size, wrong
        assert (kind == "f") == (value.dtype.char in "fd"), wrong
        return value.tobytes()
