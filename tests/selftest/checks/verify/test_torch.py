"""Gradients, modules and traces."""

import pytest

from pytest_hwparity import verify
from tests.selftest.checks.verify.helpers import failure, only

torch = pytest.importorskip("torch")


def normal(*shape, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(dtype).requires_grad_()


def product(backward):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, upstream):
            return backward(ctx, upstream, *ctx.saved_tensors)

    return Product.apply


def reference(x, w):
    return x * w


def as_if_dense(tensor):
    fits = tensor.untyped_storage().nbytes() >= tensor.numel() * tensor.element_size()
    return tensor.as_strided(tensor.shape, (tensor.shape[1], 1)) if fits else tensor


ARGUMENTS = normal(8, 32), normal(32)


def test_a_fused_softmax_need_not_differentiate_its_maximum():
    def written_out(x):
        powers = (x - x.amax(-1, keepdim=True)).exp()
        return powers / powers.sum(-1, keepdim=True)

    x = normal(8192, 2)
    verify(lambda x: x.softmax(-1), written_out, (x,), **only("gradients"))
    halved = failure(lambda x: x.half().float().softmax(-1), written_out, (x,), **only("gradients"))
    assert "beyond rounding" in str(halved)


class SharedWorkspace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        SharedWorkspace.saved = x.exp()
        return x.exp()

    @staticmethod
    def backward(ctx, grad):
        return grad * SharedWorkspace.saved


def test_a_backward_pass_may_not_read_what_a_later_call_overwrites():
    error = failure(SharedWorkspace.apply, torch.exp, (normal(4, 8),), **only("gradients"))
    assert "another forward pass runs before the backward pass" in str(error)


def test_a_right_backward_passes_every_stage():
    right = product(lambda ctx, g, x, w: (g * w, (g * x).sum(0)))
    assert verify(right, reference, ARGUMENTS, smallest=True).axes["gradients"]["tried"] >= 3
    assert all(tensor.grad is None for tensor in ARGUMENTS)


@pytest.mark.parametrize(
    ("backward", "axis", "words"),
    [
        (lambda ctx, g, x, w: (g * w, x.sum(0)), "gradients", "the gradient of w is wrong"),
        (lambda ctx, g, x, w: (g * w, None), "gradients", "gives no gradient of w"),
        (
            lambda ctx, g, x, w: (as_if_dense(g) * w, (g * x).sum(0)),
            "gradients",
            "when the upstream gradient is ",
        ),
        (
            lambda ctx, g, x, w: (g * w, (g * x).sum(0) * ctx.needs_input_grad[0]),
            "gradients",
            "when only w requires a gradient",
        ),
        (
            lambda ctx, g, x, w: (g * w, (g * as_if_dense(x)).sum(0)),
            "layouts",
            "the gradient of w is wrong when x ",
        ),
    ],
)
def test_a_wrong_backward_fails(backward, axis, words):
    error = failure(product(backward), reference, ARGUMENTS, **only("gradients", "layouts"))
    assert error.axis == axis
    assert words in str(error)
    verify(product(backward), reference, ARGUMENTS, **only("layouts"))


def test_the_reference_gets_the_examples_kind_and_format_and_the_kernel_the_devices():
    seen = set()

    def double(x):
        seen.add((type(x).__module__, str(x.dtype)))
        return x + x

    axes = verify(double, double, (normal(4, 4, dtype=torch.bfloat16),), device="cpu", smallest=True).axes
    assert (axes["values"]["tried"], axes["gradients"]["not_run"]) == (
        3,
        ["the device's tensors have no gradients"],
    )
    floats = {(library, dtype) for library, dtype in seen if "float" in dtype}
    assert floats == {("torch", "torch.bfloat16"), ("numpy", "bfloat16")}


def test_a_gradient_that_autograd_knows_to_be_zero_can_be_read():
    assert verify(torch.sgn, torch.sgn, ARGUMENTS[:1], **only("gradients")).axes["gradients"]["tried"]


def test_a_torch_kernel_on_the_numpy_device_is_told_its_marker():
    assert "@pytest.mark.torch" in str(failure(torch.relu, torch.relu, ARGUMENTS[:1], device="cpu", **only()))


