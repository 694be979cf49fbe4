"""The `hw` fixture: opens each device once, and says on every report what the test ran on."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from pytest_hwparity.plugin import hooks
from pytest_hwparity.plugin.identity import rerun_line
from pytest_hwparity.plugin.lost_device import fault_in, take_fault, watch
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import Placement, locate, placement_of, uses_hw
from pytest_hwparity.plugin.remote import remote_host
from pytest_hwparity.plugin.roles import is_child
from pytest_hwparity.plugin.supervision.policy import policy

if TYPE_CHECKING:
    from pytest_hwparity.plugin.hardware import Hardware
    from pytest_hwparity.plugin.open_devices import OpenDevices
    from pytest_hwparity.report.record import Record

_RECORD = pytest.StashKey["Record"]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


@pytest.fixture(scope="session")
def _hwparity_devices(pytestconfig: pytest.Config) -> Iterator[OpenDevices]:
    from pytest_hwparity.plugin.open_devices import OpenDevices

    devices = OpenDevices(pytestconfig)
    yield devices
    devices.close()


@pytest.fixture
def hw(
    request: pytest.FixtureRequest, _hwparity_placement: Placement, _hwparity_devices: OpenDevices
) -> Hardware:
    """The device that the test's family marker names, or `cpu`. `hw.check` runs the hang protocol on it."""
    from pytest_hwparity.device import DeviceUnavailable
    from pytest_hwparity.plugin.hardware import Hardware

    __tracebackhide__ = True
    item, record = request.node, record_of(request.node)
    info = locate(request.config, _hwparity_placement)
    if isinstance(info, str):
        _unavailable(item, info)
    if policy(request.config).isolate != "off" and not is_child(request.config):
        pytest.fail(
            "this test got `hw` too late to be supervised, so a hang would take the whole run; take `hw` as "
            'an argument or add @pytest.mark.usefixtures("hw"), or else pass --hw-isolate=all or off',
            pytrace=False,
        )
    marker = item.get_closest_marker(info.family)
    if marker and marker.args:
        problem = f"@pytest.mark.{info.family} does not choose the device; use --hw-device {info.family}:NAME"
        pytest.fail(problem, pytrace=False)
    try:
        device = _hwparity_devices.get(info, dict(marker.kwargs) if marker else {})
    except DeviceUnavailable as error:
        reason = str(error)
    else:
        watch(item, device)
        return Hardware(device, item, record)
    _unavailable(item, reason)


def _unavailable(item: pytest.Item, reason: str) -> NoReturn:
    __tracebackhide__ = True
    placement = placement_of(item)
    record_of(item)["unavailable"] = reason
    if why := settings(item.config).required.get(placement.family):
        pytest.fail(f"{placement} is required ({why}), but {reason}", pytrace=False)
    raise pytest.skip.Exception(f"{placement}: {reason}", _use_item_location=True)


def record_of(item: pytest.Item) -> Record:
    from pytest_hwparity.report.record import new_record

    if _RECORD not in item.stash:
        placement = placement_of(item)
        info = locate(item.config, placement)
        record = new_record(placement.family, str(placement), None if isinstance(info, str) else info)
        if host := remote_host(item.config):
            record["headline"] += f", on {host}"
            item.user_properties.append(("hw_host", host))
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


def with_section(longrepr: Any, title: str, text: str) -> Any:
    if not hasattr(longrepr, "addsection"):
        return f"{longrepr}\n{text}"
    longrepr.addsection(title, text)
    return longrepr


# The outermost wrapper, so that xfail cannot excuse a lost device.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    if not (uses_hw(item) or _RECORD in item.stash):
        return (yield)
    record = record_of(item)
    report = yield
    vars(report)["hwparity"] = record
    if call.excinfo:
        fault_in(item, call.excinfo.value)
    fault, cause = take_fault(item)
    if fault:
        if not (call.excinfo and hasattr(report.longrepr, "addsection")):
            report.longrepr = f"the test caught {cause}"
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)
        vars(report)["hwparity_fault"] = fault
    if report.failed and ((rerun := rerun_line(item)) not in report.longreprtext or fault):
        failed = [f"at stage {stage} " for stage, status in record["stages"].items() if status == "failed"]
        what = f"{fault}: the device was lost" if fault else "failed"
        text = f"{what} {''.join(failed[-1:])}on {record['device']} ({record['kind']})\n{rerun}"
        report.longrepr = with_section(report.longrepr, "hwparity", text)
    return report
