import numpy as np
import pytest

from pytest_hwparity import ParityError, assert_close, check_device, mixed, verify, within_rounding

jax = pytest.importorskip("jax")
jnp = jax.numpy

from pytest_hwparity.families.jax.shadows import evaluate  # noqa: E402
from tests.jax import kernels  # noqa: E402
from tests.jax.kernels import bare_softmax, by_rows, normal, reference_softmax, softmax_of_block  # noqa: E402

# Each shape costs a compilation, so most tests keep to the example's.
ONLY_THE_EXAMPLE = ["shapes", "values", "scalars", "layouts", "memory"]


def test_contract(hw):
    check_device(hw, double=lambda x: x * 2, formats=["float32", "bfloat16", "float16", "int32"])


def test_a_bare_pallas_call_passes_without_gradients_and_is_labelled(hw):
    found = hw.verify(bare_softmax, reference_softmax, (normal(16, 48),))
    assert found.axes["shapes"]["tried"] >= 4
    assert "jax.vjp raises" in found.axes["gradients"]["not_run"][0]
    assert ("Pallas in interpret mode" in found.ran_on) == (hw.info.name == "cpu")


@pytest.mark.parametrize(
    "body",
    [
        lambda x: softmax_of_block(x.astype("float16").astype("float32")),
        lambda x: softmax_of_block(x) * 1.001,
    ],
    ids=["hidden float16", "gain"],
)
def test_a_small_error_is_caught(hw, body):
    with pytest.raises(ParityError, match="the result is wrong on the example"):
        hw.verify(lambda x: by_rows(body, x), reference_softmax, (normal(16, 48),), without=ONLY_THE_EXAMPLE)


def test_a_wrong_custom_vjp_is_caught(hw):
    kernel = kernels.softmax_with(lambda y, dy: y * dy)
    with pytest.raises(ParityError, match="the gradient of x is wrong"):
        hw.verify(jax.jit(kernel), reference_softmax, (normal(16, 48),), without=ONLY_THE_EXAMPLE)


def test_a_grid_that_drops_the_last_rows_is_caught(hw):
    def kernel(x):
        return by_rows(softmax_of_block, x, blocks=lambda rows, block: rows // block)

    with pytest.raises(ParityError) as caught:
        hw.verify(kernel, reference_softmax, (normal(16, 48),), without=["gradients"], sizes={48: 48})
    assert caught.value.axis == "shapes"


# Not strict, since how far it overshoots depends on the processor's own exp and sums.
KNOWN_FALSE_ALARM = pytest.mark.xfail(raises=ParityError, reason="a false alarm, listed in docs/limits.md")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("attention", "bfloat16"),
        pytest.param("attention", "float32", marks=KNOWN_FALSE_ALARM),
        ("matmul", "bfloat16"),
        ("matmul", "float32"),
        ("softmax", "bfloat16"),
        ("layer norm", "float32"),
    ],
)
def test_an_honest_kernel_passes_with_its_gradients(hw, name, dtype):
    kernel, reference, example = kernels.honest(name, dtype)
    found = hw.verify(jax.jit(kernel), reference, example, without=["shapes", "scalars", "layouts", "memory"])
    assert found.axes["gradients"]["tried"] and found.axes["values"]["tried"] > 10
    assert not found.axes["example"]["not_run"]


def test_a_fused_softmax_need_not_differentiate_its_maximum(hw):
    def written_out(x):
        powers = jax.numpy.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    without = [axis for axis in ONLY_THE_EXAMPLE if axis != "gradients"]
    assert hw.verify(jax.nn.softmax, written_out, (normal(8192, 2),), without=without).axes["gradients"][
        "tried"
    ]


def test_a_kernel_may_donate_its_input(hw):
    x, double = normal(4, 8), jax.jit(lambda x: x * 2, donate_argnums=0)
    hw.check(double, inputs=lambda rng: (mixed(rng, (4, 8)),), reference=lambda x: x * 2)
    assert verify(double, lambda x: x + x, (x,), without=ONLY_THE_EXAMPLE).ran_on.startswith("jax:")
    assert not x.is_deleted()


def test_a_value_that_jit_freezes_fails_the_replay(hw):
    def kernel(x):
        return x * (3 if isinstance(x, jax.core.Tracer) else 2)

    with pytest.raises(ParityError, match="replay-1"):
        hw.check(kernel, inputs=lambda rng: (mixed(rng, (4, 8)),), reference=lambda x: x * 2)


def test_flushed_subnormals_are_no_failure(hw):
    values = np.array([1e-40, -2e-38, 1], np.float32)
    hw.check(lambda x: x * 0.5, inputs=lambda rng: (values,), reference=lambda x: x / 2, trace=False)


def test_a_jnp_reference_keeps_float64_for_within_rounding(hw):
    hw.check(
        jnp.tanh,
        inputs=lambda rng: (rng.standard_normal(32, np.float32),),
        reference=jnp.tanh,
        accept=within_rounding(),
    )


def test_64_bits_are_not_narrowed_in_silence(hw):
    with pytest.raises(TypeError, match="enable_x64"):
        hw.check(jnp.negative, inputs=lambda rng: (rng.random(4),), reference=np.negative)


def test_a_reference_gives_in_numpy_what_it_gives_in_xla():
    def reference(given):
        x = given["x"]
        carry, rows = jax.lax.scan(lambda sum, row: (sum * 0.5 + row,) * 2, x[0], x, reverse=True)
        return {
            "scan": rows + carry,
            "moved": jnp.concatenate(jnp.split(x.T[::-1, 1::2], 2)[::-1], 1).reshape(-1).cumsum(),
            "product": jnp.einsum("abc,cbd->dba", x.reshape(2, 2, 6), x.reshape(6, 2, 2)),
            "picked": jax.grad(lambda x: jax.nn.gelu(x[x.argmax(0)]).sum())(x),
            "masked": jnp.tril(jax.nn.silu(x)).clip(-0.1, 1) + (x * 3).astype("int32") // 2,
        }

    given = {"x": normal(4, 6)}
    found = evaluate(reference, given)
    assert all(isinstance(array, np.ndarray) for array in found.values())
    assert_close(dict(found), jax.jit(reference)(given), rtol=1e-5, atol=1e-5)
