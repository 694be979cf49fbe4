"""Each recipe exposes a plausible wrong kernel that plain normal data lets through."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
from ml_dtypes import bfloat16

from pytest_hwparity import sample
from pytest_hwparity.inputs.recipes import RECIPES


def rms_norm(x, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def layer_norm(x, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), eps)


def softmax(x, shift):
    return np.exp(x - shift) / np.exp(x - shift).sum(-1, keepdims=True)


def sum_through_float16_partials(x):
    return x.reshape(len(x), -1, 32).sum(-1).astype(np.float16).astype(np.float32).sum(-1)


def multiply_rounding_ties_away(x, y):
    exact = x.astype(np.float64) * y
    return ((exact.view(np.uint64) + np.uint64(1 << 28)) >> np.uint64(29) << np.uint64(29)).view(np.float64)


def bfloat16_rounding_ties_away(x):
    return ((x.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(bfloat16)


def flush_to_zero(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x)


def sign_bit_only_below_zero(x):
    return (x < 0) | (np.isnan(x) & np.signbit(x))


@dataclass
class Fault:
    recipe: str
    right: Callable
    wrong: Callable
    tolerance: float = 0.0
    dtype: str = "float32"
    specials: bool = False

    def shows(self, recipe, specials=False):
        x = sample(np.random.default_rng(0), (32, 96), self.dtype, recipe=recipe, specials=specials)
        with np.errstate(all="ignore"):
            right, wrong = self.right(x), self.wrong(x)
        if x.dtype == np.float32:
            assert specials or np.isfinite(right).all()
            right, wrong = right.astype(np.float64), wrong.astype(np.float64)
            return not np.allclose(wrong, right, self.tolerance, self.tolerance, equal_nan=True)
        return right.tolist() != wrong.tolist()


FAULTS = {
    "wrong epsilon": Fault("mixed", rms_norm, lambda x: rms_norm(x, 1e-5), 1e-3),
    "sign by division": Fault("mixed", np.sign, lambda x: x / np.abs(x)),
    "max over zero padding": Fault("negative", lambda x: x.max(-1), lambda x: x.max(-1, initial=0)),
    "no epsilon": Fault("constant-rows", layer_norm, lambda x: layer_norm(x, 0), 1e-3),
    "one-pass variance": Fault(
        "offset", lambda x: x.var(-1), lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, 1e-3
    ),
    "softmax without the max": Fault(
        "offset", lambda x: softmax(x, x.max(-1, keepdims=True)), lambda x: softmax(x, 0), 1e-5
    ),
    "narrow accumulator": Fault("cancellation", lambda x: x.sum(-1), sum_through_float16_partials, 0.02),
    "multiply rounds ties away": Fault(
        "ties", lambda x: x * x[::-1], lambda x: multiply_rounding_ties_away(x, x[::-1])
    ),
    "cast rounds ties away": Fault("cast-ties", lambda x: x.astype(bfloat16), bfloat16_rounding_ties_away),
    "round by adding a half": Fault("cast-ties", np.rint, lambda x: np.floor(x + 0.5)),
    "flush to zero": Fault("subnormal", np.copy, flush_to_zero),
    "float16 scratch buffer": Fault("wide", np.copy, lambda x: x.astype(np.float16), 1e-3),
    "midpoint overflows": Fault("full-range", lambda x: x / 2 + x / 2, lambda x: (x + x) / 2, 1e-6),
    "relu drops NaN": Fault("normal", lambda x: np.maximum(x, 0), lambda x: np.fmax(x, 0), specials=True),
    "mask multiplies infinity": Fault(
        "normal", lambda x: np.where(x < 0, 0, x), lambda x: x * ~(x < 0), specials=True
    ),
    "sign bit by comparison": Fault("normal", np.signbit, sign_bit_only_below_zero, specials=True),
    "int64 through float64": Fault(
        "offset", np.copy, lambda x: x.astype(float).astype(x.dtype), dtype="int64"
    ),
    "unsigned read as signed": Fault("negative", np.copy, lambda x: x.view(np.int8), dtype="uint8"),
    "abs wraps": Fault("full-range", lambda x: np.abs(x.astype(int)), np.abs, dtype="int32"),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_the_recipe_exposes_what_normal_data_misses(fault):
    assert not fault.shows("normal")
    assert fault.shows(fault.recipe, fault.specials)


def test_every_recipe_has_a_fault_to_show():
    assert {fault.recipe for fault in FAULTS.values()} == set(RECIPES)
