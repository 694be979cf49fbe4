"""PyTorch: its CPU, CUDA, ROCm, Intel and Apple builds."""

from typing import TYPE_CHECKING

from pytest_hwparity.family import lazy_names

if TYPE_CHECKING:
    from pytest_hwparity.families.torch.device import TorchDevice as TorchDevice

LIBRARIES = ("torch", "triton")
WATCHER_ENVIRONMENT = {
    "CUDA_LAUNCH_BLOCKING": "1",
    "AMD_SERIALIZE_KERNEL": "3",
    "AMD_SERIALIZE_COPY": "3",
    "AMD_LOG_LEVEL": "1",
}

__getattr__ = lazy_names(__name__, {"device": "TorchDevice"})
