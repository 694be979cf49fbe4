import pytest

from tests.models import minilm_path


@pytest.fixture
def minilm(hw):
    """Fetched after `hw`, so that nothing is downloaded where OpenVINO is absent."""
    return minilm_path()
