"""The object behind the `hw` fixture."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import pytest

from pytest_hwparity.checks.buffers import UploadOptions
from pytest_hwparity.checks.judging import Accept, Judge
from pytest_hwparity.checks.observer import Judgement, Observer, Status
from pytest_hwparity.checks.protocol import Check, Protocol
from pytest_hwparity.checks.sweep import EXACT, Sweep
from pytest_hwparity.device import Device, DeviceInfo
from pytest_hwparity.numerics.assertions import assert_bitwise
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.trees import map_leaves
from pytest_hwparity.plugin.identity import rerun_line, seed_of
from pytest_hwparity.plugin.lost_device import fault_in
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import parameters
from pytest_hwparity.report.record import Record


class Hardware:
    """An open device, and the checks that run on it. A family's own methods are reachable here too."""

    def __init__(self, device: Device, item: pytest.Item, record: Record) -> None:
        self.device = device
        self._item = item
        self.observer = _Recorder(item, record)

    @property
    def info(self) -> DeviceInfo:
        return self.device.info

    @property
    def handle(self) -> Any:
        """The vendor's own object, for direct calls."""
        return self.device.handle

    def rng(self) -> np.random.Generator:
        """A new generator that depends on the run's seed and the test's id alone."""
        return np.random.default_rng(seed_of(self._item))

    def upload(self, arrays: Any, **options: Any) -> Any:
        """Copy an array, or a tuple, list or dict of them, to the device."""
        return map_leaves(lambda array: self.device.upload(to_numpy(array), **options), arrays)

    def download(self, tensors: Any) -> Any:
        """Copy a device tensor, or a tuple, list or dict of them, to numpy."""
        return map_leaves(self.device.download, tensors)

    def check(
        self,
        fn: Any,
        *,
        inputs: Callable[[np.random.Generator], Any],
        reference: Callable[..., Any] | None = None,
        baseline: Any = None,
        accept: Accept = assert_bitwise,
        inplace: bool | str | int | Collection[str | int] = False,
        deterministic: bool = True,
        trace: bool = True,
        upload: UploadOptions | None = None,
    ) -> Any:
        """Take `fn` through the hang protocol, and return its first call's outputs as numpy arrays.

        Args:
            fn: device tensors in, device tensors out.
            inputs: gives a tuple or dict of numpy arrays, drawn from the generator that it is passed.
            reference: numpy in, numpy out, on the host.
            baseline: like `fn`, on the same device. With both oracles, `fn` must satisfy both.
            accept: judges `(actual, expected)`, by raising AssertionError or returning False.
            inplace: the inputs that `fn` may change, by position or key; True for all.
            deterministic: False lets the second call differ from the first, as long as it is accepted.
            trace: False stops after `eager-2`.
            upload: options of `hw.upload` for each input, by position or key; "*" for all.
        """
        __tracebackhide__ = True
        check = Check(fn, inputs, reference, baseline, accept, inplace, deterministic, upload)
        return self._run(check, seed_of(self._item), trace=trace)

    def sweep(
        self,
        fn: Any,
        *,
        inputs: Callable[[Any], Any],
        reference: Callable[..., Any] | None = None,
        baseline: Any = None,
        accept: Accept = EXACT,
        without: str | Collection[str] = (),
        inplace: bool | str | int | Collection[str | int] = False,
        deterministic: bool = True,
        trace: bool = True,
        upload: UploadOptions | None = None,
    ) -> None:
        """`check`, once for each kind of input: zeros, ties, cancellation, NaN and so on.

        Args:
            inputs: is passed `draw`, and makes each array with `draw(shape, dtype)`.
            accept: by default the same bits, with any NaN for a NaN. `within_rounding()` suits the rest.
            without: the names of rounds to leave out, such as "nan".
        """
        __tracebackhide__ = True
        check = Check(fn, inputs, reference, baseline, accept, inplace, deterministic, upload)
        announce = partial(self._item.ihook.pytest_hwparity_round, item=self._item)

        def run_round(check: Check, seed: int, label: str) -> None:
            __tracebackhide__ = True
            announce(label=label)
            try:
                self._run(check, seed, label, trace=trace)
            except Exception as error:
                if not isinstance(error, ParityError):
                    self._item.add_report_section("call", "hwparity", f"raised in {label}")
                raise
            finally:
                announce(label="")

        Sweep(check, without, seed_of(self._item)).run(run_round)

    def _run(self, check: Check, seed: int, sweep_round: str = "", *, trace: bool) -> Any:
        __tracebackhide__ = True
        where = f"{self.info.id} ({self.info.kind})"
        if "shape" in parameters(self._item):
            where += f", shape {parameters(self._item)['shape']}"
        if sweep_round:
            where += f", {sweep_round}"
        skip_trace = ""
        if settings(self._item.config).no_trace:
            skip_trace = "--no-trace"
        elif not trace:
            skip_trace = "the test passes trace=False"
        judge = Judge(self.observer, where, rerun_line(self._item), check.deterministic)
        try:
            return Protocol(self.device, check, seed, judge).run(skip_trace)
        except Exception as error:
            fault_in(self._item, error)  # before the test can catch it
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "device"), name)

    def __repr__(self) -> str:
        return f"<hw {self.info.id}>"


class _Recorder(Observer):
    def __init__(self, item: pytest.Item, record: Record) -> None:
        self._item, self._record = item, record

    def started(self, stage: str) -> None:
        self._item.ihook.pytest_hwparity_stage(item=self._item, stage=stage, running=True)

    def finished(self, stage: str, status: Status, reason: str = "") -> None:
        # A test may make many checks. It is credited only with what all of them did.
        stages = self._record["stages"]
        stages[stage] = max(stages.get(stage, status), status, key=["passed", "not run", "failed"].index)
        if reason:
            self._record["not_run"] = reason
        self._item.ihook.pytest_hwparity_stage(item=self._item, stage=stage, running=False)

    def judged(self, judgement: Judgement) -> None:
        self._item.ihook.pytest_hwparity_judged(item=self._item, judgement=judgement)
