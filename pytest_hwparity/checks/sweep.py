"""One check for each kind of input, until one fails."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pytest_hwparity.checks.cases import Check
from pytest_hwparity.checks.within_rounding import TieWarning
from pytest_hwparity.inputs.rounds import ROUNDS
from pytest_hwparity.inputs.shapes import ShapeLike, as_shape
from pytest_hwparity.numerics.assertions import assert_bitwise
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.numerics.formats import Array, format_of

#: Which NaN an operation gives is up to the device.
EXACT = partial(assert_bitwise, nan="any")


class Draw:
    """What a sweep passes to `inputs`: `draw(shape, dtype)` gives an array of the round's kind."""

    def __init__(self, rng: np.random.Generator, round_name: str, only: int | None = None) -> None:
        #: For inputs that must keep to rules of their own, such as indices.
        self.rng = rng
        self.count = 0
        self._round, self._only = round_name, only

    def __call__(self, shape: ShapeLike, dtype: Any = "float32") -> Array:
        if isinstance(dtype, int):
            raise TypeError(f"write the shape as one tuple, as in draw(({shape}, {dtype}))")
        name = self._round if self._only in (None, self.count) else "normal"
        self.count += 1
        return ROUNDS[name].make(self.rng, as_shape(shape), format_of(dtype))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a sweep passes no generator, so there is no {name!r}; call draw(shape), or use draw.rng"
        )


class Sweep:
    """`check.inputs` takes a `Draw` in place of a generator."""

    def __init__(self, check: Check, without: str | Collection[str], seed: int) -> None:
        __tracebackhide__ = True
        left_out = {without} if isinstance(without, str) else set(without)
        if unknown := left_out - ROUNDS.keys():
            raise ValueError(f"`without` names {sorted(map(str, unknown))}; choose from {', '.join(ROUNDS)}")
        bitwise = getattr(check.accept, "func", check.accept) is assert_bitwise
        self._names = [
            n for n, kind in ROUNDS.items() if n not in left_out and (bitwise or not kind.exact_only)
        ]
        if not self._names:
            raise ValueError("`without` leaves out every round, so nothing would be compared")
        self._check, self._seed = check, seed

    def run(self, run_check: Callable[[Check, int, str], object]) -> None:
        """Call `run_check(check, seed, label)` for each round. It is weak only if every one of them is."""
        __tracebackhide__ = True
        weaknesses, ties = [], []
        for check, seed, label in self._rounds():
            caught: list[warnings.WarningMessage] = []
            try:
                with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
                    warnings.simplefilter("always", WeakCheckWarning)
                    run_check(check, seed, label)
            finally:
                weak = [entry for entry in caught if issubclass(entry.category, WeakCheckWarning)]
                for entry in (entry for entry in caught if entry not in weak):
                    warnings.showwarning(entry.message, entry.category, entry.filename, entry.lineno)
            ties += [f"in {label}, {entry.message}" for entry in weak if entry.category is TieWarning]
            weaknesses.append(
                next((entry.message for entry in weak if entry.category is not TieWarning), None)
            )
        if ties:
            warnings.warn(ties[0], TieWarning, stacklevel=3)
        if all(weaknesses):
            warnings.warn(f"in every round of the sweep, {weaknesses[0]}", WeakCheckWarning, stacklevel=3)

    def _rounds(self) -> Iterator[tuple[Check, int, str]]:
        __tracebackhide__ = True
        draw = Draw(np.random.default_rng(self._seed), self._names[0])
        self._check.inputs(draw)  # type: ignore[arg-type]
        if not draw.count:
            raise TypeError(
                "`inputs` never called its argument, so every round would be alike; "
                "write inputs=lambda draw: (draw(shape), ...)"
            )
        for name in self._names:
            # From the name, so that leaving one round out changes no other.
            seed = int.from_bytes(f"{self._seed} {name}".encode(), "big")
            label = f'round "{name}" ({ROUNDS[name].description})'
            yield self._check_of(name, None), seed, label
            if draw.count > 1 and name != "normal":
                # Odd values in every input can hide each other, as a tiny weight hides a tiny error.
                only = int(np.random.default_rng(seed).integers(draw.count))
                yield self._check_of(name, only), seed + 1, f"{label} in draw {only + 1} of {draw.count}"

    def _check_of(self, name: str, only: int | None) -> Check:
        inputs: Callable[[Any], Any] = self._check.inputs
        return replace(
            self._check,
            inputs=lambda rng: inputs(Draw(rng, name, only)),
            # A branch taken at capture is wrong only for values of another kind.
            capture_inputs=lambda rng: inputs(Draw(rng, self._names[0])),
            refill=name == self._names[0],
        )
