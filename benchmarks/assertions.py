"""Speed and memory of the assertions beside their peers, as Markdown tables.

    python benchmarks/assertions.py [--rounds 7] [--rows 51200 512000]

Needs torch and scikit-image. The contenders of a row take turns, and each keeps its best time, so a busy
machine slows all of them alike.
"""

from __future__ import annotations

import argparse
import math
import platform
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import skimage
import torch
from rich.console import Console
from skimage.metrics import peak_signal_noise_ratio

from pytest_hwparity import assert_bitwise, assert_close, assert_pcc, assert_psnr, assert_ulp
from pytest_hwparity.operators.known import processors

COLUMNS = 96
Call = Callable[[], object]


@dataclass(frozen=True)
class Race:
    check: str
    ours: Call
    peer_name: str
    peer: Call


def failing(check: Callable[..., object], *arguments: Any, **options: Any) -> Call:
    def call() -> None:
        try:
            check(*arguments, **options)
        except AssertionError:
            return
        raise RuntimeError(f"{check.__name__} passed a wrong result")

    return call


def as_torch(array: Any) -> Any:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def read_both(*arrays: Any) -> None:
    for array in arrays:
        array.view(np.uint32).max()


def races(rows: int, dtype: Any) -> Iterator[Race]:
    rng = np.random.default_rng(0)
    expected = rng.standard_normal((rows, COLUMNS), dtype=np.float32).astype(dtype)
    same = expected.copy()
    near = expected.copy()
    bits = near.view(f"u{near.itemsize}")
    bits ^= rng.integers(0, 2, near.shape, dtype=bits.dtype)  # half the elements are one step off
    tail = near.copy()
    tail[-8:] = 0
    scaled = (expected * 1.25).astype(dtype)
    unrelated = rng.standard_normal(expected.shape, dtype=np.float32).astype(dtype)

    def torch_check(actual: Any, **limits: float) -> Call:
        return partial(torch.testing.assert_close, as_torch(actual), as_torch(expected), **limits)

    def widened(check: Callable[..., object], actual: Any, **options: Any) -> Any:
        """For peers that do not take bfloat16. The cast is free for float32."""
        return check(
            actual.astype(np.float32, copy=False), expected.astype(np.float32, copy=False), **options
        )

    bitwise = partial(assert_bitwise, same, expected)
    yield Race("`assert_bitwise`", bitwise, "torch, zero tolerance", torch_check(same, rtol=0, atol=0))
    yield Race("`assert_bitwise`", bitwise, "reading both inputs", partial(read_both, same, expected))
    yield Race("`assert_close`", partial(assert_close, near, expected), "torch", torch_check(near))
    peak = float(np.abs(expected).max())
    scikit = partial(widened, peak_signal_noise_ratio, near, data_range=peak)
    yield Race("`assert_psnr`", partial(assert_psnr, near, expected, 50), "scikit-image", scikit)
    ulp = partial(widened, np.testing.assert_array_max_ulp, near, maxulp=2 ** (32 - 8 * near.itemsize))
    yield Race("`assert_ulp`", partial(assert_ulp, near, expected), "numpy.testing", ulp)
    pcc = partial(widened, lambda got, want: np.corrcoef(got.ravel(), want.ravel()), near)
    yield Race("`assert_pcc`", partial(assert_pcc, near, expected), "numpy.corrcoef", pcc)
    rtol = 1.3e-6 if dtype is np.float32 else 1.6e-2
    for fault, wrong in {"last 8 rows": tail, "a gain": scaled, "unrelated data": unrelated}.items():
        peer = failing(widened, np.testing.assert_allclose, wrong, rtol=rtol, atol=1e-5)
        yield Race(f"failure: {fault}", failing(assert_close, wrong, expected), "numpy.testing", peer)


def best_times(calls: list[Call], rounds: int) -> list[float]:
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for position, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def extra_mib(call: Call) -> float:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def table_row(race: Race, rounds: int) -> str:
    ours, peer = best_times([race.ours, race.peer], rounds)
    cells = [
        race.check,
        f"{ours * 1e3:.1f}",
        race.peer_name,
        f"{peer * 1e3:.1f}",
        f"{peer / ours:.2f}x",
    ]
    return f"| {' | '.join(cells)} | {extra_mib(race.ours):.1f} |"


def machine() -> str:
    return (
        f"{processors()}; Python {platform.python_version()}, numpy {np.__version__}, "
        f"torch {torch.__version__} on {torch.get_num_threads()} threads, scikit-image {skimage.__version__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the assertions beside their peers.")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rows", type=int, nargs="+", default=[51_200, 512_000])
    options = parser.parse_args()
    progress = Console(stderr=True)
    print(f"{machine()}. Best of {options.rounds}.")
    for dtype in (np.float32, ml_dtypes.bfloat16):
        for rows in options.rows:
            title = f"{np.dtype(dtype).name} ({rows}, {COLUMNS})"
            print(f"\n| {title} | ms | Peer | Peer ms | Speed-up | Extra MiB |")
            print("| --- | ---: | --- | ---: | ---: | ---: |")
            for race in races(rows, dtype):
                with progress.status(f"{title}: {race.check}"):
                    row = table_row(race, options.rounds)
                print(row, flush=True)


if __name__ == "__main__":
    main()
