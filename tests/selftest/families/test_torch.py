import numpy as np
import pytest

from pytest_hwparity import DeviceUnavailable, ParityError, UnknownDevice, mixed
from pytest_hwparity.checks.cases import Check
from pytest_hwparity.checks.engine import EAGER, HANG_PROTOCOL, run_check
from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.families import Families
from pytest_hwparity.families.torch import tensor_type
from tests.selftest.checks.test_protocol import Log, double, one

torch = pytest.importorskip("torch")


def run(kernel, reference=double, inputs=one, stages=HANG_PROTOCOL, **arguments):
    family, log = Families().load("torch"), Log()
    check = Check(kernel, inputs, reference, **arguments)
    run_check(family(family.find("cpu")), check, 0, Judge(log, ""), stages=stages)
    return log.stages


def through_a_pointer(x):
    result = torch.zeros_like(x)
    np.multiply(x.numpy(), 2, out=result.numpy())
    return result


def through_a_view(x):
    result = x.clone()
    result.numpy()[...] *= 2
    return result


def like_an_extension(x):
    """Native code reaches a tensor's memory without torch's knowing."""
    result = torch.empty_like(x)
    with torch._C.DisableTorchFunction():
        np.multiply(x.numpy(), 2, out=result.numpy())
    return result


def row_by_row(x):
    result = torch.empty_like(x)
    for target, row in zip(result, x, strict=True):
        target.copy_(row * 2)
    return result


def in_inference_mode(x):
    with torch.inference_mode():
        return x * 2


def as_a_gradient(x):
    x = x.detach().requires_grad_()
    with torch.profiler.record_function("backward"):
        return torch.autograd.grad((x * x).sum(), x)[0]


def with_a_changed_literal(x):
    return x * torch.tensor([1.0]).add_(1)


def reading_a_literal_that_holds_an_input(x):
    cell = torch.tensor([[1.0]])
    cell[0].copy_(x[1, 1])
    return x * 2 + 0 * cell.item() * x


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "kernel",
    [
        double,
        as_a_gradient,
        with_a_changed_literal,
        lambda x: x * (torch.tensor(1.0) + 1).item(),
        lambda x: torch.cat([part * 2 for part in x.split(3)]),
        row_by_row,
        in_inference_mode,
        lambda x: torch.mul(x, 2, out=torch.empty_like(x)),
        lambda x: x * torch.full((8,), 2.0, requires_grad=True),
        lambda x: x * 2 if x.data_ptr() % 4 == 0 else x + x,
    ],
)
def test_right_kernels_are_replayed(kernel):
    assert run(kernel)["replay-2"] == "passed"


def test_views_and_in_place_results_are_replayed():
    assert run(lambda x: x.mul_(2), inplace=True)["replay-2"] == "passed"
    stages = run(lambda x: (x[:1] * 2).expand(8, 8), reference=lambda x: np.tile(x[:1] * 2, (8, 1)))
    assert stages["replay-2"] == "passed"


@pytest.mark.parametrize("read", [lambda x: x.tolist()[1][1], lambda x: float(x.numpy()[1, 1])])
@pytest.mark.parametrize("inputs", [one, lambda rng: one(np.random.default_rng(3))], ids=["drawn", "fixed"])
def test_a_value_baked_in_at_capture_is_caught(read, inputs):
    with pytest.raises(ParityError, match="stage replay-1"):
        run(lambda x: x * read(x), reference=lambda x: x * x[1, 1], inputs=inputs)


def test_a_result_cached_by_python_is_an_empty_recording():
    results = []

    def kernel(x):
        if len(results) < 2:
            results.append(x * 2)
        return results[-1]

    with pytest.raises(ParityError, match="the recording is empty"):
        run(kernel)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda x: torch.from_numpy(x.numpy() * 2), "outside torch"),
        (lambda x: torch.from_numpy(x.numpy().copy()) + x, "outside torch"),
        (through_a_pointer, "outside torch"),
        (through_a_view, "outside torch"),
        (like_an_extension, "outside torch"),
        (lambda x: x.numpy() * 2, "it cannot be recorded"),
        (lambda x: x * 2 if x.isfinite().all() else x, "as .item() does"),
        (torch.inference_mode()(lambda x: x * 2 if x.isfinite().all() else x), "as .item() does"),
        (reading_a_literal_that_holds_an_input, "as .item() does"),
        (lambda x: (x.as_subclass(Tagged) * 2).as_subclass(torch.Tensor), "subclass"),
    ],
)
def test_what_cannot_be_recorded_is_not_traced_and_not_wrong(kernel, reason):
    stages = run(kernel)
    assert stages["eager-2"] == "passed"
    assert reason in stages["replay-2"]


