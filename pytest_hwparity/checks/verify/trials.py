"""One call through the engine, and what came of it."""

from __future__ import annotations

import math
import operator
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from pytest_hwparity.checks.attempt import Attempt, Invocation, Slot
from pytest_hwparity.checks.cases import Check, identical
from pytest_hwparity.checks.engine import Stage, run_check
from pytest_hwparity.checks.frameworks import Framework, Named, NoGradients, framework_of
from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.checks.limits import FromReference, TooMuchWork
from pytest_hwparity.checks.sweep import weak_passes
from pytest_hwparity.checks.verify.calls import Arguments, Call, Calls, changed_among, count_nans
from pytest_hwparity.checks.verify.domains import Impossible
from pytest_hwparity.checks.verify.layouts import LaidOutBuffers, Layout
from pytest_hwparity.checks.within_rounding import TieWarning
from pytest_hwparity.device import (
    Device,
    DeviceError,
    DeviceUnavailable,
    Launches,
    NotOffered,
    NotSimulated,
    error_chain,
)
from pytest_hwparity.guard.memory import growing_by_at_most
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.criteria import Close, CloseToPeak, Criterion, PerOutput
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.results import TRACE_STAGES, Judgement, Observer, Status
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, format_of
from pytest_hwparity.words import first_line

__tracebackhide__ = True

GRADIENT, AFTER, UPSTREAM = "gradient of {}", "{} after the call", "upstream gradient {}"
TOO_MUCH_WORK = "the reference does too much work on it"
#: A larger call is judged against its peak, since working out limits takes many float64 copies.
_MOST_ELEMENTS_WITH_LIMITS = 2**22
_MOST_BYTES = 4 << 30
#: A simulator is slow, so it may do this many times the work that the reference may.
_SIMULATOR_SHARE = 3


@dataclass(frozen=True)
class VerifyOptions:
    intermediates: Any = None
    inplace: Collection[str] = ()
    deterministic: bool = False
    upload: Any = None
    no_trace: str = ""


@dataclass
class Outcome:
    """`outside` means that the reference has no answer, and `weak` that zeros would have passed too."""

    status: Literal["passed", "weak", "failed", "declined", "outside", "not run"]
    reason: str = ""
    work: float = 0
    #: Why the limits were looser than usual.
    note: str = ""
    stage: str = ""
    error: BaseException | None = None
    judgement: Judgement | None = None
    attempt: Attempt | None = None
    details: Sequence[str] = ()
    launches: Launches = field(default_factory=Launches)

    @property
    def has_verdict(self) -> bool:
        return self.status in ("passed", "weak", "failed")


class _Mismatch(ParityError):
    problem: str
    details: Sequence[str]


class _NoVerdict(Exception):
    """The kernel did not raise, but its result cannot be compared. That counts as declining."""


class _InParts(Judge):
    """Keeps a failure's parts apart, since it is worded only once it has been shrunk."""

    def failure(
        self, stage: str, problem: str, *details: str, comparison: Comparison | None = None
    ) -> ParityError:
        error = _Mismatch(problem, comparison, stage)
        error.problem, error.details = problem, [*filter(None, details), *sorted(self.launches.hints)]
        return error


