"""Kernels written without sight of the tool, to measure it on faults that it was not tuned for."""
