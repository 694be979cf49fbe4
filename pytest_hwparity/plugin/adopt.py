"""--hw-adopt: diagnoses, records and audits a suite's calls of other libraries' assertions.

The library's own function always runs first and alone decides. An error in what is done afterwards is only
mentioned in the audit.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from types import FrameType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_hwparity.family import parts
from pytest_hwparity.numerics.adopted import Assertion, NumpyAssertion, Pair, Unreadable
from pytest_hwparity.numerics.audit import Strength, cleared, combined, strength_of
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import current_listener, listening
from pytest_hwparity.plugin.interception import Interceptor
from pytest_hwparity.plugin.options import add_option, option
from pytest_hwparity.plugin.private import TerminalReporter
from pytest_hwparity.plugin.processes import is_main_process
from pytest_hwparity.plugin.recording import EVIDENCE_LIMIT, Recorder, parity_error, recorder_of, with_section
from pytest_hwparity.plugin.summary import results_of
from pytest_hwparity.report.audit import AuditedCheck, audit_lines
from pytest_hwparity.words import one_line

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison

MOST_CHECKS_A_TEST = 1000
#: The frames above a test's own.
_RUNNERS = ("_pytest.", "threading")


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(
        parser,
        "--hw-adopt",
        "diagnose, record and audit the suite's own torch.testing and numpy.testing assertions",
        action="store_true",
    )


def pytest_configure(config: pytest.Config) -> None:
    if option(config, "hw_adopt"):
        config.pluginmanager.register(Adopter(config), "hwparity-adopt")


class _Site(NamedTuple):
    """One check. A helper's line is a check of its own for each line of a test that reaches it."""

    assertion: Assertion
    callers: tuple[tuple[str, int], ...]  # files and lines, from the inside out
    format: object


class _Failed(NamedTuple):
    """What a failing call compared. It lives in that call's frame, and so as long as its traceback."""

    assertion: Assertion
    pairs: dict[str, Pair]


class Adopter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._writes_report = False
        #: The running test's.
        self._recorder: Recorder | None = None
        self._test_file = ""
        self._checks: dict[_Site, AuditedCheck] = {}
        self._problem = ""
        #: No later call can make one of these weak, so its values need not be read again.
        self._cleared: set[_Site] = set()

        families = parts("adopted")
        self._compilers = [family.is_compiling for family in families if hasattr(family, "is_compiling")]
        interceptor = Interceptor(self._note_problem)
        converters = [family.as_array for family in families if hasattr(family, "as_array")]
        of_numpy = [NumpyAssertion(function, converters) for function in NumpyAssertion.FUNCTIONS]
        for assertion in chain(of_numpy, *(family.ASSERTIONS for family in families)):
            interceptor.add(assertion.module, assertion.function, partial(self._handler, assertion))
        interceptor.start()
        config.add_cleanup(interceptor.stop)

    def _note_problem(self, error: Exception) -> None:
        self._problem = self._problem or one_line(error)

    def _handler(self, assertion: Assertion, original: FunctionType) -> Callable[..., Any]:
        parameters = inspect.signature(original).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        compilers = self._compilers

        def observe(args: tuple[Any, ...], kwargs: dict[str, Any], passed: bool) -> _Failed | None:
            try:
                options = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
                return self._observe(assertion, options, passed)
            except Exception as error:
                self._note_problem(error)
                return None

        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            __tracebackhide__ = True
            if any(is_compiling() for is_compiling in compilers):  # it would compile our work too
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except AssertionError:
                failed_call = observe(args, kwargs, passed=False)  # noqa: F841  (for `_failed_call`)
                raise
            observe(args, kwargs, passed=True)
            return result

        return handle

    def _observe(self, assertion: Assertion, options: dict[str, Any], passed: bool) -> _Failed | None:
        recorder = self._recorder
        # Inside `accept`, the check that called it reports the verdict.
        if recorder is None or current_listener() is not recorder:
            return None
        actual, expected, *_ = options.values()
        site = _Site(assertion, self._callers(assertion.module), assertion.format_of(actual))
        check = self._count_call(site) if recorder.in_body else None
        if passed and (check is None or (site in self._cleared and not self._writes_report)):
            return None
        # A call that failed, or that cannot be read, counts in its check's favour.
        strength: Strength | None = cleared()
        try:
            with _without_numpy_errors():
                pairs = assertion.read(actual, expected, options)
                if not passed:
                    return _Failed(assertion, {name: _copied(pair) for name, pair in pairs.items()})
                if site not in self._cleared:
                    strength = combined(map(strength_of, pairs.values()))
                if self._writes_report and pairs:
                    recorder.adopted(_judged(pairs, passed=True))
        except Unreadable as reason:
            if check:
                check["unread"] = str(reason)
        finally:
            if check:
                check["strength"] = strength = combined([check["strength"], strength])
                if strength and not strength["weaknesses"]:
                    self._cleared.add(site)
        return None

    def _callers(self, library: str) -> tuple[tuple[str, int], ...]:
        """The line that called the library, then those of the test's own file that led there."""
        callers: list[tuple[str, int]] = []
        frame: FrameType | None = sys._getframe(1)
        while frame and not (module := str(frame.f_globals.get("__name__"))).startswith(_RUNNERS):
            place = frame.f_code.co_filename, frame.f_lineno
            is_first = not (callers or module.startswith((__name__, f"{library}._", "typing_extensions")))
            if is_first or (place[0] == self._test_file and place not in callers):
                callers.append(place)
            frame = frame.f_back
        return tuple(callers)

    def _count_call(self, site: _Site) -> AuditedCheck | None:
        if site not in self._checks:
            if len(self._checks) >= MOST_CHECKS_A_TEST:
                return None
            root = f"{self._config.rootpath}{os.sep}"
            lines = [f"{file.removeprefix(root)}:{line}" for file, line in site.callers]
            format_name = str(getattr(site.format, "__name__", site.format)).rpartition(".")[2]
            self._checks[site] = AuditedCheck(
                function=site.assertion.function,
                lines=lines,
                format=format_name,
                calls=0,
                unread="",
                strength=None,
            )
        self._checks[site]["calls"] += 1
        return self._checks[site]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._recorder = recorder_of(item)
        self._test_file = os.path.normpath(self._config.rootpath / item.location[0])
        self._writes_report = self._config.stash.get(EVIDENCE_LIMIT, None) is not None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Inside the recorder's wrapper, which then puts the record on the report."""
        report = yield
        recorder = recorder_of(item)
        try:
            raised = call.excinfo.value if call.excinfo and report.failed else None
            if raised and not parity_error(raised) and (failed := _failed_call(raised)):
                recorder.diagnosis = diagnosis = _diagnosis(failed)
                report.longrepr = with_section(report.longrepr, "hwparity", str(diagnosis))
        except Exception as error:
            self._note_problem(error)
        if self._checks or self._problem:
            checks = [
                {**check, "strength": cleared()} if site in self._cleared else check.copy()
                for site, check in list(self._checks.items())
            ]
            recorder.record["audit"] = {"checks": checks, "problem": self._problem}
        if call.when == "teardown":
            self._recorder, self._checks, self._problem = None, {}, ""
        return report

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if is_main_process(self._config) and not self._config.option.collectonly:
            terminalreporter.section("hwparity audit")
            for line in audit_lines(results_of(self._config), whole=self._config.option.verbose > 0):
                terminalreporter.line(line)