@pytest.mark.slow("imports torch's compiler")
def test_what_uses_the_compiler_is_not_traced_and_stays_compiled():
    runs = []

    def counting(graph, inputs):
        return lambda *tensors: runs.append(1) or graph(*tensors)

    compiled = torch.compile(lambda x: x * 2, backend=counting)
    for kernel in (compiled, lambda x: torch.cond(x.isfinite().all(), double, torch.neg, (x,))):
        assert "it cannot be recorded" in run(kernel)["capture"]
    runs.clear()
    compiled(torch.ones(3))
    assert runs


def test_a_verdict_does_not_wait_for_the_compiler_to_be_imported(suite):
    suite.write("""
        import sys, torch
        @pytest.mark.torch
        def test_it(hw):
            hw.check(double, inputs=one, reference=double)
            assert "sympy" not in sys.modules
            hw.verify(double, double, (torch.ones(4),), without=["values", "shapes"])
            assert "torch._dynamo" not in sys.modules
    """)
    suite.spawn("--hw-isolate=off", "--hw-device=torch:cpu").assert_outcomes(passed=1)


def test_the_kernels_own_error_at_capture_is_a_failure():
    pool = [torch.empty(8, 8) for _ in range(2)]
    with pytest.raises(IndexError):
        run(lambda x: torch.mul(x, 2, out=pool.pop()))


def test_the_identity_is_not_traced():
    assert "nothing to record" in run(lambda x: x.contiguous(), reference=lambda x: x)["capture"]


class TestWhereTheDeviceCanCompare:
    """The path of a GPU, on CPU tensors."""

    @pytest.fixture(autouse=True)
    def downloads(self, monkeypatch):
        family, seen = Families().load("torch"), []
        download = family.download
        monkeypatch.setattr(tensor_type, "DEVICE_TYPES", {"cpu"})
        monkeypatch.setattr(family, "download", lambda self, x: seen.append(x) or download(self, x))
        return seen

    def test_only_the_first_result_of_the_eager_calls_is_downloaded(self, downloads):
        assert run(double, None, baseline=lambda x: x + x, stages=EAGER)["eager-2"] == "passed"
        assert len(downloads) == 1

    def test_a_trace_is_replayed(self):
        assert run(double, None, baseline=lambda x: x + x)["replay-2"] == "passed"

    def test_a_result_with_other_bits_is_downloaded_and_judged(self):
        with pytest.raises(ParityError, match="differs from the baseline at stage eager-1"):
            run(double, None, baseline=lambda x: x * 3)
        factors = iter([2, 3])
        with pytest.raises(ParityError, match="differs from its own first call"):
            run(lambda x: x * next(factors))

    def test_a_changed_input_is_caught(self):
        with pytest.raises(ParityError, match=r'changed input "0"(.|\n)*elements differ'):
            run(lambda x: x.mul_(2))

    def test_an_earlier_result_is_not_taken_for_this_one(self):
        with pytest.raises(ParityError, match="stage replay-1"):
            run(lambda x: x * x.tolist()[1][1], None, baseline=lambda x: x * x[1, 1])
        first = []
        with pytest.raises(ParityError, match="differs from its own first call"):
            run(lambda x: first.append(x * 2) or first[0])


def test_a_format_that_torch_lacks_is_refused():
    with pytest.raises(TypeError, match="torch has no float4_e2m1fn tensors"):
        run(double, inputs=lambda rng: (mixed(rng, (2, 2), "float4_e2m1fn"),))


def test_an_absent_gpu_is_told_from_a_misspelt_device():
    with pytest.raises(DeviceUnavailable, match="no torch:cuda:99"):
        Families().find("torch", "cuda:99")
    with pytest.raises(UnknownDevice, match=r"choose from .*torch:cpu"):
        Families().find("torch", "cdua:0")
