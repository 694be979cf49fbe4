"""What one test did on one device, as plain data that can cross between processes."""

from __future__ import annotations

from typing import TypedDict

from pytest_hwparity.device import DeviceInfo


class Record(TypedDict):
    family: str
    device: str
    kind: str  # hardware, simulator, stand-in or absent
    headline: str  # the device, described in one line
    versions: dict[str, str]
    unavailable: str  # why the device could not run the test, or ""
    stages: dict[str, str]  # passed, failed or not run; a stage that was never reached is left out
    not_run: str  # why a stage was not run, or ""


def new_record(family: str, asked_for: str, info: DeviceInfo | None) -> Record:
    return Record(
        family=family,
        device=info.id if info else asked_for,
        kind=info.kind if info else "absent",
        headline=str(info or asked_for),
        versions=dict(info.versions) if info else {},
        unavailable="",
        stages={},
        not_run="",
    )