def _without_numpy_errors() -> AbstractContextManager[object]:
    """A test may have asked numpy to warn or raise, and its warnings' filters are best left alone."""
    import numpy as np

    return np.errstate(all="ignore")


def _copied(pair: Pair) -> Pair:
    """The test may yet overwrite its arrays, as it unwinds."""
    return pair._replace(actual=pair.actual.copy(), expected=pair.expected.copy())


def _failed_call(raised: BaseException) -> _Failed | None:
    """The call that raised this error, or one that pytest shows with it."""
    errors = [raised]
    for error in errors:
        entry: TracebackType | None = error.__traceback__
        while entry:
            if entry.tb_frame.f_globals is globals() and (
                found := entry.tb_frame.f_locals.get("failed_call")
            ):
                return found  # type: ignore[no-any-return]
            entry = entry.tb_next
        members = getattr(error, "exceptions", ())
        earlier = error.__cause__ if error.__suppress_context__ else error.__context__
        for other in (*(members if isinstance(members, tuple) else ()), earlier):
            if isinstance(other, BaseException) and not any(other is known for known in errors):
                errors.append(other)
    return None


def _judged(pairs: Mapping[str, Pair], passed: bool) -> Comparison:
    """A pass is the library's verdict, and is not judged again."""
    import numpy as np

    from pytest_hwparity.numerics.assertions import CloseAndAlike
    from pytest_hwparity.numerics.comparison import Comparison, TensorVerdict

    sides = {
        name: np.broadcast_arrays(got, want) if got.ndim == 0 or want.ndim == 0 else (got, want)
        for name, (got, want, *_) in pairs.items()
    }
    trees = [{name: both[side] for name, both in sides.items()} for side in (0, 1)]
    actual, expected = (tree.get("", tree) if len(tree) == 1 else tree for tree in trees)
    comparison = Comparison(actual, expected)
    for name, output in comparison.outputs.items():
        rule = CloseAndAlike(pairs[name].rtol, pairs[name].atol, pairs[name].equal_nan)
        output.verdict = TensorVerdict(True, rule.limit(output)) if passed else rule.judge(output)
    return comparison


def _diagnosis(failed: _Failed) -> ParityError:
    with listening(None), _without_numpy_errors():
        comparison = _judged(failed.pairs, passed=False)
        if not comparison.passed:
            return comparison.error()
        return ParityError(
            f"the values agree within the tolerance, so {failed.assertion} objects to something else, "
            "such as a format, a device or strides, or has rounded an error at its very limit"
        )
