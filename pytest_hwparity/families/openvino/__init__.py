"""OpenVINO: whole models, on a chosen device and configuration."""

from pytest_hwparity.families.openvino.device import OpenVinoDevice

__all__ = ["OpenVinoDevice"]
