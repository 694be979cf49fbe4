import numpy as np
import pytest

from pytest_hwparity import ParityError
from pytest_hwparity.families.openvino.ieb import write_ieb
from pytest_hwparity.families.openvino.readers import ieb_paths, read_folder
from tests.selftest.families.openvino.graphs import ops, ov, perceptron, saved


@pytest.fixture
def dump(tmp_path):
    from pytest_hwparity.blame.steps import Steps
    from pytest_hwparity.families.openvino.dumping import dump_model

    def dump(model, ports="OUT", inputs=None, memory=1024, given_up=""):
        path, folder = saved(model, tmp_path / "model.xml"), tmp_path / "dump"
        dump_model(path, folder, "CPU", ports, inputs, {}, memory, Steps(str, given_up=given_up))
        return folder

    return dump


def arrays_in(folder):
    return {dump.name: dump.load() for dump in read_folder(folder)}


@pytest.mark.parametrize("memory", [1024, 0])
def test_every_layer_and_port_is_dumped(dump, memory):
    folder = dump(perceptron(depth=1), "ALL", memory=memory)
    *names, output = arrays = arrays_in(folder)
    assert names == [
        "Input_x_out0",
        "MatMul_dense0_in0",
        "MatMul_dense0_out0",
        "Tanh_tanh0_in0",
        "Tanh_tanh0_out0",
    ]
    np.testing.assert_allclose(arrays[output], np.tanh(arrays["MatMul_dense0_out0"]), atol=1e-6)
    script = np.random.RandomState(np.random.MT19937(np.random.SeedSequence(0))).uniform(0, 255, (4, 16))
    assert np.array_equal(arrays["Input_x_out0"], script.astype(np.float32))
    assert "originalLayersNames" in (folder / "runtime_graph.xml").read_text()


def test_an_earlier_dump_is_replaced_but_no_other_programs(dump):
    dump(perceptron(depth=2))
    folder = dump(perceptron(depth=1))
    assert len(ieb_paths(folder)) == 4
    (folder / "hwparity-dump.json").unlink()
    with pytest.raises(ValueError, match="another program wrote"):
        dump(perceptron())


def test_a_dump_of_no_layer_is_an_error(dump):
    with pytest.raises(ValueError, match="no layer could be dumped; dense0: not tried, after a hang"):
        dump(perceptron(depth=1), given_up="not tried, after a hang")


def test_dumps_are_a_reference_and_bring_their_inputs(cpu, dump, tmp_path):
    np.savez(tmp_path / "in.npz", np.random.default_rng(5).standard_normal((4, 16)))
    folder = dump(perceptron(), inputs=tmp_path / "in.npz")
    assert cpu.check_layers(perceptron(), reference=folder)["passed"]
    with pytest.raises(ValueError, match='made with other values of "x"'):
        cpu.check_layers(perceptron(), reference=folder, inputs=np.ones((4, 16)))
    next(folder.glob("*tanh0*")).unlink()
    with pytest.raises(ParityError, match="7 compared, 1 unmatched") as caught:
        cpu.check_layers(perceptron({"dense1": 1.01}), reference=folder)
    assert caught.value.blamed == ["dense1"]
    assert caught.value.report["layers"][0]["includes"] == ["tanh0"]


def test_a_dump_of_input_ports_names_the_same_layer(cpu, dump):
    with pytest.raises(ParityError, match="8 compared, 0 unmatched") as caught:
        cpu.check_layers(perceptron({"dense1": 1.01}), reference=dump(perceptron(), "IN"))
    assert caught.value.blamed == ["dense1"]


def test_a_dumped_output_that_the_model_lacks_is_a_mismatch(cpu, dump):
    folder = dump(perceptron())
    write_ieb(folder / "#999901_z.ieb", np.ones(2, np.float32))
    with pytest.raises(ParityError, match='output "z": the model lacks it'):
        cpu.check_layers(perceptron(), reference=folder)


def test_dumps_that_lack_every_output_are_no_reference(cpu, dump):
    folder = dump(perceptron(depth=1))
    for path in ieb_paths(folder)[-2:]:
        path.unlink()
    with pytest.raises(ValueError, match="nothing to compare: the reference has none of the outputs"):
        cpu.check_layers(perceptron(depth=1), reference=folder)


def convolutions(gain):
    x = first = ops.parameter([1, 4, 8, 8], np.float32, name="x")
    for layer in range(3):
        kernel = np.random.default_rng(layer).standard_normal((4, 4, 3, 3), np.float32)
        kernel *= gain if layer == 1 else 1
        x = ops.convolution(x, ops.constant(kernel), *[[1, 1]] * 4, name=f"conv{layer}")
        x = ops.relu(x, name=f"relu{layer}")
    return ov.Model([x], [first])


def test_a_fused_node_of_the_plugin_stands_for_its_last_layer(cpu, dump, tmp_path):
    """The real runtime graph, with files named after its nodes as the plugin's own dumper would name them."""
    ours, theirs = dump(convolutions(1)), tmp_path / "theirs"
    arrays, graph = arrays_in(ours), (ours / "runtime_graph.xml").read_text()
    assert 'name="conv0"' in graph and "conv0,relu0" in graph
    theirs.mkdir()
    (tmp_path / "theirs.xml").write_text(graph)
    write_ieb(theirs / "#999900_y.ieb", arrays["Relu_relu2_out0"])
    for layer in range(2):
        write_ieb(theirs / f"#{layer}_Convolution_conv{layer}_out0.ieb", arrays[f"Relu_relu{layer}_out0"])
    with pytest.raises(ParityError) as caught:
        cpu.check_layers(convolutions(1.01), reference=theirs)
    assert (caught.value.blamed, caught.value.report["layers"][0]["includes"]) == (["relu1"], ["conv1"])
