"""What the checks rely on: tensors reach the device as asked, and come back with the same bits."""

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import assert_bitwise, check_device, mixed

pytestmark = pytest.mark.tenstorrent(trace_region_size=8 << 20)


def test_the_device_contract(hw, ttnn):
    check_device(hw, double=lambda x: ttnn.add(x, x), formats=["float32", "bfloat16", "int32", "uint16"])


@pytest.mark.parametrize(
    ("options", "layout", "memory"),
    [
        ({}, "TILE_LAYOUT", "DRAM_MEMORY_CONFIG"),
        ({"layout": "row_major"}, "ROW_MAJOR_LAYOUT", "DRAM_MEMORY_CONFIG"),
        ({"memory_config": "l1"}, "TILE_LAYOUT", "L1_MEMORY_CONFIG"),
    ],
    ids=["default", "row_major", "l1"],
)
def test_layouts_and_memories(hw, ttnn, options, layout, memory):
    values = mixed(hw.rng(), (5, 40))
    tensor = hw.upload(values, **options)
    assert (tensor.layout, tensor.memory_config()) == (getattr(ttnn, layout), getattr(ttnn, memory))
    assert_bitwise(tensor, values)


def test_a_sharded_memory_config(hw, ttnn):
    sharded = ttnn.create_sharded_memory_config((64, 32), ttnn.CoreGrid(x=1, y=1), ttnn.ShardStrategy.HEIGHT)
    values = mixed(hw.rng(), (64, 32))
    tensor = hw.upload(values, memory_config=sharded, layout=ttnn.TILE_LAYOUT, dtype=ttnn.float32)
    assert tensor.is_sharded()
    hw.write(tensor, -values)
    assert_bitwise(tensor, -values)


def test_a_narrower_dtype_rounds_to_nearest_even(hw):
    values = mixed(hw.rng(), (33, 33))
    assert_bitwise(hw.upload(values, dtype="bfloat16"), values.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat8_b", 7), ("bfloat4_b", 3)])
def test_block_floats_keep_their_bits_below_the_largest_of_sixteen(hw, ttnn, dtype, bits):
    whole = hw.rng().integers(1 - 2**bits, 2**bits, (32, 48)).astype(np.float32)
    whole[:, ::16] = 2**bits - 1
    tensor = hw.upload(whole + 0.25 * np.sign(whole), dtype=dtype)
    assert tensor.dtype == getattr(ttnn, dtype)
    assert_bitwise(tensor, whole.astype(ml_dtypes.bfloat16))


def test_nan_padding_reaches_the_device_and_survives_a_write(hw, ttnn):
    values = mixed(hw.rng(), (3, 5))
    tensor = hw.upload(values, pad_value=np.nan)
    hw.write(tensor, 2 * values)
    whole_tile = ttnn.reshape(tensor, tensor.padded_shape, tensor.padded_shape)
    assert_bitwise(whole_tile, np.pad(2 * values, [(0, 29), (0, 27)], constant_values=np.nan))


@pytest.mark.tenstorrent(l1_small_size=16384, trace_region_size=1 << 20, num_command_queues=2)
def test_the_marker_opens_the_device_again_with_its_parameters(hw, ttnn):
    assert ttnn.get_memory_view(hw.handle, ttnn.BufferType.L1_SMALL).total_bytes_per_bank == 16384
    values = mixed(hw.rng(), (32, 32))
    assert_bitwise(hw.upload(values).cpu(cq_id=0 if hw.no_trace_reason else 1), values)
