"""PyTorch: its CPU, CUDA and ROCm builds."""

from pytest_hwparity.families.torch.device import TorchDevice

__all__ = ["TorchDevice"]
