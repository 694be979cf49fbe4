"""Calling a device for a probe, with a control that shows whether the operator works at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_hwparity.checks.operators.cases import call
from pytest_hwparity.device import Device, DeviceUnavailable
from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.rounding import round_to

# Enough for a library's vector loop, whose scalar tail may compute differently.
_COPIES = 64
# Operands that give 3 in any arithmetic. They ride along with each probe's own.
_CONTROLS = {
    "add": (2, 1),
    "multiply": (2, 1.5),
    "minimum": (4, 3),
    "multiply_add": (2, 1, 1),
    "astype": (3,),
}


class ControlFailed(Exception):
    """The operator is plainly wrong, so its results say nothing of how it rounds or flushes."""


def _without_control(name: str, got: Array) -> Array:
    if float(got[-1]) != 3:
        raise ControlFailed(f"{name} gives {float(got[-1])} where exactly 3 is right")
    return got[:-1]


class Bench:
    """A device's operators in one format, on exactly representable values."""

    def __init__(self, device: Device, fmt: Format) -> None:
        self.device, self.format = device, fmt
        self.ulp = fmt.epsilon
        self.normal = fmt.smallest_normal
        self.top_exponent = math.frexp(fmt.max)[1] - 1

    def raw(self, name: str, *operands: Array) -> Array:
        function = call(self.device, name, operands[0].dtype.name, self.format.name)
        size = len(operands[0]) + 1
        sent = (np.append(x, np.array(c, x.dtype)) for x, c in zip(operands, _CONTROLS[name], strict=True))
        got = function((size * _COPIES,), *(np.tile(operand, _COPIES) for operand in sent))
        return _without_control(name, got[:size])

    def run(self, name: str, *operands: Sequence[float]) -> list[float]:
        return _floats(self.raw(name, *(round_to(operand, self.format) for operand in operands)))

    def cast(self, values: Sequence[float]) -> list[float]:
        if self.format.bits == 64:
            raise DeviceUnavailable("no wider format to cast from")
        return _floats(
            self.raw("astype", round_to(values, "float64" if self.format.bits == 32 else "float32"))
        )

    def dots(self, rows: Any, columns: Any) -> list[float]:
        """Each row times its own column."""
        padding = [0] * (len(rows[0]) - 2)
        rows, columns = [*rows, [2, 1, *padding]], [*columns, [1, 1, *padding]]
        a, b = round_to(rows, self.format), round_to(columns, self.format).T.copy()
        got = call(self.device, "matmul", self.format.name)((len(a), len(a)), a, b)
        return _floats(_without_control("matmul", got.diagonal()))


def _floats(array: Array) -> list[float]:
    return [float(value) for value in array.astype(np.float64)]
