import json
import textwrap

import pytest

from pytest_hwparity.cli import main
from pytest_hwparity.report import folder

PRELUDE = """\
import os
NEW = os.environ["RUN"] == "new"

def close(actual, expected):
    return assert_close(actual, expected, rtol=1e-2)

def nudged(x, moves=True):
    return x * np.float32(2.001 if moves else 2)

"""


class Lab:
    """Runs one suite twice. Its source can tell the second run by `NEW`."""

    def __init__(self, suite, monkeypatch, capsys):
        self.suite, self._monkeypatch, self._capsys = suite, monkeypatch, capsys

    def write(self, source):
        self.suite.write(PRELUDE + textwrap.dedent(source))

    def run(self, name, *options):
        self._monkeypatch.setenv("RUN", name)
        return self.suite.run(f"--hw-report={name}", "--tb=line", *options)

    def both(self, source, *new_options):
        self.write(source)
        self.run("old")
        self.run("new", *new_options)
        return self.diff()

    def command(self, *arguments):
        self._capsys.readouterr()
        code = main(["diff", *map(str, arguments)])
        return code, *self._capsys.readouterr()

    def diff(self, old="old", new="new"):
        """The JSON, with the exit `code`, the `text`, and `found`: each test's findings, by section."""
        code, text, _ = self.command(old, new)
        json_code, printed, _ = self.command(old, new, "--json")
        assert code == json_code
        result = {**json.loads(printed), "code": code, "text": text, "found": {}}
        for section in ("new_failures", "no_longer_ran", "moved", "inputs_changed", "fixes"):
            for finding in result.get(section, ()):
                name = (finding["id"] or "::the run").partition("::")[2]
                details = result["found"].setdefault(section, {})
                details[name] = (
                    f"{details[name]}; {finding['detail']}" if name in details else finding["detail"]
                )
        return result

    def edit(self, name, change):
        path = self.suite.path / name / "report.json"
        report = json.loads(path.read_text())
        change(report)
        path.write_text(json.dumps(report))


@pytest.fixture
def lab(suite, monkeypatch, capsys):
    # Most of a small run's time, and a diff never reads it.
    monkeypatch.setattr(folder, "write_page", lambda *arguments, **context: None)
    return Lab(suite, monkeypatch, capsys)
