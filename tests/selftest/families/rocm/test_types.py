"""The host stand-in's narrow floats against ml_dtypes, on every value, and the vector types' operators."""

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import assert_bitwise
from pytest_hwparity.families.rocm.compiling import KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_amd

FP8 = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3_fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2_fnuz": ml_dtypes.float8_e5m2fnuz,
}
TYPES = {"hip_bfloat16": ml_dtypes.bfloat16, "__hip_bfloat16": ml_dtypes.bfloat16}
TYPES |= {f"__hip_fp8_{name}": dtype for name, dtype in FP8.items()}

NARROW = """
#include <hip/hip_fp8.h>
template <class From, class To> __global__ void cast(const From* x, To* y, int count) {
  for (int i = 0; i < count; ++i) y[i] = To(x[i]);
}
__global__ void unsaturated(const float* x, __hip_fp8_storage_t* y, int count, int format) {
  const auto interpretation = __hip_fp8_interpretation_t(format);
  for (int i = 0; i < count; ++i) y[i] = __hip_cvt_float_to_fp8(x[i], __HIP_NOSAT, interpretation);
}
template <class T> __global__ void arithmetic(const T* x, T* y, int count) {
  for (int i = 0; i < count; i += 4) {
    const T a = x[i], b = x[i + 1];
    y[i] = a + b, y[i + 1] = -a * b, y[i + 2] = a / b, y[i + 3] = a;
    y[i + 3] -= b;
  }
}
"""
NAMES = [
    *(name for kind in TYPES for name in (f"cast<float, {kind}>", f"cast<{kind}, float>")),
    *(f"arithmetic<{kind}>" for kind in ("hip_bfloat16", "__hip_bfloat16", "__hip_bfloat162", "__half2")),
    "cast<double, __hip_bfloat16>",
    "cast<float4, __hip_fp8x4_e4m3>",
    "cast<__hip_fp8x2_e4m3, float2>",
    "unsaturated",
]

VECTORS = """
// Sources that were written for CUDA bring some operators of their own.
struct Own {};
__device__ float4 operator*(float4 a, Own) { return a; }
#ifdef HWPARITY_HOST
inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
#endif
__global__ void vectors(float4* f, int4* n) {
  const float4 a = make_float4(1, 2, 3, 4), b(8, 6, 4, 2);
  f[0] = a + b * Own(), f[1] = 2 * a - 1.5f, f[2] = -a / b, f[3] = float4{3.0f};
  f[3] *= a, f[3] += 1.0f;
  const float2 pair = make_float2(1, 2) + make_float2(3, 4);
  const double3 triple = 1.0 - make_double3(1, 2, 3);
  f[4] = make_float4(pair.y, triple.z, a == a, a != b);
  const int4 i = make_int4(5, 6, 7, -8);
  n[0] = (i % 4) << 1, n[1] = ((i & 6) | 16) ^ ~i, n[2] = i >> 1;
  static_assert(sizeof(float3) == 12 && alignof(float4) == 16 && alignof(short2) == 4 && sizeof(uchar4) == 4);
}
"""


@pytest.fixture
def run(host):
    kernels = dict(zip(NAMES, host.compile(NARROW, NAMES), strict=True))

    def run(name, x, dtype, *more, together=1):
        y = host.empty(x.shape, dtype)
        kernels[name](host.upload(x), y, np.int32(x.size // together), *more, grid=1, block=1)
        return host.download(y)

    with np.errstate(all="ignore"):
        yield run


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def around_every_tie():
    """Each float whose low half is at or beside 0 or a half: every value and tie of all five formats."""
    bits = np.arange(2**16, dtype="u4")[:, None] << 16 | np.array(
        [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "u4"
    )
    return bits.ravel().view("float32")


def assert_same(got, expected):
    """A NaN may have any sign and payload."""
    nan = np.isnan(expected)
    assert (np.isnan(got) == nan).all()
    assert_bitwise(got[~nan], expected[~nan])


@pytest.mark.parametrize("kind", TYPES)
def test_conversions(run, kind):
    dtype, x = TYPES[kind], around_every_tie()
    assert_same(
        run(f"cast<{kind}, float>", every_value(dtype), "float32"), every_value(dtype).astype("float32")
    )
    # HIP's 8-bit types clip a finite value to their range.
    limit = float(ml_dtypes.finfo(dtype).max) if "fp8" in kind else np.inf
    expected = np.where(np.isinf(x), x, np.clip(x, -limit, limit)).astype(dtype)
    assert_same(run(f"cast<float, {kind}>", x, dtype), expected)


def test_8_bit_floats_without_saturation(run):
    for number, dtype in enumerate(FP8.values()):
        x = around_every_tie()
        assert_same(run("unsaturated", x, dtype, np.int32(number)), x.astype(dtype))


def test_packed_8_bit_floats_keep_their_order(run):
    x = np.array([1, -2, 0.3, 500], "float32")
    packed = run("cast<float4, __hip_fp8x4_e4m3>", x, FP8["e4m3"], together=4)
    assert run("cast<__hip_fp8x2_e4m3, float2>", packed, "float32", together=2).tolist() == [
        1,
        -2,
        0.3125,
        448,
    ]


def test_a_double_is_rounded_once(run):
    x = np.array([1 + 2**-8 + 2**-40, 1 + 3 * 2**-8 - 2**-40, -1 - 2**-8, 1e300])
    assert run("cast<double, __hip_bfloat16>", x, "bfloat16").tolist() == [1 + 2**-7, 1 + 2**-7, -1, np.inf]


@pytest.mark.parametrize("kind", ["hip_bfloat16", "__hip_bfloat16", "__hip_bfloat162", "__half2"])
def test_each_operation_rounds_to_16_bits(run, kind):
    dtype, together = np.float16 if "half" in kind else ml_dtypes.bfloat16, 2 if kind.endswith("2") else 1
    x = np.random.default_rng(0).permutation(np.tile(every_value(dtype), 4)).reshape(-1, 4, together)
    a, b = x[:, 0], x[:, 1]
    got = run(f"arithmetic<{kind}>", x, dtype, together=together)
    assert_same(got, np.stack([a + b, -a * b, a / b, a - b], axis=1))


def test_vector_operators(host):
    f, n = host.empty((5, 4), "float32"), host.empty((3, 4), "int32")
    host.compile(VECTORS, "vectors")(f, n, grid=1, block=1)
    a, b, i = np.float32([1, 2, 3, 4]), np.float32([8, 6, 4, 2]), np.int32([5, 6, 7, -8])
    assert_bitwise(host.download(f), np.float32([a + b, 2 * a - 1.5, -a / b, 3 * a + 1, [6, -2, 1, 1]]))
    assert_bitwise(host.download(n), np.int32([np.fmod(i, 4) << 1, (i & 6 | 16) ^ ~i, i >> 1]))


def test_hiprtc_takes_the_same_vector_operators(hip):
    assert compile_for_amd(KernelSource.of(VECTORS, ["vectors"]), "gfx1201").kernels
