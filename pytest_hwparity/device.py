"""The interface between the hang protocol and a vendor's library."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from pytest_hwparity.tensors.formats import Array

#: What an error has cost. After a HANG or a CRASH the device is reset; after a RESTART only the process is
#: replaced.
FaultKind = Literal["HANG", "CRASH", "RESTART"]


class DeviceUnavailable(Exception):
    """The device is absent, or cannot do what the test asks of it. The message says why."""


class UnknownDevice(ValueError):
    """No machine could have a device or family of this name."""


class NotTraceable(Exception):
    """The device cannot record this function, so the trace stages are shown as not run."""


class NotOffered(Exception):
    """The device lacks an optional ability, so the cases that need it are shown as not run."""


class NotSimulated(NotOffered, DeviceUnavailable):
    """A simulator cannot run this call as hardware would. If it is the example, the test skips."""


class DeviceError(Exception):
    """The device caught a kernel doing wrong, as by a stray write. Unlike a refusal, it always fails."""


@dataclass(frozen=True)
class DeviceInfo:
    """What is known of a device before it is opened."""

    family: str
    name: str
    description: str
    kind: Literal["hardware", "simulator", "stand-in"] = "hardware"
    versions: Mapping[str, str] = field(default_factory=dict, hash=False)
    #: True if many processes may use it at once, as with a CPU. Otherwise they take turns.
    shared: bool = False
    #: Names the lock and the quarantine; by default the id. Families that reach one card use one name.
    card: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "card", self.card or self.id)

    @property
    def id(self) -> str:
        return f"{self.family}:{self.name}"

    def __str__(self) -> str:
        versions = "".join(f", {library} {version}" for library, version in self.versions.items())
        return f"{self.id} ({self.kind}): {self.description}{versions}"


@dataclass
class Launches:
    """What one check asks of the kernels that its function launches, and what the device saw of them."""

    #: One of `configs`, to be used in place of the one that tuning would choose.
    config: str = ""
    #: A simulator raises `NotOffered` instead of doing more work than this. A million is about 10 ms.
    most_work: float = math.inf
    work: float = 0
    #: The configurations that tuning may choose from, each in words that follow "when", and whether it ran.
    configs: dict[str, bool] = field(default_factory=dict)
    #: What ran the kernels, if the hardware did not.
    simulator: str = ""
    #: What hardware would have done, and the simulator did not.
    not_run: set[str] = field(default_factory=set)
    #: What may explain a wrong result.
    hints: set[str] = field(default_factory=set)

    def relabel(self, where: str) -> str:
        return where.replace("(hardware)", f"(simulator, {self.simulator})") if self.simulator else where


def pci_card(domain: int, bus: int, device: int) -> str:
    """The `card` of whatever sits at this PCI address."""
    return f"pci:{domain:04x}:{bus:02x}:{device:02x}"


def pci_card_at(address: str) -> str:
    """The same from its usual text, such as 0000:3B:00.0."""
    return pci_card(*(int(part, 16) for part in address.partition(".")[0].split(":")))


def error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """`error` and those that led to it. Cleaning up after a lost device can raise one on top of another."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


class Trace(ABC):
    """A recording that can be replayed on the buffers it was recorded with."""

    #: What the recorded function returned. After `replay`, these tensors hold that replay's results.
    outputs: Any
    #: True if no work was recorded.
    empty: bool

    @abstractmethod
    def replay(self) -> None:
        """Run the recording, and wait for it."""

    def bind(self, buffers: Sequence[Any]) -> None:
        """Use these in the next replay, in place of the recorded ones. Only `immutable` devices need it."""
        raise NotImplementedError("the trace of a device with immutable tensors must define `bind`")

    def release(self) -> None:  # noqa: B027
        """Free the recording."""


