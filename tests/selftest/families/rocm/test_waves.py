"""Wave intrinsics and matrix instructions on the host stand-in."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pytest_hwparity import DeviceUnavailable
from pytest_hwparity.families.rocm import CompileError, KernelFault, RocmDevice
from pytest_hwparity.families.rocm import host as host_module
from pytest_hwparity.families.rocm.compiling import KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_amd
from pytest_hwparity.tensors.formats import FORMATS

SOURCE = Path(__file__).with_name("waves.hip")
NAMES = "shuffles votes control_flow partial_sum lucky too_wide masked through_shared overrun".split()  # noqa: SIM905
FLAGS = {32: "", 64: "-mwavefrontsize64"}

# Each lane's operands are read from memory as they lie, so that the test alone decides the layout.
MATRIX = """
constexpr int N = 256 / WAVE;
#define FORM(name, In, Out)                                                               \\
  __global__ void name(const In* a, const In* b, Out* c, int lanes) {                     \\
    typedef In Ins __attribute__((vector_size(N * sizeof(In))));                          \\
    typedef Out Outs __attribute__((vector_size(N * sizeof(Out))));                       \\
    const int t = threadIdx.x;                                                            \\
    if (t < lanes) ((Outs*)c)[t] = BUILTIN_##name(((Ins*)a)[t], ((Ins*)b)[t], ((Outs*)c)[t]); \\
  }
