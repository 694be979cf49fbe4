"""Hundreds of random faults in one run: is every one reported, and does the supervisor leak?

python -m benchmarks.soak [--faults 200] [-- PYTEST OPTIONS]
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

import psutil

# What each step does, and what its report must say.
STEPS = {
    "sleep": ("time.sleep(600)", "HANG"),
    "gil": ("ctypes.PyDLL(None).pause()", "HANG"),
    "stopped": ("os.kill(os.getpid(), signal.SIGSTOP)", "HANG"),
    "flood": ("[print('x' * 100, flush=True) for _ in iter(int, 1)]", "HANG"),
    "teardown": ("request.addfinalizer(lambda: time.sleep(600))", "HANG"),
    "grandchild": ("subprocess.Popen(['sleep', '600'], start_new_session=True); os.abort()", "CRASH"),
    "segfault": ("ctypes.string_at(8)", "CRASH"),
    "killed": ("os.kill(os.getpid(), signal.SIGKILL)", "CRASH"),
    "exit": ("os._exit(0)", "CRASH"),
    "pass": ("pass", ""),
}
CONFTEST = """
import os, threading
def pytest_runtest_logfinish():
    with open(f"held-{os.getpid()}", "a") as log:
        print(len(os.listdir("/proc/self/fd")) + threading.active_count(), file=log)
"""


def soak(faults: int, seed: int, options: list[str]) -> list[str]:
    """What went wrong, if anything did."""
    rng = random.Random(seed)
    steps = rng.choices([step for step in STEPS if step != "pass"], k=faults) + ["pass"] * (faults // 2)
    rng.shuffle(steps)
    source = ["import ctypes, os, pytest, signal, subprocess, time"]
    for number, step in enumerate(steps):
        body, said = STEPS[step]
        deadline = 0.5 if said == "HANG" else 60
        source.append(f"@pytest.mark.timeout({deadline})\ndef test_{number}(request): {body}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "test_soak.py").write_text("\n".join(source))
        (folder / "conftest.py").write_text(CONFTEST)
        command = [sys.executable, "-m", "pytest", "--hw-isolate=all", "--junitxml=junit.xml", *options]
        environment = {**os.environ, "HWPARITY_LOCK_DIR": scratch}
        code = subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode
        reports = {
            case.get("name"): "".join(case.itertext())
            for case in ET.parse(folder / "junit.xml").iter("testcase")
        }
        # The supervisor saw the most tests. After each fault it has no child, and should hold no more.
        held = max((list(map(int, log.read_text().split())) for log in folder.glob("held-*")), key=len)

    problems = [f"pytest exited with {code}"] * (code != 1)
    for number, step in enumerate(steps):
        report = reports.get(f"test_{number}")
        if report is None or report.partition(":")[0] != STEPS[step][1]:
            problems.append(f"test_{number} ({step}) was reported as {report!r:.200}")
    half = len(held) // 2
    if min(held[half:]) > min(held[:half]):
        problems.append(f"descriptors and threads grew from {min(held[:half])} to {min(held[half:])}")
    for process in psutil.process_iter(["environ", "cmdline"]):
        if (process.info["environ"] or {}).get("HWPARITY_LOCK_DIR") == scratch:
            problems.append(f"left running: {process.info['cmdline']}")
    print(f"{faults} faults among {len(steps)} tests: {len(reports)} reports, {len(problems)} problems")
    print(f"descriptors and threads with no child: {min(held[:half])} early, {min(held[half:])} late")
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    sys.exit("\n".join(soak(arguments.faults, arguments.seed, arguments.options)) or None)
