"""What every assertion returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from pytest_hwparity.numerics.causes import Cause
from pytest_hwparity.numerics.pair import FIGURES, TensorComparison, json_number

__all__ = ["Comparison", "TensorComparison"]


class Comparison:
    """How a result differs from what it should equal.

    `outputs` has each tensor by name; a bare tensor is named "". Across them, counts are totals and the
    other figures are the worst. Figures are computed on first use, from the caller's own buffers: call
    `freeze` before overwriting those. A failure is frozen when it is raised.
    """

    def __init__(self, outputs: dict[str, TensorComparison]) -> None:
        self.outputs = outputs

    def __repr__(self) -> str:
        # No figures: a traceback prints this, and must not read a device.
        return (
            f"<Comparison of {self.size:,} elements in {len(self.outputs)} tensor(s), passed={self.passed}>"
        )

    @property
    def passed(self) -> bool | None:
        """None from `compare`, which does not judge."""
        verdicts = self._each("passed")
        return None if None in verdicts else all(verdicts)

    @property
    def limit(self) -> str | None:
        """The rule that was applied, in words."""
        limits = {name: output.limit for name, output in self.outputs.items()}
        if len(set(limits.values())) == 1:
            return next(iter(limits.values()))
        return "; ".join(f"{name}: {limit}" for name, limit in limits.items())

    @property
    def size(self) -> int:
        return sum(output.size for output in self.outputs.values())

    @property
    def mismatches(self) -> int:
        """Elements whose bits differ or, between two formats, whose values do."""
        return sum(output.mismatches for output in self.outputs.values())

    @property
    def non_finite(self) -> int:
        """Places with a NaN or an infinity that the other side does not have. Error sizes leave them out."""
        return sum(output.non_finite for output in self.outputs.values())

    @property
    def max_abs(self) -> float:
        return _worst(max, self._each("max_abs"))

    @property
    def max_rel(self) -> float:
        return _worst(max, self._each("max_rel"))

    @property
    def max_ulp(self) -> float:
        return _worst(max, self._each("max_ulp"))

    @property
    def rms(self) -> float:
        return _worst(max, self._each("rms"))

    @property
    def psnr_db(self) -> float:
        return _worst(min, self._each("psnr_db"))

    @property
    def pcc(self) -> float:
        # An output that is constant and right has no correlation, and should not hide that of the others.
        telling = [out.pcc for out in self.outputs.values() if out.mismatches or not math.isnan(out.pcc)]
        return _worst(min, telling or [math.nan])

    @property
    def worst_output(self) -> str | None:
        """The name of the output that `worst_index` is in. None if nothing differs."""
        return next(iter(self._worst_first()), None)

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        name = self.worst_output
        return None if name is None else self.outputs[name].worst_index

    @property
    def explanations(self) -> list[Cause]:
        """The causes with their evidence, those of the worst output first."""
        by_id: dict[str, Cause] = {}
        for name in self._worst_first():
            for cause in self.outputs[name].explanations:
                by_id.setdefault(cause.id, cause)
        return list(by_id.values())

    @property
    def causes(self) -> list[str]:
        return [cause.id for cause in self.explanations]

    def metrics(self) -> dict[str, Any]:
        """The figures as strict JSON values. Causes are looked for unless the check passed."""
        outputs = {name: output.metrics() for name, output in self.outputs.items()}
        index = self.worst_index
        return {
            **{name: json_number(getattr(self, name)) for name in FIGURES},
            "worst_output": self.worst_output,
            "worst_index": None if index is None else list(index),
            "causes": [] if self.passed else self.causes,
            "passed": self.passed,
            "limit": self.limit,
            "outputs": outputs,
        }

    def freeze(self) -> Comparison:
        """Compute every figure and cause now, so that later writes to the tensors cannot change them."""
        for output in self.outputs.values():
            output.freeze()
        return self

    def _each(self, attribute: str) -> list[Any]:
        return [getattr(output, attribute) for output in self.outputs.values()]

    def _worst_first(self) -> list[str]:
        """The outputs that failed or, if none did, those that differ."""
        names = [name for name, output in self.outputs.items() if output.passed is False]
        names = names or [name for name, output in self.outputs.items() if output.mismatches]
        return sorted(
            names, key=lambda name: (-self.outputs[name].non_finite, -self.outputs[name].errors.max_abs)
        )


def _worst(pick: Callable[[Iterable[float]], float], values: list[float]) -> float:
    return math.nan if any(math.isnan(value) for value in values) else pick(values)
