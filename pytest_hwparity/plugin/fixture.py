"""The `hw` fixture: opens each device once, and says on every report what the test ran on."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pytest_hwparity.plugin import hooks
from pytest_hwparity.plugin.identity import rerun_line
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import Placement, locate, placement_of, uses_hw

if TYPE_CHECKING:
    from pytest_hwparity.device import Device, DeviceInfo
    from pytest_hwparity.plugin.hardware import Hardware
    from pytest_hwparity.report.record import Record

_RECORD = pytest.StashKey["Record"]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


class _OpenDevices:
    """A device stays open until a test asks for it with other options."""

    def __init__(self, config: pytest.Config) -> None:
        self._families = settings(config).families
        self._open: dict[str, tuple[dict[str, Any], Device]] = {}

    def get(self, info: DeviceInfo, options: dict[str, Any]) -> Device:
        if info.id in self._open and self._open[info.id][0] != options:
            self._open.pop(info.id)[1].close()
        if info.id not in self._open:
            self._open[info.id] = options, self._families.load(info.family)(info, **options)
        return self._open[info.id][1]

    def close(self) -> None:
        from contextlib import ExitStack

        with ExitStack() as stack:
            for _, device in self._open.values():
                stack.callback(device.close)


@pytest.fixture(scope="session")
def _hwparity_devices(pytestconfig: pytest.Config) -> Iterator[_OpenDevices]:
    devices = _OpenDevices(pytestconfig)
    yield devices
    devices.close()


@pytest.fixture
def hw(
    request: pytest.FixtureRequest, _hwparity_placement: Placement, _hwparity_devices: _OpenDevices
) -> Hardware:
    """The device that the test's family marker names, or `cpu`. `hw.check` runs the hang protocol on it."""
    from pytest_hwparity.device import DeviceUnavailable
    from pytest_hwparity.plugin.hardware import Hardware

    __tracebackhide__ = True
    item, record = request.node, record_of(request.node)
    info = locate(request.config, _hwparity_placement)
    if isinstance(info, str):
        _unavailable(item, info)
    marker = item.get_closest_marker(info.family)
    try:
        device = _hwparity_devices.get(info, dict(marker.kwargs) if marker else {})
    except DeviceUnavailable as error:
        reason = str(error)
    else:
        return Hardware(device, item, record)
    _unavailable(item, reason)


def _unavailable(item: pytest.Item, reason: str) -> NoReturn:
    __tracebackhide__ = True
    placement = placement_of(item)
    record_of(item)["unavailable"] = reason
    if placement.family in settings(item.config).required:
        pytest.fail(f"{placement} is required (--hw-require), but {reason}", pytrace=False)
    raise pytest.skip.Exception(f"{placement}: {reason}", _use_item_location=True)


def record_of(item: pytest.Item) -> Record:
    from pytest_hwparity.report.record import new_record

    if _RECORD not in item.stash:
        placement = placement_of(item)
        info = locate(item.config, placement)
        record = new_record(placement.family, str(placement), None if isinstance(info, str) else info)
        item.stash[_RECORD] = record
        item.user_properties += [("hw_device", record["device"]), ("hw_kind", record["kind"])]
    return item.stash[_RECORD]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """A device can turn out to lack something only when the test asks for it."""
    __tracebackhide__ = True
    if _RECORD not in item.stash:
        return (yield)
    from pytest_hwparity.device import DeviceUnavailable

    try:
        return (yield)
    except DeviceUnavailable as error:
        reason = str(error)
    _unavailable(item, reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if not (uses_hw(item) or _RECORD in item.stash):
        return (yield)
    record = record_of(item)
    report = yield
    report.hwparity = record  # type: ignore[attr-defined]
    if report.failed and (rerun := rerun_line(item)) not in report.longreprtext:
        failed = [f"at stage {stage} " for stage, status in record["stages"].items() if status == "failed"]
        text = f"failed {''.join(failed[-1:])}on {record['device']} ({record['kind']})\n{rerun}"
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("hwparity", text)  # type: ignore[union-attr]
        else:
            report.longrepr = f"{report.longrepr}\n{text}"
    return report
