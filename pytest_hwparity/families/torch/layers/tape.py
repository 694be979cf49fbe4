"""Recording what passes between one model's modules, and making another model follow it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from pytest_hwparity.families.torch.layers.models import FIRST, CallKey, ForwardSignature, ModuleCall
from pytest_hwparity.families.torch.layers.values import (
    Kept,
    Place,
    Store,
    array_of,
    is_held,
    replaced,
    tensor_like,
    tensors_in,
    version_of,
)
from pytest_hwparity.tensors.formats import format_of

Role = Literal["given", "returned", "written"]
#: Names one tensor of a run.
Crossing = tuple[CallKey, Role, Place]

A_TENSOR = "a tensor"
_PLAIN = (bool, int, float, str, type(None))


@dataclass
class Recorded:
    """One call of a module."""

    module: nn.Module
    signature: ForwardSignature
    #: Its arguments that are None, numbers, strings or `A_TENSOR`.
    plain: dict[str, Any]
    given: dict[Place, Kept]
    returned: dict[Place, Kept] = field(default_factory=dict)
    #: What it overwrote in its arguments, or added to them, as to a cache.
    written: dict[Place, Kept] = field(default_factory=dict)
    #: The formats that its own code met: those of its tensors, of its children's, and of autocast.
    formats: set[str] = field(default_factory=set)


#: In the order in which the calls ended.
Tape = dict[CallKey, Recorded]


def plain_arguments(call: ModuleCall) -> dict[str, Any]:
    return {
        name: A_TENSOR if isinstance(value, Tensor) else value
        for name, value in call.arguments.items()
        if isinstance(value, (Tensor, *_PLAIN))
    }


def fits(own: Tensor, kept: Kept) -> bool:
    """Whether they can be compared element by element."""
    return own.shape == kept.shape and same_kind(own, kept)


def same_kind(own: Tensor, kept: Kept) -> bool:
    return (
        bool(own.is_floating_point() or own.is_complex() or own.is_quantized) == format_of(kept.dtype).inexact
    )


class _Watched:
    """A call's arguments as they were when it started."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments, self.tensors = arguments, tensors_in(arguments)
        self._versions = {id(tensor): version_of(tensor) for tensor in self.tensors.values()}

    def overwritten(self, tensor: Tensor) -> bool:
        return self._versions.get(id(tensor), version_of(tensor)) != version_of(tensor)

    def written(self) -> dict[Place, Tensor]:
        now = tensors_in(self._arguments).items()
        return {place: x for place, x in now if x is not self.tensors.get(place) or self.overwritten(x)}


class CallRecorder:
    """A listener that changes nothing."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.tape: Tape = {}
        self._store, self._device_type = store, device.type
        self._running: list[Recorded] = []
        self._seen = WeakTensorKeyDictionary()

    def __call__(self, call: ModuleCall, run: Callable[[], Any]) -> Any:
        watched = _Watched(call.arguments)
        recorded = Recorded(call.module, call.signature, plain_arguments(call), self._new(watched.tensors))
        if torch.amp.is_autocast_available(self._device_type) and torch.is_autocast_enabled(
            self._device_type
        ):
            recorded.formats.add(format_of(torch.get_autocast_dtype(self._device_type)).name)
        self._running.append(recorded)
        try:
            result = run()
        finally:
            self._running.pop()
        self.tape[call.key] = recorded
        recorded.written = self._new(watched.written())
        recorded.returned = {place: self._store.keep(tensor) for place, tensor in tensors_in(result).items()}
        recorded.formats |= {
            kept.dtype.name for kept in (*recorded.given.values(), *recorded.returned.values())
        }
        if self._running:
            self._running[-1].formats |= {kept.dtype.name for kept in recorded.returned.values()}
        return result

    def _new(self, tensors: dict[Place, Tensor]) -> dict[Place, Kept]:
        """Every layer is handed the whole cache, so an entry of it is recorded only where it is written."""
        new = {at: x for at, x in tensors.items() if not (is_held(at) and self._seen.get(x) == version_of(x))}
        self._seen.update({tensor: version_of(tensor) for at, tensor in new.items() if is_held(at)})
        return {place: self._store.keep(tensor) for place, tensor in new.items()}


@dataclass
class Frame:
    """A running call of the follower that is paired with a recorded one."""

    call: ModuleCall
    recorded: Recorded
    caller: Frame | None
    #: The plain arguments that differ, each with its recorded value and the follower's.
    differences: dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Meeting:
    """The follower's tensor beside the recorded one. `owner` computed it."""

    crossing: Crossing
    owner: Frame
    own: Tensor
    kept: Kept


