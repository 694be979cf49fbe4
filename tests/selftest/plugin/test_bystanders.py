"""Installing the plugin changes nothing for a suite that does not use it."""

import re

SUITE = """
import sys
import pytest

@pytest.fixture
def device():
    return "mine"

@pytest.fixture
def hw():
    return "also mine"

@pytest.mark.torch
@pytest.mark.rocm
@pytest.mark.parametrize("shape", [(9, 9), (1, 1), (5, 5)])
def test_own_names(device, hw, shape):
    assert (device, hw) == ("mine", "also mine")

@pytest.mark.shapes("round", "square")
def test_own_marker(shape):
    assert shape == "round"

def test_nothing_heavy_was_imported():
    assert not {"numpy", "torch", "openvino", "ml_dtypes", "rich"} & sys.modules.keys()
    print("hypothesis" in sys.modules)
"""
CONFTEST = """
def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("shapes"):
        metafunc.parametrize("shape", marker.args)
"""


def test_output_and_junit_are_the_same_with_and_without_it(pytester):
    pytester.makepyfile(SUITE)
    pytester.makeconftest(CONFTEST)
    pytester.makeini("[pytest]\nmarkers =\n torch\n rocm\n shapes")

    def run(*flags):
        result = pytester.runpytest_subprocess("-vrA", "--junitxml=junit.xml", *flags)
        result.assert_outcomes(passed=5, failed=1)
        text = result.stdout.str() + (pytester.path / "junit.xml").read_text()
        return re.sub(r'plugins: .*|time(stamp)?="[^"]*"|=+ .* in [\d.]+s.*', "", text)

    assert run() == run("-p", "no:pytest_hwparity.plugin")


def test_naming_the_plugin_in_a_conftest_is_harmless(suite):
    suite.pytester.makeconftest("pytest_plugins = ['pytest_hwparity.plugin']")
    suite.write("def test_a(hw): hw.check(double, inputs=one, reference=double)")
    suite.spawn().assert_outcomes(passed=1)
