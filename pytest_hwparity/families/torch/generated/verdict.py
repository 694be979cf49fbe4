"""Judging one candidate: first on the problem's own shape and layout, and then beyond them."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.checks.limits import FromReference, TooMuchWork
from pytest_hwparity.checks.sweep import weak_passes
from pytest_hwparity.checks.verify.axes import AXES, FAR_ROWS, OTHER_FORMATS
from pytest_hwparity.checks.verify.example import Example
from pytest_hwparity.checks.verify.search import Effort, run_verify
from pytest_hwparity.device import Device, DeviceUnavailable, error_chain
from pytest_hwparity.families.torch import triton
from pytest_hwparity.families.torch.framework import Torch
from pytest_hwparity.families.torch.generated.pairs import Job, Verdict, Word
from pytest_hwparity.families.torch.generated.sizes import FITS, MOST, SizeChooser, Sizes, placed_on
from pytest_hwparity.families.torch.generated.source import SizedFile
from pytest_hwparity.families.torch.generated.weights import share_weights
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.results import Observer, with_coverage
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

__tracebackhide__ = True

_BEYOND = ("shapes", "layouts", OTHER_FORMATS)
_PROBLEM_NAMES = ("Model", "get_inputs", "get_init_inputs")
#: How a kernel says that it does not take a call.
_REFUSALS = (AssertionError, ValueError, NotImplementedError)
# An error this small is one of precision, which other sizes would not cure.
_TOO_SLIGHT_FOR_A_TILE_DB = 50
# Triton's interpreter runs each program in Python.
_STRETCH_ON_A_SIMULATOR = FITS // 8


class _NoVerdict(Exception):
    pass


class _Built(NamedTuple):
    problem: ModuleType
    model: Any
    inputs: tuple[Any, ...]


class Judging:
    """It fills in `verdict`. Before each step that holds what a hang would earn, and `announce` is called."""

    def __init__(
        self, verdict: Verdict, job: Job, device: Device, observer: Observer, announce: Callable[[], None]
    ) -> None:
        self._verdict, self._job, self._device, self._observer = verdict, job, device, observer
        self._announce, self._doing = announce, ""
        self._candidates: dict[tuple[int, ...], ModuleType] = {}
        self._evaluating = False
        self._earlier_launch = triton.latest_interpreted_launch()

    def run(self) -> None:
        verdict = self._verdict
        verdict.ran_on = f"{self._device.info.id} ({self._device.info.kind})"
        # KernelBench judges the forward pass alone. cuDNN would use TF32 although the candidate never asked.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self._judge()
            except ParityError as error:
                verdict.reason, verdict.axis = str(error), error.axis
            except SystemExit as error:
                verdict.reason, verdict.fault = f"{self._doing}: it exits, with {error.code!r}", "CRASH"
            except _NoVerdict as reason:
                verdict.verdict, verdict.reason = "no verdict", str(reason)
            except Exception as error:
                if any(self._device.fault_in(link) == "CRASH" for link in error_chain(error)):
                    raise
                verdict.verdict, verdict.reason = "no verdict", f"{self._doing}: {self._describe(error)}"

    def _step(self, doing: str, if_it_fails: Word) -> None:
        self._doing, self._verdict.verdict, self._verdict.reason = doing, if_it_fails, doing
        self._announce()

    def _judge(self) -> None:
        verdict, job = self._verdict, self._job
        self._step("while reading the files", "no verdict")
        self._problem, self._candidate = (
            SizedFile(Path(str(path))) for path in (verdict.problem, verdict.candidate)
        )
        self._step("while running the problem", "no verdict")
        self._settings = {name: value for name, value in job.settings.items() if name in self._problem.names}
        verdict.notes += [f"{name} is set to {value!r}" for name, value in self._settings.items()]
        shrinker, sizes = self._sizes()
        constant = self._study(self._build(sizes))

        # A kernel that is written for the problem's own sizes may be right only nearer to them.
        nearer = [shrinker.shrunk(FITS), *shrinker.stretched(sizes, FITS)] if verdict.sizes else []
        base, too_small = self._first_taken([sizes, *nearer])
        self._use(base)
        built = self._build(base)
        kernel, reference = self._pair(built, base)
        self._step("on the problem's own shape and layout", "wrong")
        weak = self._verify(kernel, reference, built.inputs, _BEYOND)
        if verdict.sizes:
            self._stretch(shrinker, base)
        self._step("beyond the problem's own shape and layout", "wrong beyond")
        if too_small and too_small.__cause__ is None and "shapes" not in job.without:
            raise ParityError(f"at smaller sizes, {too_small}", axis="shapes")
        if not set(_BEYOND[:2]) <= set(job.without):
            # Offsets of 32 bits are enough for a problem that has no larger tensor.
            without = ["parameters", "scalars", *[FAR_ROWS] * (shrinker.largest <= 2**31)]
            self._verify(kernel, reference, built.inputs, without)

        verdict.verdict, verdict.reason = "passed", ""
        if constant or weak:
            verdict.verdict = "proves nothing"
            verdict.reason = "the problem's output is the same for every input" if constant else weak

    def _sizes(self) -> tuple[SizeChooser, Sizes]:
        try:
            shrinker = SizeChooser(self._problem, self._settings)
        except AttributeError as error:
            if error.name in _PROBLEM_NAMES:
                raise _NoVerdict(f"{self._problem.path} defines no {error.name}") from None
            raise
        sizes = shrinker.shrunk() if self._job.shrink else shrinker.written
        self._use(sizes)
        if self._job.shrink and shrinker.cost(sizes) > MOST:
            raise _NoVerdict(
                f"the problem cannot be shrunk to {MOST:,} elements; give smaller sizes with --set, "
                "or pass --no-shrink"
            )
        return shrinker, sizes

    def _use(self, sizes: Sizes) -> None:
        self._verdict.sizes = {
            str(size): {"written": size.written, "used": used, "longest": used}
            for size, used in sizes.items()
            if used != size.written
        }

    def _first_taken(self, choices: Sequence[Sizes]) -> tuple[Sizes, ParityError | None]:
        """The first sizes at which the problem's own inputs pass, and the failure at those before them."""
        first = None
        for sizes in choices if len(choices) > 1 else ():
            self._use(sizes)
            try:
                self._try_once(sizes, "on the problem's own shape and layout")
                return sizes, first
            except ParityError as error:
                first = first or error
                if error.comparison is not None and error.comparison.psnr_db > _TOO_SLIGHT_FOR_A_TILE_DB:
                    break
        self._use(choices[0])
        if first and _is_refusal(first):
            self._verdict.notes.append("the candidate refuses the shrunk sizes; choose others with --set")
            self._verdict.verdict = "no verdict"
        if first:
            raise first
        return choices[0], None

    def _try_once(self, sizes: Sizes, doing: str) -> None:
        built = self._build(sizes)
        pair = self._pair(built, sizes)
        self._step(doing, "wrong")
        self._verify(*pair, built.inputs, AXES)

    def _build(self, sizes: Sizes) -> _Built:
        self._step("while running the problem", "no verdict")
        with placed_on("cpu"):
            with Torch().seeded(self._job.seed):
                problem = self._problem.run(sizes, self._settings)
            model = self._construct(problem, problem.Model)
            with Torch().seeded(self._job.seed + 1):
                return _Built(problem, model, tuple(problem.get_inputs()))

    def _construct(self, problem: ModuleType, kind: Any) -> Any:
        """Both models draw their weights from one seed. They stay in training mode, as in KernelBench."""
        with Torch().seeded(self._job.seed), placed_on("cpu"):
            arguments = problem.get_init_inputs()
        with Torch().seeded(self._job.seed):
            model = kind(*arguments)
        return model.eval() if self._evaluating else model

    def _study(self, built: _Built) -> bool:
        """Turns off the problem's randomness, and tells whether its output is constant."""

        def outputs(inputs: Any) -> dict[str, Any]:
            copies = map_leaves(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, inputs)
            return {name: x for name, x in named_leaves(built.model(*copies)).items() if x is not None}

        state = torch.get_rng_state()
        first = outputs(built.inputs)
        if not torch.equal(state, torch.get_rng_state()):
            self._evaluating = True
            self._verdict.notes.append("the problem draws random numbers, so both models are in eval mode")
            built.model.eval()
            first = outputs(built.inputs)

        def is_unmoved_by(change: Callable[[Any], Any]) -> bool:
            with Torch().seeded(self._job.seed + 2), placed_on("cpu"):
                inputs = map_leaves(
                    lambda x: change(x) if _is_float(x) else x, tuple(built.problem.get_inputs())
                )
            example = Example(built.model, built.model, inputs, None)

            def reference(values: Any) -> Any:
                return example.call_reference(example.on_host(values), example.scalars)

            try:
                expected, judge = FromReference(most_work=1e9).expect(reference, example.arrays)
            except TooMuchWork:
                return all(torch.equal(x, first[name]) for name, x in outputs(inputs).items())
            return bool(judge.evaluate(map_leaves(to_numpy, first), expected).passed)

        if not is_unmoved_by(lambda x: x):
            return False
        self._verdict.notes.append("the problem's own inputs all give one output")
        return all(is_unmoved_by(lambda x: torch.randn_like(x) * scale) for scale in (1, 30))  # noqa: B023

    def _pair(self, built: _Built, sizes: Sizes) -> tuple[Any, Any]:
        """A candidate often repeats the problem's sizes, so its own copies shrink too."""
        self._step("while loading the candidate", "wrong")
        repeated = {size: sizes[size] for size in self._candidate.sizes if size.name and size in sizes}
        if (key := tuple(repeated.values())) not in self._candidates:
            with Torch().seeded(self._job.seed):
                self._candidates[key] = self._candidate.run(repeated, self._settings)
        if not isinstance(getattr(self._candidates[key], "ModelNew", None), type):
            raise _NoVerdict(f"{self._candidate.path} defines no class ModelNew")
        candidate = self._construct(built.problem, self._candidates[key].ModelNew).to(self._device.handle)
        kernel, reference, kept = share_weights(candidate, built.model)
        note = f"the candidate stores {', '.join(kept)} in a form of its own, so other values were not tried"
        self._verdict.notes += [note] * (bool(kept) and note not in self._verdict.notes)
        return kernel, reference

    def _stretch(self, shrinker: SizeChooser, base: Sizes) -> None:
        """Each size as long as fits: beside the others as they are, and then beside them at their least."""
        budget = max(_STRETCH_ON_A_SIMULATOR if self._is_interpreted() else FITS, 2 * shrinker.cost(base))
        for start in (base, shrinker.thinnest(base)):
            for longer in shrinker.stretched(start, budget):
                grown = {
                    size: length
                    for size, length in longer.items()
                    if length > max(base[size], self._verdict.sizes.get(str(size), {}).get("longest", 0))
                }
                if grown and not self._passes_longer(longer, grown, start, start is base):
                    return

    def _passes_longer(self, longer: Sizes, grown: Sizes, start: Sizes, start_passed: bool) -> bool:
        """False if the candidate fails at `start` too, so that the length is not to blame."""
        words = " and ".join(f"{size} at {length}" for size, length in grown.items())
        try:
            self._try_once(longer, f"with {words}")
        except ParityError as error:
            try:
                if not start_passed:
                    self._try_once(start, "at the least sizes")
            except ParityError:
                return False
            error.args = (f"{error}\n  it passes when shrunk, and fails with {words}",)
            raise
        for size, length in grown.items():
            self._verdict.sizes[str(size)]["longest"] = length
        return True

    def _is_interpreted(self) -> bool:
        return triton.latest_interpreted_launch() is not self._earlier_launch

    def _verify(self, kernel: Any, reference: Any, inputs: Any, without: Collection[str]) -> str:
        """Why the pass is weak, if it is."""
        verdict, job, info = self._verdict, self._job, self._device.info
        run = partial(
            run_verify,
            self._device,
            Example(kernel, reference, inputs, None),
            Judge(self._observer, f"{info.id} ({info.kind})"),
            Effort(job.seed, no_trace="KernelBench records no graph"),
        )
        with weak_passes() as weak:
            try:
                found = run(without=[*without, *job.without, "gradients"], intermediates=job.intermediates)
            except DeviceUnavailable as error:
                raise _NoVerdict(str(error)) from None
            finally:
                if self._is_interpreted():
                    verdict.ran_on = f"{info.id} (simulator: {triton.simulator_name()})"
        ran = {axis: one for axis, one in found.axes.items() if axis not in {*without, "gradients"}}
        verdict.coverage = with_coverage(verdict.coverage, ran)
        return str(weak[0]).removeprefix("verify passed, but ") if weak else ""

    def _describe(self, error: Exception) -> str:
        theirs = (self._verdict.problem, self._verdict.candidate)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in theirs]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        return f"{type(error).__name__}: {str(error).strip()[:2000]}{place}"


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _is_refusal(error: ParityError) -> bool:
    return isinstance(error.__cause__, _REFUSALS)
