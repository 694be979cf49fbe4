"""Faults planted in the softmax and the WMMA matmul must fail `verify`."""

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import ParityError
from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.checks.verify.example import Example
from pytest_hwparity.checks.verify.search import Effort, run_verify
from pytest_hwparity.families.rocm import KernelFault
from pytest_hwparity.families.rocm.compiling import KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_amd
from pytest_hwparity.results import Observer
from tests.rocm.test_waves import MATMUL, SOFTMAX, matmul_on, matrices, softmax_on

ROWS = (np.random.default_rng(0).normal(size=(2, 256)).astype(ml_dtypes.bfloat16),)


def softmax(x):
    wide = x.astype(np.promote_types(x.dtype, "float32"))
    weights = np.exp(wide - wide.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)).astype(x.dtype)


def verify(host, kernel, reference, arguments):
    example, judge = Example(kernel, reference, arguments, None), Judge(Observer(), host.info.id)
    return run_verify(host, example, judge, Effort(0, 1, True, ""))


def failure(*arguments):
    with pytest.raises(ParityError) as raised:
        verify(*arguments)
    return raised.value


def planted(source, sound, faulty):
    text = source.read_text()
    assert text.count(sound) == 1
    return text.replace(sound, faulty)


def test_a_wave_of_64_is_assumed(host):
    source = planted(SOFTMAX, "distance = warpSize / 2", "distance = 32")
    assert failure(host, softmax_on(host, source), softmax, ROWS).axis == "example"
    verify(host, softmax_on(host, source, "-mwavefrontsize64"), softmax, ROWS)


def test_a_shuffle_under_a_divergent_branch(host):
    """Threads with no element skip the reduction, which only a short row shows."""
    source = planted(SOFTMAX, "  value = across_wave(", "  if (value != neutral) value = across_wave(")
    error = failure(host, softmax_on(host, source), softmax, ROWS)
    assert error.axis in ("values", "shapes")
    assert "inactive lane - the results of softmax depend on a shuffle" in str(error)
    assert "on line 10, lane" in str(error)


@pytest.mark.usefixtures("clang")
def test_gfx11s_output_layout(host):
    source = planted(MATMUL, "wave_top + 8 * upper + i,", "wave_top + 2 * i + upper,")
    assert failure(host, matmul_on(host, source), np.matmul, matrices()).axis == "example"


@pytest.mark.usefixtures("clang")
@pytest.mark.parametrize(
    ("sound", "faulty", "complaint"),
    [("if (row < rows && ", "if (", "overrun"), ("inside = start + k < depth", "inside = true", "nan")],
    ids=["store", "load"],
)
def test_an_unmasked_tail(host, sound, faulty, complaint):
    error = failure(host, matmul_on(host, planted(MATMUL, sound, faulty)), np.matmul, matrices())
    assert error.axis == "shapes"
    assert complaint in str(error).lower()


@pytest.mark.usefixtures("clang")
def test_a_missing_barrier_after_the_matrix_instruction(host):
    matmul = matmul_on(host, planted(MATMUL, "__syncthreads();  // consumed", ""))
    with pytest.raises(KernelFault, match="race - matmul"):
        matmul(*map(host.upload, matrices()))


@pytest.mark.parametrize("source", [SOFTMAX, MATMUL], ids=["softmax", "matmul"])
def test_hiprtc_builds_the_same_source_for_gfx1201(hip, source):
    (kernel,) = compile_for_amd(KernelSource.of(source, [source.stem]), "gfx1201").kernels
    assert kernel.max_threads == 128 and kernel.shared