class Device(ABC):
    """One open device. A family is a subclass, named by a `pytest_hwparity.families` entry point.

    Only `discover` is required. The other defaults suit a device that takes numpy arrays and has no trace.
    """

    family: ClassVar[str]
    #: The vendor's own object, for direct calls.
    handle: Any = None
    #: Why the device, as it was opened, cannot trace. Setting it spares the preparations for a capture.
    no_trace_reason = ""
    #: False if looking for devices starts no vendor's runtime, and so needs no process of its own.
    discovery_starts_runtime: ClassVar[bool] = True
    #: True if a tensor cannot be overwritten, as in JAX. `write` is then never called.
    immutable: ClassVar[bool] = False
    #: True if each new shape or scalar costs a compilation. `verify` then tries few, and calls `compiled`.
    compiles_each_shape: ClassVar[bool] = False
    #: The formats whose subnormals the device takes as zero by design.
    flushed_formats: Sequence[str] = ()
    #: True if the device itself puts guard bands around every tensor, and poisons those that are not written.
    guards_memory: ClassVar[bool] = False
    #: True if `reserve` costs nothing, as on the host.
    reserves_freely = False
    #: What --hw-watcher sets in the child, where the user has not.
    watcher_environment: ClassVar[Mapping[str, str]] = {}

    def __init__(self, info: DeviceInfo) -> None:
        """Open the device. A subclass may take keyword arguments: they come from the family's marker."""
        self.info = info

    @classmethod
    @abstractmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        """The devices of this machine, the default first. With none, raise `DeviceUnavailable`."""

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        """The device that `--hw-device FAMILY:name` means."""
        found = cls.discover()
        for info in found:
            if info.name.lower() == name.lower():
                return info
        known = ", ".join(info.id for info in found)
        if cls.could_exist(name):
            raise DeviceUnavailable(f"this machine has no {cls.family}:{name}, only {known}")
        raise UnknownDevice(f"unknown device {cls.family}:{name}; choose from {known}")

    @classmethod
    def could_exist(cls, name: str) -> bool:
        """Whether another machine might have this device: then it is absent here, not misspelt."""
        return name.isdecimal()

    @classmethod
    def stand_in(cls) -> DeviceInfo | None:
        """What --hw-emulate uses where the device is absent. Its kind is "stand-in"."""
        return None

    @classmethod
    def environment(cls, info: DeviceInfo) -> Mapping[str, str]:
        """Variables that the child for this device starts with, such as one that hides the other cards."""
        return {}

    @classmethod
    def watcher_output(cls, info: DeviceInfo, since: float) -> str:
        """What the vendor's watcher has logged since that time. It is called without opening the device."""
        return ""

    @classmethod
    def fault_at_open(cls, error: BaseException) -> FaultKind | None:
        """What can be told from `error` alone, with no open device, as when opening it fails."""
        return None

    def fault_in(self, error: BaseException) -> FaultKind | None:
        """Whether `error` means that the device is lost to this process, which must then be replaced."""
        return self.fault_at_open(error)

    def upload(self, array: Array) -> Any:
        """A new device tensor that holds a copy of `array`."""
        return array.copy()

    def download(self, tensor: Any) -> Array:
        """A host copy of `tensor`, once the work on it has finished."""
        from pytest_hwparity.tensors.convert import to_numpy

        return to_numpy(tensor).copy()

    def duplicate(self, tensor: Any) -> Any:
        """A copy of `tensor` that stays on the device, if its tensor type can screen it there. Else None."""
        return None

    def write(self, tensor: Any, array: Array) -> None:
        """Overwrite `tensor` where it lies, with values of its own shape and format."""
        # A kernel may return a scalar or a read-only view, and neither can change later.
        if hasattr(tensor, "flags") and tensor.flags.writeable:
            tensor[...] = array
        elif (
            not hasattr(tensor, "flags")
            and type(self).write is Device.write
            and type(self).upload is not Device.upload
        ):
            raise TypeError(
                f"the {self.family} family has tensors of its own, so it must define `write`, "
                "or set `immutable = True`"
            )

    def view(self, buffer: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        """A tensor that lies inside the one-dimensional `buffer`. `strides` and `offset` count elements."""
        import numpy as np

        if not isinstance(buffer, np.ndarray):
            raise NotOffered("the device has no strided views")
        size = buffer.itemsize
        return np.ndarray(shape, buffer.dtype, buffer, offset * size, [stride * size for stride in strides])

    def reserve(self, dtype: Any, length: int) -> Any:
        """A one-dimensional buffer of billions of elements, of which few will be touched."""
        raise NotOffered("the device cannot reserve a huge buffer")

    def launching(self, launches: Launches) -> AbstractContextManager[None]:
        """Surrounds each stage of a check, for a device that can see which kernels a function launches."""
        return nullcontext()

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        """The function to call for `kernel`. A family that runs models or programs converts them here."""
        if not callable(kernel):
            raise TypeError(
                f"{self.info.id} cannot run a {type(kernel).__name__}; "
                "pass a function that takes device tensors and returns device tensors"
            )
        return kernel  # type: ignore[no-any-return]

    def compiled(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """`kernel` as one program for each shape. `verify` calls it in place of the kernel on variations."""
        return kernel

    def repeating_call(self) -> AbstractContextManager[None]:
        """Surrounds the call of `eager-2`, which should find its programs compiled and cached."""
        return nullcontext()

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> Trace:
        """Record `record(*buffers)` as one trace."""
        raise NotTraceable("the device has no trace")

    def operator(self, name: str, dtype: str, result: str) -> Callable[..., Array] | None:
        """What runs this operator here, for `hwparity ops` and `fingerprint`: numpy arrays in, one out.

        None, or `DeviceUnavailable` from the call, means unsupported. By default this asks
        `operator(device, name, dtype, result)` in `x/operators.py` beside `x/device.py`, or in
        `x_operators.py` beside `x.py`.
        """
        for home in (cls.__module__ for cls in type(self).__mro__ if Device in cls.__mro__[1:]):
            beside = home.removesuffix("device") if home.endswith(".device") else f"{home}_"
            if find_spec(module := f"{beside}operators"):
                return import_module(module).operator(self, name, dtype, result)  # type: ignore[no-any-return]
        return None

    def close(self) -> None:  # noqa: B027
        """Release the device."""