FORM(f32_f16, _Float16, float)
FORM(f32_bf16, short, float)
FORM(f16_f16, _Float16, _Float16)
FORM(bf16_bf16, short, short)
"""
FORMS = ["f32_f16", "f32_bf16", "f16_f16", "bf16_bf16"]
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def kernels_on(device, wave=32):
    return dict(zip(NAMES, device.compile(SOURCE, NAMES, flags=FLAGS[wave]), strict=True))


def matrix_flags(wave):
    builtins = (form.replace("_", "_16x16x16_") + f"_w{wave}_gfx12" for form in FORMS)
    names = (
        f"-DBUILTIN_{form}=__builtin_amdgcn_wmma_{name}" for form, name in zip(FORMS, builtins, strict=True)
    )
    return [f"-DWAVE={wave}", *names, *FLAGS[wave].split()]


@pytest.fixture
def kernels(host):
    return kernels_on(host)


def seen(host, kernel, rows, threads, *arguments, dtype="uint64"):
    out = host.zeros((rows, threads), dtype)
    kernel(out, *arguments, grid=1, block=threads)
    return host.download(out).tolist()


def masks(key, threads=32, wave=32):
    """For each thread, the lanes of its wave that have the same key. A key of None takes no part."""
    return [
        sum(1 << u % wave for u in range(threads) if u // wave == t // wave and key(u) == key(t) is not None)
        for t in range(threads)
    ]


@pytest.mark.parametrize("wave", FLAGS)
def test_shuffles(host, wave):
    t = np.arange(128)
    lane = t % wave
    expected = [
        wave * 100 + lane,
        t - lane + 3,
        t - t % 8 + 3,
        np.where(lane < 2, t, t - 2),
        np.where(t % 16 >= 13, t, t + 3),
        t ^ 32 if wave == 64 else t,
        2**40 + (t ^ 1),
        t ^ 2,
        t ^ 4,
        t - lane,
    ]
    assert seen(host, kernels_on(host, wave)["shuffles"], 10, 128) == np.array(expected).tolist()


@pytest.mark.parametrize("wave", FLAGS)
def test_votes_in_a_block_that_ends_inside_a_wave(host, wave):
    ballot, any_and_all, odd, count, or_and = seen(host, kernels_on(host, wave)["votes"], 5, 70)
    thirds = masks(lambda t: t % 3, 70, wave)
    assert ballot == [thirds[-(-(t - t % wave) // 3) * 3] for t in range(70)]
    assert any_and_all == [1 if t // wave == 40 // wave else 2 for t in range(70)]
    assert odd == masks(lambda t: t % 2 or None, 70, wave)
    assert (count, or_and) == ([37] * 70, [5] * 70)


@pytest.mark.parametrize("compiler", ["system", "clang"])
def test_lanes_part_and_meet_again_as_on_a_gpu(host, compiler, request, monkeypatch):
    if compiler == "clang":
        monkeypatch.setenv("CXX", request.getfixturevalue("clang"))
    everyone = masks(lambda t: True)
    assert seen(host, kernels_on(host)["control_flow"], 14, 32) == [
        masks(lambda t: t < 8 or None),
        *[everyone] * 3,
        masks(lambda t: t % 2),
        everyone[:16] + masks(lambda t: t // 16)[16:],
        everyone,
        masks(lambda t: t % 4),
        *[everyone] * 2,
        masks(lambda t: t % 3 == 0),
        masks(lambda t: t < 16 or None),
        everyone,
        masks(lambda t: t < 4 or None),
    ]


def test_an_inactive_lane_may_be_read_if_nothing_comes_of_it(host, kernels):
    assert seen(host, kernels["partial_sum"], 1, 32, dtype="float32")[0][0] == 28


@pytest.mark.parametrize("way", range(3), ids=["sum", "max", "min"])
@pytest.mark.parametrize(
    ("threads", "why"), [(32, "took another branch or has returned"), (20, "is past the end of the block")]
)
def test_a_result_that_depends_on_an_inactive_lane_is_a_fault(host, kernels, way, threads, why):
    with pytest.raises(
        KernelFault, match=rf"(?s)inactive lane - .* lucky .*lane 4 reads lane 20, which {why}"
    ):
        seen(host, kernels["lucky"], 1, threads, np.int32(way), np.int32(20), dtype="float32")
    assert seen(host, kernels["lucky"], 1, 32, np.int32(way), np.int32(32), dtype="float32")[0][0] in (
        18,
        17,
        1,
    )


def test_without_the_race_check_an_inactive_lane_gives_nan(host):
    with closing(RocmDevice(host.info, check_races=False)) as lenient:
        (sums,) = seen(
            lenient, kernels_on(lenient)["lucky"], 1, 20, np.int32(0), np.int32(20), dtype="float32"
        )
    assert np.isnan(sums).tolist() == [4 <= t < 16 for t in range(20)]


def test_a_width_of_64_needs_a_wave_of_64(host, kernels):
    with pytest.raises(KernelFault, match="lane 0 reads lane 32, which is outside a wave of 32"):
        seen(host, kernels["too_wide"], 1, 64, dtype="float32")
    assert seen(host, kernels_on(host, 64)["too_wide"], 1, 64, dtype="float32") == [[1] * 64]


def test_a_mask_must_name_the_active_lanes(host, kernels):
    (got,) = seen(host, kernels["masked"], 1, 32, np.uint64(0xFFFF))
    assert got[:16] == [(t ^ 1) + 100 * 0xFFFF for t in range(16)]
    with pytest.raises(KernelFault, match=r"wrong mask - .* names the lanes 0xffffffff, but .* are 0xffff,"):
        seen(host, kernels["masked"], 1, 32, np.uint64(2**64 - 1))


def test_races_between_waves_and_overruns_are_still_found(host, kernels):
    assert seen(host, kernels["through_shared"], 1, 64, np.int32(1), dtype="float32")[0][:3] == [1, 0, 3]
    with pytest.raises(KernelFault, match="race - through_shared"):
        seen(host, kernels["through_shared"], 1, 64, np.int32(32), dtype="float32")
    with pytest.raises(KernelFault, match="overrun - 2 elements written past the end"):
        kernels["overrun"](host.empty(30, "float32"), grid=1, block=32)
    with pytest.raises(KernelFault, match=r"out-of-bounds index - .*float ?\[64\]"):
        seen(host, kernels["through_shared"], 1, 64, np.int32(64), dtype="float32")


def in_lanes(matrix, wave, place):
    """`place(row, column)` is an element's lane, and its position in that lane."""
    lanes = np.empty((wave, 256 // wave), matrix.dtype)
    lanes[place(*np.indices((16, 16)))] = matrix
    return lanes


@pytest.mark.parametrize("wave", FLAGS)
def test_each_matrix_instruction_has_the_layout_of_amds_calculator(host, wave):
    operand = {
        32: lambda i, k: (16 * (k // 4 % 2) + i, k // 8 * 4 + k % 4),
        64: lambda i, k: (k // 4 * 16 + i, k % 4),
    }
    result = {
        32: lambda i, j: (16 * (i // 8) + j, i % 8),
        64: lambda i, j: (32 * (i // 4 % 2) + 16 * (i // 8) + j, i % 4),
    }
    a, b, c = np.random.default_rng(0).integers(-40, 41, (3, 16, 16))
    for form, kernel in zip(FORMS, host.compile(MATRIX, FORMS, flags=matrix_flags(wave)), strict=True):
        out, narrow = (FORMATS[DTYPES[name]].dtype for name in form.split("_"))
        sides = [host.upload(in_lanes(side.astype(narrow), wave, operand[wave])) for side in (a, b.T)]
        sums = host.upload(in_lanes(c.astype(out), wave, result[wave]))
        kernel(*sides, sums, np.int32(wave), grid=1, block=wave)
        assert (host.download(sums) == in_lanes((a @ b + c).astype(out), wave, result[wave])).all(), form
        with pytest.raises(KernelFault, match="needs its whole wave, but lane 30 took another branch"):
            kernel(*sides, sums, np.int32(30), grid=1, block=wave)


def test_other_builtins_are_refused_by_name(host):
    lacking = [
        "wmma_f32_16x16x16_f16_w32",
        "wmma_f32_16x16x16_f16_w64_gfx12",
        "wmma_i32_16x16x16_iu8_w32_gfx12",
    ]
    names = [f"__builtin_amdgcn_{name}" for name in lacking]
    with pytest.raises(CompileError, match=f"does not have {', '.join(names)}. .* end in _w32_gfx12"):
        host.compile(
            f"__global__ void a() {{ {'(); '.join(names)}(); __builtin_amdgcn_wave_barrier(); }}", "a"
        )


def test_without_clang_only_a_source_that_uses_its_vectors_skips(host, monkeypatch):
    if "clang" in host.info.versions["C++"]:
        pytest.skip("the system's compiler is Clang")
    monkeypatch.setattr(host_module, "_clang", lambda: None)
    source = "typedef float four __attribute__((ext_vector_type(4)));\n__global__ void a(TYPE* x) { *x = 1; }"
    assert seen(host, host.compile(source, "a", flags="-DTYPE=float"), 1, 1, dtype="float32") == [[1]]
    with pytest.raises(DeviceUnavailable, match=r"uses ext_vector_type, .* needs clang\+\+ 15 or later"):
        host.compile(source, "a", flags="-DTYPE=four")


@pytest.mark.parametrize("wave", FLAGS)
def test_hiprtc_takes_the_same_sources(hip, wave):
    flags = [*matrix_flags(wave), "-DHIP_ENABLE_WARP_SYNC_BUILTINS"]
    both = KernelSource.of(SOURCE.read_text() + MATRIX, NAMES + FORMS, flags)
    assert len(compile_for_amd(both, "gfx1201").kernels) == len(NAMES + FORMS)
