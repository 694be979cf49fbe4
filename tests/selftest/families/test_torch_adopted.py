"""--hw-adopt on `torch.testing.assert_close`."""

import json

import pytest

from tests.selftest.plugin.test_adopt import audit_of

torch = pytest.importorskip("torch")

SUITE = """
import pytest, torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

x = torch.randn(40, 64, generator=torch.Generator().manual_seed(0))

@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_defaults(dtype): assert_close(x.to(dtype, copy=True).requires_grad_(), x.to(dtype))
def test_zeros(): assert_close({"y": [x * 1e-7, None]}, {"y": [x * 1e-7, None]})
def test_gain(): assert_close(x.bfloat16(), x.bfloat16(), rtol=0.1, atol=0.1)
def test_numbers(): assert_close(1.0, 1 + 1e-9); assert_close(True, True); assert_close([], [])

def test_what_cannot_be_read():
    for odd in (x.to_sparse(), x.to("meta"), x.chalf()):
        assert_close(odd, odd)
    torch.func.grad(lambda y: (assert_close(y, y), y.sum())[1])(x)

def test_tensors_and_generator_are_untouched():
    y, state = x.clone(), torch.get_rng_state()
    assert_close(y, x)
    y.resize_(100, 100)
    assert torch.equal(state, torch.get_rng_state())

def test_modes_see_only_torchs_own_operators():
    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **kwargs or {})
    logs = []
    for function in (assert_close, assert_close.__wrapped__):
        logs.append(seen := [])
        with Log():
            function(x, x)
    assert logs[0] == logs[1] != []

def test_torn():
    y = x.bfloat16()
    y[32:] = 0
    assert_close({"y": y}, {"y": x.bfloat16()}, msg=lambda text: "mine")
def test_nan(): assert_close(x * torch.nan, x * torch.nan)
def test_dtype(): assert_close(x, x.double())
def test_transposed(): assert_close(x.T, x)
def test_misuse(): assert_close(x, x, rtol=1)
"""


def test_verdicts_diagnoses_and_audit(suite):
    import torch._dynamo  # noqa: F401  (a mode imports it, and it cannot be imported twice)

    suite.pytester.makepyfile(test_it=SUITE)
    result = suite.run("--hw-adopt", "--hw-report=out")
    result.assert_outcomes(passed=8, failed=5)
    result.stdout.fnmatch_lines(
        [
            "E   *AssertionError: mine",
            'output "y" differs from expected',
            "  likely cause: tail*",
            "  both sides are NaN there*",
            "the values agree within the tolerance*",
            "  likely cause: transposed*",
            "E   *ValueError: Both 'rtol' and 'atol'*",
        ]
    )
    assert "itself failed" not in result.stdout.str()
    assert {test: found[0] for test, found in audit_of(result).items()} == {
        "test_zeros": "zeros would also pass",
        "test_gain": "a 1% gain would also pass",
    }
    tests = {test["id"]: test for test in json.loads((suite.path / "out/report.json").read_text())["tests"]}
    assert tests["test_it.py::test_defaults[dtype1]"]["checks"][0]["metrics"]["actual_format"] == "bfloat16"


COMPILED = """
import numpy as np, torch

def test_a():
    graphs = []
    def backend(graph, inputs):
        graphs.append([node.target for node in graph.graph.nodes if node.op == "call_function"])
        return graph
    @torch.compile(backend=backend)
    def kernel(x):
        y = x.sin()
        torch.testing.assert_close(y, x.sin())
        np.testing.assert_allclose(y.numpy(), x.sin().numpy())
        return y.cos()
    kernel(torch.ones(3, 3))
    print("GRAPHS", [[str(getattr(target, "__name__", target)) for target in graph] for graph in graphs])
"""


@pytest.mark.slow("torch.compile takes seconds to start, in each of two processes")
def test_torch_compile_makes_the_same_graphs(pytester):
    pytester.makepyfile(COMPILED)
    results = [pytester.runpytest_subprocess("-s", *flags) for flags in ((), ("--hw-adopt",))]
    assert [result.parseoutcomes() for result in results] == [{"passed": 1}] * 2
    without, with_flag = ([line for line in result.outlines if "GRAPHS" in line] for result in results)
    assert without == with_flag != []


def test_numpys_assertions_read_tensors(suite):
    suite.write("""
        import numpy as np, torch
        def test_a(): np.testing.assert_allclose(torch.full((4,), 1e-4), torch.full((4,), 1e-4), atol=1e-2)
    """)
    result = suite.run("--hw-adopt")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*: zeros would also pass", "  1 Tensor call of assert_allclose*"])
