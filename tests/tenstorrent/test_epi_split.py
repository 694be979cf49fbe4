"""A fused epilogue against the stock ops that it replaces, bit for bit. Copy this file for your own kernel.

Each check has two oracles: the stock sequence on the same device, and numpy. The kernel must equal both.
"""

import pytest

from pytest_hwparity import assert_bitwise, strategies

from . import host
from .inputs import gate_inputs, proj_inputs, sigmoid_row

pytestmark = [
    pytest.mark.tenstorrent(trace_region_size=8 << 20),
    pytest.mark.filterwarnings("error::pytest_hwparity.families.tenstorrent.ProgramCacheWarning"),
]

SHAPES = [
    (32, 32),
    (32, 96),
    (200, 320),
    (12800, 24),
    (51200, 16),
    (3200, 40),
    (800, 112),
    (12800, 144),
    (51200, 96),
    (224, 1152),
]


@pytest.mark.shapes(*SHAPES)
@pytest.mark.parametrize("parts", [1, 2, 3])
def test_proj(hw, fused, stock, parts, shape):
    hw.check(
        fused.proj,
        inputs=lambda rng: proj_inputs(rng, shape, parts),
        baseline=stock.proj,
        reference=host.proj,
    )


@pytest.mark.shapes(*SHAPES)
@pytest.mark.parametrize("parts", [1, 2, 3])
def test_proj_nores(hw, fused, stock, parts, shape):
    hw.check(
        fused.proj,
        inputs=lambda rng: proj_inputs(rng, shape, parts, residual=False),
        baseline=stock.proj,
        reference=host.proj,
    )


@pytest.mark.shapes(*SHAPES)
def test_gate(hw, fused, stock, shape):
    hw.check(fused.gate, inputs=lambda rng: gate_inputs(rng, shape), baseline=stock.gate, reference=host.gate)


def proj_then_gate(ops):
    def run(parts, bias, residual, row):
        projected = ops.proj(parts, bias, residual)
        return {"proj": projected, "gate": ops.gate(projected["main"], row)}

    return run


# (32, 96) is here so that --smallest leaves the large shape out.
@pytest.mark.shapes((32, 32), (32, 96), (12800, 144))
def test_two_calls_in_one_trace(hw, fused, stock, shape):
    hw.check(
        proj_then_gate(fused),
        inputs=lambda rng: {**proj_inputs(rng, shape, parts=2), "row": sigmoid_row(rng, shape)},
        baseline=proj_then_gate(stock),
        reference=proj_then_gate(host),
    )


def test_the_stock_sequence_equals_numpy(hw, stock):
    """If this fails, suspect ttnn or the card before the kernel."""
    values = {**proj_inputs(hw.rng(), (40, 24), parts=3), "row": sigmoid_row(hw.rng(), (40, 24))}
    assert_bitwise(proj_then_gate(stock)(**hw.upload(values)), proj_then_gate(host)(**values))


@pytest.mark.shapes(strategies.shapes(min_side=31, max_side=130), n=12)
def test_shapes_around_tile_edges(hw, fused, shape):
    hw.check(fused.proj, inputs=lambda rng: proj_inputs(rng, shape, parts=2), reference=host.proj)


@pytest.mark.shapes((1, 1), (33, 17), (200, 24), (31, 100))
def test_padding_never_reaches_the_result(hw, fused, shape):
    hw.check(
        proj_then_gate(fused),
        inputs=lambda rng: {**proj_inputs(rng, shape, parts=2), "row": sigmoid_row(rng, shape)},
        reference=proj_then_gate(host),
        upload={"*": {"pad_value": float("nan")}},
    )


def test_shapes_of_equal_volume_do_not_collide_in_the_program_cache(hw, fused):
    """Two tiles each, in one process. The first shape comes again, to meet what the others have cached."""
    for shape in [(32, 64), (64, 32), (32, 64)]:
        hw.check(fused.gate, inputs=lambda rng, shape=shape: gate_inputs(rng, shape), reference=host.gate)
