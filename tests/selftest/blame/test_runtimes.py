"""What blame does alike on each runtime that reads ONNX."""

import json
import shlex
import tracemalloc

import numpy as np
import pytest

from pytest_hwparity import ParityError
from pytest_hwparity.cli import main
from pytest_hwparity.families import Families

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

X = np.random.default_rng(0).standard_normal((8, 32), np.float32)
MLP = """
    ["/block/scale/Mul"] scaled = Mul(x, gain)
    ["/block/act/Sigmoid"] gate = Sigmoid(scaled)
    ["/block/act/Mul"] gated = Mul(scaled, gate)
    ["/head/Sin"] wave = Sin(gated)
    ["/head/Neg"] y = Neg(wave)"""


@pytest.fixture(scope="module", params=["onnxruntime", "openvino"])
def device(request):
    if request.param == "openvino":
        pytest.importorskip("pytest_hwparity.families.openvino.runtime")
    family = Families().load(request.param)
    return family(family.find("CPU"))


@pytest.fixture
def write(tmp_path):
    def write(name, body=MLP, ends="(float[8, 32] x) => (float[8, 32] y)", **constants):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> m {ends} {{ {body} }}')
        for key, value in constants.items():
            array = np.float32(value) if isinstance(value, int | float) else value
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), key))
        onnx.save(model, tmp_path / f"{name}.onnx")
        return tmp_path / f"{name}.onnx"

    return write


@pytest.fixture
def blame(device):
    def blame(model, reference, **options):
        with pytest.raises(ParityError) as caught:
            device.check_layers(model, reference=reference, **options)
        return caught.value.report

    return blame


@pytest.mark.parametrize("memory", [1024, 0])
def test_the_guilty_layer_alone_is_blamed(device, blame, write, memory):
    good = write("good", gain=2)
    report = blame(write("bad", gain=2.02), f"onnxruntime:{good}", memory=memory)
    assert (report["blamed"], len(report["layers"])) == (["/block/scale/Mul"], 5)
    assert report["layers"][0]["explanations"][0]["id"] == "scale"
    assert device.check_layers(good, reference="onnxruntime", memory=memory)["passed"]


def test_a_fault_that_the_outputs_do_not_show_is_blamed(blame, write):
    body = "[slight] a = Mul(x, gain)  b = Mul(a, tiny)  y = Add(x, b)"
    report = blame(*(write(f"m{gain}", body, gain=gain, tiny=1e-6) for gain in (3, 2)))
    assert (report["blamed"], report["outputs"][0]["passed"]) == (["slight"], True)


def test_a_scale_that_is_folded_in_elsewhere_is_no_fault(device, blame, write):
    body = "[before] a = Mul(x, up)  b = Relu(a)  [after] c = Mul(b, down)  y = Add(c, bias)"
    reference = write("good", body, up=4, down=0.25, bias=1)
    report = device.check_layers(write("folded", body, up=2, down=0.5, bias=1), reference=reference)
    assert report["notes"] == ["not blamed, as their differences from the reference cancel: before, after"]
    assert blame(write("bad", body, up=2, down=0.5, bias=2), reference)["blamed"] == ["y"]


def test_a_tie_in_a_quantiser_passes_unless_a_tolerance_forbids_it(device, blame, write):
    body = "[move] a = Add(x, shift)  q = QuantizeLinear(a, step, zero)  y = DequantizeLinear(q, step, zero)"
    x = X.copy()
    x[0, 0] = 2.5 / 16
    good, tied, floored = (
        write(f"m{shift}", body, step=1 / 16, zero=np.int8(0), shift=shift)
        for shift in (-1e-6, 1e-6, -1 / 32)
    )
    report = device.check_layers(tied, reference=f"onnxruntime:{good}", inputs=x)
    assert report["outputs"][0]["error"] > 1e-3
    assert blame(floored, f"onnxruntime:{good}", inputs=x)["blamed"] == ["move"]
    assert not blame(tied, f"onnxruntime:{good}", inputs=x, tolerance=1e-4)["passed"]


