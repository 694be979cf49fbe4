"""The host and versions that a device's results were recorded on."""

from __future__ import annotations

import os
import platform
import zlib
from pathlib import Path

from pytest_hwparity.device import DeviceInfo


def setting_of(info: DeviceInfo) -> str:
    """What results may depend on. Libraries pick code by instruction set, and split work by core."""
    facts = _processor_facts()
    features = zlib.crc32((facts.get("flags") or facts.get("Features", "")).encode())
    return f"{info}; on {processors()}, features {features:08x}, {' '.join(platform.libc_ver())}"


def processors() -> str:
    """Their number and model."""
    return f"{os.cpu_count()} x {_processor_facts().get('model name', platform.machine())}"


def _processor_facts() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
