"""Each way of launching a kernel, bit for bit and through a graph."""

from pathlib import Path

import numpy as np
import pytest

from pytest_hwparity import assert_bitwise, check_device, mixed

SOURCE = Path(__file__).with_name("launches.hip")
NAMES = ["scale<float>", "scale<__half>", "widen", "combine", "coordinates", "reverse_rows", "histogram"]


@pytest.fixture
def kernels(hw):
    return dict(zip(NAMES, hw.compile(SOURCE, NAMES), strict=True))


def scaled(hw, kernel, x, factor):
    y = hw.empty(x.shape, x.dtype)
    kernel(x, y, x.dtype.type(factor), np.int32(x.size), grid=-(-x.size // 256), block=256)
    return y


def test_device_contract(hw, kernels):
    exact = [
        "bool",
        "uint8",
        "int32",
        "int64",
        "float8_e4m3fnuz",
        "bfloat16",
        "float16",
        "float32",
        "complex64",
    ]
    check_device(hw, double=lambda x: scaled(hw, kernels["scale<float>"], x, 2), formats=exact)


@pytest.mark.parametrize(("name", "dtype"), [("scale<float>", np.float32), ("scale<__half>", np.float16)])
@pytest.mark.shapes((1, 3), (33, 95), (1000, 257))
def test_two_kernels_in_a_row_round_twice(hw, kernels, shape, name, dtype):
    hw.check(
        lambda x: scaled(hw, kernels[name], scaled(hw, kernels[name], x, 1.7), -0.3),
        inputs=lambda rng: (mixed(rng, shape, dtype),),
        reference=lambda x: x * dtype(1.7) * dtype(-0.3),
    )


@pytest.mark.shapes((1, 3), (33, 95))
def test_a_product_is_exact_on_every_kind_of_input(hw, kernels, shape):
    hw.sweep(
        lambda x: scaled(hw, kernels["scale<float>"], x, 1.7),
        inputs=lambda draw: (draw(shape),),
        reference=lambda x: x * np.float32(1.7),
    )


def test_typed_scalars(hw, kernels):
    scalars = [
        np.int8(-3),
        np.float64(0.1),
        np.int16(-300),
        np.float16(0.3),
        np.int64(2**40),
        True,
        np.float32(0.7),
    ]
    out = hw.empty(8, "float64")
    kernels["widen"](out, *scalars, None, grid=1, block=1)
    assert_bitwise(hw.download(out), np.array([*map(float, scalars), 1.0]))


def test_a_padded_struct_that_holds_pointers(hw, kernels):
    def combine(x):
        out, inner = hw.empty(90, "float32"), hw.struct(shift=np.int16(7), factor=np.float64(0.1))
        padded = hw.struct(tag=np.int8(-2), rows=[x, x.at(100)], inner=inner, out=out, count=np.int32(90))
        kernels["combine"](padded, grid=2, block=64)
        return out

    hw.check(
        combine,
        inputs=lambda rng: (mixed(rng, (2, 100)),),
        reference=lambda x: ((x[0, :90].astype("float64") - x[1, 7:97]) * 0.1).astype("float32") * -2,
    )


def test_three_dimensional_grids_and_blocks(hw, kernels):
    sides = (4, 3, 2, 5, 6, 7)

    def coordinates(base):
        out = hw.empty((*sides, 6), "int32")
        kernels["coordinates"](base, out, grid=(2, 3, 4), block=(7, 6, 5))
        return out

    hw.check(
        coordinates,
        inputs=lambda rng: (rng.integers(0, 1000, 1, "int32"),),
        reference=lambda base: np.stack(np.indices(sides, "int32"), axis=-1) + base,
    )


@pytest.mark.shapes((1, 33), (5, 1024))
def test_dynamic_shared_memory(hw, kernels, shape):
    def reverse_rows(x):
        y = hw.empty(shape, "float32")
        kernels["reverse_rows"](x, y, grid=shape[0], block=shape[1], shared=4 * shape[1])
        return y

    hw.check(reverse_rows, inputs=lambda rng: (mixed(rng, shape),), reference=lambda x: x[:, ::-1])


def test_a_graph_clears_an_accumulator_at_each_replay(hw, kernels):
    def histogram(x):
        counts = hw.zeros(16, "int32")
        kernels["histogram"](x, counts, grid=8, block=128)
        return counts

    hw.check(
        histogram,
        inputs=lambda rng: (rng.integers(0, 16, 1024, "int32"),),
        reference=lambda x: np.bincount(x, minlength=16).astype("int32"),
    )
