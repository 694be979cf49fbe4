import shutil
import sys

import pytest
from safetensors.numpy import load_file

from pytest_hwparity.report.folder import read_report

UPDATE = "--hw-update-goldens"
X = "np.arange(1.0, 7).reshape(2, 3).T"


def write(suite, body):
    # A cached module would pass for an edit of the same length within the same second.
    shutil.rmtree(suite.path / "__pycache__", ignore_errors=True)
    suite.write(f"def test_a(golden): {body}")


def files(suite):
    return sorted((suite.path / "goldens").rglob("*.*"))


def test_missing_then_written_then_compared(suite):
    write(suite, f"golden({X})")
    result = suite.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"the golden goldens/test_it/test_a-* is missing; write it with {UPDATE}"])
    assert not (suite.path / "goldens").exists()

    result = suite.run(UPDATE)
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*1 golden written, not compared*", "goldens/test_it/test_a-*.safetensors"])
    (path,) = files(suite)
    assert load_file(path)["result"].tolist() == [[1, 4], [2, 5], [3, 6]]

    written = path.stat().st_mtime_ns
    suite.run().assert_outcomes(passed=1)
    suite.run(UPDATE).assert_outcomes(passed=1)
    assert path.stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (f"np.nextafter({X}, 9)", "6 of 6 elements differ"),
        (f"{X}.astype('f4')", "got format float32, expected float64"),
        (f"{X}.T", "(2, 3)"),
        (f"{{'result': {X}}}", "the golden returns one bare tensor"),
    ],
)
def test_any_change_fails_until_it_is_stored(suite, changed, words):
    write(suite, f"golden({X})")
    suite.run(UPDATE)
    write(suite, f"golden({changed})")
    result = suite.run("--hw-seed=5", "--hw-report=out")
    result.assert_outcomes(failed=1)
    (failure,) = read_report(suite.path / "out")["tests"][0]["failures"]
    assert words in failure["message"] and "written with --hw-seed 0" in failure["message"]
    assert list(failure["files"]) == ["actual", "expected"]
    suite.run(UPDATE).assert_outcomes(skipped=1)
    suite.run().assert_outcomes(passed=1)


def test_trees_formats_and_a_tolerance(suite):
    tree = "{{'z': (np.ones(3, 'bfloat16'), np.array(1j)), 'a': np.array([1.0, {}])}}".format
    write(suite, f"import ml_dtypes; golden({tree(2)}, accept=assert_close)")
    suite.run(UPDATE)
    write(suite, f"golden({tree(2 + 1e-9)}, accept=assert_close)")
    suite.run("--hw-report=out").assert_outcomes(passed=1)
    checks = read_report(suite.path / "out")["tests"][0]["checks"]
    assert [row["metrics"]["mismatches"] for row in checks] == [0, 0, 1]
    write(suite, f"golden({tree(2.1)}, accept=lambda a, e: np.allclose(a['a'], e['a']))")
    suite.run().assert_outcomes(failed=1)


def test_no_two_tests_share_a_file(suite):
    source = """
        import zlib

        def own(request, name=""):
            return zlib.crc32((request.node.nodeid + name).encode())

        @pytest.mark.parametrize("case", ["a/b", "a_b", "A_B", "../x", "x" * 300 + "1", "x" * 300 + "2"])
        def test_a(golden, request, case):
            for name in ("", "x", "X", "../x"):
                golden(own(request, name), name)

        class TestOne:
            def test_a(self, golden, request): golden(own(request))

        class TestTwo(TestOne): pass
    """
    suite.write(source)
    suite.write(source, "test_other")
    result = suite.run(UPDATE)
    result.assert_outcomes(skipped=16)
    assert "52 goldens written" in result.stdout.str()
    assert len({str(path).lower() for path in files(suite)}) == 52
    suite.run().assert_outcomes(passed=16)


def test_each_device_has_its_own_unless_they_share(suite):
    suite.write("""
        pytestmark = pytest.mark.toy

        def test_own(hw, golden): golden(int(hw.info.name) + 1)

        def test_shared(hw, golden): golden(int(hw.info.name) + 1, per_device=False)
    """)
    result = suite.run(UPDATE, "--hw-isolate=hw")
    result.assert_outcomes(skipped=2)
    assert "2 goldens written" in result.stdout.str()
    result = suite.run("--hw-device=toy:0", "--hw-device=toy:1")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*test_own-toy-1-* is missing*",
            "*differs from its golden on toy:1 (stand-in)",
            "*from toy:0 (stand-in)*",
        ]
    )


def test_the_card_that_a_test_is_dealt_does_not_change_its_golden(suite):
    suite.write("@pytest.mark.toy\ndef test_a(hw, golden): print(hw); golden(1)")
    suite.run(UPDATE)
    suite.pytester.makeconftest("""
        from pytest_hwparity.plugin.placement import assign_card

        def pytest_itemcollected(item): assign_card(item, "1")
    """)
    result = suite.run("-s")
    result.assert_outcomes(passed=1)
    assert "<hw toy:1>" in result.stdout.str()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("golden(1); golden(2)", "give each call its own"),
        ("golden(1, 2)", "`name` is a int"),
        ("golden({})", "nothing to compare"),
        ("golden({'__metadata__': 1})", "reserves the name"),
        ("golden(1); assert 'later' == 'failure'", "later"),
    ],
)
def test_updating_hides_no_failure(suite, body, cause):
    write(suite, body)
    result = suite.run(UPDATE)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"E *{cause}*"])


@pytest.mark.parametrize(
    ("damage", "cause", "replaced"),
    [
        (lambda data: data[:-1], "is truncated", True),
        (lambda data: data.replace(b"test_a", b"test_b"), "is the golden of", True),
        (lambda data: data.replace(b'version\\": 1', b'version\\": 2'), "upgrade pytest-hwparity", False),
    ],
)
def test_a_file_that_cannot_be_trusted_fails(suite, damage, cause, replaced):
    write(suite, f"golden({X})")
    suite.run(UPDATE)
    (path,) = files(suite)
    good = path.read_bytes()
    path.write_bytes(damage(good))
    result = suite.run()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"E *{cause}*"])
    suite.run(UPDATE).assert_outcomes(skipped=int(replaced), failed=int(not replaced))
    assert path.read_bytes() == (good if replaced else damage(good))


def test_only_writing_needs_the_extra(suite, monkeypatch):
    write(suite, f"golden({X})")
    suite.run(UPDATE)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    suite.run().assert_outcomes(passed=1)
    assert "--hw-update-goldens needs safetensors" in suite.run(UPDATE).stderr.str()


@pytest.mark.parametrize("home", ["conftest", "theirs"])
def test_another_fixture_of_that_name_wins(suite, home):
    suite.pytester.makepyfile(**{home: "import pytest\n@pytest.fixture\ndef golden(): return 'theirs'"})
    suite.write("def test_a(golden, hw_golden): assert golden == 'theirs' and callable(hw_golden)")
    suite.run(*(["-p", "theirs"] if home == "theirs" else [])).assert_outcomes(passed=1)
