"""The full list of causes, and the figures in the evidence, for cases written out by hand."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from pytest_hwparity.numerics.causes import explain

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
NORMAL, OTHER = RNG.standard_normal((2, 200, 320), np.float32)
MIXED = NORMAL * RNG.choice(np.float32([1e-3, 1, 30]), (200, 1))
MIXED[::7, ::5] = 0
MASKED = np.where(np.tri(200, 320) > 0, NORMAL, np.float32(-1e9))
RAMP = np.arange(4096, dtype=np.float32).reshape(64, 64)
IMAGES = RNG.normal(size=(2, 3, 8, 8))
COMPLEX = NORMAL + 1j * OTHER
LEFT, RIGHT = RNG.standard_normal((200, 256), np.float32), RNG.standard_normal((256, 320), np.float32)
PRODUCT = LEFT.astype(np.float64) @ RIGHT
at = np.s_


def f32(*values):
    return np.array(values, np.float32)


def put(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


def raised(array, index):
    return put(array, index, array[index] + 1)


def matmul_through(dtype):
    return LEFT.astype(dtype).astype(np.float32) @ RIGHT.astype(dtype).astype(np.float32)


def padded_tiles(matrix):
    padded = np.pad(matrix, ((0, 24), (0, 0)))
    return padded.reshape(7, 32, 10, 32).transpose(0, 2, 1, 3).reshape(224, 320)[:200]


def typecast(values):
    """A device cast that loses the sign of zero, flushes subnormals and turns NaN into infinity."""
    return np.where(np.isnan(values), np.inf, np.where(np.abs(values) < 2.0**-126, 0, values)).astype(
        values.dtype
    )


def layer_norm(ddof):
    centred = MIXED - MIXED.mean(1, keepdims=True)
    return centred / np.sqrt(MIXED.var(1, keepdims=True, ddof=ddof) + np.float32(1e-5))


def cut_to_tf32(values):
    return (values.view("u4") >> 13 << 13).view("f4")


def shifted_in(values, fill):
    return put(np.roll(values, 1, 1), at[:, 0], fill)


Y, BIAS = LEFT @ RIGHT, OTHER[:1]
WIDE = np.random.default_rng(1).standard_normal((300, 3000), np.float32)
NEAREST = np.rint(NORMAL * 9).astype("i4")
X = f32(1, 2, 3, 4)
SPECIALS = f32(1, -0.0, 1e-40, np.nan, 2)
EXAMPLES = {
    "negative zero": (np.float32(-0.0), np.float32(0), "signed-zero", "-0.0 in place of +0.0 in 1 element"),
    "payload": (np.uint32([0x7FC00001]).view("f4"), f32(np.nan), "nan-payload", "0x7fc00001 for 0x7fc00000"),
    "one NaN": (put(X, 1, np.nan), X, "non-finite outlier", "first at (1,): nan for 2"),
    "all infinite": (np.full_like(X, np.inf), X, "non-finite unwritten", "4 infinite"),
    "subnormal": (f32(0, 1), f32(1e-40, 1), "flush-to-zero", "1 value below 1.18e-38"),
    "float16 subnormals": (MIXED * (abs(MIXED) >= 2**-14), MIXED, "flush-to-zero", "normal float16"),
    "device cast": (typecast(SPECIALS), SPECIALS, "flush-to-zero non-finite signed-zero outlier", "float32"),
    "one cut": (np.array([1], bfloat16), f32(1.007), "truncation", "8 bits (bfloat16)"),
    "cut to integers": ((NORMAL * 9).astype("i4"), NORMAL * 9, "truncation", "a whole number"),
    "cut in float32": (
        (MIXED.view("u4") >> 16 << 16).view("f4"),
        MIXED,
        "truncation lower-precision",
        "8 bits",
    ),
    "bfloat16 result": (MIXED.astype(bfloat16).astype("f4"), MIXED, "lower-precision", "only 8 significant"),
    "bfloat16 inputs": (matmul_through(bfloat16), PRODUCT, "lower-precision", "8.7 of its 24 bits"),
    "float16 inputs": (matmul_through(np.float16), PRODUCT, "lower-precision", "float16 or TF32"),
    "float8 inputs": (matmul_through(float8_e4m3fn), PRODUCT, "lower-precision", "rounded to float8"),
    "int8 limit": (f32(1, 2, 127), f32(1, 2, 300), "saturation", "above 127 became 127, the limit of int8"),
    "stray ReLU": (np.maximum(NORMAL, 0), NORMAL, "saturation", f"{(NORMAL < 0).sum():,} values below 0"),
    "doubled": (2 * X, X, "scale", "2 times expected in all 4 elements"),
    "doubled near 1e200": (PRODUCT * 2e200, PRODUCT * 1e200, "scale", "2 times expected"),
    "slight gain": (NORMAL * np.float32(1.0001), NORMAL, "scale", "(1 + 0.0001) times"),
    "conjugated": (COMPLEX.conj(), COMPLEX, "scale", "in the imaginary parts, actual is -1 times"),
    "plus 100": (X + 100, X, "offset", "expected plus 100"),
    "beyond 2^53": (np.arange(8) + 2**60 + 1, np.arange(8) + 2**60, "offset", "plus 1 "),
    "gain and offset": (2 * X + 1, X, "scale offset", "2 times expected plus 1"),
    "missing bias": (Y, Y + BIAS, "offset", "each column is expected plus an offset"),
    "missing bias in bfloat16": (Y.astype(bfloat16), Y + BIAS, "offset", "each column"),
    "bias by row": (Y + OTHER[:, :1], Y, "offset", "each row"),
    "gain by column": (Y * (1 + BIAS / 100), Y, "scale", "each column is expected times a gain"),
    "gain and bias by column": (Y * (1 + BIAS / 50) + OTHER[1] / 3, Y, "scale offset", "each column"),
    "sample variance": (layer_norm(1), layer_norm(0), "scale", "each row is expected times a gain (0.9984"),
    "truncated inputs": (cut_to_tf32(LEFT) @ cut_to_tf32(RIGHT), PRODUCT, "lower-precision", "TF32"),
    "floor for rint": (np.floor(NORMAL * 9).astype("i4"), NEAREST, "truncation", "rounded down"),
    "floor in float32": (
        np.floor(NORMAL * 999 + 8000),
        NORMAL * 999 + 8000,
        "truncation lower-precision",
        "toward zero",
    ),
    "cast for rint": ((NORMAL * 9).astype("i4"), NEAREST, "truncation", "toward zero"),
    "off by one both ways": (np.rint(NORMAL * 9 + OTHER / 9).astype("i4"), NEAREST, "rounding-noise", "step"),
    "zeros shifted in": (shifted_in(NORMAL, 0), NORMAL, "shifted", "+1 along axis 1, with 0 in the gap"),
    "an unsampled gap": (shifted_in(WIDE, 0), WIDE, "shifted", "+1 along axis 1, with 0 in the gap"),
    "junk shifted in": (shifted_in(NORMAL, OTHER[:, 0]), NORMAL, "shifted", "with other values in the gap"),
    "rolled rows": (np.roll(Y, 1, 1), PRODUCT, "shifted", "+1 along axis 1, wrapping around"),
    "constant": (np.full_like(NORMAL, 3), NORMAL, "unwritten", "the whole output holds 3"),
    "all NaN": (NORMAL * np.nan, NORMAL, "unwritten non-finite", "the whole output holds nan"),
    "poison": (put(NORMAL.view("u4"), at[150:], 0xDEADBEEF).view("f4"), NORMAL, "unwritten", "0xdeadbeef"),
    "rectangle": (put(NORMAL, at[5:20, 7:50], 0), NORMAL, "unwritten", "rows 5..19, columns 7..49 holds 0"),
    "every other row": (put(NORMAL, at[::2], 0), NORMAL, "unwritten", "all 32,000 wrong elements hold 0"),
    "no imaginary part": (COMPLEX.real, COMPLEX, "unwritten", "in the imaginary parts"),
    "zeroed tail": (
        put(MIXED, at[192:], 0),
        MIXED,
        "tail unwritten",
        "only rows 192..199, the last partial 32-row",
    ),
    "tail under noise": (
        raised(matmul_through(bfloat16), at[192:]),
        PRODUCT,
        "tail",
        "beyond rounding noise",
    ),
    "tail beside a mask": (raised(MASKED, at[192:]), MASKED, "tail", "rows 192..199"),
    "last bit of a tail": (
        put(NORMAL, at[192:], np.nextafter(NORMAL[192:], 9)),
        NORMAL,
        "tail rounding-noise",
        "192",
    ),
    "two tails": (
        raised(raised(NORMAL[:, :100], at[192:]), at[:, 96:]),
        NORMAL[:, :100],
        "tail",
        "columns 96..99",
    ),
    "flat tail": (raised(NORMAL[:7, :33], at[6, 26:]), NORMAL[:7, :33], "tail", "the last 7 elements"),
    "zeroed tile": (put(MIXED, at[32:64, 64:96], 0), MIXED, "block unwritten", "rows 32..63, columns 64..95"),
    "poisoned tile": (put(MIXED, at[32:64, 64:96], np.nan), MIXED, "unwritten block non-finite", "holds nan"),
    "poisoned tile under noise": (
        put(Y.astype(bfloat16), at[32:64, 64:96], np.nan),
        PRODUCT,
        "unwritten block non-finite rounding-noise",
        "rows 32..63, columns 64..95 holds nan",
    ),
    "poisoned run": (put(NORMAL[0], at[64:96], np.nan), NORMAL[0], "unwritten block non-finite", "64..95"),
    "NaN row": (put(NORMAL, 7, np.nan), NORMAL, "block unwritten non-finite", "only row 7 is wrong"),
    "row in a tail": (raised(NORMAL, 195), NORMAL, "block", "only row 195 is wrong"),
    "channel": (raised(IMAGES, at[:, 1]), IMAGES, "block", "index 1 of axis 1"),
    "band": (raised(MIXED, at[32:96]), MIXED, "block", "rows 32..95"),
    "three columns": (raised(NORMAL, at[:, [3, 50, 77]]), NORMAL, "block", "columns 3, 50, 77"),
    "two tiles": (raised(raised(NORMAL, at[:32, :32]), at[64:96, 64:96]), NORMAL, "block", "2 aligned 32x32"),
    "square": (RAMP.T, RAMP, "transposed", "axes 0 and 1 swapped: all 4,096 elements"),
    "channels last": (IMAGES.transpose(0, 2, 3, 1).reshape(2, 3, 8, 8), IMAGES, "transposed", "(0, 2, 3, 1)"),
    "within tiles": (
        RAMP.reshape(2, 32, 2, 32).swapaxes(1, 3).reshape(64, 64),
        RAMP,
        "transposed",
        "each 32x32",
    ),
    "rolled ramp": (np.roll(RAMP, 1), RAMP, "shifted", "+1 in row-major order, wrapping around"),
    "rolled flags": (np.roll(NORMAL > 0, -7, 1), NORMAL > 0, "shifted", "-7 along axis 1"),
    "shifted in": (f32(0, 5, 3, 8), f32(5, 3, 8, 1), "shifted", "with 0 in the gap"),
    "padded tiles": (padded_tiles(NORMAL), NORMAL, "tilized", "laid out in 32x32 tiles, not"),
    "faces": (
        RAMP[:32, :32].reshape(2, 16, 2, 16).swapaxes(1, 2).reshape(32, 32),
        RAMP[:32, :32],
        "tilized",
        "16x16",
    ),
    "reversed ramp": (X[::-1], X, "permuted", "another order"),
    "two rows swapped": (put(NORMAL, [3, 9], NORMAL[[9, 3]]), NORMAL, "permuted block", "640 wrong elements"),
    "bytes": (X.byteswap(), X, "byte-swapped", "4 bytes"),
    "one of four": (put(X, 2, 9), X, "outlier", "by up to 6 at (2,)"),
    "in a quiet row": (put(MIXED, (3, 4), MIXED[3, 4] * 1.001), MIXED, "outlier", "1 isolated element"),
    "one label": (raised(RAMP.astype("i8"), (1, 2)), RAMP.astype("i8"), "outlier rounding-noise", "(1, 2)"),
    "one step": (np.nextafter(f32(1), f32(2)), f32(1), "rounding-noise", "1 ULP of float32"),
    "summation order": (LEFT @ RIGHT, PRODUCT, "rounding-noise", "ULP of float32"),
    "rounded result": ((LEFT @ RIGHT).astype(bfloat16), PRODUCT, "rounding-noise", "ULP of bfloat16"),
    "noise of one size": (MIXED + OTHER * np.float32(1e-5), MIXED, "rounding-noise", "ULP of float32"),
}
NO_CAUSE = {
    "equal": (NORMAL, NORMAL.astype(np.float64)),
    "equal specials": (SPECIALS, SPECIALS.copy()),
    "empty": (np.zeros((0, 3)), np.zeros((0, 3))),
    "ceiling for rint": (np.ceil(NORMAL * 9).astype("i4"), NEAREST),
    "unrelated diagonals": (np.diag(NORMAL[0, :64]), np.diag(OTHER[0, :64])),
    "two numbers": (f32(1), f32(5)),
    "same mean": (100 + NORMAL, 100 + OTHER),
    "same mean, a few steps wide": ((256 + 8 * NORMAL).astype(bfloat16), (256 + 8 * OTHER).astype(bfloat16)),
    "another mean": (100 + NORMAL, OTHER),
    "flags": (NORMAL > 0, OTHER > 0),
    "one-hot rows": (np.eye(320)[NORMAL.argmax(1)], np.eye(320)[OTHER.argmax(1)]),
    "peaked rows": tuple(np.exp(8 * x) / np.exp(8 * x).sum(1, keepdims=True) for x in (NORMAL, OTHER)),
    "random bits": (RNG.integers(0, 2**32, NORMAL.shape, np.uint32).view("f4"), NORMAL),
    "unaligned rectangle": (raised(NORMAL, at[5:20, 7:50]), NORMAL),
    "a gain on most rows": (put(2 * NORMAL, at[::9], OTHER[::9]), NORMAL),
    "a transposition of most rows": (put(NORMAL[:, :200].T, at[::9], OTHER[::9, :200]), NORMAL[:, :200]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_causes_and_evidence(name):
    actual, expected, ids, figures = EXAMPLES[name]
    causes = explain(actual, expected)
    assert [cause.id for cause in causes] == ids.split()
    assert figures in causes[0].evidence


@pytest.mark.parametrize("name", NO_CAUSE)
def test_nothing_is_invented(name):
    assert explain(*NO_CAUSE[name]) == []


def test_integers_against_a_coarser_float_are_measured_in_its_steps():
    exact = np.random.default_rng(0).integers(2**29, 2**30, (40, 40), np.int32)
    (cause,) = explain(exact, exact.astype(np.float32))
    assert "0.5 ULP of float32" in cause.evidence
