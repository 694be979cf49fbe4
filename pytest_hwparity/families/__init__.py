"""The device families, found by entry point and imported only when asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pytest_hwparity.family import installed

if TYPE_CHECKING:
    from pytest_hwparity.device import Device, DeviceInfo


# These markers always mean a family, so that a test marked `rocm` can never fall back to `cpu`.
_RESERVED = ("cpu", "torch", "tenstorrent", "rocm", "knp", "openvino", "jax", "onnxruntime")


class Families:
    """The families that this environment knows."""

    def __init__(self) -> None:
        self._entries = installed()
        self.names = tuple(dict.fromkeys([*_RESERVED, *sorted(self._entries)]))

    def canonical(self, family: str) -> str:
        """The family's name as it is registered, whatever letter case was typed."""
        from pytest_hwparity.device import UnknownDevice

        for name in self.names:
            if name.lower() == family.strip().lower():
                return name
        raise UnknownDevice(f"unknown family {family!r}; choose from {', '.join(self.names)}")

    def parse(self, spec: str) -> tuple[str, str]:
        """The family and device name in `FAMILY:NAME`. A bare `FAMILY` has the name "", its default."""
        family, _, name = spec.partition(":")
        return self.canonical(family), name.strip()

    def load(self, family: str) -> type[Device]:
        from pytest_hwparity.device import DeviceUnavailable

        if family not in self._entries:
            raise DeviceUnavailable(f"no installed package provides the {family} family")
        try:
            return self._entries[family].device_class()  # type: ignore[no-any-return]
        except ModuleNotFoundError as error:
            raise DeviceUnavailable(
                f"{error.name} is not installed; the {family} family needs it (pip install {error.name})"
            ) from error
        except Exception as error:
            raise DeviceUnavailable(f"the {family} family failed to import: {error!r}") from error

    def discover(self, family: str) -> Sequence[DeviceInfo]:
        """At least one device, or `DeviceUnavailable`."""
        from pytest_hwparity.device import DeviceUnavailable

        with _failure_as_absence(family):
            found = self.load(family).discover()
        if not found:
            raise DeviceUnavailable(f"no {family} device was found")
        return found

    def stand_in(self, family: str) -> DeviceInfo | None:
        with _failure_as_absence(family):
            return self.load(family).stand_in()

    def find(self, family: str, name: str = "") -> DeviceInfo:
        if not name:
            return self.discover(family)[0]
        with _failure_as_absence(family):
            return self.load(family).find(name)


@contextmanager
def _failure_as_absence(family: str) -> Iterator[None]:
    """One vendor's broken driver must not stop the other families."""
    from pytest_hwparity.device import DeviceUnavailable, UnknownDevice

    try:
        yield
    except (DeviceUnavailable, UnknownDevice):
        raise
    except Exception as error:
        raise DeviceUnavailable(f"looking for {family} devices failed: {error!r}") from error
