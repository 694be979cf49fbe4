import importlib
import pkgutil
import re
import shutil
import textwrap
import uuid
from pathlib import Path

import pytest

import pytest_hwparity
from pytest_hwparity.guard.environment import DEVRUN_DEVICE, LOCK_TOKENS, UNDER_DEVRUN

LIGHT_PARTS = (".tensor_type", ".framework", ".readers", ".probes")

PRELUDE = """\
import numpy as np
import pytest
{imports}

def one(rng):
    from pytest_hwparity import mixed
    return (mixed(rng, (8, 8)),)

def double(x):
    return x * 2

"""


class Suite:
    """A user's test suite in a scratch folder, with the `toy` family installed by entry point."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path
        pytester.syspathinsert()
        shutil.copy(Path(__file__).with_name("toy.py"), self.path)
        self.install_family("toy", "toy:ToyDevice")

    def install_family(self, name, target):
        folder = self.path / f"{name}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[pytest_hwparity.families]\n{name} = {target}\n")

    def write(self, source, name="test_it"):
        # Only the names in use: each one costs imports in every process.
        used = ", ".join(sorted(set(pytest_hwparity.__all__) & set(re.findall(r"\w+", source))))
        prelude = PRELUDE.format(imports=used and f"from pytest_hwparity import {used}")
        self.pytester.makepyfile(**{name: prelude + textwrap.dedent(source)})

    def run(self, *args):
        """Run unsupervised in this process, which is quick."""
        result = self.pytester.runpytest_inprocess("-o", "hw_isolate=off", *args)
        reports = getattr(result.reprec, "getreports", lambda name: [])("pytest_runtest_logreport")
        result.names = [report.nodeid.partition("::")[2] for report in reports if report.when == "setup"]
        result.records = {
            report.nodeid.partition("::")[2]: getattr(report, "hwparity", None) for report in reports
        }
        return result

    def spawn(self, *args):
        return self.pytester.runpytest_subprocess(*args, timeout=300)


@pytest.fixture(scope="session")
def _preloaded():
    """pytester forgets those of our modules that a test imported. They would then exist twice."""
    for module in pkgutil.walk_packages(pytest_hwparity.__path__, "pytest_hwparity."):
        if not module.name.startswith("pytest_hwparity.families.") or module.name.endswith(LIGHT_PARTS):
            importlib.import_module(module.name)


@pytest.fixture(autouse=True)
def _private_locks(tmp_path_factory, monkeypatch):
    """No test of the plugin may lock or quarantine the machine's devices, or notice an outer devrun."""
    monkeypatch.setenv("HWPARITY_LOCK_DIR", str(tmp_path_factory.getbasetemp() / "locks" / uuid.uuid4().hex))
    for name in (UNDER_DEVRUN, DEVRUN_DEVICE, LOCK_TOKENS):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _plain_pytest(request, monkeypatch):
    """These plugins slow each start, and are installed for the few tests that ask for them, if any."""
    if "pytester" in request.fixturenames:
        request.getfixturevalue("pytester")  # first, since it clears the variable
    plugins = ("randomly", "benchmark", "rerunfailures", "anyio", "huggingface_hub", "platformdirs")
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in plugins))


@pytest.fixture
def suite(pytester, _preloaded):
    return Suite(pytester)
