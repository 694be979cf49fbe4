"""Each probe against software devices whose arithmetic is known, with gfloat doing the rounding."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from gfloat import RoundMode, round_float
from gfloat.formats import format_info_bfloat16, format_info_binary16, format_info_binary32

from pytest_hwparity.operators.fingerprint import PROBES, Experiment
from pytest_hwparity.tensors.formats import FORMATS
from tests.selftest.operators.software import Software

INFO = {"float32": format_info_binary32, "float16": format_info_binary16, "bfloat16": format_info_bfloat16}


def keep_bits(value, bits):
    if not value or not bits:
        return value
    step = Fraction(2) ** (math.frexp(value)[1] - bits)
    return round(value / step) * step


@dataclass
class Machine:
    dtype: str
    mode: RoundMode = RoundMode.TiesToEven
    flush_in: bool = False
    flush_out: bool = False
    fused: bool = False
    saturate: bool = False
    nan: float = math.nan
    plus_zero: bool = False
    input_bits: int = 0
    product_bits: int = 0
    sum_bits: int = 24
    backwards: bool = False

    def flushed(self, value, on):
        return value * 0 if on and abs(value) < INFO[self.dtype].smallest_normal else value

    def rounded(self, value):
        if math.isnan(value):
            return self.nan
        value = self.flushed(round_float(INFO[self.dtype], value, self.mode, self.saturate), self.flush_out)
        return value + 0.0 if self.plus_zero else value

    def elementwise(self, function):
        def run(*arrays):
            columns = [
                [self.flushed(x, self.flush_in) for x in array.astype("f8").tolist()] for array in arrays
            ]
            return np.array([self.rounded(function(*xs)) for xs in zip(*columns, strict=True)]).astype(
                self.dtype
            )

        return run

    def dot(self, row, column):
        total = Fraction(0)
        for pair in list(zip(row.tolist(), column.tolist(), strict=True))[:: -1 if self.backwards else 1]:
            a, b = (keep_bits(Fraction(x), self.input_bits) for x in pair)
            total = keep_bits(total + keep_bits(a * b, self.product_bits), self.sum_bits)
        return float(total)

    def matmul(self, a, b):
        """The probes read only the diagonal."""
        return np.diag(list(map(self.dot, a.astype("f8"), b.astype("f8").T))).astype(self.dtype)

    def device(self):
        return Software(
            add=self.elementwise(lambda a, b: a + b),
            multiply=self.elementwise(lambda a, b: a * b),
            multiply_add=self.elementwise(lambda a, b, c: (a * b if self.fused else self.rounded(a * b)) + c),
            astype=self.elementwise(lambda a: a),
            matmul=self.matmul,
        )


MODES = {
    "nearest even": RoundMode.TiesToEven,
    "nearest away": RoundMode.TiesToAway,
    "toward zero": RoundMode.TowardZero,
    "up": RoundMode.TowardPositive,
    "down": RoundMode.TowardNegative,
}
ANSWERS = [
    ("subnormal_inputs", {"flush_out": True}, "kept"),
    ("subnormal_inputs", {"flush_in": True}, "flushed"),
    ("subnormal_outputs", {"flush_in": True}, "kept"),
    ("subnormal_outputs", {"flush_out": True}, "flushed"),
    *(
        (probe, {"mode": mode}, name)
        for probe in ("rounding", "cast_rounding")
        for name, mode in MODES.items()
    ),
    ("multiply_add", {}, "not fused"),
    ("multiply_add", {"fused": True}, "fused"),
    ("nan", {}, "propagated"),
    ("nan", {"nan": math.inf}, "infinity"),
    ("nan", {"nan": 3.0}, "other: 3.0, 3.0"),
    ("cast_nan", {}, "kept"),
    ("cast_nan", {"nan": math.inf}, "infinity"),
    *((probe, {}, "kept") for probe in ("signed_zero", "cast_signed_zero", "cast_subnormals")),
    *((probe, {"plus_zero": True}, "lost") for probe in ("signed_zero", "cast_signed_zero")),
    ("cast_subnormals", {"flush_out": True}, "flushed"),
    *((probe, {}, "infinity") for probe in ("overflow", "cast_overflow")),
    *((probe, {"saturate": True}, "saturates") for probe in ("overflow", "cast_overflow")),
    ("matmul_inputs", {"input_bits": 5}, "5 bits"),
    ("matmul_inputs", {"input_bits": 8}, "8 bits"),
    ("matmul_products", {}, "exact"),
    ("matmul_products", {"backwards": True}, "exact"),
    ("matmul_products", {"input_bits": 5}, "exact"),
    ("matmul_products", {"product_bits": 12}, "12 bits"),
    ("matmul_accumulator", {}, "24 bits"),
    ("matmul_accumulator", {"sum_bits": 11, "backwards": True}, "11 bits"),
    ("matmul_accumulator", {"sum_bits": 40, "input_bits": 5}, "40 bits"),
]
OF_NUMPY = [
    ("nan_payload", {}, "kept"),
    (
        "nan_payload",
        {"add": lambda a, b: np.where(np.isnan(a), np.float32("nan"), a + b)},
        "replaced by 0x7fc00000",
    ),
    ("nan_in_minimum", {}, "propagated"),
    ("nan_in_minimum", {"minimum": np.fmin}, "dropped"),
    ("nan_in_minimum", {"minimum": lambda a, b: np.where(a < b, a, b)}, "second operand"),
    ("rounding", {"add": lambda a, b: (a + b).astype("f2").astype("f4")}, "in a narrower format"),
]


@pytest.mark.parametrize("dtype", INFO)
@pytest.mark.parametrize(("probe", "arithmetic", "answer"), ANSWERS)
def test_a_probe_reads_the_arithmetic(probe, arithmetic, answer, dtype):
    assert Experiment(probe, FORMATS[dtype].name)(Machine(dtype, **arithmetic).device())["answer"] == answer


@pytest.mark.parametrize(("probe", "replaced", "answer"), OF_NUMPY)
def test_a_probe_reads_a_changed_numpy(probe, replaced, answer):
    assert Experiment(probe, "float32")(Software(**replaced))["answer"] == answer


def test_every_probe_is_seen_to_give_two_answers():
    for name in PROBES:
        assert len({answer for probe, _, answer in ANSWERS + OF_NUMPY if probe == name}) >= 2, name


@pytest.mark.parametrize("probe", PROBES)
def test_a_device_that_computes_nothing_gets_no_plausible_answer(probe):
    zeros = dict.fromkeys(
        ["add", "multiply", "minimum", "multiply_add", "astype"], lambda x, *_: np.zeros(x.shape, "f4")
    )
    device = Software(**zeros, matmul=lambda a, b: np.zeros((len(a), len(a)), "f4"))
    assert Experiment(probe, "float32")(device)["answer"].endswith("gives 0.0 where exactly 3 is right")
