"""CRC-32C for kernels: the processor's instruction on x86, else eight table look-ups a word."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from gpupipe.core.jit import helper
from gpupipe.devices.cpu.byte_access import byte_at, int64_at

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_ALL = 0xFFFFFFFF
IN_HARDWARE = "+crc32" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _tables() -> np.ndarray:
    """Row `k` is the effect of a byte that has `k` more after it."""
    row, rows = np.arange(256, dtype=np.uint32), []
    for _ in range(8):
        for _ in range(8):
            row = (row >> 1) ^ (row & 1) * np.uint32(_POLYNOMIAL)
        rows.append(row)
    return np.array(rows)


_TABLES = _tables()


@intrinsic
def _word_by_instruction(typing: Any, crc: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse42.crc32.64.64"), args)

    return types.int64(types.int64, types.int64), generate


@helper
def _word_by_tables(crc: int, word: int) -> int:
    word ^= crc
    crc = 0
    for index in range(8):
        crc ^= _TABLES[7 - index, (word >> 8 * index) & 255]
    return crc


_add_word = _word_by_instruction if IN_HARDWARE else _word_by_tables


@helper
def masked_crc(data: Any, at: int, stop: int) -> int:
    """The checksum of `data[at:stop]`, rotated and offset as TFRecord stores it."""
    crc = _ALL
    while at + 8 <= stop:
        crc = _add_word(crc, int64_at(data, at))
        at += 8
    while at < stop:
        crc = (crc >> 8) ^ _TABLES[0, (crc ^ byte_at(data, at)) & 255]
        at += 1
    crc ^= _ALL
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & _ALL
