"""Judging the outputs in a captured folder."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pytest_hwparity.checks.judging import Accept, Judge
from pytest_hwparity.checks.observer import Observer
from pytest_hwparity.files.captured import CapturedFiles
from pytest_hwparity.numerics.assertions import assert_close, assert_psnr, compare
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.formats import Array, format_of
from pytest_hwparity.numerics.listeners import announce_result

__tracebackhide__ = True


class CapturedFolder(CapturedFiles):
    """`tell` is given each line that describes the folder or one of its outputs."""

    def __init__(self, path: Path, tell: Callable[[str], object] = print) -> None:
        super().__init__(path)
        self._tell = tell

    def check(self, expected: Mapping[str, Any], dtype: Any = None, accept: Accept | None = None) -> None:
        """Judge the files that `expected` names with `accept`, and tell each one's figures either way."""
        if not isinstance(expected, Mapping):
            raise TypeError('give the expected tensors by their files\' names, as in {"y.bin": expected}')
        if not expected:
            raise ValueError("there is nothing to check; give the expected tensors by their files' names")
        wanted = {name: to_numpy(tensor) for name, tensor in expected.items()}
        actual = {name: self.read(name, dtype, tensor.shape) for name, tensor in wanted.items()}
        self._tell(f"{self.path}, made by: {self.made_by}")
        for name, pair in compare(actual, wanted).outputs.items():
            self._tell(f"{name}: {_figures(pair)}")
        judge = Judge(Observer(), f"the files in {self.path}")
        judge.outputs("captured", accept or _by_format, actual, wanted, against="the reference", inputs=())
        announce_result("the reference", None, actual, wanted)


def _by_format(actual: dict[str, Array], expected: dict[str, Array]) -> None:
    """A PSNR would pass an index or a count that is off by one."""
    rounded = [name for name in actual if format_of(actual[name].dtype).kind in ("float", "complex")]
    exact = [name for name in actual if name not in rounded]
    for names, accept in ((rounded, assert_psnr), (exact, partial(assert_close, rtol=0, atol=0))):
        if names:
            accept({name: actual[name] for name in names}, {name: expected[name] for name in names})


def _figures(pair: TensorComparison) -> str:
    psnr = "undefined" if math.isnan(pair.psnr_db) else f"{pair.psnr_db:.1f} dB"
    line = f"max abs {pair.max_abs:.3g}, max rel {pair.max_rel:.3g}, RMS {pair.rms:.3g}, "
    line += f"PSNR {psnr} (peak {pair.peak:.3g})"
    if pair.non_finite:
        line += f", {pair.non_finite:,} not finite"
    if (index := pair.worst_index) is None:
        return f"{line}, no element differs"
    got, expected = pair.actual[index].item(), pair.expected[index].item()
    return f"{line}, worst at {index}: got {got:.6g}, expected {expected:.6g}"
