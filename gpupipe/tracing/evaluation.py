"""Running a program on one chunk."""

from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, Array, device_of, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Rows, as_rows
from gpupipe.core.ragged import offsets_of
from gpupipe.core.text import text_array
from gpupipe.devices.device import Device
from gpupipe.devices.loading import load_columns
from gpupipe.devices.registry import CPU
from gpupipe.tracing import cpu, reading, steps
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Program
from gpupipe.tracing.trace import Output


class Evaluation:
    """Only reads the chunk, so that it can still run per element afterwards."""

    def __init__(self, program: Program, chunk: Chunk, device: Device, uploaded: dict[Any, Any]) -> None:
        self._program = program
        self._chunk = chunk
        self._device = device
        self._uploaded = uploaded
        self._values: dict[Expr, Any] = program.constants.copy()

    def result(self) -> Chunk | None:
        """None if some element is one that the program does not cover."""
        program, values = self._program, self._values
        self._read_columns()
        for expr in program.stored:
            if expr not in values:
                compute = self._fused if expr.op == "elementwise" else self._compute
                values[expr] = compute(expr, CPU if expr.on_host else self._device)
            if expr in program.guards and not values[expr].all():
                return None
            for finished in program.last_uses[expr]:
                del values[finished]
        structure = program.trace.structure
        columns = list(map(self._column, program.trace.outputs))
        if self._device is not CPU:
            for index, label in enumerate(nest.labels(structure)):
                if columns[index].device == HOST and not isinstance(program.trace.outputs[index], int):
                    columns[index] = self._device.admit(columns[index], label, False)
        return Chunk(structure, columns, self._chunk.rows)

    def _read_columns(self) -> None:
        pending: dict[Expr, Column] = {}
        for expr in self._program.reads:
            column = self._chunk.columns[expr.detail]
            if column.device != self._device.name:
                column = self._device.admit(column, nest.labels(self._chunk.structure)[expr.detail], False)
            column = reading.without_copy(column)
            if type(column) is not Rows:
                self._values[expr] = reading.loaded(column)
            elif expr in self._program.lazy:
                self._values[expr] = column
            else:
                pending[expr] = column
        if pending:
            self._values.update(zip(pending, map(reading.loaded, load_columns(list(pending.values()))), strict=True))

    def _compute(self, expr: Expr, device: Device) -> Any:
        match expr.op:
            case "step":
                function, settings = expr.detail
                arrays = [self._on(device, arg) for arg in expr.args]
                if function is steps.for_each_item:
                    arrays[1] = self._values[expr.args[1]]
                return function(device.xp, *arrays, *settings).astype(expr.dtype, copy=False)
            case "spans":
                return self._spans(expr)
            case "lengths":
                return reading.lengths(self._chunk.columns[expr.detail])
            case _:
                return reading.equals(self._chunk.columns[expr.detail[0]], expr.detail[1])

    def _fused(self, expr: Expr, device: Device) -> Array:
        fused = self._program.fused[expr]
        if device is CPU:
            if cpu.CpuKernel not in fused.kernels:
                fused.kernels[cpu.CpuKernel] = cpu.CpuKernel(fused)
            return fused.kernels[cpu.CpuKernel](list(map(self._values.__getitem__, fused.operands)))
        from gpupipe.tracing import cuda

        by_value = cuda.fusable(fused.result)
        operands = [
            each.detail if by_value and cuda.is_scalar(each) else self._on(device, each) for each in fused.operands
        ]
        return cuda.run(device, fused, operands)

    def _on(self, device: Device, expr: Expr) -> Any:
        value = self._values[expr]
        if device is CPU or not expr.on_host:
            return value
        if expr.op != "constant":
            return device.asarray(np.ascontiguousarray(value))
        key = device.name, expr.key
        if key not in self._uploaded:
            # A large constant is known by its address, so it has to stay alive.
            self._uploaded[key] = device.asarray(value), value
        return self._uploaded[key][0]

    def _spans(self, expr: Expr) -> Array:
        starts, lengths = (np.broadcast_to(to_host(self._values[arg]), self._chunk.rows) for arg in expr.args[:2])
        if expr.detail is None:
            extent, values = expr.args[2:]
            offsets = offsets_of(to_host(self._values[extent]))
            base: Column = Jagged(self._on(self._device, values), offsets)
            origins = offsets[:-1]
        else:
            base, ids = reading.resolved(self._chunk.columns[expr.detail])
            assert isinstance(base, Jagged)
            origins = base.spans(ids)[0]
        assert isinstance(base, Jagged)
        return self._device.pad(base, origins + starts, np.array(lengths), offsets_of(lengths), None)

    def _column(self, output: Output) -> Column:
        column: Column
        if isinstance(output, int):
            column = self._chunk.columns[output]
        elif isinstance(output, bytes) or output.op == "constant":
            one = text_array([output]) if isinstance(output, bytes) else output.detail[None]
            return Dense(one).take(np.zeros(self._chunk.rows, np.int64))
        else:
            array = self._owned(output) if output.op == "step" else self._values[output]
            extent = output.extent
            column = Jagged(array, offsets_of(to_host(self._values[extent]))) if extent else Dense(array)
        # Each use of a column that is returned twice gathers a copy of its own.
        return as_rows(column) if output in self._program.repeated else column

    def _owned(self, expr: Expr) -> Array:
        array = self._values[expr]
        if expr.detail[0] not in steps.VIEWS and array.flags.c_contiguous:
            return array
        copy = (CPU if device_of(array) == HOST else self._device).empty(array.shape, array.dtype)
        copy[...] = array
        return copy
