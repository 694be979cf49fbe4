"""Scripts in torch, Triton and JAX, run where this package is not installed."""

from importlib.util import find_spec

import pytest

WRONG = "elements are wrong"

TORCH = '''
import torch

def product(x, w): return x * w
class Product(torch.autograd.Function):
    """Its backward pass takes the upstream gradient for contiguous."""
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w
    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        if not MENDED and 0 not in g.stride():
            g = g.as_strided(g.shape, torch.empty(g.shape).stride())
        return g * w, (g.float() * x).sum(0).to(w.dtype)
def no_gradient(x, w): return x * (w if MENDED else w.detach())
def ignores_strides(x, w): return (x if MENDED else x.as_strided(x.shape, torch.empty(x.shape).stride())) * w
def wraps(x, w): return x * w * (1 if MENDED or x.stride(0) < 2**28 else 0)
def accumulates(x, w):
    result = torch.empty_like(x)
    return (result.zero_() if MENDED else result).add_(x * w)
def in_half(x, w): return x * w if MENDED else (x.half() * w.half()).float()
def to_fp8(x): return (x.float() * (2 if MENDED else 3)).to(x.dtype)

seen = []
def bakes(x):
    seen.append(x.detach().numpy().max())
    return x * 2 + x.max() * 0 if MENDED else x * 2 + x.max() - x.max() * 0 - float(seen[-1])

class Affine(torch.nn.Linear):
    def forward(self, x): return torch.nn.functional.linear(x, self.weight, self.bias if MENDED else None)
'''

TORCH_TESTS = """
pytestmark = pytest.mark.torch
AXES = {"values", "shapes", "layouts", "scalars", "memory", "gradients", "parameters"}

def example(dtype=torch.float32, grad=False):
    return tuple(torch.randn(shape, dtype=dtype).requires_grad_(grad) for shape in ((4, 8), (8,)))

@pytest.mark.parametrize("kernel, axis", [
    (ignores_strides, "layouts"), (wraps, "layouts"), (accumulates, "memory"), (in_half, ""),
])
def test_verify(hw, kernel, axis): hw.verify(kernel, product, example(), without=AXES - {axis})
@pytest.mark.parametrize("kernel", [Product.apply, no_gradient], ids=["upstream", "missing"])
def test_gradient(hw, kernel):
    hw.verify(kernel, product, example(torch.bfloat16, True), without=AXES - {"gradients"})
def test_module(hw): hw.verify(Affine(8, 3), torch.nn.Linear(8, 3), (torch.randn(4, 8),), without=AXES)
def test_fp8(hw): hw.check(to_fp8, inputs=lambda rng: np.ones(4, "float8_e4m3fn"), reference=double)
def test_trace(hw):
    hw.check(bakes, inputs=lambda rng: rng.integers(99, size=8).astype("float32"), reference=double)
"""


@pytest.mark.slow("runs nine scripts in torch, twice each")
def test_torch(project):
    pytest.importorskip("torch")
    project.write(TORCH, TORCH_TESTS)
    project.suite.spawn("--hw-report=out", "--hw-device=torch:cpu", "--hw-isolate=off", "--tb=line")
    expected = {
        "test_verify[ignores_strides-layouts]": WRONG,
        "test_verify[wraps-layouts]": WRONG,
        "test_verify[accumulates-memory]": "FAULT",
        "test_verify[in_half-]": WRONG,
        "test_gradient[upstream]": "gradient of x: bfloat16",
        "test_gradient[missing]": "'gradient of w'",
        "test_module": WRONG,
        "test_fp8": "got 3.0, expected 2.0",
        "test_trace": WRONG,
    }
    project.require_verdicts(expected, "torch")
    assert project.failures()["test_trace"]["stage"] == "replay-1"


TRITON = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def _double(x, out, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, other=0.0) * (3 if FAULT == "config" and BLOCK == 32 else 2)
    if FAULT == "no other":
        values += 0 * tl.sum(tl.load(x + at, at < n))
    tl.store(out + at, values, at < (n + 1 if FAULT == "overrun" else n))

def launch(x, fault):
    x = x.contiguous()
    out = torch.empty_like(x)
    _double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x), "" if MENDED else fault)
    return out
"""


@pytest.mark.slow("imports Triton in seven processes")
def test_triton(project, monkeypatch):
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    project.write(
        TRITON,
        "@pytest.mark.torch\n"
        "@pytest.mark.parametrize('fault', ['config', 'overrun', 'no other'])\n"
        "def test_a(hw, fault):\n"
        "    hw.verify(launch, lambda x, _: x * 2, (torch.randn(40), fault), without=['values', 'shapes'])",
    )
    project.suite.spawn("--hw-report=out", "--hw-device=torch:cpu", "--hw-isolate=off", "--tb=line")
    config, overrun, poisoned = project.run(project.scripts(), "torch").values()
    assert (config.status, config.mended_status) == (1, 0), config
    assert (overrun.status, overrun.mended_status) == (1, 2) and "wrote outside" in overrun.output, overrun
    assert poisoned.status == 2, poisoned


JAX = """
import itertools, jax, jax.numpy as jnp

def sine(x, by): return jnp.sin(x) * by
@jax.custom_vjp
def _sine(x): return jnp.sin(x)
_sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * (jnp.cos(x) if MENDED else 1),))
def wrong_gradient(x, by): return _sine(x) * by
@jax.jit
def drops_tail(x, by): return sine(x, by) * (1 if MENDED or x.shape[-1] % 2 == 0 else 0)
def off(x): return x * (2 if MENDED else 3)
def only_eager(x): return x * (3 if isinstance(x, jax.core.Tracer) and not MENDED else 2)
"""

JAX_TESTS = """
pytestmark = pytest.mark.jax
x = np.linspace(-2, 2, 16, dtype="float32").reshape(2, 8)

def test_gradient(hw):
    hw.verify(wrong_gradient, sine, (jnp.asarray(x, "bfloat16"), 2.0), without=["values", "shapes"])
def test_shape(hw):
    hw.verify(drops_tail, sine, (jnp.asarray(x), 2.0), without=["values", "scalars", "gradients"])
def test_fp8(hw): hw.check(off, inputs=lambda rng: np.ones(4, "float8_e5m2"), reference=double)
def test_trace(hw): hw.check(only_eager, inputs=one, reference=double)
def test_float64(hw):
    with jax.enable_x64():
        hw.check(off, inputs=lambda rng: rng.random(4), reference=double)
"""


@pytest.mark.slow("JAX compiles in eleven processes")
def test_jax(project):
    if not find_spec("jax"):
        pytest.skip("JAX is not installed")
    project.write(JAX, JAX_TESTS)
    project.suite.spawn("--hw-report=out", "--hw-device=jax:cpu", "--hw-isolate=off", "--tb=line")
    expected = dict.fromkeys(["test_shape", "test_fp8", "test_trace"], WRONG)
    project.require_verdicts(expected | {"test_gradient": "gradient of x", "test_float64": "float64"}, "jax")
