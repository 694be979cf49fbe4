"""What differs between HIP and its stand-ins: how they are found, selected and compiled for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable, pci_card_at
from pytest_hwparity.families.rocm.calls import Runtime
from pytest_hwparity.families.rocm.code_object import read_code_objects
from pytest_hwparity.families.rocm.program import Program
from pytest_hwparity.families.rocm.source import Source

FAMILY = "rocm"


class Backend(ABC):
    """One open device, reached through the table of calls."""

    runtime: Runtime
    architecture: str
    #: The runtime's number for the device.
    ordinal = 0

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info

    @abstractmethod
    def compile(self, source: Source) -> Program: ...

    def load(self, image: bytes, names: Sequence[str], where: str) -> Program:
        __tracebackhide__ = True
        built = ", ".join(found.architecture for found in read_code_objects(image, where))
        raise DeviceUnavailable(
            f"{where} is {built} machine code, which a stand-in cannot run; use hw.compile"
        )

    def call(self, name: str, *arguments: Any) -> None:
        __tracebackhide__ = True
        self.select()
        self.runtime.call(name, *arguments)

    def get(self, name: str, *arguments: Any) -> int:
        __tracebackhide__ = True
        self.select()
        return self.runtime.get(name, *arguments)

    def select(self) -> None:
        """The current device belongs to the thread, and another library may have changed it."""
        self.runtime.call("set_device", self.ordinal)

    def shared_memory_limit(self) -> int:
        attribute = self.runtime.constant(
            "hipDeviceAttributeMaxSharedMemoryPerBlock", "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK"
        )
        return self.get("device_attribute", attribute, self.ordinal)

    def close(self) -> None:  # noqa: B027
        """Give back what opening took."""


def card_of(runtime: Runtime, ordinal: int) -> str:
    return pci_card_at(runtime.text("device_bus", ordinal))
