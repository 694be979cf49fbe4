"""Describes a build, and the stand-ins, without running anything."""

from __future__ import annotations

import ctypes
import shutil
from pathlib import Path
from typing import NamedTuple

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable, pci_card_at

FAMILY = "knp"
#: A build that holds this file is reported as a stand-in, however it was named.
STAND_IN_LABEL = "STAND-IN"


class Gpu(NamedTuple):
    name: str
    card: str


def first_gpu() -> Gpu | None:
    """CUDA's device 0. This makes no context, so the GPU is not opened."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name, bus = ctypes.c_int(), ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetPCIBusId(bus, len(bus), device)
    ):
        return None
    return Gpu(name.value.decode(), pci_card_at(bus.value.decode()))


def describe_build(build: Path) -> DeviceInfo:
    gpu = first_gpu()
    # A CUDA backend that falls back to the CPU would match, and only this tells.
    processor = gpu.name if gpu else "no NVIDIA GPU, so no backend ran on CUDA"
    where = f"{build}, on a machine with {processor}"
    card = gpu.card if gpu else ""
    if (build / STAND_IN_LABEL).exists():
        return DeviceInfo(FAMILY, "build", f"not KNP but the program in {where}", "stand-in", card=card)
    return DeviceInfo(FAMILY, "build", f"the program in {where}", card=card)


def threads_stand_in() -> DeviceInfo:
    description = "our own program, not KNP: a C backend against a threaded CPU backend"
    return DeviceInfo(FAMILY, "threads", description, "stand-in", shared=True)


def cuda_stand_in() -> DeviceInfo:
    gpu = first_gpu()
    if not (gpu and shutil.which("nvcc")):
        raise DeviceUnavailable("nvcc is not on PATH" if gpu else "there is no usable NVIDIA GPU")
    description = f"our own program, not KNP: a C backend against a CUDA backend on {gpu.name}"
    return DeviceInfo(FAMILY, "cuda", description, "stand-in", card=gpu.card)
