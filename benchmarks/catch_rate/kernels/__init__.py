"""The kernels on which the sweep was developed. They imitate accelerators in numpy and torch."""
