"""The part of a script that is particular to one failure: its kernel, inputs, calls and limits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import NamedTuple

from pytest_hwparity.checks.attempt import Attempt, Invocation
from pytest_hwparity.checks.cases import Case
from pytest_hwparity.checks.verify.layouts import GUARD, ROW_MAJOR, Guards
from pytest_hwparity.device import Device
from pytest_hwparity.family import installed
from pytest_hwparity.report.reproducer import script
from pytest_hwparity.report.reproducer.files import Draft
from pytest_hwparity.report.reproducer.limits import limit_lines
from pytest_hwparity.report.reproducer.source import ScriptSource, describe
from pytest_hwparity.tensors.formats import Array


class Earlier(NamedTuple):
    """A call that the kernel has passed."""

    invocation: Invocation
    tensors: Mapping[str, Array]


@cache
def script_of(kind: type[Device]) -> ModuleType | None:
    """The functions for this device's tensors. None if they are not numpy's, and its family has none."""
    families = installed()
    for name in (vars(base).get("family", "") for base in kind.__mro__):
        if name in families and (part := families[name].part("script")):
            return part
    return script if (kind.upload, kind.prepare) == (Device.upload, Device.prepare) else None


class Writer:
    def __init__(
        self, attempt: Attempt, source: ScriptSource, settings: Sequence[str], earlier: Sequence[Earlier]
    ) -> None:
        self._attempt, self._source, self._settings, self._earlier = attempt, source, settings, earlier
        self._invocation, self._part = attempt.invocation, script_of(type(attempt.device))
        #: The name of the function that gives each case's inputs, and of the one that judges its outputs.
        self._inputs: dict[int, str] = {}
        self._judges: dict[int, str] = {}
        self._functions: list[str] = []
        self._judging = False
        #: Why a pass would not show that the fault is gone.
        self._doubt = ""

    def of_failure(self) -> Draft:
        self._judging = True
        self._doubt = self._attempt.doubt or getattr(self._part, "doubt", script.doubt)(
            self._attempt.launches
        )
        return self._draft([], "status_of")

    def of_stray_access(self) -> Draft:
        """A simulator checks every access. Guard bands show only some of them, and one may crash."""
        self._judging, self._doubt = (
            True,
            "the plugin's own checks of memory found this one, and it lacks them",
        )
        if self._part:
            guards = dict.fromkeys(("inputs", "allocations"), Guards(GUARD, GUARD))
            self._invocation = replace(self._invocation, guards=guards)
        return self._draft([], "status_apart")

    def of_hang(self, seconds: float) -> Draft:
        """For a call that may never return. Limits take long to work out, so this has none."""
        return self._draft([f"faulthandler.dump_traceback_later({seconds!r}, exit=True)"], "status_apart")

    def _draft(self, opening: list[str], runner: str) -> Draft:
        # In an order in which an attempt's further steps add to the stored arrays, and rename none.
        kernel = self._kernel()
        self._define("call(kernel, inputs)", self._call())
        main = ["kernel = load_kernel()", *opening, *self._warm_up(), *self._steps(), self._verdict()]
        tuning = getattr(self._part, "tuning", script.tuning)(self._attempt.launches)
        loading = [
            *self._settings,
            *tuning,
            *self._source.import_lines(),
            f"kernel = {kernel}",
            "return kernel",
        ]
        text = "\n\n\n".join(
            [_function("load_kernel()", loading), _function("main()", main), *self._functions]
        )
        files = [str(module.__file__) for module in dict.fromkeys((script, self._part)) if module]
        return Draft(text, runner, files, self._source.arrays)

    def _define(self, signature: str, lines: Iterable[str]) -> None:
        self._functions.append(_function(signature, lines))

    def _kernel(self) -> str:
        invocation, device = self._invocation, self._attempt.device
        if self._part:
            return self._source.object(invocation.kernel, bool(invocation.state))
        options = self._attempt.check.upload
        what = (
            f"a function that uploads its numpy arrays to {device.info.id}"
            f"{f' with the options {options}' if options else ''}, "
            f"runs {describe(invocation.kernel)}, and returns the outputs as numpy arrays"
        )
        return f"fill_in({what!r})"

    def _expression(self, invocation: Invocation, tensor: Mapping[str, str]) -> str:
        function = "kernel"
        if invocation.state:
            state = ", ".join(
                f"{attribute!r}: {tensor[name]}" for attribute, name in invocation.state.items()
            )
            function = f"with_state(kernel, {{{state}}})"
        return f"{function}({self._source.arguments(invocation.args, invocation.kwargs, tensor.__getitem__)})"

    def _call(self) -> list[str]:
        invocation = self._invocation
        tensor = {name: f"inputs[{name!r}]" for name in self._attempt.first.tensors}
        result = f"leaves({self._expression(invocation, tensor)})"
        if invocation.written:
            result += (
                " | {" + ", ".join(f"{n!r}: {tensor[name]}" for name, n in invocation.written.items()) + "}"
            )
        forward = "forward"
        if invocation.compiled and hasattr(self._part, "compiled"):
            forward = "compiled(forward)"
        if invocation.gradients and hasattr(self._part, "differentiate"):
            upstream = invocation.upstream and dict(invocation.upstream)
            outcome = f"differentiate({forward}, inputs, {dict(invocation.gradients)!r}, {upstream!r})"
        elif forward == "forward":
            return self._guarded([f"return {result}"])
        else:
            outcome = f"{forward}(inputs)"
        body = [f"return {result}"]
        if invocation.interleaved:
            halved = tensor | {name: f"{tensor[name]} * 0.5" for name in invocation.gradients}
            another = f"{self._expression(invocation, halved)}  # another call, before the backward pass"
            body = [f"outputs = {result}", another, "return outputs"]
        return ["def forward(inputs):", *_indented(body), "", *self._guarded([f"return {outcome}"])]

    def _guarded(self, lines: list[str]) -> list[str]:
        if not (guards := self._invocation.guards.get("allocations")):
            return lines
        return [f"with poisoned_allocations({guards.before}, {guards.after or 8}):", *_indented(lines)]

    def _warm_up(self) -> list[str]:
        calls = []
        for number, (invocation, tensors) in enumerate(self._earlier, 1):
            upstream = (invocation.upstream or {}).values()
            tensor = {
                name: f"tensor({self._source.stored(array, f'earlier{number}', name)})"
                for name, array in tensors.items()
                if name not in upstream
            }
            calls.append(f"    lambda: {self._expression(invocation, tensor)},")
        if calls:
            about = "# Calls that passed before this one. They matter only to a kernel that keeps state."
            self._define("earlier_calls(kernel)", [about, "return warm_up(", *calls, ")"])
        if self._attempt.may_decline:
            return [f"takes_others = {'earlier_calls(kernel)' if calls else False}"]
        return ["earlier_calls(kernel)"] * bool(calls)

    def _inputs_of(self, case: Case) -> str:
        """A call that gives the case's tensors, in new buffers."""
        if id(case.tensors) not in self._inputs:
            number = len(self._inputs) + 1 if self._inputs else ""
            function = self._inputs[id(case.tensors)] = f"new_inputs{number}()"
            made = [f"    {n!r}: {self._tensor(n, x, f'input{number}')}," for n, x in case.tensors.items()]
            self._define(function, ["return {", *made, "}"])
        return self._inputs[id(case.tensors)]

    def _tensor(self, name: str, array: Array, role: str) -> str:
        """As `LaidOutBuffers` uploads it."""
        layout = self._invocation.layouts.get(name, ROW_MAJOR)
        guards, stored = (
            self._invocation.guards.get("inputs", Guards()),
            self._source.stored(array, role, name),
        )
        if not array.size or (layout == ROW_MAJOR and not any(guards)):
            return f"tensor({stored})"
        strides = tuple(map(int, layout.strides(array.shape)))
        if layout.far:
            return f"far_apart({stored}, strides={strides})"
        offset = guards.before + layout.offset
        return f"strided({stored}, strides={strides}, offset={offset}, after={guards.after or 8})"

    def _judged(self, case: Case, outputs: str) -> list[str]:
        if not (self._judging and case.answers):
            return []
        if id(case) not in self._judges:
            function = self._judges[id(case)] = f"judge{len(self._judges) + 1 if self._judges else ''}"
            lines = ["got = download(outputs)"]
            for expected, criterion in case.answers.values():
                criterion = self._invocation.criterion or criterion
                lines += limit_lines(self._source, criterion, expected, self._attempt.actual, case.tensors)
            self._define(f"{function}(outputs)", lines)
        return [f"{self._judges[id(case)]}({outputs})"]

    def _eager(self, case: Case, judged: bool = True) -> list[str]:
        attempt, invocation = self._attempt, self._invocation
        read_only = [] if attempt.device.immutable else sorted(case.tensors.keys() - attempt.writable())
        guarded = invocation.guards or any(layout != ROW_MAJOR for layout in invocation.layouts.values())
        return [
            f"outputs = run(call, kernel, inputs, read_only={read_only!r})",
            *["require_guards_intact()"] * bool(guarded),
            *((judged and self._judged(case, "outputs")) or ["download(outputs)"]),
        ]

    def _steps(self) -> list[str]:
        attempt = self._attempt
        first, last = attempt.first, attempt.steps[-1]
        call, *checks = self._eager(first)
        lines = [f"inputs = {self._inputs_of(first)}"]
        lines += ["with may_decline(takes_others):", f"    {call}"] if attempt.may_decline else [call]
        lines += checks
        # Even after a failure in the first call: a new process has zeros where the test had old values.
        lines += self._again(first)
        if last.kind == "refill":
            lines += ["", "# Other values, in the same buffers."]
            lines += [
                f"inputs = refill(inputs, {self._inputs_of(last.cases[0])})",
                *self._eager(last.cases[0]),
            ]
        if last.kind == "replay" and hasattr(self._part, "trace"):
            lines += self._trace()
        elif last.kind == "replay" or (last.kind != "first" and not self._part):
            self._doubt = f"the fault needs the buffers or the trace of {attempt.device.info.id}"
        return lines

    def _again(self, case: Case) -> list[str]:
        same_bits = self._judging and self._attempt.check.deterministic
        lines = ["", "# The same values in new buffers, once the old ones hold poison."]
        lines += ["first = download(outputs)"] * same_bits
        lines += [f"old, inputs = (inputs, outputs), {self._inputs_of(case)}"]
        lines += ["spoil(*old)"] * (not self._attempt.device.immutable)
        if same_bits:
            return [*lines, *self._eager(case, judged=False)[:-1], "require_same(download(outputs), first)"]
        return lines + self._eager(case)

    def _trace(self) -> Iterator[str]:
        yield from ("", "# Two calls are recorded as one trace, which is then replayed on other values.")
        for kind, cases in self._attempt.steps:
            if kind in ("capture", "replay"):
                inputs = f"[{', '.join(map(self._inputs_of, cases))}]"
            if kind == "capture":
                yield f"buffers = {inputs}"
                yield "replay = trace(lambda buffers: [call(kernel, inputs) for inputs in buffers], buffers)"
            elif kind == "replay":
                yield f"results = replay(list(map(refill, buffers, {inputs})))"
                for position, case in enumerate(cases):
                    yield from self._judged(case, f"results[{position}]")

    def _verdict(self) -> str:
        if self._doubt:
            return f"stop(2, {f'CANNOT TELL: this script saw no fault, but {self._doubt}'!r})"
        if self._judges:
            return "stop(0, 'OK: the kernel passes')"
        return (
            "stop(0, 'OK: the kernel returns. This script has no limits for its results, so rerun the test')"
        )


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def _function(signature: str, lines: Iterable[str]) -> str:
    marked = (f"{line}  # FILL IN" if "fill_in(" in line else line for line in lines)
    return "\n".join([f"def {signature}:", *_indented(marked)])
