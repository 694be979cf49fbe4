import pytest

from pytest_hwparity.families import Families


@pytest.fixture(scope="session")
def cpu():
    pytest.importorskip("pytest_hwparity.families.openvino.runtime")
    family = Families().load("openvino")
    return family(family.find("CPU"))
