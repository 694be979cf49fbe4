"""Runs another project's tests with and without --hw-adopt: are the outcomes the same, and at what cost?

    python benchmarks/adopt.py [--rounds N] [--report] [--audit FILE] -- PYTEST_ARGUMENTS...

The runs take turns, and each kind keeps its best time. Every phase of every test must end with the same
outcome, exception, warnings and state of the random generators. Exits with 1 if one does not.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

SEEN = "ADOPT_BENCHMARK_SEEN"


class Witness:
    """A plugin, in the run under test. It seeds each test, so that two runs can be compared."""

    def __init__(self) -> None:
        self.seen: dict[str, list[object]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        random.seed(0)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(0)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        error = call.excinfo and (call.excinfo.typename, re.sub(r"0x\w+", "", str(call.excinfo.value)))
        state = random_state() if call.when == "call" else None
        self.seen[f"{item.nodeid} {call.when}"] = [report.outcome, error, state]
        return report

    def pytest_warning_recorded(self, warning_message, nodeid) -> None:
        found = warning_message
        where = f"{found.category.__name__} at {found.filename}:{found.lineno}: {found.message}"
        self.seen.setdefault(f"{nodeid} warnings", []).append(re.sub(r"0x\w+", "", where))

    def pytest_unconfigure(self) -> None:
        Path(os.environ[SEEN]).write_text(json.dumps(self.seen))


def random_state() -> str:
    digest = hashlib.sha256(str(hash(random.getstate()[1])).encode())
    if numpy := sys.modules.get("numpy"):
        _, key, position, *_ = numpy.random.get_state()
        digest.update(key.tobytes() + str(position).encode())
    if torch := sys.modules.get("torch"):
        digest.update(bytes(torch.get_rng_state().numpy()))
    return digest.hexdigest()


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Witness())


def run(arguments: list[str], scratch: Path) -> tuple[float, float, dict[str, list[object]], str]:
    """Wall-clock and processor seconds, what the witness saw, and pytest's output."""
    seen = scratch / "seen.json"
    seen.unlink(missing_ok=True)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(scratch)]))
    (scratch / "adopt_witness.py").write_text(Path(__file__).read_text())
    environment = {**os.environ, SEEN: str(seen), "PYTHONPATH": path, "PYTHONHASHSEED": "0"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "adopt_witness", "-p", "no:cacheprovider"]
    began, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"pytest exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    found = {**json.loads(seen.read_text()), "exit status": [done.returncode]}
    return time.perf_counter() - began, sum(os.times()[2:4]) - before, found, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--report", action="store_true", help="also run --hw-adopt with --hw-report")
    parser.add_argument("--audit", type=Path, help="save the output of a run with --hw-adopt here")
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        kinds = {"plain": [], "--hw-adopt": ["--hw-adopt"]}
        if options.report:
            kinds["with --hw-report"] = ["--hw-adopt", f"--hw-report={folder}/report"]
        runs = {kind: [] for kind in kinds}
        for _ in range(options.rounds):
            for kind, flags in kinds.items():
                runs[kind].append(run([*flags, *options.arguments], Path(folder)))

    plain, output = runs["plain"][0][2], runs["--hw-adopt"][0][3]
    if options.audit:
        options.audit.write_text(output)
    print(dict(Counter(found[0] for phase, found in plain.items() if phase.endswith(" call"))))
    print(
        *re.findall(r"^(?:[\d,]+ checks? in|  [\d,]+ (?:where|not)|--hw-adopt itself).*", output, re.M),
        sep="\n",
    )
    print("| Run | Seconds | Ratio | Processor seconds | Ratio | Phases that differ |")
    best = {kind: [min(one[clock] for one in done) for clock in (0, 1)] for kind, done in runs.items()}
    differences = set()
    for kind, done in runs.items():
        differ = {key for _, _, seen, _ in done for key in seen | plain if seen.get(key) != plain.get(key)}
        times = (f"{own:.1f} | {own / base:.2f}" for own, base in zip(best[kind], best["plain"], strict=True))
        print(f"| {kind} | {' | '.join(times)} | {len(differ)} |")
        differences |= differ
    print(*sorted(differences)[:20], sep="\n")
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main())
