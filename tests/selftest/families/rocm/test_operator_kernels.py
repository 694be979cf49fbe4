"""The reductions, softmax and matmul of `hwparity ops`."""

import pytest

from pytest_hwparity.families.rocm import operators
from pytest_hwparity.families.rocm.compiling import KernelSource
from pytest_hwparity.families.rocm.rtc import compile_for_amd
from pytest_hwparity.operators.cases import select


def test_they_conform_on_the_stand_in(host):
    cases = select("sum mean prod max min softmax matmul", "float16 bfloat16")
    assert {str(case): case(host)["verdict"] for case in cases} == dict.fromkeys(map(str, cases), "conforms")


def test_a_wrong_layout_would_show(host, monkeypatch):
    source = operators.MATMUL.read_text().replace("Out(sums[i])", "Out(sums[i ^ 1])")
    monkeypatch.setattr(operators, "MATMUL", source)
    assert select("matmul", "float16")[0](host)["verdict"] == "deviates"


@pytest.mark.parametrize(("architecture", "offered"), [("gfx1201", 2), ("gfx942", 1), ("sm_90", 0)])
def test_each_is_offered_only_where_it_builds(host, architecture, offered):
    host.architecture = architecture
    found = [bool(host.operator(name, "float16", "float16")) for name in ("sum", "matmul")]
    assert found == [offered > 0, offered > 1]


def test_hiprtc_builds_them(hip):
    dtypes = ("float64", "float16", "bfloat16", "int8", "uint64")
    names = [name for dtype in dtypes for name in operators.row_kernels(dtype).values()]
    assert len(compile_for_amd(KernelSource.of(operators.ROWS, names), "gfx1201").kernels) == len(names)
    assert compile_for_amd(
        KernelSource.of(operators.MATMUL, ["matmul_float16", "matmul_bfloat16"]), "gfx1201"
    ).kernels
