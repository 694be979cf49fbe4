"""The AMD GPUs that HIP would see, read from the driver's files without opening any."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pytest_hwparity.device import DeviceUnavailable, pci_card

KFD = Path("/dev/kfd")
RENDER_NODES = Path("/dev/dri")
NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Gpu:
    architecture: str
    card: str
    uuid: str


def visible_gpus() -> list[Gpu]:
    """In the order of HIP's device numbers."""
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
