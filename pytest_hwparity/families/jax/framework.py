"""Examples written in JAX: their arrays and gradients."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pytest_hwparity.checks.frameworks import Framework, Named, NoGradients
from pytest_hwparity.tensors.convert import is_instance
from pytest_hwparity.words import first_line

if TYPE_CHECKING:
    from pytest_hwparity.tensors.formats import Array

__tracebackhide__ = True

_NO_RULE = re.compile(r"Linearization failed|Reverse-mode differentiation|(Differentiation|Transpose) rule")


class Jax(Framework):
    def owns(self, value: Any) -> bool:
        return is_instance(value, "jax", "Array")

    def from_numpy(self, array: Array) -> Any:
        import jax
        import numpy as np

        from pytest_hwparity.families.jax.programs import keeping_width

        host = None
        with suppress(RuntimeError):  # JAX_PLATFORMS may leave the host out
            host = jax.local_devices(backend="cpu")[0]
        with keeping_width([array]):
            return jax.device_put(np.array(array, array.dtype.newbyteorder("="), order="C"), host)

    def device_of(self, tensor: Any) -> str:
        from pytest_hwparity.families.jax.device import name_of

        return f"jax:{min(map(name_of, tensor.devices()))}"

    def needs_gradient(self, tensor: Any) -> bool:
        """An array does not say, so every float of 16 bits or more is taken to."""
        return tensor.dtype.name in ("float64", "float32", "float16", "bfloat16")

    def evaluate(self, reference: Callable[[Named], Named], tensors: Named) -> Named:
        from pytest_hwparity.families.jax.shadows import evaluate

        return evaluate(reference, tensors)

    def differentiate(
        self,
        function: Callable[[Named], Named],
        tensors: Named,
        wanted: Collection[str],
        upstream: Callable[[str, Any], Any] | None,
    ) -> tuple[Named, Named]:
        if not upstream:
            return function(tensors), {}
        import jax
        import numpy as np

        from pytest_hwparity.families.jax.programs import UNTRACEABLE, equations

        def forward(leaves: Named) -> Named:
            return OrderedDict(function({**tensors, **leaves}))  # JAX would sort a plain dict

        def cotangent(name: str, output: Any) -> Any:
            is_float = jax.numpy.issubdtype(output.dtype, np.inexact)
            given = upstream(name, output) if is_float else None
            if given is None or given.shape != output.shape:  # the comparison will name a wrong shape
                return np.zeros(output.shape, output.dtype if is_float else jax.dtypes.float0)
            return given.astype(output.dtype)

        leaves = OrderedDict((name, tensors[name]) for name in wanted)
        try:
            outputs, backward = jax.vjp(forward, leaves)
            return outputs, backward(OrderedDict((name, cotangent(name, x)) for name, x in outputs.items()))[
                0
            ]
        except Exception as error:
            function(tensors)  # if this raises too, the gradients are not at fault
            with suppress(*UNTRACEABLE):
                steps = equations(jax.make_jaxpr(forward)(leaves))
                has_rule = any(step.primitive.name.startswith("custom_vjp") for step in steps)
                if has_rule and not _NO_RULE.search(str(error)):
                    raise  # a fault in the author's own rule
            raise NoGradients(f"jax.vjp raises {first_line(error)}") from None
