"""Naming the module to blame when a PyTorch model differs from its reference.

The model runs once, as it is, and a tape keeps what each module was given and what it gave back. The
reference then follows the tape: wherever a tensor passes between two modules, its own is compared with the
recorded one and replaced by it. Each difference is therefore the work of the one module that ran since.
"""
