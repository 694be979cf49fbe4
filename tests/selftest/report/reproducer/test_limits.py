"""A script has its own copy of each rule. It must give the package's verdict."""

import numpy as np
import pytest

from pytest_hwparity import within_rounding
from pytest_hwparity.checks.limits import FromReference
from pytest_hwparity.numerics.criteria import Bitwise, Close, CloseToPeak, Pcc, Psnr, Ulp
from pytest_hwparity.report.reproducer import script
from pytest_hwparity.report.reproducer.limits import limit_lines
from pytest_hwparity.report.reproducer.source import Finder, ScriptSource
from pytest_hwparity.tensors.formats import format_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def results_near(right, dtype, rng):
    """From perfect rounding to plainly wrong: noise, a gain, an offset, and one odd element."""
    fmt = format_of(dtype)
    yield right.astype(fmt.dtype)
    for size in (fmt.epsilon if fmt.inexact else 2.0**-8) * 2.0 ** np.arange(-3, 16):
        noise = rng.standard_normal(right.shape)
        for changed in (right * (1 + size * noise), right * (1 + size), right + size):
            yield np.asarray(changed).astype(fmt.dtype)
    for place in range(min(right.size, 5)):
        for odd in (0, -0.0, 1, np.nan, np.inf, -np.inf):
            changed = np.array(right.astype(fmt.dtype))
            changed.flat[place] = np.array(odd).astype(fmt.dtype)
            yield changed


def require_agreement(monkeypatch, criterion, expected, dtype):
    source, verdicts = ScriptSource(Finder(0)), set()
    results = list(
        results_near(expected.astype(np.result_type(expected, "float64")), dtype, np.random.default_rng(0))
    )
    lines = compile("\n".join(limit_lines(source, criterion, expected, results[-1], {})), "", "exec")
    monkeypatch.setattr(script, "stored", source.arrays.__getitem__)
    monkeypatch.setattr(np, "array2string", lambda *args, **options: "")
    for result in results:
        try:
            exec(lines, {**vars(script), "got": {"": script.to_host(result)}})
            passed = True
        except script.Verdict:
            passed = False
        assert passed == criterion.evaluate(result, expected).passed, (result, expected)
        verdicts.add(passed)
    assert verdicts == {True, False}


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float8_e4m3fn", "complex64", "int32"])
@pytest.mark.parametrize(
    "rule", [Bitwise(), Bitwise(True), Close(), CloseToPeak(1e-2), Ulp(2), Psnr(40, 3), Pcc(0.999)], ids=repr
)
def test_a_fixed_limit(monkeypatch, rule, dtype):
    expected = np.random.default_rng(1).standard_normal(24) * 20
    if not isinstance(rule, Psnr | Pcc) and dtype != "int32":
        expected[:4] = np.nan, -np.inf, 0, format_of(dtype).smallest_subnormal * 3
    require_agreement(monkeypatch, rule, expected.astype(format_of(dtype).dtype), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("limits", [FromReference(), within_rounding()], ids=["verify", "within_rounding"])
@pytest.mark.parametrize("reference", [lambda x: np.exp(x[:, 0]) * x[:, 1], lambda x: x[:, 1:].sum(-1)])
def test_limits_from_a_reference(monkeypatch, reference, limits, dtype):
    values = np.random.default_rng(2).standard_normal((200, 6))
    values[:4, 0] = np.nan, np.inf, -np.inf, 12
    expected, judge = limits.expect(lambda given: reference(given["x"]), {"x": values.astype(dtype)})
    require_agreement(monkeypatch, judge, np.asarray(expected), dtype)
