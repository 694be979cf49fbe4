import pytest


@pytest.fixture(scope="session")
def _report_extra():
    """Imported before pytester starts, which would unload it: a native module cannot be imported twice."""
    pytest.importorskip("safetensors.numpy")
    pytest.importorskip("jinja2")


@pytest.fixture
def suite(_report_extra, suite):
    return suite
