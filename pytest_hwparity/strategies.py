"""Hypothesis strategies: `shapes` and `tensors`."""

from pytest_hwparity.inputs.strategies import shapes, tensors

__all__ = ["shapes", "tensors"]
