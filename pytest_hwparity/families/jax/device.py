"""A device of JAX. Its arrays cannot be overwritten, and its trace is `jax.jit`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jaxlib
import numpy as np

from pytest_hwparity.device import Device, DeviceInfo, Launches, NotTraceable, Trace
from pytest_hwparity.families.cpu.device import host_description
from pytest_hwparity.families.jax.programs import UNTRACEABLE, equations
from pytest_hwparity.tensors.formats import Array
from pytest_hwparity.words import first_line

__tracebackhide__ = True


#: XLA computes float16 and the 8-bit formats in float32, where their subnormals are normal.
_FLUSHED = {"cpu": ("float64", "float32", "bfloat16"), "tpu": ("float32", "bfloat16")}


def name_of(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"{device.platform}:{device.id}"


def _devices() -> dict[str, Any]:
    """The default backend's first. Of several devices that are one host processor, only the first."""
    found = list(jax.local_devices())
    with suppress(RuntimeError):  # JAX_PLATFORMS may leave the host out
        found += jax.local_devices(backend="cpu")
    return {name_of(device): device for device in found if device.platform != "cpu" or not device.id}


class JaxDevice(Device):
    family = "jax"
    immutable = True
    compiles_each_shape = True

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        versions = {"jax": jax.__version__, "jaxlib": jaxlib.__version__}
        return [
            DeviceInfo(
                cls.family,
                name,
                (host_description() if name == "cpu" else device.device_kind)
                + ", subnormals flushed" * (device.platform in _FLUSHED),
                versions=versions,
                shared=name == "cpu",
            )
            for name, device in _devices().items()
        ]

    @classmethod
    def could_exist(cls, name: str) -> bool:
        platform, _, number = name.lower().partition(":")
        return platform in ("gpu", "tpu") and number.isdecimal()

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        self.handle = _devices()[info.name]
        self.flushed_formats = _FLUSHED.get(self.handle.platform, ())
        self._launches = Launches()

    def upload(self, array: Array) -> Any:
        if (narrowed := jax.dtypes.canonicalize_dtype(array.dtype)) != array.dtype:
            raise TypeError(
                f"JAX would silently narrow a {array.dtype} input; make it {narrowed}, "
                "or run the check inside `with jax.enable_x64():`"
            )
        # JAX may use the host's buffer as its own.
        return jax.device_put(np.array(array, order="C"), self.handle)

    @contextmanager
    def launching(self, launches: Launches) -> Iterator[None]:
        self._launches = launches
        with jax.default_device(self.handle):
            yield

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        function, is_first = super().prepare(kernel), True

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_first
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))):
                return function(*args, **kwargs)
            outputs = _on_copies(function, args, kwargs)
            if is_first and "jax.experimental.pallas" in sys.modules:
                is_first = False
                self._notice_interpreter(lambda: _on_copies(function, args, kwargs))
            return outputs

        return call

    def _notice_interpreter(self, call: Callable[[], Any]) -> None:
        with suppress(*UNTRACEABLE):
            for equation in equations(jax.make_jaxpr(call)()):
                if equation.primitive.name == "pallas_call" and equation.params["interpret"]:
                    self._launches.simulator = "Pallas in interpret mode"

    def compiled(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """Eagerly, JAX compiles each operator for each shape, and a `pallas_call` at every call."""
        programs: dict[Any, Callable[..., Any]] = {}

        def call(*args: Any, **kwargs: Any) -> Any:
            leaves, tree = jax.tree.flatten((args, kwargs))
            arrays = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            others = {at: leaf for at, leaf in enumerate(leaves) if at not in arrays}

            def program(arrays: dict[int, Any]) -> Any:
                args, kwargs = tree.unflatten(leaf for _, leaf in sorted((others | arrays).items()))
                return kernel(*args, **kwargs)

            try:
                return programs.setdefault((tree, repr(others)), jax.jit(program))(arrays)
            except UNTRACEABLE:
                return kernel(*args, **kwargs)

        return call

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> Trace:
        try:
            return _Jitted(record, buffers)
        except UNTRACEABLE as error:
            raise NotTraceable(f"jax.jit cannot trace the kernel: {first_line(error)}") from None


def _on_copies(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A kernel may donate its inputs, which deletes them."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    copies = {id(x): jax.device_put(x, may_alias=False) for x in leaves if isinstance(x, jax.Array)}
    args, kwargs = tree.unflatten(copies.get(id(leaf), leaf) for leaf in leaves)
    return function(*args, **kwargs)


class _Jitted(Trace):
    empty = False

    def __init__(self, record: Callable[..., Any], buffers: Sequence[Any]) -> None:
        self._program = jax.jit(record)
        self.bind(buffers)
        self.replay()

    def bind(self, buffers: Sequence[Any]) -> None:
        self._buffers = buffers

    def replay(self) -> None:
        self.outputs = jax.block_until_ready(self._program(*self._buffers))
