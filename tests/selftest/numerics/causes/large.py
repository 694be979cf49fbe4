"""One fault of each cause, cheap to plant in a tensor of millions of elements."""

import ml_dtypes
import numpy as np


def bits(array):
    return array.view(f"u{array.itemsize}")


def assigned(array, index, value):
    array[index] = value
    return array


def signed_zero(actual, expected):
    expected[::7, ::5] = 0
    return assigned(actual, np.s_[::7, ::5], -0.0)


def nan_payload(actual, expected):
    actual[::7, ::5] = expected[::7, ::5] = np.nan
    bits(actual)[::7, ::5] ^= 1
    return actual


def flush_to_zero(actual, expected):
    expected[::7, ::5] = 1e-39
    return assigned(actual, np.s_[::7, ::5], 0)


def truncation(actual, expected):
    bits(actual)[::2] -= actual[::2] != 0
    return actual


def tail(actual, expected):
    return assigned(actual, np.s_[-8:], 0)


def tilized(actual, expected):
    return (
        actual.reshape(-1, 2, 16, actual.shape[1] // 32, 2, 16)
        .transpose(0, 3, 1, 4, 2, 5)
        .reshape(actual.shape)
    )


def rounding_noise(actual, expected):
    bits(actual)[::2] ^= 1
    return actual


FAULTS = {
    "signed-zero": signed_zero,
    "nan-payload": nan_payload,
    "non-finite": lambda a, e: assigned(a, np.s_[::7, ::5], np.inf),
    "flush-to-zero": flush_to_zero,
    "truncation": truncation,
    "lower-precision": lambda a, e: a.astype(ml_dtypes.bfloat16).astype(a.dtype),
    "saturation": lambda a, e: np.clip(a, -2, 2).astype(a.dtype),
    "scale": lambda a, e: a + a,
    "offset": lambda a, e: a + a.dtype.type(3),
    "unwritten": lambda a, e: assigned(a, np.s_[len(a) // 2 + 1 :], np.nan),
    "tail": tail,
    "block": lambda a, e: assigned(a, np.s_[:, 5], -a[:, 5]),
    "transposed": lambda a, e: a.T.reshape(a.shape),
    "shifted": lambda a, e: np.roll(a, 3),
    "tilized": tilized,
    "permuted": lambda a, e: a[np.random.default_rng(1).permutation(len(a))],
    "byte-swapped": lambda a, e: bits(a).byteswap().view(a.dtype),
    "outlier": lambda a, e: assigned(a, np.s_[len(a) // 3, 5], 50),
    "rounding-noise": rounding_noise,
    "unrelated": lambda a, e: np.random.default_rng(1).standard_normal(a.shape, np.float32).astype(a.dtype),
}


def large_pair(cause, shape, dtype=np.float32):
    """`shape` has whole 32x32 tiles; for a tail, 24 rows are dropped."""
    rows = shape[0] - 24 * (cause == "tail")
    expected = (
        np.random.default_rng(0).standard_normal((rows, shape[1]), np.float32).astype(dtype, copy=False)
    )
    return FAULTS[cause](expected.copy(), expected), expected
