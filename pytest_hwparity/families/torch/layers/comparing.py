"""Each module's own error: one run of the model, and a few of whichever side follows the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor, nn

from pytest_hwparity.blame.causes import layer_finding
from pytest_hwparity.blame.errors import ErrorLimits, error_of, is_float
from pytest_hwparity.blame.judging import Layer, excess, judge_layer
from pytest_hwparity.blame.options import Options
from pytest_hwparity.families.torch.layers.internals import children_of, unwrapped
from pytest_hwparity.families.torch.layers.models import FIRST, CallKey, Model
from pytest_hwparity.families.torch.layers.pairing import ROOT, pair_with_model, pair_with_saved
from pytest_hwparity.families.torch.layers.precisions import (
    QUANTISED,
    ModuleFormats,
    is_per_channel,
    stored_formats,
    weight_only,
)
from pytest_hwparity.families.torch.layers.rounding import Rounding, Variation, as_kept
from pytest_hwparity.families.torch.layers.tape import (
    CallRecorder,
    Crossing,
    Follower,
    Frame,
    Meeting,
    Role,
    Tape,
)
from pytest_hwparity.families.torch.layers.values import Kept, Place, Store, array_of, dotted, tensors_in
from pytest_hwparity.tensors.formats import Array
from pytest_hwparity.words import some

_PLAIN = Variation()
#: An index that hangs on a near tie changes in one of these.
_COARSER = (Variation(coarser=2), Variation(coarser=4))
#: With fewer elements than this, the rounding errors of one run may cancel by chance.
_FEW = 256
_DITHERED = [Variation(dither=seed) for seed in range(1, 5)]
#: torch quantises the weights of these without changing their layout.
_QUANTISED_AS_THEY_ARE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding)


@dataclass(frozen=True, kw_only=True)
class TorchOptions(Options):
    memory: float = 256
    #: A format that the model computes in, where its tensors do not show it.
    precision: str | None = None
    #: Patterns for the names of modules whose insides differ from the reference's by design.
    whole: Collection[str] = ()


@dataclass
class Finding:
    """The worst tensor that a module computed."""

    layer: Layer
    #: For a wrong one: where it is, the follower's value, and its owner's first argument.
    crossing: Crossing | None = None
    own: Kept | None = None
    kept: Kept | None = None
    operand: Kept | None = None
    #: The caller that gave it other plain arguments than the reference's did, and which.
    misled_by: tuple[str, str] | None = None

    @property
    def excess(self) -> float:
        return excess(self.layer.local, self.layer.limit)


class ModuleComparison:
    """`findings` has one for each module that could be judged, by the name that pairs it."""

    def __init__(
        self, model: Model, reference: Model | Mapping[str, Array], options: TorchOptions, store: Store
    ) -> None:
        self._model, self._options, self._store = model, options, store
        self._limits = ErrorLimits.of(options)
        self._reference = reference if isinstance(reference, Model) else None
        self._following = self._reference or model
        model.run(recorder := CallRecorder(store, model.device))
        self.tape = recorder.tape
        self._order = {key: index for index, key in enumerate(self.tape)}
        if isinstance(reference, Model):
            self.pairing = pair_with_model(self.tape, reference, options.whole)
        else:
            self.pairing = pair_with_saved(self.tape, model, reference)
        self._paired = self.pairing.paired()
        own = self._formats(model, self.tape)
        others = self._formats(reference, {}) if isinstance(reference, Model) else {}
        #: The narrowest that the model computes in.
        self.precision = ModuleFormats.narrowest(set().union(*own.values()))
        self._precisions = self._precisions_of({name: own[name] | others.get(name, set()) for name in own})
        #: Only the follower's module is quantised, so its rounding cannot be added to it.
        self._opaque = {
            name
            for name, precision in self._precisions.items()
            if precision.weights and not (self._reference and ModuleFormats.narrowest(own[name]).weights)
        }
        self._ties: set[Crossing] = set()
        self._unlucky: dict[Crossing, Kept] = {}
        self._skipped: set[tuple[CallKey, Role]] = set()
        #: Modules whose work the model does in an earlier one, each with that one's name.
        self._folded: dict[str, str] = {}

        self.findings, self._follower = self._judged()
        self._excuse_near_ties()
        self._excuse_bad_luck()
        self._judge_folded_modules_together()
        self._blame_misleading_callers()
        self._judge_quantised_weights()
        self._blame_misfit()
        self.unmatched = self.pairing.unmatched | dict.fromkeys(
            sorted(self._paired - {name for name, _ in self._follower.followed}),
            "the reference does not call it with such an input",
        )

    def wrong(self) -> dict[str, Finding]:
        return {name: finding for name, finding in self.findings.items() if finding.layer.over}

    def _formats(self, side: Model, tape: Tape) -> dict[str, set[str]]:
        modules = {name: side.modules[name] for name in self._paired & side.modules.keys()}
        apart, told = set(modules.values()), {self._options.precision or ""} if tape else set()
        formats = {name: stored_formats(module, apart) | told for name, module in modules.items()}
        for (name, _), recorded in tape.items():
            formats.get(name, set()).update(recorded.formats - {"int8", "uint8"})  # an image is no weight
        return formats

    def _precisions_of(self, formats: Mapping[str, set[str]]) -> dict[str, ModuleFormats]:
        precisions = {name: ModuleFormats.narrowest(names) for name, names in formats.items()}
        modules = self._model.modules
        leaves = [
            name for name, each in precisions.items() if each.weights and not children_of(modules[name])
        ]
        linear = weight_only(self._model, leaves)
        return precisions | {
            name: replace(
                precisions[name],
                quantises_inputs=name not in linear,
                per_channel=is_per_channel(modules[name]),
            )
            for name in leaves
        }

    def _follow(
        self, meet: Callable[[Meeting], None], literal: Collection[str] = (), forcing: bool = True
    ) -> Follower:
        return Follower(self.pairing.tape, self._paired, meet, self._skipped, literal, forcing)

    def _run_rounding(self, follower: Follower, names: Collection[str], variation: Variation = _PLAIN) -> Any:
        """The follower's modules of these names round as the model's do."""

        def precision() -> ModuleFormats | None:
            name = follower.running.call.key[0] if follower.running else None
            return self._precisions[name] if name is not None and name in names else None

        if variation is _PLAIN and not self._opaque.isdisjoint(names):
            variation = _DITHERED[0]  # a quantiser undoes a rounding to its own steps
        rounding = Rounding(self._following.root, precision, self._model.device, variation)
        return self._following.run(follower, rounding.applying())

    def _rounded(
        self, names: Collection[str], literal: Collection[str] = (), variation: Variation = _PLAIN
    ) -> dict[Crossing, Kept]:
        rounded, names = {}, {*names, *self._folded}

        def keep(meeting: Meeting) -> None:
            if meeting.owner.call.key[0] in names:
                rounded[meeting.crossing] = self._store.keep(as_kept(meeting.own, meeting.kept))

        self._run_rounding(self._follow(keep, literal), names, variation)
        return rounded

    def rounded_outputs(self) -> dict[int, Array]:
        """What the whole reference gives when it rounds as the model does, by the place of each output."""
        if not self._reference:
            return {}
        outputs = tensors_in(self._run_rounding(self._follow(lambda _: None, forcing=False), self._paired))
        places = enumerate(self.tape[ROOT].returned)
        return {index: array_of(outputs[place]) for index, place in places if place in outputs}

    def _judged(self, literal: Collection[str] = ()) -> tuple[dict[str, Finding], Follower]:
        """Only modules that are off by more than the least that their format is allowed are rounded."""
        findings, follower = self._measured({}, literal)
        if suspects := [name for name, finding in findings.items() if finding.layer.over]:
            return self._measured(self._rounded(suspects, literal) | self._unlucky, literal)
        return findings, follower

    def _measured(
        self, rounded: Mapping[Crossing, Kept], literal: Collection[str]
    ) -> tuple[dict[str, Finding], Follower]:
        findings: dict[str, Finding] = {}
        poisoned = False

        def meet(meeting: Meeting) -> None:
            nonlocal poisoned
            got, want = self._sides(meeting.kept.load(), array_of(meeting.own))
            # Once one module has made a NaN, those after it are given nothing that they could be right about.
            if poisoned and not all(np.isfinite(side).all() for side in (got, want)):
                return
            if meeting.crossing in self._ties:
                return
            name = meeting.owner.call.key[0]
            name = self._folded.get(name, name)
            finding = Finding(self._judge(name, got, want, rounded.get(meeting.crossing)))
            poisoned |= finding.layer.local == math.inf
            if name in findings and finding.excess <= findings[name].excess:
                return
            key = meeting.owner.call.key
            finding.layer.port = self._order[key], 0
            finding.layer.accumulated = self.pairing.accumulated.get(key, 0.0)
            if finding.layer.over:
                finding.crossing, finding.kept = meeting.crossing, meeting.kept
                finding.own, finding.misled_by = self._store.keep(meeting.own), _misled_by(meeting.owner)
                operand = meeting.owner.call.arguments.get(FIRST)
                is_saved = not self._reference and isinstance(operand, Tensor)
                finding.operand = (
                    self._store.keep(operand) if is_saved else self.tape[key].given.get((FIRST,))
                )
            findings[name] = finding

        self._following.run(follower := self._follow(meet, literal))
        return findings, follower

    def _sides(self, recorded: Array, own: Array) -> tuple[Array, Array]:
        """The model's, and the reference's."""
        return (recorded, own) if self._reference else (own, recorded)

    def _judge(self, name: str, got: Array, want: Array, rounded: Kept | None) -> Layer:
        yardstick = rounded.load() if rounded and rounded.shape == want.shape and is_float(want) else None
        if yardstick is not None and not self._reference:
            with np.errstate(all="ignore"):  # it is the model that was rounded, so only the change counts
                yardstick = want + np.nan_to_num(yardstick.astype(np.float32) - got.astype(np.float32))
        module = self._model.modules[name]
        title, kind = self._model.titles[module], type(unwrapped(module)).__name__
        judge = partial(judge_layer, title, kind, got, want, self._limits, explain=False)
        layer = judge(
            precision=self._precisions[name].floats, rounded=want if yardstick is None else yardstick
        )
        if name in self._opaque:
            return min(layer, judge(precision="int8"), key=lambda layer: excess(layer.local, layer.limit))
        return layer

    def _judge_folded_modules_together(self) -> None:
        """Fusing a convolution with its batch norm leaves an Identity, and neither then matches alone."""
        wrong = self.wrong()
        chains = [chain for chain in self._chains() if any(name in wrong for name, _ in chain)]
        if not chains:
            return
        for chain in chains:
            self._skipped |= {(key, "returned") for key in chain[:-1]} | {(key, "given") for key in chain[1:]}
            self._folded |= {name: chain[0][0] for name, _ in chain[1:]}
        together, _ = self._judged()
        for name, head in self._folded.items():
            # If the first is right alone and the group is not, the Identity stands for work that is lost.
            if head in together and (head in wrong or not together[head].layer.over):
                self.findings[head] = together[head]
                together[head].layer.includes.append(name)
                self.findings.pop(name, None)

    def _chains(self) -> Iterator[list[CallKey]]:
        """Each call that is followed by Identities where the reference has other modules, with those."""
        references = self._reference.modules if self._reference else {}
        chain: list[CallKey] = []
        for (before, earlier), (key, recorded) in pairwise(self.tape.items()):
            flows = recorded.given.get((FIRST,)) is earlier.returned.get((0,), False)
            # Saved activations do not say which module they came from, so it may have been any.
            sides = recorded.module, references.get(key[0], recorded.module if self._reference else None)
            is_emptied = [isinstance(module, nn.Identity) for module in sides] == [True, False]
            if flows and is_emptied and {before[0], key[0]} <= self._paired:
                chain = [*(chain or [before]), key]
            elif chain:
                yield chain
                chain = []

    def _excuse_near_ties(self) -> None:
        """A router picks other experts when two scores are a rounding apart. A mask never changes so."""
        indices = {name: found for name, found in self.wrong().items() if found.own and _is_whole(found.own)}
        for variation in _COARSER if indices else ():
            rounded = self._rounded(indices, variation=variation)
            for found in indices.values():
                assert found.own and found.kept and found.crossing
                own, moved = found.own.load(), rounded.get(found.crossing)
                changed = np.count_nonzero(found.kept.load() != own)
                if moved and moved.shape == own.shape and changed <= np.count_nonzero(moved.load() != own):
                    self._ties.add(found.crossing)
        if self._ties:
            self.findings, _ = self._judged()

    def _excuse_bad_luck(self) -> None:
        """A small quantised tensor is given a few more tries at showing what rounding can do to it."""
        small = {
            name: found
            for name, found in self.wrong().items()
            if found.own and math.prod(found.own.shape) < _FEW and self._precisions[name].weights
        }
        for variation in _DITHERED if small else ():
            rounded = self._rounded(small, variation=variation)
            for name, found in small.items():
                assert found.own and found.kept and found.crossing
                got, want = self._sides(found.kept.load(), found.own.load())
                if not self._judge(name, got, want, rounded.get(found.crossing)).over:
                    self._unlucky[found.crossing] = rounded[found.crossing]
        if self._unlucky:
            self.findings, _ = self._judged()

    def _blame_misleading_callers(self) -> None:
        """A module that is right for the arguments it got, such as no mask, is not the one at fault."""
        misled = {name: found for name, found in self.wrong().items() if found.misled_by}
        if not misled:
            return
        with suppress(Exception):  # the reference's module may be unable to take those arguments
            again, _ = self._judged(literal=misled)
            for name, found in misled.items():
                if found.misled_by and name in again and not again[name].layer.over:
                    caller, words = found.misled_by
                    module = self._model.modules[caller]
                    title, kind = self._model.titles[module], type(unwrapped(module)).__name__
                    found.layer = replace(found.layer, name=title, kind=kind, detail=words)
                    self.findings[name] = again[name]
                    if caller not in self.findings or found.excess > self.findings[caller].excess:
                        self.findings[caller] = found

    def _judge_quantised_weights(self) -> None:
        """The rounding of a quantised module's input can hide a wrong weight, so those are compared too."""
        references = self._reference.modules if self._reference else {}
        fused = {chain[0][0] for chain in self._chains()}
        for name, found in self.findings.items():
            module, original, layer = self._model.modules[name], references.get(name), found.layer
            if layer.over or name in fused or not isinstance(original, _QUANTISED_AS_THEY_ARE):
                continue
            for part in ("weight", "bias") if (scheme := self._precisions[name].weights) else ():
                unpack, want = getattr(module, part, None), getattr(original, part, None)
                if callable(unpack) and want is not None:
                    got = 0 * want if unpack() is None else unpack()
                    error = error_of(array_of(got), array_of(want)).worst
                    step = 2.0 ** (1 - QUANTISED[scheme])
                    if error > step:
                        layer.local, layer.limit, layer.rounding = error, step, step
                        layer.detail = f"its {part} is further from the reference's than quantising explains"

    def _blame_misfit(self) -> None:
        """Modules may differ in their layouts, as long as the outputs do not."""
        misfits = self.pairing.misfits
        if ROOT in misfits:
            module, accumulated = self.tape[misfits[0]].module, math.inf
            title, kind = self._model.titles[module], type(unwrapped(module)).__name__
            layer = Layer(title, kind, math.inf, accumulated, 0.0, 0.0, (self._order[misfits[0]], 0))
            layer.detail = "it is the first module whose result has another shape than the reference's"
            self.findings[misfits[0][0]] = Finding(layer)

    def explain(self, name: str, draw: bool) -> None:
        """Say where a wrong module's error is, and why."""
        found = self.findings[name]
        if not (found.crossing and found.own and found.kept):
            return
        got, want = self._sides(found.kept.load(), found.own.load())
        limits = replace(self._limits, precisions=(self._precisions[name].floats,))
        operands = [found.operand.load()] if found.operand else []
        found.layer.finding = layer_finding(got, want, limits, operands, None, draw)
        found.layer.detail = found.layer.detail or "; ".join(self._details(name, found.crossing))

    def _details(self, name: str, crossing: Crossing) -> Iterator[str]:
        (callee, count), role, place = crossing
        children = [key for key, caller in self._follower.callers.items() if caller == name]
        if role == "given":
            yield f'its own forward computes the wrong "{dotted(place)}" for {callee}'
        elif role == "written":
            yield f'it writes the wrong values to its argument "{dotted(place)}"'
        elif self._reference and any(key in self._follower.followed for key in children):
            yield "the error arises in its own forward, not in the modules that it calls"
        if count:
            yield f"the worst is call {count + 1} of {callee}"
        if not self._reference:
            yield from self._unsaved_work(crossing[0])
            return
        if any(map(_hides_whole_rows, self.tape[name, 0].given.items())):
            yield "its mask leaves some queries no key, as left padding does, and kernels differ there"
        for key, is_the_models in self._follower.lone_writers.items():
            if key in children:
                yield f"{key[0]} overwrites its input in the {'model' if is_the_models else 'reference'} only"
                break
        called = {key[0] for key in children}
        if skipped := [child for child in self.pairing.uncalled if child in called]:
            yield f"the model does not call {some(skipped, 3)}, and the reference does"
        if unmatched := [child for child in self.unmatched if self._parent_of(child) == name]:
            yield f"it is judged together with {some(unmatched, 3)}"

    def _parent_of(self, name: str) -> str:
        while name and (name := name.rpartition(".")[0]) not in self.findings:
            pass
        return name

    def _unsaved_work(self, key: CallKey) -> Iterator[str]:
        """Saved activations have no inputs, so what ran since the last of them is not told apart."""
        known = {kept for each in self._follower.followed for kept in self.tape[each].returned.values()}
        known |= set(self.tape[ROOT].given.values())
        if not known.issuperset(self.tape[key].given.values()):
            caller = self._follower.callers.get(key) or "the model"
            yield f"its input was not saved, so the fault may also be in what {caller} does before calling it"


def _is_whole(kept: Kept) -> bool:
    return kept.dtype.kind in "iub"


def _hides_whole_rows(argument: tuple[Place, Kept]) -> bool:
    place, kept = argument
    if "mask" not in dotted(place) or len(kept.shape) < 3:
        return False
    mask = kept.load()
    return bool((mask <= -1e4 if is_float(mask) else mask == 0).all(-1).any())


def _misled_by(frame: Frame) -> tuple[str, str] | None:
    """The outermost caller that hands on a difference which it was not itself given."""
    if not (frame.differences and frame.caller):
        return None
    argument, pair = next(iter(frame.differences.items()))
    callee, caller = frame, frame.caller
    while caller.caller and pair in caller.differences.values():
        callee, caller = caller, caller.caller
    words = f"it passes {argument}={pair[0]} to {callee.call.key[0]}, where the reference passes {pair[1]}"
    return caller.call.key[0], words
