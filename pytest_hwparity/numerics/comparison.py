"""Two results side by side: pairing their tensors, their figures, and the wording of a failure."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_hwparity.numerics.causes import Cause, explain
from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.metrics import (
    Correlator,
    Errors,
    Moments,
    finite_peak,
    psnr_db,
    scan,
    square_root,
)
from pytest_hwparity.numerics.screen import HostScreen, Screen
from pytest_hwparity.tensors.blocks import element_at, hex_bits
from pytest_hwparity.tensors.convert import tensor_type_of, to_numpy
from pytest_hwparity.tensors.formats import Array, Format
from pytest_hwparity.tensors.trees import named_leaves, structure_problems

if TYPE_CHECKING:
    from pytest_hwparity.numerics.criteria import ElementRule, Rule

# Keeps pytest from printing the arguments, which may be device tensors.
__tracebackhide__ = True

FIGURES = ("size", "mismatches", "non_finite", "max_abs", "max_rel", "max_ulp", "rms", "psnr_db", "pcc")
NEVER_JUDGES = (
    "compare() gives figures and never judges; use an assertion such as assert_close, "
    "or test a figure, as in compare(actual, expected).max_abs < 1e-3"
)

#: While a user's `accept` function runs: the comparisons that it has made.
MADE_BY_ACCEPT: ContextVar[list[Comparison] | None] = ContextVar("made_by_accept", default=None)


class Comparison:
    """How a result differs from what it should equal.

    `outputs` has each tensor by name; a bare tensor is named "". Across them, counts are totals and the
    other figures are the worst. Figures are computed on first use, from the caller's own buffers: call
    `freeze` before overwriting those. A failure is frozen when it is raised.
    """

    #: Whether it was judged bit for bit.
    exact = False
    #: Whether a `ParityError` carries it.
    raised = False

    def __init__(self, actual: Any, expected: Any, peak: float | None = None) -> None:
        #: `unpaired` has the message for each part that cannot be compared element by element.
        self.outputs, self.unpaired = _pair_up(actual, expected, peak)
        if (made := MADE_BY_ACCEPT.get()) is not None:
            made.append(self)

    def __repr__(self) -> str:
        # No figures: a traceback prints this, and must not read a device.
        return (
            f"<Comparison of {self.size:,} elements in {len(self.outputs)} tensor(s), passed={self._passed}>"
        )

    def __bool__(self) -> bool:
        """`assert comparison` holds only for a pass. `if error.comparison` asks whether there is one."""
        if self._passed or self.raised:
            return True
        raise TypeError(NEVER_JUDGES if self._passed is None else "this Comparison failed; test its .passed")

    @property
    def passed(self) -> bool | None:
        """None from `compare`, which does not judge."""
        return _as_verdict(self._passed)

    @property
    def _passed(self) -> bool | None:
        verdicts = self._each("_passed")
        return False if self.unpaired else None if None in verdicts else all(verdicts)

    @property
    def message(self) -> str:
        """What is wrong with each output that failed. Empty for a pass."""
        failed = {name: output for name, output in self.outputs.items() if output._passed is False}
        return "\n".join(
            [*self.unpaired, *(_section(name, out.failure_lines()) for name, out in failed.items())]
        )

    @property
    def weaknesses(self) -> list[str]:
        """A sentence for each output that passed but proves little."""
        return [
            f"{subject(name)} passed, but {out.weakness}"
            for name, out in self.outputs.items()
            if out.weakness
        ]

    def error(self) -> ParityError:
        """What an assertion raises for this failure."""
        return ParityError(self.message, None if self.unpaired else self.freeze())

    @property
    def limit(self) -> str | None:
        """The rule that was applied, in words."""
        limits = {name: output.limit for name, output in self.outputs.items()}
        if len(set(limits.values())) == 1:
            return next(iter(limits.values()))
        return "; ".join(f"{name}: {limit}" for name, limit in limits.items())

    @property
    def size(self) -> int:
        return sum(output.size for output in self.outputs.values())

    @property
    def mismatches(self) -> int:
        """Elements whose bits differ or, between two formats, whose values do."""
        return sum(output.mismatches for output in self.outputs.values())

    @property
    def non_finite(self) -> int:
        """Places with a NaN or an infinity that the other side does not have. Error sizes leave them out."""
        return sum(output.non_finite for output in self.outputs.values())

    @property
    def max_abs(self) -> float:
        return _worst(max, self._each("max_abs"))

    @property
    def max_rel(self) -> float:
        return _worst(max, self._each("max_rel"))

    @property
    def max_ulp(self) -> float:
        return _worst(max, self._each("max_ulp"))

    @property
    def rms(self) -> float:
        return _worst(max, self._each("rms"))

    @property
    def psnr_db(self) -> float:
        return _worst(min, self._each("psnr_db"))

    @property
    def pcc(self) -> float:
        # An output that is constant and right has no correlation, and should not hide that of the others.
        telling = [out.pcc for out in self.outputs.values() if out.mismatches or not math.isnan(out.pcc)]
        return _worst(min, telling)

    @property
    def worst_output(self) -> str | None:
        """The name of the output that `worst_index` is in. None if nothing differs."""
        return next(iter(self._worst_first()), None)

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        name = self.worst_output
        return None if name is None else self.outputs[name].worst_index

    @property
    def explanations(self) -> list[Cause]:
        """The causes with their evidence, those of the worst output first."""
        by_id: dict[str, Cause] = {}
        for name in self._worst_first():
            for cause in self.outputs[name].explanations:
                by_id.setdefault(cause.id, cause)
        return list(by_id.values())

    @property
    def causes(self) -> list[str]:
        return [cause.id for cause in self.explanations]

    def metrics(self) -> dict[str, Any]:
        """The figures as strict JSON values. Causes are looked for unless the check passed."""
        outputs = {name: output.metrics() for name, output in self.outputs.items()}
        index = self.worst_index
        return {
            **{name: json_number(getattr(self, name)) for name in FIGURES},
            "worst_output": self.worst_output,
            "worst_index": None if index is None else list(index),
            "causes": [] if self._passed else self.causes,
            "passed": self._passed,
            "limit": self.limit,
            "outputs": outputs,
        }

    def freeze(self) -> Comparison:
        """Compute every figure and cause now, so that later writes to the tensors cannot change them."""
        for output in self.outputs.values():
            output.freeze()
        return self

    def _each(self, attribute: str) -> list[Any]:
        return [getattr(output, attribute) for output in self.outputs.values()]

    def _worst_first(self) -> list[str]:
        """The outputs that failed or, if none did, those that differ."""
        names = [name for name, output in self.outputs.items() if output._passed is False]
        names = names or [name for name, output in self.outputs.items() if output.mismatches]
        return sorted(
            names, key=lambda name: (-self.outputs[name].non_finite, -self.outputs[name].errors.max_abs)
        )


@dataclass(frozen=True)
class TensorVerdict:
    """What a rule made of one pair."""

    passed: bool
    limit: str
    reasons: tuple[str, ...] = ()  # how a failure compares with the limit, a line each
    beyond: int | None = None  # how many elements break a rule that judges each on its own
    worst_at: int | None = None  # the row-major offset of the worst of them
    weakness: str | None = None  # why a pass proves little
    peak: float | None = None  # what a PSNR was relative to
    #: Which elements `beyond` counts: a row-major mask, or the rule that finds them again.
    offenders: Array | ElementRule | None = field(default=None, compare=False, repr=False)


class TensorComparison:
    """How one tensor differs from what it should equal.

    Figures are computed on first use, from the caller's own buffers: see `freeze`. The error sizes cover
    the places where both sides are finite, and `non_finite` counts the mismatches elsewhere.
    """

    #: The rule that judged it, if one did.
    rule: Rule | None = None

    def __init__(self, actual: Any, expected: Any, peak: float | None = None) -> None:
        kind = tensor_type_of(actual)
        screen = kind.screen(actual, expected) if kind is tensor_type_of(expected) else None
        if screen is None:
            actual, expected = to_numpy(actual), to_numpy(expected)
        self.screen: Screen = screen or HostScreen(actual, expected)
        self.formats = self.screen.formats
        self._sources = actual, expected
        self._given_peak = peak
        self.shape: tuple[int, ...] = tuple(actual.shape)
        self.expected_shape: tuple[int, ...] = tuple(expected.shape)
        self.size = math.prod(self.shape)
        self.verdict: TensorVerdict | None = None

    def __repr__(self) -> str:
        return f"<TensorComparison of {self.formats[0]} {self.shape}, passed={self._passed}>"

    @cached_property
    def actual(self) -> Array:
        return to_numpy(self._sources[0])

    @cached_property
    def expected(self) -> Array:
        return to_numpy(self._sources[1])

    def __bool__(self) -> bool:
        if self.verdict is None:
            raise TypeError(NEVER_JUDGES)
        return True

    @property
    def passed(self) -> bool | None:
        """None if no rule was applied."""
        return _as_verdict(self._passed)

    @property
    def _passed(self) -> bool | None:
        return None if self.verdict is None else self.verdict.passed

    @property
    def weakness(self) -> str | None:
        """Why this pass proves little, if it does."""
        return None if self.verdict is None else self.verdict.weakness

    @property
    def limit(self) -> str | None:
        return None if self.verdict is None else self.verdict.limit

    @cached_property
    def mismatches(self) -> int:
        """Elements whose bits differ or, between two formats, whose values do."""
        if self.size == 0 or ("errors" not in vars(self) and self.screen.same_bits()):
            return 0
        return self.errors.mismatched.count

    @property
    def non_finite(self) -> int:
        """Places with a NaN or an infinity that the other side does not have."""
        return self.errors.unmatched.count

    @property
    def max_abs(self) -> float:
        return self.errors.if_measured(self.errors.max_abs)

    @property
    def max_rel(self) -> float:
        return self.errors.if_measured(self.errors.max_rel)

    @property
    def max_ulp(self) -> float:
        return self.errors.if_measured(self.errors.max_ulp)

    @property
    def rms(self) -> float:
        return self.errors.if_measured(square_root(self.errors.mean_square))

    @property
    def peak(self) -> float:
        """What `psnr_db` is relative to."""
        return square_root(self._peak**2)

    @property
    def psnr_db(self) -> float:
        return math.nan if self.non_finite else psnr_db(self._peak, self.errors.mean_square)

    @property
    def pcc(self) -> float:
        return math.nan if self.non_finite else self.moments.pcc

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        """The worst element that broke the rule, or else the largest error. None if nothing differs."""
        offset = self.verdict.worst_at if self.verdict else None
        if offset is None:
            offset = self.errors.worst_at
        return None if offset is None else self.index_of(offset)

    @cached_property
    def explanations(self) -> list[Cause]:
        return explain(self.actual, self.expected) if self.mismatches else []

    @property
    def causes(self) -> list[str]:
        return [cause.id for cause in self.explanations]

    def metrics(self) -> dict[str, Any]:
        """The figures as strict JSON values. Causes are looked for unless the check passed."""
        index = self.worst_index
        return {
            **{name: json_number(getattr(self, name)) for name in (*FIGURES, "peak")},
            "worst_index": None if index is None else list(index),
            "causes": [] if self._passed else self.causes,
            "passed": self._passed,
            "limit": self.limit,
            "shape": list(self.shape),
            "actual_format": self.formats[0].name,
            "expected_format": self.formats[1].name,
        }

    def freeze(self) -> None:
        """Compute every figure and cause now, so that later writes to the tensors cannot change them."""
        for name in (*FIGURES, "peak", "explanations"):
            getattr(self, name)
        self._leave_device()

    def _leave_device(self) -> None:
        self._sources, self.screen = (self.actual, self.expected), HostScreen(self.actual, self.expected)

    def __getstate__(self) -> dict[str, Any]:
        self._leave_device()
        return vars(self)

    def default_tolerance(self) -> tuple[float, float]:
        """(rtol, atol) of the coarser format, or zeros if the result is an integer."""
        formats = self.formats if self.formats[0].inexact else self.formats[:1]
        rtol, atol = map(max, zip(*(fmt.default_tolerance for fmt in formats), strict=True))
        return rtol, atol

    def index_of(self, offset: int) -> tuple[int, ...]:
        return tuple(int(position) for position in np.unravel_index(offset, self.shape))

    def measure(self, *watchers: Callable[[Differences], None]) -> None:
        """Gather the errors and the moments in one reading of the tensors, which `watchers` share."""
        errors, correlator = Errors(self.size), Correlator(self.actual, self.expected)
        scan(self.actual, self.expected, errors.add, correlator.add, *watchers)
        self.errors, self.moments = errors, correlator.result()

    @cached_property
    def errors(self) -> Errors:
        errors = Errors(self.size)
        scan(self.actual, self.expected, errors.add)
        return errors

    @cached_property
    def moments(self) -> Moments:
        correlator = Correlator(self.actual, self.expected)
        scan(self.actual, self.expected, correlator.add)
        return correlator.result()

    @cached_property
    def _peak(self) -> Fraction:
        return finite_peak(self.expected) if self._given_peak is None else Fraction(self._given_peak)

    def failure_lines(self) -> list[str]:
        assert self.verdict
        beyond = self.mismatches if self.verdict.beyond is None else self.verdict.beyond
        count = f"{beyond:,} of {self.size:,} elements differ"
        if beyond != self.mismatches:
            count += f" beyond the limit ({self.mismatches:,} in all)"
        if (index := self.worst_index) is not None:
            count += f"; worst {self._element(index)}"
        lines = [count, *self.verdict.reasons]
        if (first := self.errors.unmatched.first) is not None:
            lines.append(
                f"{self.non_finite:,} with a NaN or infinity that the other side lacks, left out of the "
                f"error sizes; first {self._element(self.index_of(first))}"
            )
        if self.mismatches:
            lines.append(self._figures())
        for rank, cause in enumerate(self.explanations):
            lines.append(f"{'also fits' if rank else 'likely cause'}: {cause.id} - {cause.evidence}")
        return lines

    def values_at(self, index: tuple[int, ...]) -> tuple[str, str]:
        """What one element holds and should hold, each with its bits."""
        return _value(self.actual, index, self.formats[0]), _value(self.expected, index, self.formats[1])

    def _element(self, index: tuple[int, ...]) -> str:
        got, want = self.values_at(index)
        return f"at {index}: got {got}, expected {want}"

    def _figures(self) -> str:
        formats = " against ".join(dict.fromkeys(map(str, self.formats)))
        names = ("max_abs", "max_rel", "max_ulp", "rms", "psnr_db", "peak", "pcc")
        figures = {name: getattr(self, name) for name in names}
        listed = ", ".join(
            f"{name} {number(value, 1.0) if value == value else 'undefined'}"
            for name, value in figures.items()
        )
        return f"{formats} {self.shape}: {listed}"


def _pair_up(
    actual: Any, expected: Any, peak: float | None = None
) -> tuple[dict[str, TensorComparison], list[str]]:
    """The tensors that can be compared, and the message for each part that cannot."""
    got, want = named_leaves(actual), named_leaves(expected)
    problems = [_section(name, [line]) for name, line in structure_problems(actual, expected)]
    if not (got or want or problems):
        problems.append(
            _section("", ["neither side holds a tensor, so nothing was compared; return the outputs"])
        )
    for side, leaves in (("actual", got), ("expected", want)):
        if "" in leaves and leaves[""] is None:
            raise TypeError(f"{side} is None (NoneType), not a tensor; make the function return its result")
    pairs = {}
    for name in (name for name in got if name in want):
        try:
            pair = TensorComparison(got[name], want[name], peak)
        except TypeError as error:
            raise TypeError(f"cannot compare {subject(name)}: {error}") from None
        if pair.shape == pair.expected_shape:
            pairs[name] = pair
        else:
            problems.append(_section(name, _shape_lines(pair)))
    return pairs, problems


def _shape_lines(pair: TensorComparison) -> list[str]:
    shapes = f"got shape {pair.shape}, expected {pair.expected_shape}"
    if pair.size != math.prod(pair.expected_shape):
        return [f"{shapes}; nothing is broadcast: slice off any padding, or use numpy.broadcast_to"]
    lines = [f"{shapes}; the sizes are equal, so reshape or transpose one side"]
    if axes := _transposition(pair):
        lines.append(f"likely cause: transposed - the values match with the axes in the order {axes}")
    return lines


def _transposition(pair: TensorComparison) -> tuple[int, ...] | None:
    """Reversed axes, the last two swapped, or channels first or last, if that makes the values match."""
    axes = tuple(range(len(pair.shape)))
    if sum(length > 1 for length in pair.shape) < 2:
        return None
    orders = (
        axes[::-1],
        (*axes[:-2], axes[-1], axes[-2]),
        (0, *axes[2:], 1),
        (0, axes[-1], *axes[1:-1]),
    )
    for order in dict.fromkeys(orders):
        if tuple(pair.shape[axis] for axis in order) == pair.expected_shape:
            turned = HostScreen(pair.actual.transpose(order), pair.expected)
            with np.errstate(all="ignore"):
                if turned.within(*pair.default_tolerance()):
                    return order
    return None


def subject(name: str) -> str:
    return f'output "{name}"' if name else "the result"


def _section(name: str, lines: Iterable[str]) -> str:
    return "\n  ".join([f"{subject(name)} differs from expected", *lines])


def number(value: float, beside: float | None = None) -> str:
    """Six digits, or all of them where that would read the same as `beside`."""
    if float(value).is_integer() and abs(value) <= 2**65 and (abs(value) < 1e10 or value % 10**6):
        return f"{int(value):,}"
    if beside is not None and beside != value and f"{value:.6g}" == f"{beside:.6g}":
        return repr(float(value))
    return f"{value:.6g}"


def _value(array: Array, index: tuple[int, ...], fmt: Format) -> str:
    element = element_at(array, index)
    shortest = element[0] if fmt.precision == 24 else element[0].item()
    return f"{shortest!s} ({hex_bits(element)})"


def json_number(value: float) -> float | str | None:
    """JSON has no NaN or infinity: an undefined figure is None, and an infinite one "inf" or "-inf"."""
    if math.isnan(value):
        return None
    return value if math.isfinite(value) else str(value)


def _as_verdict(passed: bool | None) -> bool | None:
    """An `accept` that asserts returns None too, so it must not be handed this None for a verdict."""
    if passed is None and MADE_BY_ACCEPT.get() is not None:
        raise TypeError(f"`accept` read .passed, which is None here: {NEVER_JUDGES}")
    return passed


def _worst(pick: Callable[[Iterable[float]], float], values: list[float]) -> float:
    return math.nan if not values or any(math.isnan(value) for value in values) else pick(values)