def test_uninitialised_memory_is_poisoned_in_the_backward_pass_too():
    def backward(ctx, g, x, w):
        total = torch.empty_like(w)
        if total.untyped_storage().nbytes() == w.numel() * 4:  # as new pages are
            total.zero_()
        return g * w, total.add_((g * x).sum(0))

    assert failure(product(backward), reference, ARGUMENTS, **only("gradients", "memory")).axis == "memory"


class Norm(torch.nn.Module):
    def __init__(self, names=("weight", "bias"), uses_weight=True):
        super().__init__()
        self.names, self.uses_weight = names, uses_weight
        for name, start in zip(names, (1.0, 0.0), strict=True):
            self.register_parameter(name, torch.nn.Parameter(torch.full((32,), start)))

    def forward(self, x):
        weight, bias = (getattr(self, name) for name in self.names)
        return torch.nn.functional.layer_norm(x, (32,), weight if self.uses_weight else None, bias)


@pytest.mark.parametrize("names", [("weight", "bias"), ("gain", "shift")])
def test_a_module_that_ignores_its_weights_fails(names):
    x, stock = normal(8, 32).detach(), torch.nn.LayerNorm(32)
    assert (
        verify(Norm(names), stock, (x,), **only("parameters", "gradients")).axes["parameters"]["tried"] == 2
    )
    assert failure(Norm(names, uses_weight=False), stock, (x,), **only("parameters")).axis == "parameters"
    assert stock.weight.eq(1).all()


def test_two_modules_are_given_the_same_parameters_and_keep_their_own_state():
    ours, theirs = (torch.nn.Sequential(torch.nn.Linear(32, 4), torch.nn.BatchNorm1d(4)) for _ in range(2))
    verify(ours, theirs, ARGUMENTS[:1], **only("gradients", "parameters"))
    assert not ours[1].running_mean.any()
    ours[1].momentum = 0.2
    assert "running_" in str(failure(ours, theirs, ARGUMENTS[:1], **only()))


def test_a_module_may_give_no_gradients_but_not_only_some():
    class Detached(torch.nn.Linear):
        def forward(self, x):
            return x @ (self.weight.detach() if self.inference else self.weight).T + self.bias.detach()

    x, ours, stock = normal(8, 32).detach(), Detached(32, 4), torch.nn.Linear(32, 4)
    ours.inference = True
    assert "no gradients" in verify(ours, stock, (x,), **only("gradients")).axes["gradients"]["declined"][0]
    ours.inference = False
    assert "gives no gradient of parameter bias" in str(failure(ours, stock, (x,), **only("gradients")))


def test_parameters_that_do_not_pair_up_are_shown_as_not_run():
    axes = verify(Norm(), torch.nn.LayerNorm(32, bias=False), (normal(8, 32),), **only("parameters")).axes
    assert "do not pair up" in axes["parameters"]["not_run"][0]


def test_a_value_baked_into_the_trace_fails_and_a_kernel_that_cannot_be_traced_does_not():
    x, options = normal(4, 4).detach(), {**only(), "trace": True}
    verify(lambda x: x * x.max().item(), lambda x: x * x.max(), (x,), **options)
    error = failure(lambda x: x * x.max().tolist(), lambda x: x * x.max(), (x,), **options)
    assert error.stage == "replay-1"


def test_a_compiled_kernel_is_never_replaced_by_its_plain_function():
    def wrong_if_guarded(graph, inputs):
        return lambda x: [graph(x)[0] + (x.untyped_storage().nbytes() > x.numel() * 4)]

    def fresh():
        torch._dynamo.reset()
        return torch.compile(lambda x: x * 2, backend=wrong_if_guarded, dynamic=False)

    x = normal(40, 8).detach()
    declined = verify(fresh(), lambda x: x * 2, (x,), sizes={8: 8}, **only("shapes")).axes["shapes"][
        "declined"
    ]
    assert "RecompileLimit" in declined[0]
    assert failure(fresh(), lambda x: x * 2, (x,), **only("memory")).axis == "memory"
