"""Outcomes, devices and whole runs."""

import json
import platform

import numpy as np
import pytest

RIGHT = "hw.check(double, inputs=one, reference=double)"
TRACED = "hw.check(lambda x: hw.launch(double, x), inputs=one, reference=double"
ON_TOY = f"@pytest.mark.toy\ndef test_a(hw): {TRACED})"


def test_failures_fixes_and_what_no_longer_ran_whatever_the_seed(lab):
    lab.write(f"""
        def right(hw, holds=True): hw.check(double if holds else abs, inputs=one, reference=double)

        def test_breaks(hw): right(hw, not NEW)

        def test_fixed(hw): right(hw, NEW)

        def test_unrelated(): assert not NEW

        @pytest.mark.xfail(NEW, reason="excused")
        def test_excused(hw): right(hw, not NEW)

        @pytest.mark.skipif(NEW, reason="not \\x1b[2Jtoday")
        def test_skipped(hw): right(hw)

        @pytest.mark.skipif(not NEW, reason="not yet")
        def test_unskipped(hw): right(hw)

        if NEW:
            def test_added(hw): right(hw, False)
        else:
            def test_removed(hw): right(hw)

        @pytest.mark.toy
        def test_untraced(hw): {TRACED}, trace=not NEW)

        @pytest.mark.toy(fault="replay-does-nothing")
        def test_fails_sooner(hw):
            hw.check(lambda x: hw.launch(abs if NEW else double, x), inputs=one, reference=double)

        def test_fewer(hw):
            for _ in range(3 - NEW):
                right(hw)

        def test_hollow():
            if not NEW:
                assert_bitwise(1.0, 1.0)
    """)
    lab.run("old")
    for seed in (0, 1):
        lab.run("new", f"--hw-seed={seed}")
        result = lab.diff()
        assert result["code"] == 1
        assert result["found"] == {
            "new_failures": {
                "test_breaks": "passed -> failed at stage eager-1",
                "test_unrelated": "passed -> failed",
                "test_excused": "passed -> xfailed at stage eager-1: excused",
                "test_added": "not in the old report, and failed at stage eager-1",
                "test_fails_sooner": "stage eager-1 passed, and now fails",
            },
            "no_longer_ran": {
                "test_skipped": "passed -> skipped: not \x1b[2Jtoday",
                "test_removed": "not in the new report",
                "test_untraced": "capture, replay-1, replay-2 not run: the test passes trace=False",
                "test_fewer": "2 checks are missing, such as eager-1 against the reference",
                "test_hollow": "a check is missing: against expected",
            },
            "fixes": {"test_fixed": "failed -> passed"},
        }
        assert "\x1b" not in result["text"] and r"not \x1b[2Jtoday" in result["text"]
        assert result["text"].endswith("drift: new failures 5, no longer ran 5, fixes 1\n")


def test_a_fix_alone_is_no_drift(lab):
    result = lab.both("def test_a(hw): hw.check(double if NEW else abs, inputs=one, reference=double)")
    assert (result["code"], result["found"]) == (0, {"fixes": {"test_a": "failed -> passed"}})


def test_a_serial_run_against_supervised_children_of_an_xdist_worker(lab):
    lab.write(f"""
        def test_same(hw): {RIGHT}

        @pytest.mark.shapes((1,), (2,))
        def test_crash(hw, shape):
            hw.check(lambda x: os._exit(9) if NEW else x * 2, inputs=one, reference=double)
    """)
    lab.run("old")
    lab.run("new", "-n1", "--hw-isolate=hw")
    result = lab.diff()
    assert result["found"].pop("new_failures") == {"test_crash[1]": "passed -> CRASH at stage eager-1"}
    blocked = result["found"].pop("no_longer_ran")["test_crash[2]"]
    assert blocked.startswith("passed -> BLOCKED") and blocked.count("BLOCKED") == 1
    assert (result["found"], result["changed"], result["checks"]["same"]) == ({}, [], 1)
    same, crashed, _ = json.loads((lab.suite.path / "new/report.json").read_text())["tests"]
    assert same["host"] == crashed["host"] == platform.node()
    assert same["libraries"]["numpy"] == np.__version__


