"""An ordinary Triton kernel, verified as its author would. `make run` runs it."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, out, columns, BLOCK: tl.constexpr):
    start = tl.program_id(0).to(tl.int64) * columns
    at = tl.arange(0, BLOCK)
    row = tl.load(x + start + at, at < columns, other=float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + start + at, powers / tl.sum(powers, 0), at < columns)


def softmax(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    rows, columns = x.shape
    softmax_rows[(rows,)](x, out, columns, triton.next_power_of_2(columns))
    return out


@pytest.mark.torch
def test_softmax(hw):
    hw.verify(softmax, lambda x: x.softmax(-1), (torch.randn(4, 64),))
