"""The GPUs: AMD's through HIP, and NVIDIA's, which stand in with real graphs, through their driver."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable, pci_card, pci_card_at
from pytest_hwparity.families.rocm import rtc
from pytest_hwparity.families.rocm.code_object import program_for
from pytest_hwparity.families.rocm.compiling import KernelSource, Program
from pytest_hwparity.families.rocm.errors import CallFailed
from pytest_hwparity.families.rocm.runtime import WEDGED_AT_OPEN, Runtime

__tracebackhide__ = True

KFD = Path("/dev/kfd")
RENDER_NODES = Path("/dev/dri")
NODES = Path("/sys/class/kfd/kfd/topology/nodes")
CUDA_DRIVER = "libcuda.so.1"
COMPUTE_CAPABILITY = (75, 76)  # CUDA's attributes for the major and the minor number


class HipRuntime(Runtime):
    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(str(rtc.rocm_library("amdhip64")), "hip")
        self.ordinal = int(info.name)
        self.architecture = visible_gpus()[self.ordinal].architecture
        with _absent_unless_wedged(f"the driver lists a {self.architecture} GPU, but"):
            count = self.get("device_count")
            self.call("init", 0)
        # The lock is on the card that the driver's files named, so no other may be used.
        card = pci_card_at(self.text("device_bus", self.ordinal)) if self.ordinal < count else "absent"
        if card != info.card:
            raise DeviceUnavailable(
                f"HIP's device {self.ordinal} is {card}, but the driver's is {info.card}; "
                "choose one GPU with ROCR_VISIBLE_DEVICES"
            )
        self._selection = ("set_device", self.ordinal)

    def compile(self, source: KernelSource) -> Program:
        return rtc.compile_for_amd(source, self.architecture)

    def load(self, image: bytes, names: Sequence[str], where: str) -> Program:
        return program_for(image, self.architecture, names, where)


class CudaRuntime(Runtime):
    def __init__(self, index: int) -> None:
        """This makes no context, so the GPU is not opened yet."""
        super().__init__(CUDA_DRIVER, "cuda")
        with _absent_unless_wedged("there is no usable NVIDIA GPU:"):
            self.call("init", 0)
        if index >= (count := self.get("device_count")):
            raise DeviceUnavailable(f"there is no NVIDIA GPU {index}: the driver sees {count}")
        self.ordinal = self.get("device_get", index)
        major, minor = (self.get("device_attribute", part, self.ordinal) for part in COMPUTE_CAPABILITY)
        self.architecture = f"sm_{major}{minor}"

    def open(self) -> CudaRuntime:
        self._selection = ("context_set", self.get("context_retain", self.ordinal))
        return self

    def compile(self, source: KernelSource) -> Program:
        return rtc.compile_for_nvidia(source, self.architecture)

    def close(self) -> None:
        self.call("context_release", self.ordinal)


@contextmanager
def _absent_unless_wedged(reason: str) -> Iterator[None]:
    try:
        yield
    except CallFailed as error:
        if error.status in WEDGED_AT_OPEN:
            raise
        raise DeviceUnavailable(f"{reason} {error}") from None


def nvidia_gpu(index: int) -> DeviceInfo:
    runtime = CudaRuntime(index)
    major, minor = divmod(runtime.get("driver_version"), 1000)
    versions = {"CUDA": f"{major}.{minor // 10}", "nvrtc": rtc.version_of(rtc.cuda_library("nvrtc"))}
    description = f"HIP source on {runtime.text('device_name', runtime.ordinal)}, not an AMD GPU"
    card = pci_card_at(runtime.text("device_bus", runtime.ordinal))
    return DeviceInfo("rocm", f"cuda:{index}", description, "stand-in", versions, card=card)


def amd_gpus() -> list[DeviceInfo]:
    gpus = visible_gpus()
    versions = {"HIP": rtc.version_of(rtc.rocm_library("amdhip64"))}
    return [
        DeviceInfo("rocm", str(index), f"AMD {gpu.architecture}", versions=versions, card=gpu.card)
        for index, gpu in enumerate(gpus)
    ]


def runtime_environment() -> dict[str, str]:
    """A conda runtime needs the libstdc++ beside it, and numpy would load the system's older one first."""
    folder = rtc.rocm_library("amdhip64").parent
    own = folder / "libstdc++.so.6"
    if not (own.exists() and (folder.parent / "conda-meta").is_dir()):
        return {}
    return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {own}".strip()}


class Gpu(NamedTuple):
    architecture: str
    card: str
    uuid: str


def visible_gpus() -> list[Gpu]:
    """What HIP would see, in the order of its numbers, read from the driver's files without opening any."""
    if not KFD.exists():
        raise DeviceUnavailable(f"there is no AMD GPU: {KFD} does not exist")
    if not os.access(KFD, os.R_OK | os.W_OK):
        raise DeviceUnavailable(f"this user may not open {KFD}; join the group that owns it, usually render")
    nodes = sorted(NODES.glob("[0-9]*"), key=lambda node: int(node.name))
    gpus = [gpu for gpu in map(_read_node, nodes) if gpu]
    if not gpus:
        raise DeviceUnavailable(f"{NODES} lists no GPU whose file in {RENDER_NODES} this user may open")
    # ROCr filters first, and takes an empty list to mean none. HIP numbers what is left.
    variables = ["ROCR_VISIBLE_DEVICES"] if "ROCR_VISIBLE_DEVICES" in os.environ else []
    by_hip = [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if os.environ.get(name)]
    for name in variables + by_hip[:1]:
        gpus = _select(gpus, os.environ[name], by_rocr=name.startswith("ROCR"))
        if not gpus:
            raise DeviceUnavailable(f"{name}={os.environ[name]!r} hides every AMD GPU")
    return gpus


def _read_node(node: Path) -> Gpu | None:
    try:
        text = (node / "properties").read_text()
    except PermissionError:  # a container was not given this GPU
        return None
    facts = {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)$", text, re.MULTILINE)}
    if not facts.get("simd_count"):  # a CPU
        return None
    if not os.access(RENDER_NODES / f"renderD{facts['drm_render_minor']}", os.R_OK | os.W_OK):
        return None
    location = facts["location_id"]
    card = pci_card(facts.get("domain", 0), location >> 8 & 0xFF, location >> 3 & 0x1F)
    uuid = f"GPU-{facts['unique_id']:016X}" if facts.get("unique_id") else ""
    return Gpu(_architecture(facts.get("gfx_target_version", 0)), card, uuid)


def _architecture(version: int) -> str:
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    if override := os.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        if not re.fullmatch(r"\d+\.\d+\.\d+", override.strip()):
            raise DeviceUnavailable(f"HSA_OVERRIDE_GFX_VERSION={override!r} is not of the form 11.0.0")
        major, minor, stepping = map(int, override.split("."))
    if not major:
        raise DeviceUnavailable("the amdgpu driver is too old to give the GPU's architecture")
    return f"gfx{major}{minor:x}{stepping:x}"


def _select(gpus: list[Gpu], listed: str, by_rocr: bool) -> list[Gpu]:
    """A list ends at its first entry that names no GPU. For ROCr, it also ends at a repeat."""
    chosen: list[int] = []
    for entry in listed.upper().split(","):
        entry = entry.strip() if by_rocr else entry
        matches = [
            index
            for index, gpu in enumerate(gpus)
            if entry == str(index) or (len(entry) > len("GPU-") and gpu.uuid.startswith(entry))
        ]
        if len(matches) != 1 or (by_rocr and matches[0] in chosen):
            break
        chosen += matches
    return [gpus[index] for index in dict.fromkeys(chosen)]
