"""Which of the model's calls have a counterpart in the reference, be it a model or saved activations."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor

from pytest_hwparity.blame.errors import is_float, relative_error
from pytest_hwparity.families.torch.layers.models import FIRST, CallKey, Model, ModuleCall
from pytest_hwparity.families.torch.layers.tape import A_TENSOR, Tape, fits, same_kind
from pytest_hwparity.families.torch.layers.values import Kept, Place, array_of, dotted, tensors_in
from pytest_hwparity.tensors.formats import Array

ROOT: CallKey = ("", 0)


@dataclass
class Pairing:
    """`tape` has the values to follow: the model's own, or else the saved ones."""

    tape: Tape
    #: The reference's outputs.
    outputs: dict[Place, Array] = field(default_factory=dict)
    #: What each call's result is off by when neither side is interfered with.
    accumulated: dict[CallKey, float] = field(default_factory=dict)
    #: The modules that are judged as part of their callers, and why.
    unmatched: dict[str, str] = field(default_factory=dict)
    #: The calls whose result has another shape than the reference's, in the order that they ended.
    misfits: list[CallKey] = field(default_factory=list)
    #: The modules that only the reference calls.
    uncalled: list[str] = field(default_factory=list)

    def paired(self) -> set[str]:
        return {name for name, _ in self.tape} - self.unmatched.keys()


def output_name(place: Place) -> str:
    return f"output.{dotted(place)}".removesuffix(".0") if isinstance(place[0], int) else dotted(place)


def pair_with_model(tape: Tape, reference: Model, whole: Collection[str]) -> Pairing:
    """Runs the reference once, as it is. The modules inside those that are `whole` are not paired."""
    pairing, counts = Pairing(tape), Counter[str]()

    def survey(call: ModuleCall, run: Callable[[], Any]) -> Any:
        name, recorded = call.key[0], tape.get(call.key)
        counts[name] += 1
        given = sum(isinstance(value, Tensor) for value in call.arguments.values())
        returned = tensors_in(result := run())
        if call.key == ROOT:
            pairing.outputs = {place: array_of(tensor).copy() for place, tensor in returned.items()}
        if recorded is None:
            return result
        if call.signature != recorded.signature and given != list(recorded.plain.values()).count(A_TENSOR):
            accepted = recorded.signature.names & call.signature.names
            if any(
                value is A_TENSOR and key not in {FIRST, *accepted} for key, value in recorded.plain.items()
            ):
                pairing.unmatched[name] = "it takes other tensors than the reference's"
        place, kept = next(iter(recorded.returned.items()), ((), None))
        own = returned.get(place)
        if kept is not None and (own is None or not same_kind(own, kept)):
            pairing.unmatched[name] = "its result is of another kind than the reference's"
        elif kept is not None and own is not None and not fits(own, kept):
            pairing.misfits.append(call.key)
        elif kept is not None and own is not None:
            pairing.accumulated[call.key] = relative_error(kept.load(), array_of(own))
        return result

    reference.run(survey)
    calls = Counter(name for name, _ in tape)
    for name, count in calls.items():
        parts = name.split(".")
        ancestors = [".".join(parts[:length]) for length in range(len(parts))]
        if name not in reference.modules:
            pairing.unmatched[name] = "the reference has no such module"
        elif counts[name] not in (0, count):  # an expert may get no token when the routing differs
            pairing.unmatched[name] = "the reference calls it another number of times"
        elif any(fnmatchcase(ancestor, pattern) for ancestor in ancestors for pattern in whole):
            pairing.unmatched[name] = "it is judged as part of a whole"
    pairing.unmatched.pop("", None)
    pairing.uncalled = [name for name in counts if name not in calls]
    return pairing


def pair_with_saved(tape: Tape, model: Model, saved: Mapping[str, Array]) -> Pairing:
    """The model's own `tape` gives the calls, and the shapes that a saved tensor must have."""
    pairing, calls = Pairing({}), defaultdict(list)
    for key, recorded in tape.items():
        calls[model.titles[recorded.module]].append(key)
    for title, keys in calls.items():
        # A hook that saves by name keeps only the last call, so one tensor does not do for several calls.
        spellings = [[name for name, _ in keys], [title, *(f"{title}#{n + 2}" for n in range(len(keys) - 1))]]
        for names in spellings:
            if len(set(names)) == len(keys) and all(_is_saved(name, model, saved) for name in names):
                break
        else:
            repeats = len(keys) > 1 and title in saved
            reason = "it runs more than once; save its calls as NAME, NAME#2 and so on"
            pairing.unmatched[title] = reason if repeats else "no activation has its name"
            continue
        for key, name in zip(keys, names, strict=True):
            _pair_call(pairing, key, tape, partial(_saved_names, name, model=model), saved)
    pairing.unmatched.pop("", None)
    return pairing


def _is_saved(name: str, model: Model, saved: Mapping[str, Array]) -> bool:
    return not name or name in saved or (f"{name}.0" in saved and f"{name}.0" not in model.modules)


def _saved_names(name: str, place: Place, is_first: bool, model: Model) -> list[str]:
    """What a tensor of a call's result may be saved as."""
    if not name:
        return [output_name(place), *(["", "output"] if is_first else [])]
    inner = f"{name}.{dotted(place)}"
    return [*([name] if is_first else []), *([] if inner in model.modules else [inner])]


def _pair_call(pairing: Pairing, key: CallKey, tape: Tape, names_of: Any, saved: Mapping[str, Array]) -> None:
    recorded = tape[key]
    pairing.tape[key] = pair = replace(recorded, given={}, returned={}, written={})
    for at, (place, own) in enumerate(recorded.returned.items()):
        if (name := next((name for name in names_of(place, at == 0) if name in saved), None)) is None:
            continue
        want = saved[name]
        if key == ROOT:
            pairing.outputs[place] = want
        if want.shape == own.shape and is_float(want) == is_float(got := own.load()):
            pair.returned[place] = Kept(want.shape, want.dtype, partial(saved.__getitem__, name))
            pairing.accumulated.setdefault(key, relative_error(got, want))
        elif at == 0:
            pairing.unmatched[key[0]] = (
                f"it gives {own.dtype.name} {own.shape}, and the activation is {want.dtype.name} {want.shape}"
            )
