"""Reading torch tensors, and judging two of them on their accelerator."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_hwparity.numerics.differences import steps_between
from pytest_hwparity.numerics.metrics import Moments
from pytest_hwparity.numerics.screen import ErrorBounds, cautious_tolerance
from pytest_hwparity.tensors.blocks import block_slices, exact_float, same_value
from pytest_hwparity.tensors.convert import TensorType, is_instance, masked_error
from pytest_hwparity.tensors.formats import Array, Format, format_of

# Keeps pytest from printing a device tensor, which can hang.
__tracebackhide__ = True

# ROCm builds call their devices "cuda" too. Other device types may lack float64, and go to the host.
DEVICE_TYPES = {"cuda"}
SCRATCH_BYTES = 60 << 20


class TorchTensors(TensorType):
    def owns(self, value: Any) -> bool:
        return is_instance(value, "torch", "Tensor")

    def to_numpy(self, tensor: Any) -> Array:
        fmt = _format(tensor)
        host = tensor.detach().cpu().resolve_conj().resolve_neg()
        if host.numel() and not host.data_ptr():  # autograd's zeros have no memory behind them
            host = host.clone()
        if fmt.kind == "float" and fmt.bits <= 16:
            # torch cannot hand bfloat16 or float8 to numpy, but it can hand over their bits.
            host = host.view(getattr(sys.modules["torch"], f"int{fmt.bits}"))
        array: Array = host.numpy().view(fmt.dtype)
        return array

    def screen(self, actual: Any, expected: Any) -> TorchScreen | None:
        together = is_screened(actual) and is_screened(expected) and actual.device == expected.device
        return TorchScreen(actual, expected) if together else None


def is_screened(value: Any) -> bool:
    """Whether it is a plain tensor, on a device that can judge it."""
    torch = sys.modules["torch"]
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.device.type not in DEVICE_TYPES:
        return False
    return value.layout == torch.strided and not value.is_nested


def _format(tensor: Any) -> Format:
    """The format of a torch tensor, or a TypeError if its elements cannot be read one by one."""
    if is_instance(tensor, "torch.masked", "MaskedTensor"):
        raise masked_error(tensor)
    if tensor.is_meta:
        raise TypeError("a torch.Tensor on the meta device has no values; run on a real device")
    if tensor.is_nested:
        raise TypeError("a nested torch.Tensor has no single shape; pass tensor.unbind()")
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(
            f"a torch.Tensor with layout {tensor.layout} is not supported; pass tensor.to_dense()"
        )
    if tensor.is_quantized:
        raise TypeError(
            "a quantized torch.Tensor is ambiguous; pass tensor.int_repr() or tensor.dequantize()"
        )
    return format_of(tensor.dtype)


class TorchScreen:
    """Only a few scalars come to the host.

    Blocks keep the temporaries under 64 MiB, and their results are fetched together, since each fetch waits
    for the device.
    """

    def __init__(self, actual: Any, expected: Any) -> None:
        self._torch: Any = sys.modules["torch"]
        self.formats = _format(actual), _format(expected)
        self._actual, self._expected = actual.detach(), expected.detach()
        if actual.is_contiguous() and expected.is_contiguous():
            self._actual, self._expected = self._actual.reshape(-1), self._expected.reshape(-1)

    def same_bits(self, any_nan: bool = False) -> bool:
        if self.formats[0] is not self.formats[1]:
            return False
        copies = any(side.is_conj() or side.is_neg() for side in (self._actual, self._expected))
        scratch = 10 + 4 * self.formats[0].dtype.itemsize if copies or any_nan else 2
        return self._all(lambda got, want: self._bits_match(got, want, any_nan), scratch)

    def within(self, rtol: float, atol: float) -> bool:
        dtype, rtol, atol = cautious_tolerance(self.formats, rtol, atol)
        if dtype is None or (rtol == atol == 0 and self.formats[0] is self.formats[1]):
            return self.same_bits()

        def excess(got: Any, want: Any) -> Any:
            got, want = self._as(got, dtype), self._as(want, dtype)
            return (got - want).abs_().sub_(want.abs(), alpha=rtol)

        def close_or_matched(got: Any, want: Any) -> Any:
            got, want = self._as(got, dtype), self._as(want, dtype)
            return (excess(got, want) <= atol) | same_value(got, want)

        worst = self._gather(lambda got, want: [excess(got, want).max()], self._scratch(dtype, 2))
        if np.isnan(worst).any():
            return self._all(close_or_matched, self._scratch(dtype, 4))
        return bool((worst <= atol).all())

    def within_ulp(self, max_ulp: float) -> bool:
        if self.same_bits():
            return True
        if not self.formats[0].inexact:
            return self.within(0.0, max_ulp)
        if exact_float(*self.formats) is None:
            return False

        def near_or_matched(got: Any, want: Any) -> Any:
            got, want = got.double(), want.double()
            near = steps_between(got, want, self.formats[0], self._torch).abs_() <= max_ulp
            return (near & got.isfinite() & want.isfinite()) | same_value(got, want)

        return self._all(near_or_matched, self._scratch(np.float64, 12))

    def error_bounds(self, with_largest: bool) -> ErrorBounds | None:
        dtype = exact_float(*self.formats)
        if dtype is None:
            return None

        def sizes(got: Any, want: Any) -> list[Any]:
            want = self._as(want, dtype)
            error = self._as(got, dtype) - want
            return [*error.aminmax(), *want.aminmax(), error.square_().sum()]

        found = np.abs(self._gather(sizes, self._scratch(dtype, 2)))
        squares, largest, peak = found[:, 4].sum(), found[:, :2].max(), found[:, 2:4].max()
        return ErrorBounds.around(float(squares), float(largest), float(peak), self._actual.numel(), dtype)

    def moments(self) -> Moments | None:
        if exact_float(*self.formats) is None:
            return None
        # Measured from the first element, a constant has exactly no spread.
        origins = [side[(0,) * side.ndim].double().item() for side in (self._actual, self._expected)]

        def sums(got: Any, want: Any) -> list[Any]:
            got, want = got.double() - origins[0], want.double() - origins[1]
            means = got.mean(), want.mean()
            got, want = got.sub_(means[0]), want.sub_(means[1])
            count = got.new_full((), got.numel())
            return [count, *means, got.square().sum(), want.square().sum(), (got * want).sum()]

        total = Moments()
        for count, *rest in self._gather(sums, self._scratch(np.float64, 4)).tolist():
            total.merge(Moments(int(count), *rest))
        total.actual_mean += origins[0]
        total.expected_mean += origins[1]
        in_range = all(1e-100 < squares < 1e100 for squares in (total.actual_squares, total.expected_squares))
        return total if in_range else None

    def expected_sizes(self) -> Iterator[tuple[float, float]]:
        for _, want in self._blocks(64):
            sizes = (want.abs() if want.is_complex() else want).double().nan_to_num(0.0, 0.0, 0.0).abs_()
            largest, squares = self._torch.stack([sizes.max(), sizes.square().sum()]).tolist()
            yield largest, squares

    def _bits_match(self, got: Any, want: Any, any_nan: bool) -> Any:
        got, want = (side.resolve_conj().resolve_neg() for side in (got, want))
        if got.is_complex():
            got, want = self._torch.view_as_real(got), self._torch.view_as_real(want)
        integer = getattr(self._torch, f"int{8 * got.element_size()}")
        match = got.view(integer) == want.view(integer)
        if any_nan and self.formats[0].has_nan:
            match |= got.float().isnan() & want.float().isnan()
        return match

    def _as(self, block: Any, dtype: Any) -> Any:
        return block.float() if dtype is np.float32 else block.double()

    def _scratch(self, dtype: Any, temporaries: int) -> int:
        """Bytes an element, counting the sides that have to be widened."""
        widened = sum(fmt.dtype != dtype for fmt in self.formats)
        return (temporaries + widened) * int(np.dtype(dtype).itemsize)

    def _blocks(self, scratch: int) -> Iterator[tuple[Any, Any]]:
        for index in block_slices(tuple(self._actual.shape), SCRATCH_BYTES // scratch):
            yield self._actual[index], self._expected[index]

    def _gather(self, reduce: Any, scratch: int) -> Any:
        """The scalars that `reduce` gives for each block, a row a block."""
        rows = [reduce(got, want) for got, want in self._blocks(scratch)]
        scalars = self._torch.stack([scalar for row in rows for scalar in row]).tolist()
        return np.array(scalars, dtype=np.float64).reshape(len(rows), -1)

    def _all(self, test: Any, scratch: int) -> bool:
        return bool(self._gather(lambda got, want: [test(got, want).all()], scratch).all())
