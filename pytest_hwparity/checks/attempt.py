"""What one run of a check has done to the kernel, kept so that a reproducer can do the same again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pytest_hwparity.checks.cases import Case, Check
from pytest_hwparity.device import Device, Launches
from pytest_hwparity.numerics.criteria import Criterion


@dataclass(frozen=True)
class Slot:
    """Stands for the input of this name among a call's arguments."""

    name: str


@dataclass(frozen=True)
class Invocation:
    """How the user's own kernel is called on a case's tensors. `verify` hands the engine a wrapper of it."""

    kernel: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    #: By a module's attribute: the input that takes its place.
    state: Mapping[str, str] = field(default_factory=dict)
    #: By input: the output that holds it after the call, and the one that holds its gradient.
    written: Mapping[str, str] = field(default_factory=dict)
    gradients: Mapping[str, str] = field(default_factory=dict)
    #: By output: the input that is its upstream gradient. None without a backward pass.
    upstream: Mapping[str, str] | None = None
    #: Whether a call on halved values comes between the forward and the backward pass.
    interleaved: bool = False
    #: The `Layout` of each input, and the `Guards` of the "inputs" and of the "allocations".
    layouts: Mapping[str, Any] = field(default_factory=dict)
    guards: Mapping[str, Any] = field(default_factory=dict)
    #: Whether the kernel goes through `Device.compiled`.
    compiled: bool = False
    #: What judges the outputs, where the check has only a wrapper of it.
    criterion: Criterion | None = None


class KernelRun(NamedTuple):
    """A call on new buffers or on the last one's; or the recording, or a replay, of a trace of two calls."""

    kind: Literal["first", "again", "refill", "capture", "replay"]
    cases: list[Case]


@dataclass(eq=False)
class Attempt:
    device: Device
    check: Check
    launches: Launches
    #: Gives a case its answers. A kernel that fails in its first call does so before there are any.
    answered: Callable[[Case], Case]
    given_invocation: Invocation | None = None
    steps: list[KernelRun] = field(default_factory=list)
    #: The latest outputs that were judged, on the host.
    actual: Any = None
    #: Whether the check would pass a kernel that refuses this call.
    may_decline: bool = False
    #: Why repeating these calls may not show the fault.
    doubt: str = ""

    @property
    def first(self) -> Case:
        return self.steps[0].cases[0]

    @property
    def invocation(self) -> Invocation:
        def invocation(*args: Any, **kwargs: Any) -> Invocation:
            return Invocation(self.check.kernel, args, kwargs)

        slots = {name: Slot(name) for name in self.first.tensors}
        return self.given_invocation or self.first.call(invocation, slots)

    def writable(self) -> set[str]:
        """The inputs that the kernel may change."""
        inplace, inputs = self.check.inplace, self.first.tensors
        if isinstance(inplace, bool):
            return set(inputs) if inplace else set()
        names = {str(name) for name in ([inplace] if isinstance(inplace, str | int) else inplace)}
        if unknown := names - inputs.keys():
            raise ValueError(f"`inplace` names {sorted(unknown)}; choose from the inputs, {list(inputs)}")
        return names
