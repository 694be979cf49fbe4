import pytest

from pytest_hwparity.families.knp.settings import BUILD_VARIABLE


@pytest.fixture(autouse=True)
def _no_outer_build(monkeypatch):
    monkeypatch.delenv(BUILD_VARIABLE, raising=False)