class _WithoutFailures(Observer):
    """A call that fails here may be one that the kernel declines, or a step in shrinking."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self.stage = observer, ""
        self.failed: Judgement | None = None
        self.attempt: Attempt | None = None

    def calling(self, attempt: Attempt) -> AbstractContextManager[object]:
        return self._observer.calling(attempt)

    def failed_on(self, attempt: Attempt) -> None:
        self.attempt = attempt

    def started(self, stage: str) -> None:
        self.stage = stage
        self._observer.started(stage)

    def finished(self, stage: str, status: Status, reason: str = "") -> None:
        if status != "failed":
            self._observer.finished(stage, status, reason)

    def judged(self, judgement: Judgement) -> None:
        if judgement.error:
            self.failed = judgement
        else:
            self._observer.judged(judgement)


class _Answered(Criterion):
    """The reference has run already: that is how a call outside its domain never reaches the kernel."""

    needs_reference = True

    def __init__(self, expected: dict[str, Array], judge: Criterion, same_formats: bool) -> None:
        self._expected, self._judge, self._same_formats = expected, judge, same_formats
        self._passed: tuple[Any, Comparison] | None = None

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, Criterion]:
        return self._expected, self

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        if self._same_formats and any(actual[name].dtype != expected[name].dtype for name in expected):
            raise _NoVerdict("the kernel returns another format than the reference")
        if not (self._passed and identical(actual, self._passed[0])):
            self._passed = actual, self._judge(actual, expected)
        return self._passed[1]


@dataclass
class Trials:
    device: Device
    calls: Calls
    options: VerifyOptions
    observer: Observer
    seed: int
    #: The inputs that the reference has been seen to change. They are judged as outputs.
    written: set[str] = field(default_factory=set)

    @cached_property
    def kernel(self) -> Callable[..., Any]:
        return self.device.prepare(self.calls.example.fn)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        return self.device.compiled(self.kernel)

    def kernel_for(self, call: Call) -> Callable[..., Any]:
        """The example itself runs as it is written."""
        is_plain = all(change.kind == "backward" for change in call.changes)
        return self.kernel if is_plain and call.sizes == self.calls.dimensions.of_example else self._compiled

    def run(
        self, call: Call, label: str, stages: Sequence[Stage], most_work: float, loosely: bool
    ) -> Outcome:
        """With `loosely`, a call that is too large for limits is judged against its peak."""
        self.observer.case(label)
        # A kernel may need memory by the square of a size where the reference does not.
        dimensions = self.calls.dimensions
        grown = (
            any(map(operator.gt, call.sizes, dimensions.of_example))
            and self.device.info.shared
            and not loosely
        )
        try:
            with growing_by_at_most(_MOST_BYTES) if grown else nullcontext():
                return _Trial(self, call).run(stages, most_work, loosely)
        except Impossible:
            return Outcome("outside", "no values obey the example's rules")
        finally:
            self.observer.case("")


class _Trial:
    def __init__(self, trials: Trials, call: Call) -> None:
        self._trials, self._example, self._device = trials, trials.calls.example, trials.device
        self._call = call
        self._arguments: Arguments = trials.calls.arguments(call)
        self._backward = bool(call.settings("backward") and self._arguments.needing_gradients)
        self._upstream_layout: Callable[[int], Layout] = call.settings("upstream").get("", lambda _: Layout())
        self._upstream: dict[str, Array] = {}
        self._interleaved = self._backward and bool(call.settings("interleaved"))
        self._written = trials.written & self._arguments.arrays.keys()
        self._given_to_reference: Named = {}
        self._launches = Launches(call.settings("config").get("", ""))

    def run(self, stages: Sequence[Stage], most_work: float, loosely: bool) -> Outcome:
        same = self._arguments.same
        broadcast = (name for name, layout in self._call.settings("layout").items() if layout.broadcast)
        if {*same, *same.values(), *broadcast}.intersection(self._trials.options.inplace):
            return Outcome("not run", "what the kernel overwrites cannot share its memory")
        try:
            expected, judge, outcome = self._answer(most_work, loosely)
        except TooMuchWork:
            return Outcome("not run", TOO_MUCH_WORK, most_work)
        except NoGradients as reason:
            raise NoGradients(f"the reference has none: {reason}") from None
        except Exception as error:
            return Outcome("outside", f"the reference raises {_summary(error)}", error=error)
        if self._interleaved and (self._written or self._trials.options.inplace):
            return Outcome("not run", "a second call would write to the inputs again", outcome.work)
        forward = [array for name, array in expected.items() if not name.startswith(GRADIENT.format(""))]
        if not forward:
            raise TypeError("the reference returned no tensor and changed none, so nothing can be compared")
        mostly_nan = count_nans(forward) > sum(array.size for array in forward) / 2
        if mostly_nan and not count_nans(self._arguments.arrays.values()):
            return Outcome("outside", "the reference gives mostly NaN", outcome.work)

        observer = _WithoutFailures(self._trials.observer)
        launches = outcome.launches = self._launches
        launches.most_work = math.inf if loosely else most_work * _SIMULATOR_SHARE
        try:
            with weak_passes() as weak:
                self._run_kernel(
                    _Answered(expected, judge, bool(self._call.settings("format"))), stages, observer
                )
        except Exception as error:
            if isinstance(error, DeviceUnavailable | NoGradients) and not isinstance(error, NotSimulated):
                raise
            return self._outcome_of(error, observer, outcome)
        finally:  # a doubtful result makes the limits do more
            outcome.work = getattr(judge, "work", outcome.work) + launches.work / _SIMULATOR_SHARE
        weakness = [warning for warning in weak if not isinstance(warning, TieWarning)]
        if len({str(warning) for warning in weakness}) >= len(expected):
            outcome.status, outcome.reason = "weak", str(weakness[0])
        return outcome

    def _outcome_of(self, error: Exception, observer: _WithoutFailures, outcome: Outcome) -> Outcome:
        stage, real = observer.stage, self._trials.observer
        outcome.stage, outcome.error, outcome.reason = stage, error, _summary(error)
        faults = set(filter(None, map(self._device.fault_in, error_chain(error))))
        outcome.attempt = observer.attempt
        if faults - {"RESTART"}:
            if observer.attempt:
                real.failed_on(observer.attempt)
            real.finished(stage, "failed")
            raise error
        if isinstance(error, _Mismatch):
            outcome.status, outcome.reason, outcome.details = "failed", error.problem, error.details
            outcome.judgement = observer.failed
        elif any(isinstance(link, DeviceError) for link in error_chain(error)):
            outcome.status, outcome.reason, outcome.details = "failed", "the kernel misbehaves", [str(error)]
        elif stage in TRACE_STAGES:  # a right kernel need not be fit for a graph
            real.device_lost(error)
            for name in TRACE_STAGES[TRACE_STAGES.index(stage) :]:
                real.finished(name, "not run", f"the kernel raises {outcome.reason}")
        elif isinstance(error, NotOffered):
            outcome.status, outcome.reason = "not run", str(error)
        elif stage == "eager-2":
            outcome.status, outcome.details = "failed", [outcome.reason]
            outcome.reason = "the kernel takes a call once and raises the second time"
        else:
            outcome.status = "declined"
        return outcome

    def _answer(self, most_work: float, loosely: bool) -> tuple[dict[str, Array], Criterion, Outcome]:
        arrays = self._arguments.arrays
        try:
            if sum(array.size for array in arrays.values()) > _MOST_ELEMENTS_WITH_LIMITS:
                raise TooMuchWork
            limits = FromReference(intermediates=self._intermediates(), most_work=most_work)
            expected, own = limits.expect(self._reference, arrays)
            outcome = Outcome("passed", work=own.work, note=own.note)
            judge: Criterion = own
        except TooMuchWork:
            if not loosely:
                raise
            expected = {name: to_numpy(output) for name, output in self._reference(arrays).items()}
            judge = PerOutput({name: self._against_peak(array) for name, array in expected.items()})
            note = "a call too large for limits of its own was judged against its largest result"
            outcome = Outcome("passed", work=most_work, note=note)
        after = {name: to_numpy(tensor) for name, tensor in self._given_to_reference.items()}
        self._given_to_reference = {}
        if newly := set(changed_among(after, arrays)) - self._written:
            self._written |= newly
            if not self._call.settings("scalar"):
                self._trials.written |= newly
            return self._answer(most_work, loosely)
        return expected, judge, outcome

    def _intermediates(self) -> Any:
        """With mixed formats, a kernel may compute in the narrower where the reference happens not to."""
        if not (changed := self._call.settings("format")):
            return self._trials.options.intermediates
        names = [*changed.values(), *(self._example.arrays[name].dtype for name in changed)]
        floats = (fmt for fmt in map(format_of, names) if fmt.inexact)
        return min(floats, key=lambda fmt: fmt.precision).name

    def _against_peak(self, expected: Array) -> Any:
        fmt, declared = format_of(expected.dtype), self._trials.options.intermediates
        steps = [
            fmt,
            *(format_of(x.dtype) for x in self._arguments.arrays.values() if format_of(x.dtype).inexact),
        ]
        tolerance = max(1e-4, 1e-2 if declared else 0, *(4 * each.epsilon for each in steps))
        return CloseToPeak(min(tolerance, 0.25)) if fmt.inexact else Close(0, 0)

    def _reference(self, arrays: Mapping[str, Array]) -> Named:
        tensors, framework = self._example.on_host(arrays), self._example.framework
        if not self._given_to_reference and all(
            x.dtype == self._arguments.arrays[n].dtype for n, x in arrays.items()
        ):
            self._given_to_reference = tensors

        def upstream(name: str, output: Any) -> Any:
            dtype = format_of(output.dtype).dtype
            if name not in self._upstream:
                rng = np.random.default_rng([self._trials.seed, zlib.crc32(name.encode())])
                drawn = rng.standard_normal(tuple(output.shape), np.float32).astype(dtype)
                self._upstream[name] = self._upstream_layout(drawn.ndim).values(drawn)
            return framework.from_numpy(self._upstream[name].astype(dtype))

        return framework.evaluate(
            lambda given: self._results(framework, self._example.call_reference, given, upstream, None),
            tensors,
        )

    def _run_kernel(self, answered: _Answered, stages: Sequence[Stage], observer: Observer) -> None:
        options = self._trials.options
        guards = {} if self._device.guards_memory else self._call.settings("guards")
        upstream = {UPSTREAM.format(name): array for name, array in self._upstream.items()}
        layouts = {name: self._upstream_layout(array.ndim) for name, array in upstream.items()}
        layouts |= self._arguments.layouts
        buffers = LaidOutBuffers(self._device, options.upload, layouts, guards)
        expected = answered.expect(self._reference, None)[0]

        def kernel(**given: Any) -> Named:
            framework = framework_of(given.values())
            tensors = {name: tensor for name, tensor in given.items() if name not in upstream}
            allocations: AbstractContextManager[object] = nullcontext()
            if "allocations" in guards:
                allocations = framework.allocating_with(buffers.allocate, next(iter(given.values())))
            with framework.testing(), allocations:
                return self._results(
                    framework,
                    partial(self._example.call_kernel, self._trials.kernel_for(self._call)),
                    tensors,
                    lambda name, output: given.get(UPSTREAM.format(name)),
                    expected,
                )

        # A backward pass may work in the memory of its upstream gradient.
        inplace = [
            *self._written,
            *upstream,
            *(name for name in options.inplace if name in self._arguments.arrays),
        ]
        values = {**self._arguments.arrays, **upstream}
        check = Check(
            kernel, lambda rng: values, self._reference, None, answered, inplace, options.deterministic
        )
        check.keep_integers = True
        judge = _InParts(observer, "", launches=self._launches)
        run = partial(run_check, stages=stages, no_trace=options.no_trace, buffers=buffers)
        run(self._device, check, 0, judge, invocation=self._invocation(layouts, guards, answered._judge))

    def _invocation(self, layouts: Named, guards: Named, criterion: Criterion) -> Invocation:
        """What `_results` does with the kernel, as data for a reproducer."""
        arrays, scalars, _, same, wanted = self._arguments
        slots = {name: Slot(same.get(name, name)) for name in (*arrays, *same)}
        return Invocation(
            self._example.fn,
            *self._example.arguments(slots, scalars),
            state=self._example.kernel_state,
            written={name: AFTER.format(name) for name in sorted(self._written)},
            gradients={name: GRADIENT.format(name) for name in wanted},
            upstream={name: UPSTREAM.format(name) for name in self._upstream} if self._backward else None,
            interleaved=self._interleaved,
            layouts=layouts,
            guards=guards,
            compiled=self._trials.kernel_for(self._call) is not self._trials.kernel,
            criterion=criterion,
        )

    def _results(
        self,
        framework: Framework,
        function: Callable[[Named, Named], dict[str, Any]],
        tensors: Named,
        upstream: Callable[[str, Any], Any],
        expected: Mapping[str, Array] | None,
    ) -> Named:
        """The outputs, the inputs that are written, and the gradients. Only the kernel has an `expected`."""
        arguments = self._arguments

        def forward(tensors: Named) -> Named:
            given = {**tensors, **{name: tensors[other] for name, other in arguments.same.items()}}
            outputs = function(given, arguments.scalars)
            if expected is not None and self._interleaved:
                function(given | {name: given[name] * 0.5 for name in wanted}, arguments.scalars)
            return outputs | {AFTER.format(name): tensors[name] for name in sorted(self._written)}

        wanted = arguments.needing_gradients
        outputs, found = framework.differentiate(
            forward, tensors, wanted, upstream if self._backward else None
        )
        gradients = {GRADIENT.format(name): gradient for name, gradient in found.items()}
        if expected is None:
            return {
                **outputs,
                **{name: gradient for name, gradient in gradients.items() if gradient is not None},
            }
        gradients = {name: gradient for name, gradient in gradients.items() if name in expected}
        missing = [name for name, gradient in gradients.items() if gradient is None]
        # A module's parameters require gradients even where its kernel is meant for inference alone.
        if missing and len(missing) == len(gradients) and not set(wanted) & set(self._example.tensors):
            raise _NoVerdict("the kernel gives no gradients")
        for name in missing:
            if expected[name].any():
                raise _InParts(Observer(), "").failure("", f"the kernel gives no {name}")
            gradients[name] = self._device.upload(np.zeros_like(expected[name]))
        return {**outputs, **gradients}


def _summary(error: BaseException) -> str:
    return str(error) if isinstance(error, _NoVerdict) else first_line(error)
