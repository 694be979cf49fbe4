"""Steps that start again after a crash or a hang inside OpenVINO, which so becomes part of the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.cli.output import say
from pytest_hwparity.device import DeviceUnavailable, UnknownDevice
from pytest_hwparity.families.openvino.device import split_name
from pytest_hwparity.families.openvino.runtime import explain_or_raise, fault_in
from pytest_hwparity.families.probes import DiscoveryLost, ProbedFamilies, health_check, one_line
from pytest_hwparity.guard.lease import MOST_CRASHES, Lease, Lost, Send, Worker
from pytest_hwparity.report.progress import step_progress

T = TypeVar("T")


def on_devices(work: Callable[[Steps], T], devices: Sequence[str], seconds: float) -> T:
    """`isolated`, once it is our turn on the devices that the work runs on."""
    found, families = [], ProbedFamilies()
    # Without the settings: trying those would use the card out of turn.
    for name in dict.fromkeys(split_name(name)[0] for name in devices):
        try:
            found.append(families.find("openvino", name))
        except DiscoveryLost:
            raise
        except (UnknownDevice, DeviceUnavailable):
            continue  # the work explains a name that is wrong
    with Lease(found, say=say, health_check=health_check) as lease, step_progress() as announce:
        return isolated(work, lease, seconds, announce)


def isolated(
    work: Callable[[Steps], T], lease: Lease, seconds: float, announce: Callable[[str, float], None]
) -> T:
    """`work(steps)` in a child, which gets `seconds` for each step.

    After a crash the work starts again, and the step that crashed then fails as an error would.
    """
    crashed: dict[str, str] = {}
    given_up = ""
    while True:
        step, fault = "", None
        with Worker(lease, _attempt, work, crashed, given_up) as worker:
            try:
                kind, value = worker.receive(seconds)
                while kind == "step":
                    step = value[0]
                    announce(*value)
                    kind, value = worker.receive(seconds)
            except Lost as lost:
                kind, value, fault = "lost", str(lost), lost.kind
        trouble = lease.recover(worker.process, fault).trouble
        if kind == "result":
            if trouble:
                say(trouble)
            return value  # type: ignore[no-any-return]
        if kind == "error" and not trouble:
            raise ValueError(value)
        if trouble or not step or step in crashed or len(crashed) > MOST_CRASHES + 2:
            raise OSError(f"{step or 'starting'}: {value}\n{trouble}".rstrip())
        crashed[step] = value
        if fault == "HANG":
            given_up = "not tried, after a hang"
        elif len(crashed) >= MOST_CRASHES:
            given_up = f"not tried, after {MOST_CRASHES} crashes"


def _attempt(work: Callable[[Steps], object], crashed: Mapping[str, str], given_up: str, send: Send) -> None:
    try:
        send(("result", work(Steps(explain_or_raise, lambda *step: send(("step", step)), crashed, given_up))))
    except (ValueError, OSError, DeviceUnavailable) as error:
        send(("error", str(error)))
    except RuntimeError as error:
        if not (fault := fault_in(error)):
            raise
        send(Lost(fault, one_line(error)))
