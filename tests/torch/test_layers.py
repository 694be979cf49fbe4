"""Blame through `hw`, on whichever device is under test."""

import copy

import pytest

from pytest_hwparity import ParityError


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_lost_row_of_weights_is_blamed_on_its_module(hw, torch, dtype):
    nn = torch.nn
    torch.manual_seed(0)
    reference = nn.Sequential(nn.Conv1d(8, 32, 3), nn.GELU(), nn.Linear(30, 64), nn.LayerNorm(64)).eval()
    model, x = copy.deepcopy(reference).to(getattr(torch, dtype)), torch.randn(2, 8, 32)
    assert hw.check_layers(model, reference=reference, inputs=(x,))["tested"]["device"] == hw.info.id

    model[2].weight.data[5] = 0
    with pytest.raises(ParityError) as raised:
        hw.check_layers(model, reference=reference, inputs=(x,))
    assert raised.value.blamed == ["2"]