class Follower:
    """A listener that shows each tensor to `meet`, and then goes on with the recorded one in its place.

    A call that is not `paired` counts as part of its caller. The `skipped` tensors are left alone. Modules
    whose names are `literal` also get the recorded call's plain arguments. Without `forcing`, it only
    keeps track of the calls.
    """

    def __init__(
        self,
        tape: Tape,
        paired: Collection[str],
        meet: Callable[[Meeting], None],
        skipped: Collection[tuple[CallKey, Role]] = (),
        literal: Collection[str] = (),
        forcing: bool = True,
    ) -> None:
        self._tape, self._paired, self._meet = tape, paired, meet
        self._skipped, self._literal, self._forcing = skipped, literal, forcing
        #: The call whose code is running. It is None while the follower's own is.
        self.running: Frame | None = None
        self.followed: set[CallKey] = set()
        #: Calls that overwrite an argument on the tape (True) or in the follower (False), but not in both.
        self.lone_writers: dict[CallKey, bool] = {}
        #: The caller of each call.
        self.callers: dict[CallKey, str] = {}

    def __call__(self, call: ModuleCall, run: Callable[[], Any]) -> Any:
        caller, recorded = self.running, self._tape.get(call.key)
        if caller:
            self.callers[call.key] = caller.call.key[0]
        if recorded is None or (caller and not self._is_paired(call, recorded)):
            return run()
        self.followed.add(call.key)
        self.running = None
        try:
            return self._follow(Frame(call, recorded, caller, _differences(call, recorded)), run)
        finally:
            self.running = caller

    def _is_paired(self, call: ModuleCall, recorded: Recorded) -> bool:
        own, kept = call.arguments.get(FIRST), recorded.given.get((FIRST,))
        misfit = isinstance(own, Tensor) and kept is not None and (own.is_nested or not fits(own, kept))
        return call.key[0] in self._paired and not misfit

    def _follow(self, frame: Frame, run: Callable[[], Any]) -> Any:
        call, recorded = frame.call, frame.recorded
        originals = tensors_in(call.arguments)
        self._force(frame, "given", call.arguments, originals)
        if call.key[0] in self._literal:
            call.arguments.update(_recorded_arguments(frame))
        watched = _Watched(call.arguments)
        self.running = frame
        result = run()
        self.running = None

        written = watched.written()
        result = self._force(frame, "returned", result, tensors_in(result), watched)
        self._force(frame, "written", call.arguments, written, watched)
        if ((FIRST,) in written) != ((FIRST,) in recorded.written):
            self.lone_writers[call.key] = (FIRST,) in recorded.written
        # The caller holds the tensors that it passed, and must see what was done to their substitutes.
        for place, original in originals.items():
            substitute = watched.tensors.get(place, original)
            if substitute is not original and watched.overwritten(substitute) and not is_held(place):
                original.copy_(substitute)
                for at, tensor in tensors_in(result).items():
                    result = replaced(result, at, original) if tensor is substitute else result
        return result

    def _force(
        self, frame: Frame, role: Role, value: Any, tensors: Mapping[Place, Tensor], watched: Any = None
    ) -> Any:
        """Nothing is overwritten that the module did not itself overwrite: it might be a weight."""
        if (frame.call.key, role) in self._skipped or not self._forcing:
            return value
        owner = frame.caller if role == "given" else frame
        recorded: dict[Place, Kept] = getattr(frame.recorded, role)
        pairs = [(at, own, recorded[at]) for at, own in tensors.items() if at in recorded]
        pairs = [(place, own, kept) for place, own, kept in pairs if fits(own, kept)]
        for place, own, kept in pairs if owner else ():
            self._meet(Meeting((frame.call.key, role, place), owner or frame, own, kept))
        substitutes: dict[tuple[int, Kept], Tensor] = {}
        for place, own, kept in pairs:
            if np.array_equal(values := kept.load(), array_of(own)):
                continue
            if watched and watched.overwritten(own):
                own.copy_(tensor_like(own, values))
                continue
            if (id(own), kept) not in substitutes:  # attention asks whether its query is its key
                substitutes[id(own), kept] = tensor_like(own, values)
            value = replaced(value, place, substitutes[id(own), kept])
        return value


def _differences(call: ModuleCall, recorded: Recorded) -> dict[str, tuple[Any, Any]]:
    """Only of arguments that the follower's module takes. Its defaults are its own affair."""
    own = plain_arguments(call)
    names = (own.keys() | recorded.plain.keys()) & (call.signature.names | own.keys())
    pairs = {
        name: (
            recorded.plain.get(name, recorded.signature.defaults.get(name)),
            own.get(name, call.signature.defaults.get(name)),
        )
        for name in sorted(names)
        if name in own or name not in call.arguments
    }
    return {name: (a, b) for name, (a, b) in pairs.items() if isinstance(a, _PLAIN) and a != b}


def _recorded_arguments(frame: Frame) -> dict[str, Any]:
    arguments = {name: value for name, (value, _) in frame.differences.items()}
    for name, value in arguments.items():
        if value is A_TENSOR and (kept := frame.recorded.given.get((name,))):
            beside = next(iter(tensors_in(frame.call.arguments).values()), torch.empty(0))
            dtype = beside.dtype if format_of(kept.dtype).inexact else getattr(torch, kept.dtype.name)
            arguments[name] = tensor_like(beside.new_empty(kept.shape, dtype=dtype), kept.load())
    return arguments
