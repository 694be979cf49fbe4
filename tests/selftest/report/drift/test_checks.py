"""Bits and errors, from real runs."""

import pytest

from pytest_hwparity.report import digests

UNCHANGED = """
    from hypothesis import given, settings, strategies as st

    def shuffled_sum(x):
        return np.cumsum(np.random.default_rng([NEW, next(calls)]).permuted(x, axis=0), axis=0)[-1]

    calls = iter(range(10_000))

    @pytest.mark.toy
    def test_traced(hw):
        hw.check(lambda x: hw.launch(nudged, x), inputs=one, reference=double, accept=close)

    @pytest.mark.parametrize("columns", [1, 64])
    def test_varies(hw, columns):
        inputs = lambda rng: (rng.random((2000, columns), np.float32),)
        reference = lambda x: x.sum(0, np.float64)
        out = hw.check(shuffled_sum, inputs=inputs, reference=reference, accept=close, deterministic=False)
        close(out, out.astype(np.float64))

    @settings(max_examples=5)
    @given(st.integers(1, 300))
    def test_given(hw, n):
        hw.check(double, inputs=lambda rng: (rng.random(n),), reference=double)

    @settings(max_examples=5, database=None, derandomize=False)  # Hypothesis turns it on in CI
    @given(st.floats(1, 2))
    def test_given_without_hw(x):
        close(1 + x / 1000, 1.0)

    def test_bare_with_drawn_inputs(hw):
        close(1 + hw.rng().random() / 1000, 1.0)

    def test_wrong_in_a_new_way_each_time(hw):
        hw.check(lambda x: x * (3 + NEW), inputs=one, reference=double)
"""


def test_an_unchanged_suite_has_not_drifted_under_either_seed(lab):
    same = lab.both(UNCHANGED)
    assert (same["code"], same["found"], same["changed"]) == (0, {}, [])
    assert same["checks"]["same"] >= 11 and same["checks"]["no_worse"] >= 5
    assert same["tests"] == {"ran_in_both": 7, "still_failing": 1, "newly_ran": 0}
    assert "Hypothesis draws anew for 1 of the tests" in same["text"]

    lab.run("new", "--hw-seed=7")
    other = lab.diff()
    assert (other["code"], other["same_seed"]) == (0, False)
    assert "the seeds differ (0 and 7)" in other["text"] and "nothing moved" not in other["text"]
    assert other["checks"]["not_compared"] >= 15


def test_what_moved_is_named(lab):
    lab.write("""
        def test_device(hw): hw.check(lambda x: nudged(x, NEW), inputs=one, reference=double, accept=close)

        def test_reference(hw): hw.check(double, inputs=one, reference=lambda x: nudged(x, NEW), accept=close)

        def test_both(hw): hw.check(lambda x: nudged(x, NEW), inputs=one, reference=lambda x: nudged(x, NEW))

        def test_better(hw):
            hw.check(lambda x: nudged(x, not NEW), inputs=one, reference=double, accept=close)

        def test_one_output(hw):
            kernel = lambda x: {"hi": x, "lo": nudged(x, NEW)}
            hw.check(kernel, inputs=one, reference=lambda x: {"hi": x, "lo": x * 2}, accept=close)

        def test_no_figures(hw):
            accept = lambda a, e: np.allclose(a, e, 1e-2)
            hw.check(lambda x: nudged(x, NEW), inputs=one, reference=double, accept=accept)

        def test_bare(): close(nudged(np.ones(3, np.float32), NEW), np.full(3, 2.0))

        def test_golden(golden): golden(nudged(np.ones(3, np.float32), NEW), accept=close)

        def test_varies(hw):
            kernel = lambda x: nudged(x, NEW)
            hw.check(kernel, inputs=one, reference=double, accept=close, deterministic=False)

        def test_beside_a_noisy_kernel(hw):
            options = {"inputs": one, "accept": close, "deterministic": False}
            hw.check(lambda x: x * np.float32(3.01), reference=lambda x: x * 3, **options)
            hw.check(lambda x: nudged(x, NEW), reference=double, **options)

        @pytest.mark.xfail
        def test_known(hw): hw.check(lambda x: x * (300 if NEW else 3), inputs=one, reference=double)

        def test_announced(hw):
            from pytest_hwparity.numerics.listeners import announce_result
            announce_result("its bound", (np.ones(3),), nudged(np.ones(3), NEW))

        def test_inputs(hw): hw.check(double, inputs=lambda rng: (np.ones(3) + NEW,), reference=double)

        def test_bare_inputs(): assert_bitwise(1.0 + NEW, 1.0 + NEW)

        def test_reordered(hw):
            for factor in (3, 2) if NEW else (2, 3):
                hw.check(lambda x: x * factor, inputs=one, reference=lambda x: x * factor)

        def test_one_more(hw):
            for factor in (3, 2) if NEW else (2,):
                hw.check(lambda x: x * factor, inputs=one, reference=lambda x: x * factor)
    """)
    lab.run("old", "--hw-update-goldens", "-k", "golden")
    lab.run("old").assert_outcomes(passed=15, xfailed=1)
    lab.run("new").assert_outcomes(passed=15, xfailed=1)
    result = lab.diff()
    moved = result["found"].pop("moved")
    assert result["code"] == 1
    assert {name: detail.split(" in ")[0].partition(":")[0] for name, detail in moved.items()} == {
        **{f"test_{name}": "the bits of the result moved" for name in ("device", "better", "one_output")},
        **{f"test_{name}": "the bits of the result moved" for name in ("no_figures", "bare", "golden")},
        "test_announced": "the bits of the result moved",
        "test_reference": "the bits of the reference moved",
        "test_both": "the bits of both sides moved",
        "test_varies": "the error is clearly worse",
        "test_beside_a_noisy_kernel": "the error is clearly worse",
        "test_known": "the error is clearly worse",
    }
    assert 'eager-1 against the reference, output "lo", max_abs 0 -> 0.0' in moved["test_one_output"]
    assert "max_abs 0 -> 0.0" in moved["test_no_figures"] and moved["test_better"].endswith("-> 0")
    assert {section: list(tests) for section, tests in result["found"].items()} == {
        "inputs_changed": ["test_inputs", "test_bare_inputs"]
    }

    # A seed changes nothing in a test without `hw`, nor inputs that ignore it.
    lab.edit("new", lambda report: report.update(seed=1))
    assert {"test_bare", "test_golden", "test_announced"} <= lab.diff()["found"]["moved"].keys()


