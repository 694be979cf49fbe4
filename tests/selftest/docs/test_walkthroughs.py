"""The pages that a reader types in: their commands run, and print what is shown."""

import shlex
import subprocess
import sys
from importlib.util import find_spec

import pytest
import tomlkit

from pytest_hwparity.cli import main

from .pages import NAMES, Page, page
from .walkthrough import first_missing, follow


@pytest.fixture
def run(suite, monkeypatch, capsys):
    """In this process where that shows the same. .ci/steps.d/install.sh uses a shell, and the real pip."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a listing is replaced within the second
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run(command):
        program, *arguments = shlex.split(command)
        capsys.readouterr()
        if program == "pytest":
            apart = "--timeout" in command or "--hw-emulate" in command
            result = (suite.spawn if apart else suite.run)(*arguments)
            return result.ret, result.stdout.str()
        if program == "hwparity":
            return main(arguments), capsys.readouterr().out
        if program == "python":
            scripts = [path for pattern in arguments for path in suite.path.glob(pattern)]
            done = subprocess.run([sys.executable, *scripts], capture_output=True, text=True)
            return done.returncode, done.stdout
        assert command == "pip install ."
        project = tomlkit.parse((suite.path / "pyproject.toml").read_text())["project"]
        for family, target in project["entry-points"]["pytest_hwparity.families"].items():
            suite.install_family(family, target)
        return 0, ""

    return run


@pytest.mark.parametrize("name", [name for name in NAMES if page(name).is_walkthrough])
def test_a_reader_gets_what_the_page_shows(name, suite, run):
    if name == "docs/triton.md" and not all(map(find_spec, ("triton", "liger_kernel"))):
        pytest.skip("the page's examples need triton and liger-kernel")
    follow(page(name), suite.path, run)


LISTING = "```python\n# a.py\n```\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ exit 0\n2 passed\n```", "but not: 2 passed"),
        ("```console\n$ exit 1\n```", "exited with 1"),
        ("```console\n$ exit 0\n1 failed\n```", "exited with 0"),
        ("```console\n$ exit 1\n$ echo $?\n2\n```", "exited with 1"),
        ("```python\nimport this\n```", "name the file"),
        (LISTING, "no command follows"),
        (LISTING * 2, "replaced before anything has run"),
    ],
)
def test_a_page_that_is_wrong_is_noticed(tmp_path, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(Page(text), tmp_path, lambda command: (int(command[-1]), "12 passed\n1 failed"))


def test_shown_lines_must_be_whole_and_in_order():
    printed = "one  two\nthree\nfour"
    assert first_missing(["one two", "f...r"], printed) is None
    assert first_missing(["one"], printed) == "one"
    assert first_missing(["four", "three"], printed) == "three"
