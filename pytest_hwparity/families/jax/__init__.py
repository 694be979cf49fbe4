"""JAX, on whichever backend it has."""

LIBRARIES = ("jax",)
