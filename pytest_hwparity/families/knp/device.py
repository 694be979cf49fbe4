"""The knp family: what `hw` offers to a test of a program with two backends."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

from pytest_hwparity.checks.observer import Judgement, Observer
from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable, UnknownDevice
from pytest_hwparity.families.knp.discovery import FAMILY, cuda_stand_in, describe_build, threads_stand_in
from pytest_hwparity.families.knp.job import IMAGES, Job
from pytest_hwparity.families.knp.outputs import bytes_of, tensor_of
from pytest_hwparity.families.knp.protocol import compare_counts
from pytest_hwparity.families.knp.settings import BUILD_VARIABLE
from pytest_hwparity.families.knp.verdicts import FIRST, SECOND, Verdict
from pytest_hwparity.numerics.assertions import compare
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.listeners import announce_result
from pytest_hwparity.stages import STAGES

__tracebackhide__ = True


class BackendError(ParityError):
    """A count failed. `row` is its entry in benchmark.json, and `row["status"]` says how."""

    row: dict[str, Any]


class KnpDevice(Device):
    """The marker's keyword arguments are settings, which override pytest's options."""

    family = FAMILY

    def __init__(self, info: DeviceInfo, **settings: Any) -> None:
        super().__init__(info)
        self._marked = settings
        self.attach({}, Observer())

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        if not (named := os.environ.get(BUILD_VARIABLE)):
            raise DeviceUnavailable(
                f"no KNP build was named; set --hw-knp-build, the ini key hw_knp_build or {BUILD_VARIABLE}"
            )
        if not (build := Path(named).expanduser().absolute()).is_dir():
            raise DeviceUnavailable(f"the KNP build {build} is not a folder on this machine")
        return [describe_build(build)]

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        finders = {"build": lambda: cls.discover()[0], "threads": threads_stand_in, "cuda": cuda_stand_in}
        if name.lower() not in finders:
            raise UnknownDevice(f"unknown device knp:{name}; choose from {', '.join(finders)}")
        return finders[name.lower()]()

    @classmethod
    def stand_in(cls) -> DeviceInfo:
        try:
            return cuda_stand_in()
        except DeviceUnavailable:
            return threads_stand_in()

    def attach(self, options: Mapping[str, Any], observer: Observer) -> None:
        """The plugin gives each test's device the run's options, and what records the test's stages."""
        self._options, self._observer = options, observer

    def compare_backends(self, out: str | os.PathLike[str], **settings: Any) -> list[dict[str, Any]]:
        """Do what `hwparity knp` does, into the new folder `out`, and return the rows of benchmark.json.

        `settings` override the marker's. Raises `BackendError` at the first bad count.
        """
        job, rows = self._job({**self._marked, **settings}), []
        for verdict in compare_counts(job, Path(out), self._observer):
            if verdict.status != "match":
                self._fail(job, verdict)
            rows.append(verdict.row())
            _announce(job, verdict)
            for stage, against in ((FIRST, job.backends[0].name), (SECOND, FIRST)):
                self._observer.judged(Judgement(stage, against, None, None, None, None, None))
                self._observer.finished(stage, "passed")
            for warning in verdict.warnings:
                warnings.warn(warning, WeakCheckWarning, stacklevel=2)
        for stage in STAGES[2:]:
            self._observer.finished(stage, "not run", "a whole program has no trace")
        return rows

    def fault_in(self, error: BaseException) -> Literal["HANG", "CRASH"] | None:
        status = error.row["status"] if isinstance(error, BackendError) else None
        return "HANG" if status == "hang" else "CRASH" if status == "crash" else None

    def prepare(self, kernel: Any) -> NoReturn:
        raise TypeError(f"{self.info.id} runs whole programs, not kernels; call hw.compare_backends")

    def upload(self, array: Any) -> NoReturn:
        raise TypeError(f"{self.info.id} has no tensors; call hw.compare_backends")

    def _job(self, settings: dict[str, Any]) -> Job:
        if self.info.name != "build":
            if "build" not in settings:
                raise DeviceUnavailable(
                    "the stand-in's source is in pytest-hwparity's tests/knp, not in the package; "
                    "pass a build of it, or of your own stand-in, as build="
                )
            # The options describe the real build's files.
            shared = {name: self._options.get(name) for name in ("counts", "timeout")}
            return Job(**{**shared, **settings})
        if "build" in settings:
            raise ValueError(f"this test is reported as run on {self.info.description}; leave out build=")
        return Job(**{**self._options, **settings, "build": os.environ[BUILD_VARIABLE]})

    def _fail(self, job: Job, verdict: Verdict) -> NoReturn:
        self._observer.finished(verdict.stage, "failed")
        message = f"{verdict.message}\n  on {self.info.id} ({self.info.kind})"
        error = BackendError(message, _comparison(job, verdict), verdict.stage)
        error.row = verdict.row()
        raise error


def _announce(job: Job, verdict: Verdict) -> None:
    """For a report's digests. The files are mapped, so without a report none is read."""
    files = {f"model/{path.relative_to(job.model)}": path for path in (job.model, *job.model.rglob("*"))}
    files["images"] = job.data / IMAGES
    inputs = {name: bytes_of(path) for name, path in files.items() if path.is_file()}
    expected, actual = (
        {suffix: bytes_of(run.file(suffix)) for suffix in verdict.byte_identical}
        for run in verdict.runs[FIRST]
    )
    announce_result(f"{job.backends[0].name} at count {verdict.count}", inputs, actual, expected)


def _comparison(job: Job, verdict: Verdict) -> Comparison | None:
    """For the report's heatmap: the declared output, if it differs and both sides are whole."""
    suffix = job.required[0]
    if "image" not in verdict.differences.get(suffix, ()):
        return None
    expected, actual = (tensor_of(run.file(suffix), job.layout, verdict.count) for run in verdict.runs[FIRST])
    if actual.shape != expected.shape:
        return None
    return compare({suffix: np.array(actual)}, {suffix: np.array(expected)})