@pytest.mark.parametrize("most_listed", [512, 31, 8], ids=["listed", "one side folded", "folded"])
def test_one_moved_check_among_many_shows_beside_one_with_other_inputs(lab, monkeypatch, most_listed):
    monkeypatch.setattr(digests, "MOST_LISTED", most_listed)
    result = lab.both("""
        def check(hw, n, moves=False, **options):
            inputs = lambda rng: (np.full(40, n + 1, np.float32),)
            hw.check(lambda x: nudged(x, moves), inputs=inputs, reference=double, accept=close, **options)

        def test_same(hw):
            for n in range(32)[:: -1 if NEW else 1]:
                check(hw, n)

        def test_moved(hw):
            for n in [*range(30), *([100, 101] if NEW else [30])]:
                check(hw, n, NEW and n == 17)

        def test_varies(hw):
            for n in range(32):
                check(hw, n, NEW and n == 17, deterministic=False)

        def test_bare():
            for n in range(1, 65):
                close(n + (NEW and n == 17) / 100, float(n))
    """)
    assert {section: list(tests) for section, tests in result["found"].items()} == {
        "moved": ["test_moved", "test_varies", "test_bare"],
        "inputs_changed": ["test_moved"],
    }
    assert ("group" in result["found"]["moved"]["test_moved"]) == (most_listed < 512)


@pytest.mark.parametrize("kept", ["listed", "folded", "rows alone"])
def test_another_format_or_shape_has_moved_though_the_kernel_varies(lab, monkeypatch, kept):
    monkeypatch.setattr(digests, "MOST_LISTED", 0 if kept == "folded" else 512)
    lab.both("""
        def check(hw, kernel, reference=double):
            hw.check(kernel, inputs=one, reference=reference, accept=close, deterministic=False)

        def test_format(hw): check(hw, lambda x: (x * 2).astype("f2" if NEW else "f4"))

        def test_shape(hw):
            kernel = lambda x: (x * 2)[None] if NEW else x * 2
            check(hw, kernel, kernel)

        def test_same(hw): check(hw, double)
    """)
    if kept == "rows alone":
        lab.edit("old", lambda report: report.pop("others"))
    result = lab.diff()
    moved = result["found"].pop("moved")
    assert (result["code"], result["found"], list(moved)) == (1, {}, ["test_format", "test_shape"])
    assert all(detail.startswith("the format or shape of the result changed") for detail in moved.values())
    assert kept == "folded" or "-> float16 [" in moved["test_format"]
