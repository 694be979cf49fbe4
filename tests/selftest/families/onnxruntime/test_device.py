"""The ONNX Runtime family. The usual wheel has no accelerator, so `accelerator` is a test double of one."""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import ParityError, WeakCheckWarning, assert_bitwise
from pytest_hwparity.device import DeviceUnavailable, UnknownDevice
from pytest_hwparity.families import Families
from tests.onnxruntime.graphs import model_of

ort = pytest.importorskip("pytest_hwparity.families.onnxruntime.session").ort

X = np.float32([1, -2, 3])
CHAIN = "chain (float[3] x) => (float[3] y) { e = Exp(x) y = Neg(e) }"


def opened(name="", **options):
    families = Families()
    return families.load("onnxruntime")(families.find("onnxruntime", name), **options)


@pytest.fixture
def accelerator(monkeypatch):
    """Real sessions on the CPU, whose profiles credit CUDA with the operator types in `takes`."""

    class Relabelled(ort.InferenceSession):
        takes, loads = ("Exp", "Neg"), True

        def __init__(self, model, options, providers, **rest):
            Relabelled.asked = providers
            super().__init__(model, options, ["CPUExecutionProvider"], **rest)

        def get_providers(self):
            return ["CUDAExecutionProvider"] * self.loads + super().get_providers()

        def end_profiling(self):
            file = Path(super().end_profiling())
            events = json.loads(file.read_text())
            for event in events:
                if event["args"].get("op_name") in self.takes:
                    event["args"]["provider"] = "CUDAExecutionProvider"
            file.write_text(json.dumps(events))
            return file

    built = ["CUDAExecutionProvider", "AzureExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(ort, "get_available_providers", lambda: built)
    monkeypatch.setattr(ort, "InferenceSession", Relabelled)
    return Relabelled


def test_each_local_provider_that_loads_is_a_device(accelerator):
    assert [info.id for info in Families().discover("onnxruntime")] == ["onnxruntime:CPU", "onnxruntime:CUDA"]
    accelerator.loads = False
    assert [info.id for info in Families().discover("onnxruntime")] == ["onnxruntime:CPU"]
    with pytest.raises(DeviceUnavailable, match="did not load, and ONNX Runtime put the CPU in its place"):
        opened("CUDA")


@pytest.mark.parametrize("name", ["Azure", "azure", "AzureExecutionProvider", "Azure,key=value"])
def test_a_remote_provider_is_never_opened(accelerator, name):
    with pytest.raises(UnknownDevice, match="calls a remote service"):
        opened(name)
    assert not hasattr(accelerator, "asked")


def test_settings_reach_the_provider_and_the_session(accelerator):
    device = opened("cudaexecutionprovider, device_id=1, optimization=none")
    assert device.info.name == "CUDA,device_id=1,optimization=none"
    assert device.info.card == opened("CUDA,device_id=1").info.card != opened("CUDA").info.card
    options = device.compile(model_of(CHAIN), {"session.disable_prepacking": 1}).session.get_session_options()
    assert accelerator.asked == [("CUDAExecutionProvider", {"device_id": "1"})]
    assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("CUDAA", UnknownDevice, "choose from onnxruntime:CPU, onnxruntime:CUDA$"),
        ("Tensorrt", DeviceUnavailable, "has no Tensorrt"),
        ("CPU,threads=2", UnknownDevice, "has no option threads"),
        ("CPU,optimization=most", UnknownDevice, "none, basic, extended, all"),
        ("CPU,fast", UnknownDevice, "write KEY=VALUE"),
    ],
)
def test_a_wrong_name_is_explained(accelerator, name, error, message):
    with pytest.raises(error, match=message):
        opened(name)


def test_nodes_left_to_the_cpu_are_reported_unless_expected(accelerator):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        opened("CUDA").compile(model_of(CHAIN))(X)
        accelerator.takes = ("Exp",)
        opened("CUDA", on_cpu=["Neg"]).compile(model_of(CHAIN))(X)
    model = opened("CUDA").compile(model_of(CHAIN))
    with pytest.warns(WeakCheckWarning, match='left 1 Neg to the CPU, starting with "y"'):
        model(X)
    assert model.describe()["left_to_cpu"] == {"y": "Neg"}


def test_a_provider_that_runs_nothing_never_passes(accelerator):
    accelerator.takes = ()
    model = opened("CUDA", on_cpu=["Exp", "Neg"]).compile(model_of(CHAIN))
    for _ in range(2):
        with pytest.raises(DeviceUnavailable, match="ran no node: it left 1 Exp, 1 Neg to the CPU"):
            model(X)


def test_an_operator_that_is_left_to_the_cpu_is_unsupported(accelerator):
    accelerator.takes = ("Neg", "Mul")
    device = opened("CUDA")
    assert_bitwise(device.operator("negative", "float32", "float32")(X), -X)
    with pytest.raises(DeviceUnavailable, match="left 1 Abs to the CPU"):
        device.operator("abs", "float32", "float32")(X)
    with pytest.raises(DeviceUnavailable, match="left Add to the CPU"):
        device.operator("multiply_add", "float32", "float32")(X, X, X)


def test_formats_that_numpy_lacks_keep_their_type():
    cast = model_of("cast (bfloat16[?] x) => (float8e5m2[?] y) { y = Cast<to=19>(x) }")
    for x in (X.astype(ml_dtypes.bfloat16)[::-1], np.empty(0, ml_dtypes.bfloat16)):
        y = opened().compile(cast)(x)
        assert (y.dtype, y.tolist()) == (ml_dtypes.float8_e5m2, x.tolist())


def test_inputs_go_by_position_or_by_name_and_outputs_by_name():
    text = "two (float[3] a, float b) => (float[3] d, float n) { d = Sub(a, b) n = Neg(b) }"
    model, one = opened().compile(model_of(text)), np.array(1, np.float32)
    assert_bitwise(model(b=one, a=X.astype(">f4")), {"d": X - 1, "n": np.array(-1, np.float32)})
    with pytest.raises(TypeError, match="give each input once"):
        model(X, a=X)
    with pytest.raises(TypeError, match='"a" is int32, but the model takes float32'):
        model(X.astype(np.int32), one)


def test_a_lost_card_is_told_from_an_ordinary_error():
    fault_in = opened().fault_in
    assert fault_in(Exception("CUDA failure 700: an illegal memory access was encountered")) == "CRASH"
    assert fault_in(Exception("CUDA failure 702: the launch timed out and was terminated")) == "HANG"
    assert fault_in(Exception("CUDA failure 2: out of memory")) is None


def test_telemetry_is_off_before_the_runtime_is_imported():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
def stop(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        os._exit(0 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(stop)
import pytest_hwparity.families.onnxruntime.device
os._exit(2)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_check_layers_runs_on_the_device(tmp_path):
    for name, last in (("right", "Neg"), ("wrong", "Abs")):
        (tmp_path / f"{name}.onnx").write_bytes(model_of(CHAIN.replace("Neg", last)).SerializeToString())
    options = {"reference": tmp_path / "right.onnx", "inputs": {"x": X}}
    assert opened().check_layers(tmp_path / "right.onnx", **options)["passed"]
    with pytest.raises(ParityError) as caught:
        opened().check_layers(tmp_path / "wrong.onnx", **options)
    assert list(caught.value.blamed) == ["y"]