def test_a_device_is_followed_into_and_out_of_a_matrix(lab):
    lab.write(ON_TOY)
    lab.run("one", "--hw-device=toy:1")
    lab.run("both", "--hw-device=toy:0", "--hw-device=toy:1")
    wider = lab.diff("one", "both")
    assert (wider["code"], wider["changed"], wider["checks"]["same"]) == (0, [], 5)
    assert lab.diff("both", "one")["found"] == {"no_longer_ran": {"test_a[toy:0]": "not in the new report"}}


@pytest.mark.parametrize("as_released", [False, True])
def test_other_devices_machines_and_versions(lab, as_released):
    def edit(test, description, facts):
        test.update(facts, description=description)
        if as_released:
            del test["description"]
        else:
            test["headline"] = "in any words"

    def ran_on(name, device, kind, description, version="1.0", **facts):
        headline = f"{device} ({kind}): {description}, toy {version}{facts.pop('suffix', '')}"
        facts |= {"device": device, "kind": kind, "headline": headline, "versions": {"toy": version}}
        lab.edit(name, lambda report: edit(report["tests"][0], description, facts))
        return lab.diff()

    lab.both(ON_TOY)
    ran_on("old", "toy:0", "hardware", "a card", host="left")
    elsewhere = ran_on("new", "toy:1", "hardware", "a card", "1.1", host="right", suffix=", on right:88")
    assert (elsewhere["code"], elsewhere["checks"]["same"]) == (0, 5)
    assert [change["name"] for change in elsewhere["changed"]] == ["host", "device", "toy"]
    assert "  toy: 1.0 -> 1.1\n" in elsewhere["text"]

    for device in (
        ("toy:0", "stand-in", "a card"),
        ("toy:0", "simulator", "a card"),
        ("toy:cpu", "hardware", "a host"),
    ):
        (lost,) = ran_on("new", *device)["no_longer_ran"]
        assert lost["detail"] == "ran on toy:0 (hardware), and now on {} ({})".format(*device)
        assert "device" in [change["name"] for change in lost["changed"]]
    ran_on("new", "toy:host", "stand-in", "a host")
    assert lab.diff("new", "old")["code"] == 0


def test_another_root_directory_changes_ids_and_nothing_else(lab):
    lab.write(f"def test_a(hw): {RIGHT}\ndef test_b(): pass")
    lab.run("old")
    lab.run("new", f"--rootdir={lab.suite.path.parent}")
    assert f"{lab.suite.path.name}/test_it.py::" in (lab.suite.path / "new/report.json").read_text()
    result = lab.diff()
    assert (result["code"], result["tests"]["ran_in_both"], result["checks"]["same"]) == (0, 2, 1)


def test_runs_that_are_empty_cut_short_or_unrelated_are_never_green(lab):
    lab.write(f"""
        if os.environ["RUN"] == "uncollected":
            import nothing_of_the_kind

        def test_a(hw):
            if os.environ["RUN"] == "skipped":
                pytest.skip()
            {RIGHT}

        def test_b(hw):
            if os.environ["RUN"] == "cut":
                pytest.exit("enough")
            {RIGHT}
    """)
    for name, *options in (("old",), ("uncollected",), ("cut",), ("none", "-kz"), ("skipped", "-ktest_a")):
        lab.run(name, *options)
    lab.run("b", "-ktest_b")

    uncollected = lab.diff("old", "uncollected")["found"]
    assert "test_it.py could not be collected" in uncollected["new_failures"]["the run"]
    assert list(uncollected["no_longer_ran"]) == ["the run", "test_a", "test_b"]
    assert lab.diff("old", "cut")["found"]["no_longer_ran"] == {
        "the run": "the new run stopped early, with exit status 2",
        "test_b": "passed -> unfinished",
    }
    after_a_cut = lab.diff("cut", "old")
    assert (after_a_cut["code"], after_a_cut["status"]) == (2, "incomplete")
    for old, new, cause in (
        ("old", "none", "none has no test that ran"),
        ("none", "none", "none has no test that ran"),
        ("skipped", "old", "skipped has no test that ran"),
        ("uncollected", "old", "its run stopped early"),
        ("b", "skipped", "no test that ran in b is in skipped"),
        ("old", "nowhere", "there is no report at nowhere"),
    ):
        refused = lab.diff(old, new)
        assert refused["code"] == 2 and cause in refused["error"]

    lab.run("new", "--hw-require=knp")
    assert "failed outside its tests" in lab.diff()["found"]["new_failures"]["the run"]


