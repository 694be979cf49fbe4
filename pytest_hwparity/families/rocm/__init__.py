"""HIP kernels, on an AMD GPU or on one of two stand-ins."""

from pytest_hwparity.families.rocm.device import RocmDevice
from pytest_hwparity.families.rocm.errors import (
    CallFailed,
    CodeObjectError,
    CompileError,
    KernelFault,
    LaunchRefused,
)

__all__ = ["CallFailed", "CodeObjectError", "CompileError", "KernelFault", "LaunchRefused", "RocmDevice"]
