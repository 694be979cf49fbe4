"""Choosing, opening and requiring devices."""

import pytest

TOY = """
    @pytest.mark.toy
    @pytest.mark.shapes((1, 1), (2, 2))
    def test_a(hw, shape):
        assert hw.opened == 1
"""
ABSENT = "from pytest_hwparity import Device, DeviceUnavailable\n" + (
    "class Gone(Device):\n    @classmethod\n    def discover(cls): raise {}('no card in any slot')"
)


@pytest.fixture
def gone(suite):
    suite.pytester.makepyfile(gone=ABSENT.format("DeviceUnavailable"))
    suite.install_family("gone", "gone:Gone")
    suite.write("""
        @pytest.mark.gone
        def test_a(hw): pass
    """)
    return suite


def test_a_device_opens_once_and_is_named_in_the_header(suite):
    suite.write(TOY)
    result = suite.run("--junitxml=junit.xml")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["hwparity: toy:0 (stand-in): a test double, toy 1.0", "*test_it.py*"])
    assert '<property name="hw_kind" value="stand-in"' in (suite.path / "junit.xml").read_text()


def test_the_closest_marker_picks_the_family_and_none_means_cpu(suite):
    suite.write("""
        def test_plain(hw):
            assert hw.handle is np

        @pytest.mark.toy
        class TestToy:
            def test_inherited(self, hw):
                assert hw.info.family == "toy"

            @pytest.mark.cpu
            def test_own(self, hw):
                assert hw.info.family == "cpu"

        @pytest.mark.parametrize("family", ["cpu", pytest.param("toy", marks=pytest.mark.toy)])
        def test_by_parameter(hw, family):
            assert hw.info.family == family
    """)
    suite.run().assert_outcomes(passed=5)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("toy('1')", "*does not choose the device; use --hw-device toy:NAME"),
        ("toy(card=1)", "*has no keyword card; choose from fault"),
        ("cpu(card=1)", "*has no keyword card; it takes none*"),
    ],
)
def test_a_markers_arguments_are_never_ignored(suite, marker, message):
    suite.write(f"@pytest.mark.{marker}\ndef test_a(hw): pass")
    result = suite.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([message])


def test_a_directorys_name_picks_no_family(suite):
    suite.write("def test_a(hw): assert hw.info.family == 'cpu'", name="toy_tests/rocm/test_it")
    suite.run().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "flags",
    [
        ["--hw-device", "toy:0", "--hw-device", "TOY:1", "--hw-device", "toy:1"],
        ["-o", "hw_device=toy:0\ntoy:1"],
        ["-o", "hw_device=toy:0, toy:1,"],
    ],
)
def test_a_matrix_runs_each_test_on_each_device(suite, flags):
    suite.write(TOY)
    records = suite.run(*flags).records
    assert {name: record["device"] for name, record in records.items()} == {
        f"test_a[toy:{n}-{shape}]": f"toy:{n}" for n in "01" for shape in ("1x1", "2x2")
    }


def test_the_command_line_overrides_the_ini_file(suite):
    suite.write(TOY)
    suite.pytester.makeini("[pytest]\nhw_device = toy:1")
    assert suite.run().records["test_a[1x1]"]["device"] == "toy:1"
    assert suite.run("--hw-device", "toy:0").records["test_a[1x1]"]["device"] == "toy:0"


def test_a_matrix_is_never_silently_cut_to_one_device(suite):
    suite.write("def test_a(hw): pass")
    suite.pytester.makeconftest("def pytest_itemcollected(item): item.add_marker('toy')")
    suite.run().assert_outcomes(passed=1)
    suite.run("--hw-device=toy:0", "--hw-device=toy:1").stdout.fnmatch_lines(
        ["*too late to be parametrised*"]
    )


def test_an_absent_device_skips_with_the_reason(gone):
    result = gone.run()
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(
        ["hwparity: gone is absent: no card*", "gone: 1 test not run: no card in any slot"]
    )


@pytest.mark.parametrize("flags", [["--hw-require", "GONE"], ["-o", "hw_require=cpu, gone"]])
def test_a_required_device_fails_instead(gone, flags):
    result = gone.run(*flags)
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["gone is required (--hw-require), but no card in any slot"])


@pytest.mark.parametrize(
    "source",
    ["pytest.importorskip('no_such_library')", "@pytest.mark.gone\n@pytest.mark.xfail\ndef test_a(hw): pass"],
)
def test_a_required_device_fails_the_run_however_its_tests_avoid_it(gone, source):
    gone.write(source)
    gone.write("def test_other(): pass", name="test_other")
    assert gone.run().ret == 0
    assert gone.run("--hw-require", "gone").ret == 1


def test_a_broken_driver_is_a_reason_and_not_a_crash(gone):
    gone.pytester.makepyfile(gone=ABSENT.format("OSError"))
    gone.run().stdout.fnmatch_lines(["*looking for gone devices failed: OSError('no card in any slot')"])


def test_a_device_that_another_machine_might_have_is_absent(suite):
    suite.write(TOY)
    suite.run("--hw-device", "toy:7").assert_outcomes(skipped=2)
    suite.run("--hw-device", "toy:7", "--hw-require", "toy").assert_outcomes(errors=2)


def test_a_stand_in_serves_only_when_asked_for_and_never_satisfies_a_requirement(gone):
    stand_in = "DeviceInfo('gone', 'model', 'a model of it', 'stand-in')"
    gone.pytester.makepyfile(
        gone=ABSENT.format("DeviceUnavailable").replace("Device,", "Device, DeviceInfo,")
        + f"\n    @classmethod\n    def stand_in(cls): return {stand_in}"
    )
    gone.run().assert_outcomes(skipped=1)
    assert gone.run("--hw-emulate").records["test_a"]["kind"] == "stand-in"
    gone.run("--hw-emulate", "--hw-require", "gone").assert_outcomes(errors=1)
    gone.write(TOY)
    gone.run("--hw-require", "toy").stdout.fnmatch_lines(["*toy:0 is only a stand-in"])


def test_what_a_device_cannot_do_is_no_pass(suite):
    suite.write("def test_a(hw): raise DeviceUnavailable('it has no bf16')")
    suite.run().assert_outcomes(skipped=1)
    suite.run("--hw-require", "cpu").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--hw-device", "tpu:0"], "*unknown family 'tpu'; choose from cpu, torch, *toy"),
        (["--hw-device", "toy:banana"], "*unknown device toy:banana; choose from toy:0, toy:1"),
        (["--hw-require", "tpu"], "*--hw-require: unknown family 'tpu'*"),
        (["--hw-isolate", "some"], "*choose from hw, all, off"),
        (["--hw-max-hangs", "few"], "*--hw-max-hangs few: give a number, 0 or more"),
        (["--hw-seed", "-1"], "*give a whole number, 0 or more"),
        (["-o", "hw_smallest=perhaps"], "*hw_smallest is malformed*"),
    ],
)
def test_bad_options_stop_the_run(suite, flags, message):
    suite.write(TOY)
    result = suite.run(*flags)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
