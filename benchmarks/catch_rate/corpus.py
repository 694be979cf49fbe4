"""What the benchmark knows of a kernel: the operation that it claims to compute, and whether it does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

Kind = Literal[
    "tail", "padding", "indexing", "formula", "accumulator", "rounding", "special", "cache", "trace", "race"
]
Operand = tuple[tuple[int, ...], str]  # a shape and a format
T = TypeVar("T")


@dataclass(frozen=True)
class Operation:
    """All that a test may know. Right and wrong kernels of one operation get the same test."""

    name: str
    #: Gives the operands for `rank` sides, each 1 or more.
    operands: Callable[..., list[Operand]]
    #: numpy in, numpy out. Unless `exact`, it is given float64 in place of every float operand.
    reference: Callable[..., Any]
    #: Whether the result is defined to the bit, apart from which NaN it is.
    exact: bool
    rank: int = 2
    #: Kernels of `cpu` take numpy arrays, and those of `torch` tensors. Only `torch` has a trace.
    family: Literal["cpu", "torch"] = "cpu"
    deterministic: bool = True


@dataclass(frozen=True)
class Kernel:
    name: str
    operation: Operation
    #: None for a right kernel.
    fault: Kind | None
    #: A function, or a class whose instances are called if the kernel keeps state.
    source: Any

    @property
    def folder(self) -> str:
        return str(self.source.__module__.split(".")[-2])

    def fresh(self) -> Callable[..., Any]:
        """The kernel as a new process would find it."""
        return self.source() if isinstance(self.source, type) else self.source


KERNELS: dict[str, Kernel] = {}


def wrong(operation: Operation, fault: Kind | None) -> Callable[[T], T]:
    def register(source: Any) -> Any:
        if source.__name__ in KERNELS:
            raise ValueError(f"two kernels are named {source.__name__}")
        KERNELS[source.__name__] = Kernel(source.__name__, operation, fault, source)
        return source

    return register


def right(operation: Operation) -> Callable[[T], T]:
    return wrong(operation, None)


def load() -> None:
    """Fill `KERNELS` from the folders beside this file."""
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        import_module(f"{__package__}.{path.parent.name}.{path.stem}")
