"""A second held-out set of kernels, written without sight of the tool or of the other sets."""
