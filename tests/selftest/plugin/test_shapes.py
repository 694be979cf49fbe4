import pytest

LADDER = """
    @pytest.mark.shapes((200, 320), (32, 96), [32, 32], (32, 96), (96, 32))
    def test_a(hw, shape):
        assert isinstance(shape, tuple)
"""


def test_shapes_run_smallest_first_and_once(suite):
    suite.write(LADDER)
    result = suite.run()
    result.assert_outcomes(passed=4)
    assert result.names == ["test_a[32x32]", "test_a[32x96]", "test_a[96x32]", "test_a[200x320]"]


@pytest.mark.parametrize("flags", [["--smallest"], ["-o", "hw_smallest=True"]])
def test_smallest_keeps_two_shapes_for_each_other_parameter(suite, flags):
    suite.write('\n    @pytest.mark.parametrize("k", ["p", "q"])' + LADDER.replace("hw,", "hw, k,"))
    result = suite.run(*flags)
    assert result.names == ["test_a[p-32x32]", "test_a[p-32x96]", "test_a[q-32x32]", "test_a[q-32x96]"]
    result.assert_outcomes(passed=4, deselected=4)


@pytest.mark.parametrize(
    ("parametrize", "order"),
    [
        ('"shape", [(9, 9), (1, 2), (3, 3)]', ["shape1", "shape2", "shape0"]),
        ('"shape", [64, 1, 8]', ["1", "8", "64"]),
        ('"shape", [((9, 9), (9, 2)), ((1, 2), (2, 2)), ((3, 3), (3, 3))]', ["shape1", "shape2", "shape0"]),
        ('"shape, k", [((9, 9), "a"), ((1, 2), "b"), ((3, 3), "c")]', ["shape1-b", "shape2-c", "shape0-a"]),
    ],
)
def test_plain_parametrize_is_ordered_too(suite, parametrize, order):
    suite.write(f"""
        @pytest.mark.parametrize({parametrize})
        def test_a(hw, shape{", k" if ", k" in parametrize else ""}): pass
    """)
    names = [f"test_a[{case}]" for case in order]
    assert suite.run().names == names
    assert suite.run("--smallest").names == names[:2]


def test_failed_first_does_not_put_a_large_shape_first(suite):
    suite.write(LADDER + "        assert shape != (200, 320)")
    suite.run().assert_outcomes(passed=3, failed=1)
    assert suite.run("--ff").names[-1] == "test_a[200x320]"


def test_the_marker_serves_a_test_without_hw(suite):
    suite.write(LADDER.replace("hw, ", ""))
    assert suite.run("--smallest").names == ["test_a[32x32]", "test_a[32x96]"]


def test_drawn_shapes_are_ordinary_cases_that_can_be_rerun(suite):
    suite.write("""
        @pytest.mark.shapes(strategies.shapes(), n=6)
        def test_a(hw, shape): pass
    """)
    names = suite.run().names
    sides = [name[7:-1].split("x") for name in names]
    volumes = [int(rows) * int(columns) for rows, columns in sides]
    assert len(set(names)) == 6
    assert volumes == sorted(volumes)
    assert suite.run("--hw-seed", "1").names != names
    suite.spawn(f"test_it.py::{names[-1]}").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("32, 96", "write each shape as a tuple"),
        ("'32x96'", "such as (32, 96)"),
        ("(32, -1)", "a negative side"),
        ("(32.5, 1)", "whole numbers"),
        ("[(1, 2), (3, 4)]", "shapes(*shapes)"),
        ("*[]", "give at least one"),
        ("strategies.shapes(), n=0", "the only keyword is n"),
        ("strategies.shapes(), count=3", "the only keyword is n"),
    ],
)
def test_a_malformed_shape_names_the_remedy(suite, arguments, remedy):
    suite.write(f"""
        @pytest.mark.shapes({arguments})
        def test_a(hw, shape): pass
    """)
    result = suite.run()
    result.assert_outcomes(errors=1)
    assert remedy in result.stdout.str()
    assert "Traceback" not in result.stdout.str()


def test_a_marker_that_would_do_nothing_is_refused(suite):
    suite.write("""
        @pytest.mark.shapes((1, 2))
        def test_a(hw): pass
    """)
    suite.run().stdout.fnmatch_lines(["*the test takes no `shape`*"])