def activations(gain=2):
    scaled = X * gain
    gated = scaled / (1 + np.exp(-scaled))
    return {"x": X, "block.scale": scaled, "act": gated, "head": -np.sin(gated)}


@pytest.mark.parametrize(
    "suffix", [".npz", ".safetensors", pytest.param(".pt", marks=pytest.mark.slow("imports torch"))]
)
def test_saved_activations_pair_by_module(device, blame, write, tmp_path, suffix):
    path, arrays = tmp_path / f"saved{suffix}", activations()
    if suffix == ".npz":
        np.savez(path, **arrays)
    elif suffix == ".safetensors":
        pytest.importorskip("safetensors.numpy").save_file(arrays, path)
    else:
        torch = pytest.importorskip("torch")
        torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)
    report = device.check_layers(write("good", gain=2), reference=path)
    assert len(report["layers"]) == {"onnxruntime": 3, "openvino": 2}[device.family]  # it renames the last
    first = blame(write("bad", MLP.replace("Sigmoid(", "Tanh("), gain=2), path)["layers"][0]
    assert (first["name"], first["includes"]) == ("/block/act/Mul", ["/block/act/Sigmoid"])


@pytest.mark.parametrize("order", [list, sorted])
def test_a_norm_that_was_folded_into_a_layer_is_that_layers_reference(device, blame, write, order):
    gains = np.linspace(1, 2, 32, dtype=np.float32)
    normed = X * 2 * gains
    saved = {"x": X, "conv": X * 2, "bn": normed, "act": np.tanh(normed), "y": -np.sin(np.tanh(normed))}
    saved = {name: saved[name] for name in order(saved)}
    body = '["/conv/Mul"] a = Mul(x, w)  ["/act/Tanh"] b = Tanh(a)  ["/head/Sin"] c = Sin(b)  y = Neg(c)'
    report = device.check_layers(write("good", body, w=2 * gains), reference=saved)
    assert not report["notes"] and all(layer["local"] < 1e-5 for layer in report["layers"])
    assert blame(write("bad", body, w=2.1 * gains), saved)["blamed"] == ["/conv/Mul"]
    assert blame(write("lost", body, w=2), saved)["blamed"] == ["/conv/Mul"]


def test_a_module_that_is_called_twice_is_not_paired(device, write):
    body = '["/act/Sin"] a = Sin(x)  ["/act_1/Sin"] b = Sin(a)  y = Neg(b)'
    twice = np.sin(np.sin(X))
    report = device.check_layers(write("m", body), reference={"x": X, "act": twice, "y": -twice})
    assert report["notes"] == ["no layer was found for 1 saved: act"]


def test_saved_activations_may_lack_the_outputs_but_not_everything(device, blame, write):
    model = write("good", gain=2)
    report = device.check_layers(model, reference={"scaled": X * 2, "stray": X}, inputs=X)
    assert report["summary"] == "match: 1 layer on CPU in f32"
    assert report["notes"] == [
        "no layer was found for 1 saved: stray",
        'output "y" is not compared, as the reference lacks it',
    ]
    assert blame(model, {"scaled": X * 3}, inputs=X)["blamed"] == ["/block/scale/Mul"]
    for saved, options, words in [
        ({"x": X, "stray": X}, {}, "no tensor of a mapping is named after a layer"),
        ({"x": X, "scaled": X.T}, {}, "nothing to compare"),
        ({"scaled": X * 2}, {}, 'lacks the input "x"'),
        (activations(), {"inputs": -X}, 'made with other values of "x"'),
    ]:
        with pytest.raises(ValueError, match=words):
            device.check_layers(model, reference=saved, **options)


def test_an_if_is_one_layer_that_reads_from_outside_itself(blame, write):
    body = """a = Sin(x)  top = ReduceMax<keepdims = 0>(a)  some = Greater(top, zero)
        [branch] b = If(some) <then_branch = t () => (float[8, 32] r) { r = Mul(a, gain) },
                               else_branch = e () => (float[8, 32] s) { s = Neg(a) }>
        y = Exp(b)"""
    report = blame(write("bad", body, zero=0, gain=3), f"onnxruntime:{write('good', body, zero=0, gain=2)}")
    assert report["blamed"] == [layer["name"] for layer in report["not_tapped"]] == ["branch"]


