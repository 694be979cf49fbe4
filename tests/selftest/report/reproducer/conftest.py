import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_hwparity.report.folder import read_report

# Imports the framework once, and then runs each script in a fork.
RUNNER = """
import importlib.util, json, os, runpy, sys, tempfile
assert not importlib.util.find_spec("pytest_hwparity") and not importlib.util.find_spec("pytest")
__import__(sys.argv[1])
results = []
for script in sys.argv[2:]:
    for mended in ("", "1"):
        with tempfile.TemporaryFile("w+") as output:
            if not (pid := os.fork()):
                os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
                os.environ["MENDED"], sys.argv[:] = mended, [script]
                try:
                    runpy.run_path(script, run_name="__main__")
                except SystemExit as end:
                    status = end.code
                except BaseException:
                    status = sys.excepthook(*sys.exc_info()) or 1
                sys.stdout.flush(), os._exit(status)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            results.append([status, output.read()])
print(json.dumps(results))
"""


class Ran(NamedTuple):
    """A script's exit status and output, on the faulty kernel and on the mended one."""

    status: int
    output: str
    mended_status: int
    mended_output: str


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An environment with the frameworks, and without this package, pytest or Hypothesis."""
    home = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not (entry.suffix == ".pth" or "pytest" in entry.name or "hypothesis" in entry.name):
            (packages / entry.name).symlink_to(entry)
    return home / "bin" / "python"


class Project:
    """A user's project, whose kernels.py is mended by the variable MENDED."""

    def __init__(self, suite, python):
        self.suite, self._python = suite, python

    def write(self, kernels, tests):
        header = 'import os\nimport numpy as np\nMENDED = bool(os.environ.get("MENDED"))\n'
        (self.suite.path / "kernels.py").write_text(header + kernels)
        self.suite.write("from kernels import *\n" + tests)

    def failures(self):
        tests = read_report(self.suite.path / "out")["tests"]
        return {test["id"].partition("::")[2]: test["failures"][0] for test in tests if test["failures"]}

    def scripts(self):
        found = self.failures()
        assert all(one["reproducer"] for one in found.values()), {n: one["notes"] for n, one in found.items()}
        return {name: self.suite.path / "out" / one["reproducer"] for name, one in found.items()}

    def run(self, scripts, framework="numpy"):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment.pop("TRITON_INTERPRET", None)
        command = [self._python, "-c", RUNNER, framework, *scripts.values()]
        done = subprocess.run(
            command, env=environment, cwd=self._python.parent, capture_output=True, timeout=280
        )
        assert not done.returncode, done.stderr.decode()
        results = iter(json.loads(done.stdout))
        return {name: Ran(*next(results), *next(results)) for name in scripts}

    def require_verdicts(self, expected, framework="numpy"):
        """Each test's script exits 1 with these words, and 0 once the kernel is mended."""
        scripts = self.scripts()
        assert scripts.keys() == expected.keys()
        ran = self.run(scripts, framework)
        wrong = [
            f"{scripts[name]}: {one.status}, then {one.mended_status}\n{one.output}{one.mended_output}"
            for name, one in ran.items()
            if (one.status, one.mended_status) != (1, 0) or expected[name] not in one.output
        ]
        assert not wrong, "\n".join(wrong)
        return ran


@pytest.fixture
def project(suite, bare_python):
    return Project(suite, bare_python)
