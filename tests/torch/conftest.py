import pytest


@pytest.fixture
def torch(hw):
    """Imported after `hw`, so that without torch each test skips with the reason."""
    import torch

    return torch
