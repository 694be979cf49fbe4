"""What a repro.py does in JAX. These replace the functions of report/reproducer/script.py."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np


def settings(device: Any) -> list[str]:
    platform = device.handle.platform
    place = jax.local_devices(backend=platform).index(device.handle)
    lines = [f"jax.config.update('jax_default_device', jax.local_devices(backend={platform!r})[{place}])"]
    for name in ("jax_enable_x64", "jax_default_matmul_precision"):
        if value := getattr(jax.config, name):
            lines.append(f"jax.config.update({name!r}, {value!r})")
    return lines


def to_device(bits: Any, dtype: str) -> Any:
    return jax.device_put(bits.view(jax.numpy.dtype(dtype)))


def refill(tensors: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    return values


def compiled(forward: Any) -> Any:
    def call(inputs: dict[str, Any]) -> Any:
        try:
            return jax.jit(forward)(inputs)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it needs the values of its arrays
            return forward(inputs)

    return call


def differentiate(
    forward: Any, inputs: dict[str, Any], gradients: dict[str, str], upstream: dict[str, str] | None
) -> Any:
    """`gradients` names the gradient of each input, and `upstream` the input that is each output's."""
    if upstream is None:
        return forward(inputs)

    def cotangent(name: str, output: Any) -> Any:
        if not jax.numpy.issubdtype(output.dtype, np.inexact):
            return np.zeros(output.shape, jax.dtypes.float0)
        given = inputs.get(upstream.get(name, ""))
        fits = given is not None and given.shape == output.shape
        return jax.numpy.asarray(given if fits else np.zeros(output.shape), output.dtype)

    outputs, backward = jax.vjp(lambda wanted: forward(inputs | wanted), {n: inputs[n] for n in gradients})
    (found,) = backward({name: cotangent(name, output) for name, output in outputs.items()})
    return outputs | {gradients[name]: gradient for name, gradient in found.items()}


def trace(record: Any, buffers: Any) -> Any:
    program = jax.jit(record)
    program(buffers)
    return program
