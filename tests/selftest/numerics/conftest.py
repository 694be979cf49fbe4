import pytest

from pytest_hwparity.numerics.listeners import listening


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    """Under --junitxml or --hw-report this run would read each pass's figures, and tests watch for that."""
    with listening(None):
        return (yield)
