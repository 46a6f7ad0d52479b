"""Writes a traced step as portable C99, which compiles without warnings.

What does not vary along a row of cells is worked out once for the row, in double precision. The
rest works on a batch of cells at a time, in loops that a compiler vectorises.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import torch

from ncl.export.routines import Step
from ncl.kernels.compiler.dense import PACK, PRODUCT, UNPACK, channel_names, in_rounds
from ncl.kernels.compiler.trace import FUNCTIONS, Access, Operation

_IN_DOUBLE = {"where": "WHERE", **{name: name for name in FUNCTIONS}}
_IN_SINGLE = {"where": "WHERE", **{name: f"{name}f" for name in FUNCTIONS}}


class CStep:
    """The parts of one step that the template puts together."""

    def __init__(self, name: str, step: Step) -> None:
        self.name, self.step, self.program = name, step, step.program
        self._functions = _IN_SINGLE if self.program.dtype == torch.float32 else _IN_DOUBLE
        self._made_by = {name: operation for operation, name in self.program.arithmetic.items()}
        # Each channel that is unpacked, with its packed value and its place in that.
        self._channels = {
            channel: (operands[0], index)
            for name, (form, operands) in self._made_by.items()
            if form == UNPACK
            for index, channel in enumerate(channel_names(self.program, name, operands[0]))
        }
        self._varying = {*self.program.loads.values(), *self._channels}
        for name, (form, operands) in self._made_by.items():
            if form == PACK or self._varying.intersection(operands):
                self._varying.add(name)
        self.has_layers = bool(self.program.matrices)
        self._live = self._sources(step.outputs.values(), through_layers=True)

    def _sources(self, results: Iterable[str], through_layers: bool = False) -> set[str]:
        """Gives those variables, and all that vary and go into them."""
        found, waiting = set[str](), list(results)
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            found.add(name)
            if name in self._channels and through_layers:
                waiting.append(self._channels[name][0])
            elif name in self._made_by and name in self._varying:
                waiting += self._made_by[name].operands
        return found

    @cached_property
    def loads(self) -> dict[str, Access]:
        return {name: access for access, name in self.program.loads.items() if name in self._live}

    @cached_property
    def coefficients(self) -> list[str]:
        """Names what the cells read of their row's own values."""
        fixed = self._live - self._varying - self.program.matrices.keys() - self._literals.keys()
        return sorted(fixed)

    @cached_property
    def _literals(self) -> dict[str, str]:
        return {f"c{index}": repr(value) for index, value in enumerate(self.program.constants)}

    def row_lines(self) -> Iterator[str]:
        needed = set(self.coefficients)
        for name, operation in reversed(self._made_by.items()):
            if name in needed:
                needed.update(operation.operands)
        for name, (form, operands) in self._made_by.items():
            if name in needed:
                written = tuple(self._literals.get(operand, operand) for operand in operands)
                yield f"const double {name} = {Operation(form, written).written(**_IN_DOUBLE)};"
        for index, name in enumerate(self.coefficients):
            yield f"row[{index}] = (real)({name});"

    def _in_a_cell(self, name: str) -> str:
        if name in self._literals:
            return f"(real){self._literals[name]}"
        if name in self.coefficients:
            return f"r{self.coefficients.index(name)}"
        return f"{name}[k][i]" if name in self.program.widths else name

    def _value(self, operation: Operation) -> str:
        operands = tuple(map(self._in_a_cell, operation.operands))
        return Operation(operation.form, operands).written(**self._functions)

    def _sweep(self, results: dict[str, str]) -> Iterator[str]:
        """Assigns variables to places, for each cell."""
        needed = self._sources(results.values()) & self._varying
        values = {name: f"from{index}[i]" for index, name in enumerate(self.loads)}
        values |= {name: f"{packed}[{k}][i]" for name, (packed, k) in self._channels.items()}
        values |= {n: self._value(o) for n, o in self._made_by.items() if n in needed}
        yield f"INDEPENDENT for (int i = 0; i < {'BATCH' if self.has_layers else 'count'}; i++) {{"
        yield from (f"    const real {name} = {values[name]};" for name in values if name in needed)
        yield from (f"    {place} = {self._in_a_cell(name)};" for place, name in results.items())
        yield "}"

    def _layer(self, operation: Operation, name: str) -> str:
        width = self.program.widths[name]
        if operation.form != PRODUCT:
            loops = f"for (int k = 0; k < {width}; k++) for (int i = 0; i < BATCH; i++)"
            return f"{loops} {name}[k][i] = {self._value(operation)};"
        packed, matrix = operation.operands[0], self.program.matrices[operation.operands[1]]
        start, stride = self.program.start_and_stride(matrix)
        weights = f"{self.step.weights[matrix.array]} + {start}, {stride}"
        return f"multiply({name}, {width}, {packed}, {self.program.widths[packed]}, {weights});"

    def cell_lines(self) -> Iterator[str]:
        yield from (
            f"const real r{index} = row[{index}];" for index in range(len(self.coefficients))
        )
        yield from (f"const real *const from{k} = from[{k}];" for k in range(len(self.loads)))
        yield from (f"real *const to{k} = to[{k}];" for k in range(len(self.step.outputs)))
        widths = {name: width for name, width in self.program.widths.items() if name in self._live}
        yield from (f"real {name}[{width}][BATCH];" for name, width in widths.items())
        for operations in in_rounds(self.program):
            layers = {operation: name for operation, name in operations.items() if name in widths}
            packed = {
                f"{name}[{k}][i]": operand
                for (form, operands), name in layers.items()
                for k, operand in enumerate(operands if form == PACK else ())
            }
            if packed:
                yield from self._sweep(packed)
            yield from (self._layer(o, name) for o, name in layers.items() if o.form != PACK)
        stored = enumerate(self.step.outputs.values())
        yield from self._sweep({f"to{index}[i]": name for index, name in stored})
