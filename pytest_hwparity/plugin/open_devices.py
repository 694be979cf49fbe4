"""The devices that this process has open."""

from __future__ import annotations

import inspect
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple

import pytest

from pytest_hwparity.device import Device, DeviceInfo
from pytest_hwparity.guard.turns import Refused, refuse_quarantined
from pytest_hwparity.plugin.access import lock_card
from pytest_hwparity.plugin.options import settings


class _Open(NamedTuple):
    device: Device
    options: dict[str, Any]
    closing: ExitStack


class OpenDevices:
    """A device stays open until a test asks for it with other options."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._open: dict[str, _Open] = {}

    def get(self, info: DeviceInfo, options: dict[str, Any]) -> Device:
        __tracebackhide__ = True
        if info.id in self._open and self._open[info.id].options != options:
            self._open.pop(info.id).closing.close()
        if info.id not in self._open:
            family = settings(self._config).families.load(info.family)
            _require_known(family, options)
            with ExitStack() as closing:
                self._claim(info, closing)
                device = family(info, **options)
                closing.callback(device.close)
                self._open[info.id] = _Open(device, options, closing.pop_all())
        return self._open[info.id].device

    def _claim(self, info: DeviceInfo, closing: ExitStack) -> None:
        """In a supervised child, the parent's token lets this through at once."""
        __tracebackhide__ = True
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        try:
            refuse_quarantined(info.id, info.card, info.shared)
            # Uncaptured, so that the user sees whom the test is waiting for.
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                if lock := lock_card(info, self.close):
                    closing.callback(lock.release)
        except Refused as refusal:
            raise pytest.fail.Exception(str(refusal), pytrace=False) from None

    def close(self) -> None:
        with ExitStack() as stack:
            while self._open:
                stack.push(self._open.popitem()[1].closing)


def _require_known(family: type[Device], options: dict[str, Any]) -> None:
    __tracebackhide__ = True
    _, *accepted = inspect.signature(family).parameters.values()
    names = [parameter.name for parameter in accepted]
    unknown = sorted(options.keys() - set(names))
    if unknown and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted):
        remedy = (
            f"choose from {', '.join(names)}" if names else "it takes none, and --hw-device picks the device"
        )
        pytest.fail(f"@pytest.mark.{family.family} has no keyword {unknown[0]}; {remedy}", pytrace=False)
