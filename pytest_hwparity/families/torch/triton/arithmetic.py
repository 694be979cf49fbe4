"""The interpreter's numbers, where they differ from a GPU's.

Triton holds bfloat16 and float8 as unsigned integers, and computes on those. Here they have the types of
`ml_dtypes`, which makes most operations right by itself.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

from pytest_hwparity.device import Launches, NotSimulated
from pytest_hwparity.tensors.formats import Array, format_of

_NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
_stock_dtype = interpreter._get_np_dtype


def numpy_dtype(triton_type: Any) -> np.dtype[Any]:
    scalar = triton_type.scalar
    return np.dtype(np.uint64) if scalar.is_ptr() else _dtype_named(scalar.name)


@cache
def _dtype_named(name: str) -> np.dtype[Any]:
    if name == "fp8e4b15":
        raise NotSimulated("the interpreter cannot compute in float8e4b15")
    return np.dtype(_NARROW.get(name) or _stock_dtype(tl.dtype(name)))  # type: ignore[no-any-return]


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


class RoundingBuilder(InterpreterBuilder):  # type: ignore[misc]
    def __init__(self, launches: Launches) -> None:
        super().__init__()
        self.launches = launches
        # These checks act only in a debug build, and would triple the work on integers.
        self.options = interpreter.InterpreterOptions(sanitize_overflow=False)

    def get_bf16(self, value: float) -> Any:
        return self.cast_impl(self.get_fp32(value), tl.bfloat16)

    def cast_impl(self, src: Any, dst_type: Any) -> Any:
        target, data = numpy_dtype(dst_type), src.data
        if src.dtype.scalar.is_floating() and target.kind in "iu":  # GPUs saturate, and give 0 for NaN
            wide, limits = np.nan_to_num(data.astype(np.float64)), np.iinfo(target)
            inside = np.clip(wide, limits.min, np.nextafter(limits.max + 1.0, 0)).astype(target)
            data = np.where(wide >= limits.max, target.type(limits.max), inside)
        return TensorHandle(data.astype(target), dst_type.scalar)

    def create_fp_to_fp(self, src: Any, dst_type: Any, rounding_mode: Any) -> Any:
        target, exact = numpy_dtype(dst_type), src.data.astype(np.float64)
        if dst_type.scalar.is_fp8():  # GPUs saturate
            largest = format_of(target).max
            exact = np.clip(exact, -largest, largest)
        rounded = exact.astype(target)
        if getattr(rounding_mode, "name", "") == "RTZ":
            bits = bits_of(rounded)
            bits -= np.abs(rounded.astype(np.float64)) > np.abs(exact)
        return TensorHandle(rounded, dst_type.scalar)

    def create_minnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_clampf(self, arg: Any, low: Any, high: Any, propagate_nans: Any) -> Any:
        larger, smaller = (np.fmax, np.fmin) if propagate_nans.name == "NONE" else (np.maximum, np.minimum)
        return self.binary_op(self.binary_op(arg, low, larger), high, smaller)

    def create_dot(self, a: Any, b: Any, accumulator: Any, precision: Any, *_: Any) -> Any:
        if a.data.dtype == np.float32 and precision.name == "TF32":
            self.launches.not_run.add(
                "TF32, which NVIDIA GPUs use for this float32 tl.dot; it ran in float32"
            )
        total = accumulator.data
        wide = total.dtype if total.itemsize >= 4 else np.dtype(np.float32)
        self.launches.work += total.size * a.data.shape[-1] * (0.01 if wide.kind == "f" else 0.2)
        product = np.matmul(a.data.astype(wide), b.data.astype(wide))
        return TensorHandle((product + total).astype(total.dtype), accumulator.dtype.scalar)

    def create_dot_scaled(self, *_: Any) -> Any:
        raise NotSimulated("the interpreter cannot run tl.dot_scaled faithfully")

    def create_inline_asm(self, *_: Any) -> Any:
        raise NotSimulated("the interpreter cannot run inline assembly")

    def create_extern_elementwise(self, *_: Any) -> Any:
        raise NotSimulated("the interpreter cannot call an external library")


class Reduction(ReduceOps):  # type: ignore[misc]
    def sum(self, input: Any) -> Any:
        """A GPU adds in a tree, in the tensor's own format. numpy adds in a row, or in a wider format."""
        data = input.handle.data
        if not (input.dtype.is_floating() and (data.itemsize < 4 or data.ndim > 1)):
            return super().sum(input)
        terms = data.ravel() if self.axis is None else np.moveaxis(data, self.axis, 0)
        while half := len(terms) // 2:  # every side of a block is a power of two
            terms = terms[:half] + terms[half:]
        return self.to_tensor(self._kept(terms[0], data), input.dtype)

    def min_max(self, input: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
        """NaN is passed over, unless there is nothing else."""
        data = input.handle.data
        best = (np.fmax if "max" in val_reduce_op.__name__ else np.fmin).reduce(data, self.axis)
        value = self.to_tensor(self._kept(best, data), input.dtype)
        if not idx_reduce_op:
            return value
        index = np.argmax(data == (best if self.axis is None else np.expand_dims(best, self.axis)), self.axis)
        return value, self.to_tensor(self._kept(index, data), tl.int32)

    def _kept(self, result: Any, data: Array) -> Any:
        axes = tuple(range(data.ndim)) if self.axis is None else self.axis
        return np.expand_dims(result, axes) if self.keep_dims else result


class Scan(ScanOps):  # type: ignore[misc]
    def cumsum(self, input: Any) -> Any:
        """A GPU adds in a tree, so a long row of 16-bit terms does not stall as it would one at a time."""
        data = input.handle.data
        if not input.dtype.is_floating():
            return super().cumsum(input)
        sums, step = np.moveaxis(data, self.axis, 0).copy(), 1
        while step < len(sums):
            sums[step:], step = sums[step:] + sums[:-step], step * 2
        return [self.to_tensor(np.moveaxis(sums, 0, self.axis).copy(), input.dtype)]
