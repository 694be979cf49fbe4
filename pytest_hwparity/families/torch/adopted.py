"""`torch.testing.assert_close`, for --hw-adopt. Every private call that this needs is here."""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pytest_hwparity.numerics.adopted import (
    Assertion,
    Pair,
    Unreadable,
    plain_array,
    require_small,
    tolerance,
)


class _AssertClose(Assertion):
    def read(self, actual: Any, expected: Any, options: Mapping[str, Any]) -> dict[str, Pair]:
        torch = sys.modules["torch"]
        pairs = {}
        with _unobserved():
            for name, sides in _leaves(actual, expected):
                got, want = map(_on_host, sides)
                limits = options["rtol"], options["atol"]
                if limits[0] is None:
                    limits = torch.testing._comparison.default_tolerances(*map(_dtype, sides))
                rtol, atol = map(tolerance, limits)
                pairs[name] = Pair(got, want, rtol, atol, bool(options["equal_nan"]))
        return pairs

    def format_of(self, actual: Any) -> object:
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():
            return actual.dtype if _is_plain_tensor(actual) else type(actual)


ASSERTIONS = [_AssertClose("torch.testing", "assert_close")]


def as_array(value: Any) -> Any:
    """Anything but a plain tensor comes back as it is."""
    if not (hasattr(sys.modules.get("torch"), "nn") and _is_plain_tensor(value)):
        return value
    with _unobserved():
        return _on_host(value)


@contextmanager
def _unobserved() -> Iterator[None]:
    """A test may count the operators that its modes see."""
    torch = sys.modules["torch"]
    if torch.jit.is_tracing() or torch.autograd._profiler_enabled():
        raise Unreadable("a call that torch was tracing or profiling")
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing this call or, after a graph break, would trace the next."""
    if "torch._dynamo" not in sys.modules:
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    current_compiler = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return current_compiler is not None and bool(current_compiler())


def _leaves(actual: Any, expected: Any, name: str = "") -> Iterator[tuple[str, tuple[Any, Any]]]:
    kinds = type(actual), type(expected)
    keys: Any
    if all(issubclass(kind, list | tuple) for kind in kinds) and len(actual) == len(expected):
        keys = range(len(actual))
    elif all(kind in (dict, OrderedDict) for kind in kinds) and actual.keys() == expected.keys():
        keys = actual
    else:
        if actual is not None or expected is not None:
            yield name, (actual, expected)
        return
    for key in keys:
        yield from _leaves(actual[key], expected[key], f"{name}.{key}" if name else str(key))


def _is_plain_tensor(value: Any) -> bool:
    return type(value) in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)


def _dtype(value: Any) -> Any:
    """The one whose tolerances torch applies. It takes any single number for one of 64 bits."""
    torch = sys.modules["torch"]
    if _is_plain_tensor(value):
        return value.dtype
    name = plain_array(value).dtype.name
    is_number = not isinstance(value, sys.modules["numpy"].ndarray)
    return torch.float64 if is_number and name.startswith(("float", "complex")) else getattr(torch, name)


def _on_host(value: Any) -> Any:
    if not _is_plain_tensor(value):
        return plain_array(value)
    torch = sys.modules["torch"]
    if value.layout != torch.strided or value.is_meta or value.is_nested or value.is_quantized:
        raise Unreadable("a sparse, nested, quantized or meta tensor")
    if torch._C._functorch.is_functorch_wrapped_tensor(value) or torch._is_functional_tensor(value):
        raise Unreadable("a tensor inside a function transform")
    require_small(value.numel())
    # A copy, because a tensor that numpy has once seen can never again be resized.
    copy = value.detach().to("cpu", copy=True).resolve_conj().resolve_neg()
    try:
        return copy.numpy()
    except TypeError:  # a format that numpy lacks
        from pytest_hwparity.tensors.convert import to_numpy

        try:
            return to_numpy(copy)
        except TypeError:
            raise Unreadable(f"a tensor of {value.dtype}") from None
