"""Score each way of testing on the same wrong and right kernels.

Run from the repository's root: python -m benchmarks.catch_rate
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import get_args

import numpy as np
import pytest

from benchmarks.catch_rate.corpus import KERNELS, Kind, load
from benchmarks.catch_rate.scoring import Score

PRACTICES = {
    "pcc": "PCC 0.99",
    "allclose": "`allclose` at 1e-2",
    "torch_assert_close": "`torch.testing.assert_close`",
    "torch_assert_close_odd": "the same, at an odd shape",
    "mixed": "`hw.check` on `mixed`",
    "given": "`hw.check` under `@given`",
    "sweep": "`hw.sweep`",
}


def score(seed: int, practices: Sequence[str], keyword: str) -> Score:
    """One real pytest run. These kernels cannot hang, so it is unsupervised."""
    result, printed = Score(), io.StringIO()
    tests = [f"{Path(__file__).with_name('practices.py')}::test_{name}" for name in practices]
    options = ["--hw-isolate=off", f"--hw-seed={seed}", "-k", keyword, "--tb=no", "-p", "no:cacheprovider"]
    # A weak pass is a pass, as it is for a user who has not made it an error.
    with contextlib.redirect_stdout(printed), np.errstate(all="ignore"):
        status = pytest.main([*tests, *options, "-W", "ignore"], plugins=[result])
    if result.errors or status not in (0, 1):
        sys.exit("\n".join(result.errors) or printed.getvalue())
    return result


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(row)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--practices", nargs="+", choices=PRACTICES, default=list(PRACTICES))
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="choose kernels, as pytest's -k does")
    parser.add_argument("--why", action="store_true", help="print the sweep's failure for each wrong kernel")
    options = parser.parse_args()
    load()
    result = score(options.seed, options.practices, options.k)
    names = list(result.failures[options.practices[0]])

    def failed(practice: str, group: Sequence[str]) -> int:
        return sum(bool(result.failures[practice][name]) for name in group)

    faulty, sound = ([name for name in names if bool(KERNELS[name].fault) is side] for side in (True, False))
    rows = []
    for practice in options.practices:
        caught = failed(practice, faulty)
        passes = [result.seconds[practice][name] for name in names if not result.failures[practice][name]]
        share = f"{caught / len(faulty):.1%}" if faulty else ""
        seconds = f"{median(passes):.2g}" if passes else ""
        rows.append([PRACTICES[practice], str(caught), share, str(failed(practice, sound)), seconds])
    table(["Test", f"Caught, of {len(faulty)}", "Share", f"False alarms, of {len(sound)}", "Seconds"], rows)

    rows = []
    for kind in get_args(Kind):
        if group := [name for name in faulty if KERNELS[name].fault == kind]:
            rows.append(
                [kind, str(len(group)), *(str(failed(practice, group)) for practice in options.practices)]
            )
    table(["Fault", "Kernels", *(PRACTICES[practice] for practice in options.practices)], rows)

    for name, why in result.failures["sweep"].items():
        if not why and KERNELS[name].fault:
            print(f"hw.sweep misses {name}")
        elif why and (options.why or not KERNELS[name].fault):
            print(f"hw.sweep fails {name}: {why.partition(': ')[2]}")


if __name__ == "__main__":
    main()
