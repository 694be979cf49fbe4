"""What the plugin costs: at start-up, for each supervised test, and in the time to report a hang.

python -m benchmarks.supervision
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS = 1000
DEADLINE = 2
FILES = {
    "test_unrelated.py": "def test_nothing(): pass",
    "test_trivial.py": f"""
import pytest
@pytest.mark.parametrize("n", range({TESTS}))
def test_a(hw, n): pass
""",
    "test_hang.py": "import ctypes\ndef test_hang(hw): ctypes.PyDLL(None).pause()",
    "conftest.py": """
import json, os, time
times = []
def pytest_runtest_logreport(report):
    times.append((report.when, report.start, time.time()))
def pytest_unconfigure():
    json.dump(times, open("times.json", "w"))  # the parent is the last to write
""",
}


def run(folder: Path, *arguments: str, code: int = 0) -> float:
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], cwd=folder, capture_output=True)
    assert done.returncode == code, done.stdout.decode()
    return time.perf_counter() - began


def before_and_after(repeats: int, folder: Path, before: list[str], after: list[str]) -> tuple[float, float]:
    """Each round runs both. The median of the rounds' differences cancels a machine's drift."""
    rounds = [(run(folder, *before), run(folder, *after)) for _ in range(repeats)]
    base = statistics.median(first for first, _ in rounds)
    return base, base + statistics.median(second - first for first, second in rounds)


def hang_delay(folder: Path) -> float:
    run(folder, "test_hang.py", f"--timeout={DEADLINE}", code=1)
    (_, began, _), (_, _, reported), _ = json.loads((folder / "times.json").read_text())
    return reported - began - DEADLINE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, source in FILES.items():
            (folder / name).write_text(source)
        unrelated, trivial = ["test_unrelated.py"], ["test_trivial.py"]
        without, loaded = before_and_after(
            12 * repeats, folder, [*unrelated, "-p", "no:pytest_hwparity.plugin"], unrelated
        )
        plain, supervised = before_and_after(repeats, folder, [*trivial, "--hw-isolate=off"], trivial)
        delays = [hang_delay(folder) for _ in range(repeats)]
    print("| Run | Without | With | Ratio | Cost |\n| --- | --- | --- | --- | --- |")
    for name, before, after, count, unit in (
        ("an unrelated test; the plugin", without, loaded, 1, "ms"),
        (f"{TESTS:,} trivial `hw` tests; supervision", plain, supervised, TESTS, "ms a test"),
    ):
        cost = (after - before) * 1000 / count
        print(f"| {name} | {before:.3f} s | {after:.3f} s | {after / before:.2f} | {cost:.1f} {unit} |")
    usual, worst = statistics.median(delays), max(delays)
    print(f"\nA hang was reported {usual:.2f} s after its deadline, {worst:.2f} s at worst.")


if __name__ == "__main__":
    main()
