"""One operator in one format: choosing the cases, and running one on an open device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from pytest_hwparity.checks.operators.batches import Depth, batches
from pytest_hwparity.checks.operators.bounds import EXACT
from pytest_hwparity.checks.operators.judging import judge
from pytest_hwparity.checks.operators.table import ALL, OPERATORS
from pytest_hwparity.checks.operators.tally import Tally
from pytest_hwparity.device import Device, DeviceUnavailable
from pytest_hwparity.numerics.formats import FORMATS, Array, format_of
from pytest_hwparity.numerics.listeners import announce_result

Row = dict[str, Any]


def call(device: Device, name: str, dtype: str, result: str = "") -> Callable[..., Array]:
    """The device's operator, held to its contract. It takes the result's shape, then the arguments."""
    result = result or dtype
    function = device.operator("astype" if name.startswith("astype") else name, dtype, result)
    if function is None:
        raise DeviceUnavailable(f"{device.info.family} has no {name} for {dtype}")

    def checked(shape: tuple[int, ...], *arguments: Array) -> Array:
        # Copies, since the sweeps are kept for the next operator.
        got = np.asarray(function(*(argument.copy() for argument in arguments)))
        if got.shape != shape or got.dtype != FORMATS[result].dtype:
            raise TypeError(
                f"{name} returned {got.dtype} of shape {got.shape}, not {result} of shape {shape}"
            )
        return np.ascontiguousarray(got)

    return checked


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    depth: Depth = "default"
    plotted: bool = False

    def __str__(self) -> str:
        return f"{self.op}-{self.dtype}"

    def __call__(self, device: Device, alive: Callable[[], None] = lambda: None) -> Row:
        """`alive` is called after each call of the device."""
        operator, fmt = OPERATORS[self.op], FORMATS[self.dtype]
        tally = Tally(fmt, self.plotted)
        cut_short: Row = {}
        try:
            function = call(device, self.op, self.dtype, operator.result)
            with np.errstate(all="ignore"):
                for batch in batches(operator, fmt, self.depth):
                    if batch.operands[0].size:
                        got = function(batch.shape, *batch.arguments).ravel()
                        announce_result("its error bound", batch.arguments, got)
                        tally.add(batch.operands, got, judge(operator, fmt, batch.operands, got))
                    alive()
        except DeviceUnavailable as reason:
            # What went wrong before the device gave up still counts.
            if not tally.details()["deviations"]:
                return self._row("unsupported", reason=str(reason), deviations=[])
            # Nor may known deviations excuse a sweep that never reached its other inputs.
            cut_short = {"fault": f"ERROR: the sweep was cut short: {reason}"}
        details = tally.details()
        bound = EXACT if FORMATS[operator.result or self.dtype].kind == "int" else operator.bound
        verdict = "deviates" if details["deviations"] else "conforms"
        return self._row(verdict, bound=bound.text, bound_source=bound.source, **details, **cut_short)

    def failed(self, fault: str) -> Row:
        """The row of a case that hung, crashed or raised."""
        return self._row("deviates", fault=fault, deviations=[])

    def _row(self, verdict: str, **details: Any) -> Row:
        return {"op": self.op, "dtype": self.dtype, "verdict": verdict, "sweep": self.depth, **details}


def _words(options: str | Iterable[str]) -> list[str]:
    listed = [options] if isinstance(options, str) else options
    return [word for option in listed for word in option.lower().replace(",", " ").split() or [""]]


def operators_named(patterns: str | Iterable[str]) -> list[str]:
    """Names or glob patterns; "astype" means every cast. None means all."""
    chosen = set()
    for pattern in _words(patterns) or ["*"]:
        found = [
            name for name in OPERATORS if fnmatchcase(name, "astype*" if pattern == "astype" else pattern)
        ]
        if not found:
            raise ValueError(f"unknown operator {pattern!r}; choose from {', '.join(OPERATORS)}")
        chosen.update(found)
    return [name for name in OPERATORS if name in chosen]


def formats_named(names: str | Iterable[str], among: Sequence[str] = ALL) -> list[str]:
    chosen = set()
    for word in _words(names) or among:
        try:
            name = format_of(word).name
        except TypeError:
            name = word
        if name not in among:
            raise ValueError(f"there are no checks for the format {word!r}; choose from {', '.join(among)}")
        chosen.add(name)
    return [name for name in among if name in chosen]


def select(ops: str | Iterable[str] = (), dtypes: str | Iterable[str] = ()) -> list[Case]:
    names, formats = operators_named(ops), formats_named(dtypes)
    cases = [Case(name, dtype) for name in names for dtype in formats if dtype in OPERATORS[name].formats]
    if not cases:
        raise ValueError(
            f"{', '.join(names)} cannot be checked in {', '.join(formats)}; see hwparity ops --list"
        )
    return cases
