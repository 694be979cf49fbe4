"""Probes that tell how a device's arithmetic works. Each possible answer predicts exact bits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_hwparity.checks.fingerprint import elementwise, matmul
from pytest_hwparity.checks.fingerprint.bench import Bench, ControlFailed
from pytest_hwparity.device import Device, DeviceUnavailable
from pytest_hwparity.numerics.formats import FORMATS

PROBES: dict[str, Callable[[Bench], str]] = {
    "subnormal_inputs": elementwise.subnormal_inputs,
    "subnormal_outputs": elementwise.subnormal_outputs,
    "rounding": elementwise.add_rounding,
    "multiply_add": elementwise.multiply_add,
    "nan": elementwise.nan_arithmetic,
    "nan_payload": elementwise.nan_payload,
    "nan_in_minimum": elementwise.nan_minimum,
    "signed_zero": elementwise.signed_zero,
    "overflow": elementwise.overflow,
    "cast_rounding": elementwise.cast_rounding,
    "cast_subnormals": elementwise.cast_subnormals,
    "cast_nan": elementwise.cast_nan,
    "cast_signed_zero": elementwise.cast_zero,
    "cast_overflow": elementwise.cast_overflow,
    "matmul_inputs": matmul.inputs,
    "matmul_products": matmul.products,
    "matmul_accumulator": matmul.accumulator,
}


@dataclass(frozen=True)
class Probe:
    name: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}-{self.dtype}"

    def __call__(self, device: Device, alive: Callable[[], None] = lambda: None) -> dict[str, str]:
        try:
            with np.errstate(all="ignore"):
                return self.row(PROBES[self.name](Bench(device, FORMATS[self.dtype])))
        except DeviceUnavailable as reason:
            return self.row("unsupported", reason=str(reason))
        except ControlFailed as failure:
            return self.row(f"other: {failure}")

    def row(self, answer: str, **details: str) -> dict[str, str]:
        return {"probe": self.name, "dtype": self.dtype, "answer": answer, **details}
