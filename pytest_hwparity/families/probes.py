"""Questions that start a vendor's runtime, asked in a short-lived child under a deadline.

A process that has initialised HIP or CUDA keeps the card open: a reset then aborts that process, or refuses
to run. So whoever must outlive a fault looks for devices, and checks them, from here.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, TypeVar

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable, UnknownDevice
from pytest_hwparity.families import Families
from pytest_hwparity.guard.lease import Lease, Lost, Send, Worker
from pytest_hwparity.words import one_line

T = TypeVar("T")

#: For the upload and the download. Opening the device has a worker's time to start.
HEALTH_SECONDS = 60.0


class DiscoveryLost(DeviceUnavailable):
    """Looking for devices hung or crashed. That is a broken machine, not one that lacks the device."""


class ProbedFamilies(Families):
    """`Families` whose devices are found in a child, once for each question."""

    def __init__(self) -> None:
        super().__init__()
        self._answers: dict[tuple[str, ...], Any] = {}

    def discover(self, family: str) -> Sequence[DeviceInfo]:
        return self._ask("discover", family)  # type: ignore[no-any-return]

    def stand_in(self, family: str) -> DeviceInfo | None:
        return self._ask("stand_in", family)  # type: ignore[no-any-return]

    def find(self, family: str, name: str = "") -> DeviceInfo:
        return self._ask("find", family, name) if name else self.discover(family)[0]

    def _ask(self, method: str, family: str, *names: str) -> Any:
        if not self.starts_runtime(family):
            return getattr(super(), method)(family, *names)
        question = (method, family, *names)
        if question not in self._answers:
            try:
                self._answers[question] = in_child(_ask_families, *question)
            except Lost as lost:
                self._answers[question] = DiscoveryLost(f"looking for {family} devices failed: {lost}")
            except (DeviceUnavailable, UnknownDevice) as error:
                self._answers[question] = error
        if isinstance(answer := self._answers[question], Exception):
            raise answer.with_traceback(None)
        return answer

    def starts_runtime(self, family: str) -> bool:
        """Whether looking for this family's devices takes a child."""
        return os.name == "posix" and self.load(family).discovery_starts_runtime


def _ask_families(method: str, *arguments: str) -> Any:
    """In plain types, because a family's own mapping or exception might not survive pickling."""
    try:
        found = getattr(Families(), method)(*arguments)
    except UnknownDevice as error:
        raise UnknownDevice(str(error)) from None
    except DeviceUnavailable as error:
        raise DeviceUnavailable(str(error)) from None
    return [*map(_plain, found)] if method == "discover" else found and _plain(found)


def _plain(info: DeviceInfo) -> DeviceInfo:
    return replace(info, versions=dict(info.versions))


def in_child(function: Callable[..., T], *arguments: object) -> T:
    """The result of a module's function, or its exception. Raises `Lost` if it hangs or crashes."""
    with Worker(Lease(), _call, f"{function.__module__}:{function.__name__}", arguments) as worker:
        result, error = worker.receive(0)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _call(name: str, arguments: Sequence[object], send: Send) -> None:
    try:
        send((resolve_name(name)(*arguments), None))
    except Exception as error:
        send((None, error))


def health_check(lease: Lease, info: DeviceInfo) -> str:
    """Open the device, upload a tensor and download it. Says what went wrong, or ""."""
    environment = Families().load(info.family).environment(info)
    step = "opening it"
    with Worker(lease, _round_trip, _plain(info), environment=environment) as worker:
        try:
            while True:
                step, finding = worker.receive(HEALTH_SECONDS)
                if not step or finding:
                    return str(finding and f"{step}: {finding}")
        except Lost as lost:
            return f"{step}: {lost}"


def _round_trip(info: DeviceInfo, send: Send) -> None:
    import numpy as np

    # Values that every number format holds exactly, in a shape that a tiled device needs no padding for.
    sent = (np.arange(32 * 32) % 3).reshape(32, 32).astype(np.float32)
    step, finding = "opening it", ""
    try:
        with closing(Families().load(info.family)(info)) as device:
            send((step := "copying a tensor to it and back", ""))
            # A family that has no tensors, or none of float32, is only opened.
            with suppress(TypeError, ValueError, NotImplementedError, DeviceUnavailable):
                if not np.array_equal(device.download(device.upload(sent)), sent):
                    finding = "the values changed"
    except TypeError:
        pass  # It opens only with a marker's options, which is no fault of the card's.
    except Exception as error:
        finding = one_line(error)
    send((finding and step, finding))
