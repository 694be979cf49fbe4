"""Reports of an earlier release, and damaged ones."""

import copy
import hashlib
import json
import shutil

import pytest

from pytest_hwparity.report.drift import changes, reading, text
from pytest_hwparity.report.folder import read_report
from tests.stored import FIXTURES

REPORTS = FIXTURES / "reports"
RELEASED = REPORTS / "0.1.0"


def run_the_fixtures_suite(lab, name, gain="1.0"):
    source = (REPORTS / "suite.py").read_text().replace("GAIN = 1.0", f"GAIN = {gain}")
    lab.suite.pytester.makepyfile(test_it=source)
    lab.run(name, "--hw-report-limit=0")


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


def test_a_released_report_opens_and_a_new_one_has_all_its_keys(lab):
    (listed,) = json.loads((REPORTS / "manifest.json").read_text())["files"].values()
    assert hashlib.sha256((RELEASED / "report.json").read_bytes()).hexdigest() == listed["sha256"]
    shutil.copytree(RELEASED, "new")
    run_the_fixtures_suite(lab, "new")
    (lab.suite.path / "new/index.html").write_text("<!doctype html>")
    assert set(places(read_report(RELEASED))) < set(places(read_report(lab.suite.path / "new")))

    for sides in (
        (RELEASED, "new"),
        ("new", RELEASED),
        (RELEASED, RELEASED),
        (RELEASED / "report.json", "new/index.html"),
    ):
        result = lab.diff(*sides)
        assert (result["code"], result["tests"]["ran_in_both"]) == (0, 3)
        assert result["checks"] == {"same": 0, "no_worse": 5, "not_compared": 0}
        assert "has no digests" in result["text"] and result["text"].endswith("no bits were compared\n")


def test_a_released_report_still_shows_errors_that_moved(lab):
    run_the_fixtures_suite(lab, "new", gain=1 + 2**-8)
    found = lab.diff(RELEASED, "new")["found"]
    assert "max_abs 0.00097656 -> 0.25098" in found["moved"]["test_close"]
    assert found["moved"]["test_varies"].startswith("the error is clearly worse")
    assert found["new_failures"]["the run"].endswith("0 failed, and now 1")

    run_the_fixtures_suite(lab, "new", gain=1 + 2**-23)
    assert list(lab.diff(RELEASED, "new")["found"]["moved"]) == ["test_close"]
    lab.edit("new", lambda report: report.update(seed=1))
    assert not lab.diff(RELEASED, "new")["moved"]


def test_a_report_saved_again_by_another_program_is_the_same(lab):
    resaved = json.dumps(read_report(RELEASED), sort_keys=True, indent="\t").replace("\n", "\r\n")
    (lab.suite.path / "report.json").write_bytes(resaved.encode("utf-16"))
    result = lab.diff(RELEASED, ".")
    assert (result["code"], result["changed"], result["checks"]["no_worse"]) == (0, [], 5)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "its JSON is damaged"),
        (lambda text: "[" * 100_000, "its JSON is damaged"),
        (lambda text: "{}", "is not a pytest-hwparity report"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade pytest-hwparity"),
        (lambda text: text.replace('"seed": 0', '"seed": "0"'), "seed is '0', and should be an integer"),
        (lambda text: text.replace('"outcome": "failed"', '"outcome": "passed"'), "outcomes does not agree"),
        (lambda text: text.replace('"rms": 0.0,', '"rms": NaN,'), "tests[0].checks[1].metrics.rms is nan"),
    ],
)
def test_damage_is_named(lab, damage, cause):
    (lab.suite.path / "report.json").write_text(damage((RELEASED / "report.json").read_text()))
    code, printed, complaint = lab.command(RELEASED, ".")
    assert (code, printed) == (2, "") and cause in complaint


def test_any_field_may_be_missing_or_wrong_without_a_traceback(lab, monkeypatch):
    lab.both(
        "def test_a(hw): hw.check(nudged, inputs=one, reference=double, accept=close)\ndef test_b(): pass"
    )
    path = lab.suite.path / "new"
    whole, old, refused = read_report(path), reading.load(lab.suite.path / "old"), set()
    for *parents, key in list(places(whole))[1:]:
        for value in (..., None, "x\ud800", -1, 10**400, [[]]):
            holder = report = copy.deepcopy(whole)
            for parent in parents:
                holder = holder[parent]
            holder[key] = value
            if value is ...:
                del holder[key]
            monkeypatch.setattr(reading, "read_report_file", lambda path, report=report: report)
            try:
                found = changes.diff(old, reading.load(path))
            except ValueError as error:
                assert str(path) in str(error)
                refused.add(key)
            else:
                assert text.diff_lines(found) and json.dumps(found, allow_nan=False)
    assert {"actual", "expected", "inputs", "steps", "entries", "outcome", "stages", "finished"} <= refused