def test_indices_are_drawn_within_their_table(device, write):
    body, ends = "wide = Cast<to = 7>(ids)  y = Gather(table, wide)", "(int32[n] ids) => (float[n, 32] y)"
    model = write("m", body, ends, table=X[:3])
    assert device.check_layers(model, reference="onnxruntime", shapes={"": (64,)})["passed"]


def test_memory_does_not_grow_with_depth(device, write):
    def peak(depth):
        body = " ".join(f"t{i + 1} = {'Sin' if i % 2 else 'Atan'}(t{i})" for i in range(depth))
        model = write("m", body, f"(float[n] t0) => (float[n] t{depth})")
        tracemalloc.start()
        try:
            report = device.check_layers(model, reference="onnxruntime", shapes={"": (2**16,)}, memory=6)
            assert len(report["layers"]) == depth
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(50) < 1.5 * peak(5)


class TestOnnxRuntime:
    @pytest.fixture
    def device(self):
        family = Families().load("onnxruntime")
        return family(family.find("CPU"))

    def test_the_command_saves_a_layer_that_fails_alone(self, write, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        write("good", gain=2), write("bad", gain=3)
        line = "layers bad.onnx --reference good.onnx --device onnxruntime --json --save bug"
        assert main(line.split()) == 1
        report = json.loads(capsys.readouterr().out)
        assert report["tested"]["runtime"].startswith("ONNX Runtime") and report["saved"]["reproduces"]
        monkeypatch.chdir("bug")
        assert main(shlex.split(report["saved"]["command"])[1:]) == 1
        assert capsys.readouterr().out.endswith("mismatch: blamed /block/scale/Mul\n")

    def test_settings_may_follow_the_runtimes_name(self, write, capsys):
        line = f"layers {write('m', gain=2)} --device onnxruntime,optimization=none --reference onnxruntime"
        assert main([*line.split(), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["tested"]["asked"] == "onnxruntime:CPU,optimization=none"

    def test_nodes_out_of_order_and_a_sequence_are_handled(self, blame, write):
        body = """y = Sin(b)  [gain] b = Mul(a, gain)
            a = ConcatFromSequence<axis = 0>(parts)  parts = SplitToSequence(x)"""
        report = blame(write("bad", body, gain=3), write("good", body, gain=2))
        assert report["blamed"] == ["gain"]
        assert [layer["reason"] for layer in report["not_tapped"]] == ["its type is sequence"]

    def test_a_model_in_float16_is_held_to_its_own_limits(self, device, blame, write):
        good, half = write("good", gain=2), "(float16[8, 32] x) => (float16[8, 32] y)"
        report = device.check_layers(write("half", ends=half, gain=np.float16(2)), reference=good)
        assert (report["tested"]["precision"], report["reference"]["precision"]) == ("f16", "f32")
        assert blame(write("bad", ends=half, gain=np.float16(2.1)), good)["blamed"] == ["/block/scale/Mul"]

    def test_a_model_may_be_in_memory(self, blame, write):
        bad, good = onnx.load(write("bad", gain=3)), write("good", gain=2).read_bytes()
        assert blame(bad, good)["blamed"] == ["/block/scale/Mul"]

    def test_unusable_models_and_references(self, device, write, tmp_path):
        good = write("good", gain=2)
        (tmp_path / "text.onnx").write_text("<net/>")
        for model, reference, words in [
            (tmp_path / "text.onnx", good, "not an ONNX model"),
            (write("gap"), good, "nothing in it computes 'gain'"),
            (write("cycle", "a = Sin(y)  y = Sin(a)"), good, "form a cycle"),
            (write("unknown", "y = Nonesuch(x)"), good, "running the model: .*Nonesuch"),
            (good, "god.onnx", "no file, no folder and not onnxruntime"),
            (good, tmp_path / "absent.npz", "does not exist"),
            (good, tmp_path, "is a folder"),
        ]:
            with pytest.raises(ValueError, match=words):
                device.check_layers(model, reference=reference)
