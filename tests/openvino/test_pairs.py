"""One model in two configurations: thread counts, instruction sets, and accelerators against the CPU."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from pytest_hwparity import DeviceUnavailable, assert_ulp
from tests.openvino.graphs import GRAPHS, WEIGHTS, model_of, normal
from tests.openvino.networks import openvino

# oneDNN reads its limit once, so each instruction set needs a process of its own.
ON_THE_CPU = """
import sys, numpy
from pytest_hwparity.families.openvino.runtime import ov
model = ov.Core().compile_model(sys.argv[1], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
numpy.save(sys.argv[3], model(numpy.load(sys.argv[2]))[0])
print(*(op.get_rt_info()["primitiveType"].astype(str) for op in model.get_runtime_model().get_ops()))
"""


@pytest.fixture
def cpu(hw):
    if hw.info.name != "CPU":
        pytest.skip("these settings are those of the CPU plugin, in float32")
    return hw


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.shapes((33, 95), (200, 320), (4096, 512))
def test_the_thread_count_changes_no_bit(cpu, graph, shape):
    model = model_of(GRAPHS[graph][0], shape)
    one, all_ = (cpu.compile(model, {"INFERENCE_NUM_THREADS": count}) for count in (1, os.cpu_count()))
    if all_.compiled.get_property("INFERENCE_NUM_THREADS") == 1:
        pytest.skip("OpenVINO uses a single thread on this machine")
    cpu.check(all_, inputs=normal(shape), baseline=one)


@pytest.mark.parametrize("isa", ["AVX", "AVX2"])
def test_instruction_sets_agree_within_rounding(cpu, tmp_path, isa):
    shape = (1, 64, 9, 11)
    # With terms of one sign nothing cancels, and each addition of the sum costs half a step at most.
    kernel = np.abs(WEIGHTS[:64]).reshape(48, 64, 1, 1)
    model = model_of(
        lambda ops, x, _: ops.convolution(x, ops.constant(kernel), [1, 1], [0, 0], [0, 0], [1, 1]), shape
    )
    x = np.abs(*normal(shape)(cpu.rng()))
    files = [tmp_path / name for name in ("model.xml", "x.npy", "y.npy")]
    openvino().save_model(model, files[0], compress_to_fp16=False)
    np.save(files[1], x)
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": isa}
    kernels = subprocess.check_output([sys.executable, "-c", ON_THE_CPU, *files], env=environment, text=True)
    native = cpu.compile(model)
    ops = native.compiled.get_runtime_model().get_ops()
    if kernels.split() == [op.get_rt_info()["primitiveType"].astype(str) for op in ops]:
        pytest.skip(f"limiting this processor to {isa} changes no kernel")
    cpu.check(
        native,
        inputs=lambda rng: (x,),
        reference=lambda x: np.load(files[2]),
        accept=partial(assert_ulp, max_ulp=shape[1]),
    )


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("name", ["GPU", "NPU"])
def test_an_accelerator_against_the_cpu(hw, name, graph):
    family = type(hw.device)
    try:
        accelerator = family(family.find(name))
    except DeviceUnavailable as reason:  # --hw-require asks for the test's own device, not for this one
        pytest.skip(str(reason))
    report = accelerator.check_layers(model_of(GRAPHS[graph][0], (33, 95)), reference="CPU")
    assert report["tested"]["device"].startswith(name)
