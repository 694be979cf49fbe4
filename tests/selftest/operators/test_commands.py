"""`hwparity ops`, `hwparity fingerprint` and the pytest suite, on a family installed by entry point."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from pytest_hwparity.cli import device_tasks, main
from pytest_hwparity.families import Families
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.locks import DeviceLock
from pytest_hwparity.operators import sweeps


@pytest.fixture
def hwparity(suite, capfd):
    shutil.copy(Path(__file__).with_name("software.py"), suite.path)
    suite.install_family("soft", "software:Software")

    def run(line, *more):
        capfd.readouterr()
        code, printed = main([*line.split(), *more]), capfd.readouterr()
        return code, json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return run


@pytest.fixture
def no_child(monkeypatch):
    """For tests of what becomes of the rows. A child takes a second to start, and the others cover it."""

    def run_tasks(info, tasks, arguments):
        device = Families().load(info.family)(info)
        return [device_tasks.TaskResult(task(device)) for task in tasks]

    monkeypatch.setattr(device_tasks, "run_tasks", run_tasks)


EXP = "ops --op exp --dtype float32 --device"


def test_rows_verdicts_and_the_page(hwparity):
    code, report = hwparity("ops --op exp,log,gelu --dtype f32 --device soft:early --json --html page.html")
    rows = [(row["op"], row["dtype"], row["verdict"]) for row in report["results"]]
    assert rows == [
        ("exp", "float32", "deviates"),
        ("log", "float32", "conforms"),
        ("gelu", "float32", "unsupported"),
    ]
    assert (code, report["kind"]) == (1, "stand-in")
    red = re.findall(r'stroke-linecap="round" d="([^"]*)"', Path("page.html").read_text())[1::2]
    assert [bool(points) for points in red] == [True, False]


def test_a_quick_run_says_so_and_nothing_checked_is_no_pass(hwparity, no_child):
    code, text = hwparity(f"{EXP} soft --smallest")
    assert code == 0 and "a quick subset" in text
    code, text = hwparity("ops --op gelu --device soft")
    assert code == 2 and "nothing was checked" in text


def test_a_baseline_is_expected_until_it_is_stale(hwparity, no_child):
    assert hwparity(f"{EXP} soft:early --write-known k.toml")[0] == 0
    code, text = hwparity(f"{EXP} soft:early --known k.toml")
    assert code == 0 and "1 deviate (1 known)" in text
    Path("k.toml").write_text(Path("k.toml").read_text().replace("soft:early", "soft:*"))
    code, text = hwparity(f"{EXP} soft:sound --known k.toml")
    assert code == 1 and "STALE" in text


def test_the_run_outlives_a_hang_a_crash_and_an_error(hwparity):
    line = "ops --op abs,negative,sign,ceil,floor --dtype f16 --device soft:faulty --json"
    code, report = hwparity(f"{line} --timeout 4 --html p.html", "--reset", "echo >> resets")
    assert [row.get("fault", row["verdict"])[:5] for row in report["results"]] == [
        *("HANG:", "CRASH", "ERROR", "ERROR", "confo")
    ]
    assert code == 1 and Path("resets").read_text() == "\n\n"
    assert "<b>launch" not in Path("p.html").read_text()


def test_a_device_that_keeps_hanging_is_given_up(hwparity):
    code, report = hwparity("ops --op abs,negative,sign --dtype f16 --device soft:wedged --timeout 1 --json")
    assert (code, report["not_run"]) == (1, ["sign-float16"])


def test_the_command_waits_for_the_lock_and_respects_a_quarantine(hwparity, monkeypatch):
    def waiting(message):
        assert message.startswith("waiting for soft:sound")
        quarantine.impose("soft:sound", "its holder wedged it")

    monkeypatch.setattr("pytest_hwparity.cli.device_tasks.say", waiting)
    lock = DeviceLock("soft:sound", print)
    code, text = hwparity(f"{EXP} soft:sound")
    lock.release()
    assert code == 2 and "its holder wedged it" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{EXP} soft:dead", "did not open: RuntimeError: the driver is missing"),
        (f"{EXP} sofft", "unknown family"),
        (f"{EXP} soft --known absent.toml", "no known-deviations file"),
        ("ops --exhaustive", "name them with --op"),
        ("ops --list --known k.toml", "--list checks nothing"),
        ("fingerprint --device soft:zeros --dtype f32", "nothing was measured: multiply gives 0.0"),
        ("fingerprint --dtype int8", "no checks for the format"),
        ("fingerprint --device toy --dtype f16", "nothing was measured"),
    ],
)
def test_unusable_input_exits_2(hwparity, line, message):
    code, text = hwparity(line)
    assert code == 2 and message in text


def test_the_list_and_the_fingerprint(hwparity):
    assert len(hwparity("ops --list --json")[1]["operators"]) >= 40
    code, text = hwparity("fingerprint --dtype f16")
    assert code == 0 and re.search(r"^rounding +nearest even$", text, re.MULTILINE)


def test_under_pytest(hwparity, suite, no_child):
    def outcomes(device, arguments):
        suite.write(f"""
            from pytest_hwparity.plugin.operators import operator_suite
            test_operator = pytest.mark.soft(operator_suite({arguments} ops="exp log gelu", dtypes="f32"))
        """)
        return suite.run("--hw-device", device).parseoutcomes()

    rest = {"passed": 1, "skipped": 1}
    hwparity(f"{EXP} soft:early --write-known k.toml")
    assert outcomes("soft:early", "") == {"failed": 1, **rest}
    assert outcomes("soft:early", "'k.toml', portable=True,") == {"xfailed": 1, **rest}

    recorded = Path("k.toml").read_text()
    Path("k.toml").write_text(recorded.replace('device = "soft:early"', 'device = "soft:sound"'))
    assert outcomes("soft:sound", "'k.toml',") == {"failed": 1, **rest}  # stale
    assert outcomes("soft:early", "'k.toml', portable=True,") == {"failed": 1, **rest}  # new, at home
    Path("k.toml").write_text('version = 1\nrecorded_on = "another processor"')
    assert outcomes("soft:early", "'k.toml', portable=True,") == {"failed": 1, **rest}  # new, elsewhere
    assert outcomes("soft:early", "'k.toml',") == {"failed": 1, **rest}

    Path("k.toml").write_text(recorded.replace("soft:early", "soft:*").replace("features ", "features x"))
    assert outcomes("soft:sound", "'k.toml', portable=True,") == {"passed": 2, "skipped": 1}
    assert outcomes("soft:sound", "'k.toml',") == {"failed": 1, **rest}
    assert outcomes("soft:zeros", "'k.toml', portable=True,") == {"failed": 1, **rest}


def test_an_operator_that_stops_being_supported_fails(hwparity, suite, no_child):
    ops = "ops --op exp,log,gelu --dtype f32 --smallest --device"
    assert hwparity(f"{ops} soft:sound --write-known k.toml")[0] == 0
    Path("k.toml").write_text(Path("k.toml").read_text().replace("soft:sound", "soft:shrunk"))
    code, text = hwparity(f"{ops} soft:shrunk --known k.toml")
    assert code == 1 and "it ran before, and is now 'unsupported': log was withdrawn" in text
    suite.write("""
        test_it = pytest.mark.soft(operator_suite("k.toml", ops="exp log gelu", dtypes="f32", portable=True))
    """)
    suite.run("--hw-device=soft:shrunk", "--smallest").assert_outcomes(passed=1, failed=1, skipped=1)

    before = Path("k.toml").read_text()
    assert hwparity("ops --op log --dtype f32 --device soft:shrunk --write-known k.toml")[0] == 2
    assert Path("k.toml").read_text() == before
    assert hwparity(f"{ops} soft:shrunk --write-known k.toml")[0] == 0
    assert 'float32 = "exp"\n' in Path("k.toml").read_text()


def test_zeros_cannot_be_recorded_as_known(hwparity, no_child):
    code, text = hwparity(f"{EXP} soft:zeros --write-known k.toml")
    assert code == 1 and "every result is zero" in text
    assert "[[deviation]]" not in Path("k.toml").read_text()


def test_a_suite_with_nothing_supported_does_not_satisfy_must_run(hwparity, suite):
    for ops, code in [("gelu", 1), ("gelu exp", 0)]:
        suite.write(f"test_it = pytest.mark.soft(operator_suite(ops={ops!r}, dtypes='f32'))")
        assert suite.run("--hw-must-run=soft", "--smallest").ret == code


def test_a_sweep_that_zeros_would_pass_says_so(hwparity, suite, no_child, monkeypatch):
    monkeypatch.setattr(sweeps, "values", lambda fmt, quick: np.full(4, -200, fmt.dtype))
    code, text = hwparity(f"{EXP} soft")
    assert code == 0 and "weak: it conforms, but expected is all zeros" in text
    suite.write("test_it = pytest.mark.soft(operator_suite(ops='exp log', dtypes='f32'))")
    suite.run("-W", "default::pytest_hwparity.WeakCheckWarning").assert_outcomes(passed=2, warnings=2)


def test_exhaustive_is_refused_where_it_would_change_nothing(hwparity):
    code, text = hwparity("ops --op add --dtype f32 --exhaustive --device soft")
    assert code == 2 and "none was selected" in text
