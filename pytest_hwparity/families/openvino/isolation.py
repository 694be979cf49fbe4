"""Steps that start again after a crash or a hang inside OpenVINO, which so becomes part of the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.openvino.steps import Steps
from pytest_hwparity.guard.holding import NOTHING_HELD, Hold
from pytest_hwparity.guard.worker import MOST_CRASHES, Lost, Send, Worker

T = TypeVar("T")


def isolated(
    work: Callable[[Steps], T],
    announce: Callable[[str, float], None],
    seconds: float,
    hold: Hold = NOTHING_HELD,
) -> T:
    """`work(steps)` in a child, which gets `seconds` for each step.

    After a crash the work starts again, and the step that crashed then fails as an error would.
    """
    crashed: dict[str, str] = {}
    given_up = ""
    while True:
        step = ""
        with Worker(_attempt, work, crashed, given_up, hold=hold) as worker:
            try:
                kind, value = worker.receive(seconds)
                while kind == "step":
                    step = value[0]
                    announce(*value)
                    kind, value = worker.receive(seconds)
            except Lost as lost:
                kind, value = lost.kind, str(lost)
        trouble = worker.trouble and (hold.quarantine(worker.trouble) or worker.trouble)
        if kind == "result":
            return value  # type: ignore[no-any-return]
        if trouble:
            raise OSError(f"{step or 'starting'}: {value}\n{trouble}")
        if kind == "error":
            raise ValueError(value)
        if not step or step in crashed or len(crashed) > MOST_CRASHES + 2:
            raise OSError(f"{step or 'starting'}: {value}")
        crashed[step] = value
        if kind == "HANG":
            given_up = "not tried, after a hang"
        elif len(crashed) >= MOST_CRASHES:
            given_up = f"not tried, after {MOST_CRASHES} crashes"


def _attempt(work: Callable[[Steps], object], crashed: Mapping[str, str], given_up: str, send: Send) -> None:
    try:
        result = work(Steps(lambda *step: send(("step", step)), crashed, given_up))
    except (ValueError, OSError, DeviceUnavailable) as error:
        send(("error", str(error)))
    else:
        send(("result", result))
