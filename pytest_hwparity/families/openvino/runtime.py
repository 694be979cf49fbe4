"""OpenVINO itself, imported with its telemetry off. The family takes `ov` from here alone."""

import os
import sys

# Importing openvino sends a usage event. Without this module it falls back to a stub that sends nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino as ov  # noqa: E402

__all__ = ["VERSION", "ov"]

VERSION: str = ov.__version__.partition("-")[0]
