"""What the host stand-in accepts of HIP's language, and the undefined behaviour that it names."""

import numpy as np
import pytest

from pytest_hwparity.families.rocm import KernelFault
from pytest_hwparity.families.rocm.compiling import KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_amd

SOURCE = """__global__ void staged(float* y) {
  __shared__ float held[32];
  held[threadIdx.x] = threadIdx.x;
  __syncthreads();
  y[threadIdx.x] = held[threadIdx.x];
}
__global__ void skipping(float* y, int waiting) {
  if (threadIdx.x >= 6) return;
  if (threadIdx.x < waiting) __syncthreads();
  __syncthreads();
  y[threadIdx.x] = 1;
}
__global__ void spelled(float* y) {
  HIP_DYNAMIC_SHARED(float, held)
  held[threadIdx.x] = __saturatef(0.5f * (blockIdx.x * blockDim.x + threadIdx.x) - 0.5f);
  y[blockIdx.x * blockDim.x + threadIdx.x] = held[threadIdx.x] * gridDim.x;
}
"""
NAMES = ["staged", "skipping", "spelled"]


@pytest.fixture
def kernels(host):
    return dict(zip(NAMES, host.compile(SOURCE, NAMES), strict=True))


def test_a_block_larger_than_its_shared_array(host, kernels):
    y = host.empty(33, "float32")
    with pytest.raises(KernelFault, match=r"index - line 3 of kernel.hip .*float ?\[32\].*, in staged"):
        kernels["staged"](y, grid=2, block=33)
    kernels["staged"](y, grid=1, block=32)
    assert host.download(y)[:32].tolist() == list(range(32))


def test_threads_may_return_before_a_barrier_but_not_wait_at_another(host, kernels):
    y = host.empty(6, "float32")
    with pytest.raises(KernelFault, match=r"divergent barrier - .* line 9 and .* line 10, in skipping"):
        kernels["skipping"](y, np.int32(3), grid=1, block=8)
    kernels["skipping"](y, np.int32(6), grid=1, block=8)
    assert host.download(y).tolist() == [1] * 6


def test_the_macro_for_dynamic_shared_memory_and_saturation(host, kernels):
    y = host.empty(6, "float32")
    kernels["spelled"](y, grid=2, block=3, shared=12)
    assert host.download(y).tolist() == [0, 0, 1, 2, 2, 2]


def test_hiprtc_takes_the_same_source(hip):
    assert len(compile_for_amd(KernelSource.of(SOURCE, NAMES), "gfx1201").kernels) == len(NAMES)
