"""Tensor files."""