def test_each_worker_of_dist_each_counts_and_is_compared(lab):
    lab.write(f"""
        WORKER = NEW and os.environ["PYTEST_XDIST_WORKER"]

        def test_a(hw):
            if WORKER == "gw0":
                pytest.skip()
            {RIGHT}

        @pytest.mark.parametrize("odd", ["gw0", "gw1"])
        def test_b(hw, odd):
            hw.check(lambda x: nudged(x, WORKER == odd), inputs=one, reference=double, accept=close)
    """)
    lab.run("old")
    lab.run("new", "--dist=each", "--tx=2*popen").stdout.re_match_lines([r"cpu:0 +hardware +5 +0 +1 "])
    found = lab.diff()["found"]
    assert (list(found), sorted(found["moved"])) == (["moved"], ["test_b[gw0]", "test_b[gw1]"])
    lost = lab.diff("new", "old")["found"]["no_longer_ran"]
    assert sorted(lost) == ["test_b[gw0]", "test_b[gw1]"]
    assert lost["test_b[gw0]"].endswith("missing: the old run had 2, as with --dist each, and the new has 1")


def test_a_shape_that_another_seed_did_not_draw_is_no_loss(lab):
    lab.write(f"""
        from hypothesis import strategies as st

        drawn = pytest.mark.shapes(st.just((7, 9) if NEW else (7, 8)), n=1)

        @drawn
        def test_redrawn(hw, shape): {RIGHT}

        @drawn
        def test_plain(shape): pass

        @pytest.mark.shapes((2,), st.just((2,) if NEW else (3,)), n=1)
        def test_draws_a_fixed_shape(hw, shape): {RIGHT}

        @pytest.mark.shapes(*[(2,), (3,)][NEW:], st.just((4,) if NEW else (2,)), n=1)
        def test_fixed(hw, shape): {RIGHT}

        @drawn
        @pytest.mark.parametrize("mode", ["a", "b"][NEW:])
        def test_modes(hw, shape, mode): {RIGHT}

        @drawn
        @pytest.mark.skipif(NEW, reason="later")
        def test_skipped(hw, shape): {RIGHT}

        @drawn
        def test_fails(hw, shape): assert not NEW
    """)
    lab.run("old")
    lab.run("new", "--hw-seed=5")
    result = lab.diff()
    assert {section: sorted(tests) for section, tests in result["found"].items()} == {
        "new_failures": ["test_fails[7x9]"],
        "no_longer_ran": ["test_fixed[2]", "test_modes[a-7x8]", "test_skipped[7x8]"],
    }
    assert "other shapes in place of 5 of the old cases" in result["text"]
    lab.edit("new", lambda report: report.update(seed=0))
    assert "test_redrawn[7x8]" in lab.diff()["found"]["no_longer_ran"]


def test_drawn_shapes_alone_are_followed_on_each_device(lab):
    lab.write(f"""
        from hypothesis import strategies as st

        @pytest.mark.toy
        @pytest.mark.shapes(st.just((2 + NEW,)), n=1)
        def test_a(hw, shape): {TRACED})
    """)
    lab.run("old", "--hw-device=toy:0", "--hw-device=toy:1")
    lab.run("new", "--hw-device=toy:1", "--hw-seed=5")
    assert [lost["device"] for lost in lab.diff()["no_longer_ran"]] == ["toy:0"]
    assert lab.diff("new", "old")["code"] == 0


def test_two_runs_that_compared_nothing_are_no_match(lab):
    result = lab.both("""
        def test_empty(hw): pass

        @pytest.mark.xfail
        def test_broken(hw): import nothing_of_the_kind
    """)
    assert (result["code"], result["status"]) == (2, "incomplete")
    assert result["text"].endswith("no test compared anything in both runs\n")


def test_a_stage_that_an_earlier_release_credited_after_a_failure_is_no_loss(lab):
    lab.both("def test_a(hw): hw.check(abs, inputs=one, reference=double)")
    lab.edit("old", lambda report: report["tests"][0]["stages"].update({"eager-2": "passed"}))
    assert lab.diff()["code"] == 0
