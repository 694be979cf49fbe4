import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import DeviceUnavailable, ParityError, WeakCheckWarning
from pytest_hwparity.families.openvino.ieb import write_ieb
from tests.selftest.families.openvino.graphs import MAGIC, onnx_file, ops, ov, perceptron, rounding, saved


@pytest.fixture
def blame(cpu):
    def blame(model, reference, **options):
        with pytest.raises(ParityError) as caught:
            cpu.check_layers(model, reference=reference, **options)
        assert caught.value.blamed == caught.value.report["blamed"]
        return caught.value.report

    return blame


def single(build, kind=np.float32, shape=(4, 16)):
    x = ops.parameter(list(shape), kind, name="x")
    return ov.Model([build(x)], [x])


def test_a_match_says_what_ran_and_judges_every_layer(cpu):
    report = cpu.check_layers(perceptron(), reference="CPU,INFERENCE_NUM_THREADS=1")
    assert report["summary"] == "match: 1 output on CPU in f32"
    assert report["reference"]["asked"] == "CPU,INFERENCE_NUM_THREADS=1"
    assert (report["blamed"], len(report["layers"])) == ([], 8)


def test_only_the_guilty_layer_is_blamed_though_all_after_it_are_off(blame):
    report = blame(perceptron({"dense1": 1.01}), perceptron())
    assert (report["fault"], report["blamed"]) == ("layer", ["dense1"])
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers["dense1"]["local"] == pytest.approx(0.01, rel=0.01)
    assert layers["dense1"]["explanations"][0]["id"] == "scale"
    assert layers["dense3"]["local"] < 1e-6 < 1e-3 < layers["dense3"]["accumulated"]


def test_the_error_names_the_layer_first_and_holds_the_outputs(cpu):
    with pytest.raises(ParityError, match=r"^mismatch: blamed dense1\n") as caught:
        cpu.check_layers(perceptron({"dense1": 1.01}), reference=perceptron())
    assert (caught.value.comparison.mismatches, caught.value.comparison.passed) == (64, False)


@pytest.mark.parametrize("memory", [1024, 0.003, 0])
def test_two_faults_come_worst_first_in_batches_of_any_size(blame, memory):
    report = blame(perceptron({"dense0": 1.01, "dense2": 1.03}), perceptron(), memory=memory)
    assert report["blamed"] == ["dense2", "dense0"]
    assert (report["batches"], len(report["layers"])) == ({1024: 1, 0.003: 4, 0: 8}[memory], 8)


def test_float16_weights_are_told_from_a_fault(blame, cpu, tmp_path):
    noisy = saved(perceptron(), tmp_path / "noisy.xml", fp16=True)
    assert blame(noisy, perceptron())["fault"] == "rounding"
    tested = cpu.check_layers(noisy, reference=perceptron(), tolerance=2e-3)["tested"]
    assert [tested["precision"], *tested["layer_precisions"]] == ["f32", "f32"]
    report = blame(saved(perceptron({"dense2": 1.01}), tmp_path / "bad.xml", fp16=True), perceptron())
    assert report["blamed"] == ["dense2"]
    assert "as rounding explains them: 3 more" in report["notes"][0]


def test_a_tolerance_of_zero_blames_no_rounding_beside_a_fault(blame):
    report = blame(perceptron({"dense0": 1.000001, "dense2": 1.01}), perceptron(), tolerance=0)
    assert report["blamed"] == ["dense2"]


def test_a_slight_fault_is_blamed_beside_a_large_one_where_nothing_is_rounded(blame):
    assert blame(perceptron({"dense0": 1.0005, "dense2": 1.5}), perceptron())["blamed"] == [
        "dense2",
        "dense0",
    ]


@pytest.mark.parametrize("named", [True, False])
def test_a_layer_that_the_reference_lacks_is_placed_by_its_reader(blame, named):
    extra = {"dense1": lambda x: ops.multiply(x, np.float32(1.01), name="extra")}
    assert blame(perceptron(after=extra, named=named), perceptron(named=named))["blamed"] == ["extra"]


def test_repeated_names_pair_in_order(blame):
    models = perceptron({"dense2": 1.01}), perceptron()
    for op in (op for model in models for op in model.get_ops()):
        op.friendly_name = op.friendly_name.rstrip("0123456789")
    order = [layer["index"] for layer in blame(*models)["layers"] if layer["name"] == "dense"]
    assert order[0] == sorted(order)[2]


def test_a_nan_is_blamed_on_the_layer_that_makes_it(blame):
    root = {"dense1": lambda x: ops.sqrt(x, name="root")}
    safe = {"dense1": lambda x: ops.abs(x, name="root")}
    report = blame(perceptron(after=root), perceptron(after=safe))
    assert (report["blamed"], report["layers"][0]["local"]) == (["root"], "inf")


@pytest.mark.parametrize("fill", [np.finfo(np.float32).min, -1e9, -1e4])
def test_a_mask_of_huge_values_hides_no_error(blame, fill):
    mask = np.where(np.arange(16) < 12, 0, fill).astype(np.float32)
    bad, good = (
        single(lambda x, m=m: ops.softmax(ops.add(x, m, name="mask"), 1))
        for m in (mask + np.eye(16, dtype="f4")[0] / 2, mask)
    )
    assert blame(bad, good)["blamed"] == ["mask"]
    bad, good = (
        single(lambda x, n=n: ops.add(ops.multiply(x, np.float32(n), name="gain"), mask)) for n in (1.1, 1)
    )
    assert blame(bad, good)["blamed"] == ["gain"]


def test_large_negative_data_is_no_mask(cpu):
    shifted, plain = (single(lambda x, n=n: ops.add(x, np.float32(n))) for n in (5, 0))
    assert cpu.check_layers(shifted, reference=plain, inputs=np.linspace(-1e5, 0, 64).reshape(4, 16))[
        "passed"
    ]


def test_an_output_on_one_side_only_is_a_mismatch(blame):
    one, two = single(ops.sin), single(ops.sin)
    one.output(0).set_names({"y"})
    two.output(0).set_names({"y"})
    extra = ops.cos(two.get_parameters()[0])
    extra.output(0).set_names({"z"})
    two.add_results([ops.result(extra)])
    for sides, message in ((one, two), "the model lacks it"), ((two, one), "the reference lacks it"):
        report = blame(*sides)
        assert (report["fault"], report["blamed"]) == ("outputs", [])
        assert (report["outputs"][1]["name"], report["outputs"][1]["message"]) == ("z", message)


def test_an_output_cast_to_float16_is_not_taken_for_an_ignored_hint(cpu):
    try:
        report = cpu.check_layers(single(lambda x: ops.convert(ops.sin(x), "f16")), reference="CPU")
    except DeviceUnavailable as refusal:
        pytest.fail(str(refusal))
    assert report["tested"]["precision"] == "f32"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"reference": None}, "give a reference"), ({"reference": "CPU", "shapes": (4, 16)}, "by input name")],
)
def test_misshapen_keywords_are_explained(cpu, options, words):
    with pytest.raises(ValueError, match=words):
        cpu.check_layers(perceptron(), **options)


def test_integers_are_exact_whatever_the_tolerance(blame):
    bad, good = (single(lambda x, n=n: ops.add(x, np.int32(n), name="sum"), np.int32) for n in (30002, 30000))
    assert blame(bad, good, tolerance=0.5)["blamed"] == ["sum"]


def test_another_shape_is_blamed_on_the_first_layer_that_has_it(blame):
    bad, good = (
        single(lambda x, n=n: ops.relu(ops.reduce_sum(x, np.array([n]), name="sum"), name="relu"))
        for n in (0, 1)
    )
    report = blame(bad, good)
    assert (report["fault"], report["blamed"]) == ("shape", ["sum"])
    assert report["unmatched"][0]["reason"] == "its shape is (16,), and the reference's is (4,)"


def test_a_fault_that_tapping_hides_is_found_in_the_prefixes(blame, tmp_path):
    report = blame(rounding(foldable=True), rounding(foldable=False), save=tmp_path)
    assert (report["fault"], report["blamed"]) == ("fusion", ["down"])
    assert report["layers"][0]["includes"] == ["up"]
    assert report["layers"][0]["accumulated"] == 0 < report["layers"][0]["prefix_error"]
    assert report["saved"]["reproduces"]
    kinds = {op.get_type_name() for op in ov.Core().read_model(tmp_path / "layer.xml").get_ops()}
    assert kinds == {"Parameter", "Constant", "Add", "Subtract", "Result"}


@pytest.mark.parametrize("memory", [1024, 0])
def test_a_fusion_fault_is_not_taken_for_float16_weights(blame, memory):
    weights = np.random.default_rng(0).standard_normal((16, 16), np.float32)
    narrow = ops.convert(ops.constant(weights.astype(np.float16)), np.float32)
    report = blame(rounding(True, narrow), rounding(False, weights), memory=memory)
    assert (report["fault"], report["blamed"]) == ("fusion", ["down"])


def test_a_fusion_fault_of_the_reference_blames_no_layer_of_the_model(blame):
    report = blame(rounding(foldable=False), rounding(foldable=True))
    assert report["blamed"] == []
    assert "the reference may have a fusion fault" in report["notes"][-1]


@pytest.mark.parametrize("memory", [1024, 0])
def test_the_fusion_fault_against_onnx_runtime(blame, tmp_path, memory):
    nodes = [("Add", ["x", "c"], "up"), ("Sub", ["up", "c"], "down"), ("Exp", ["down"], "exp")]
    path = onnx_file(tmp_path / "round.onnx", nodes, {"c": MAGIC})
    report = blame(path, "onnxruntime", inputs={"x": np.full(4, 2.7)}, memory=memory)
    assert (report["fault"], report["blamed"]) == ("fusion", ["down"])


def test_onnx_runtime_taps_a_model_with_external_weights(blame, tmp_path):
    nodes = [("Sin", ["x"], "sin"), ("Mul", ["sin", "c"], "scaled"), ("Exp", ["scaled"], "exp")]
    external = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    good = onnx_file(tmp_path / "good.onnx", nodes, {"c": [1, 2, 3, 4]}, **external)
    bad = onnx_file(tmp_path / "bad.onnx", nodes, {"c": [1, 2, 3, 5]})
    assert blame(bad, f"onnxruntime:{good}")["blamed"] == ["scaled"]


def test_an_error_that_only_grows_is_called_accumulated(blame):
    bad, good = (
        single(lambda x, gain=gain: ops.sin(ops.multiply(x, np.float32(gain), name="gain"), name="sin"))
        for gain in (1000.02, 1000)
    )
    report = blame(bad, good)
    assert (report["fault"], report["blamed"]) == ("accumulated", ["sin"])


def test_the_saved_layer_fails_alone_and_replaces_an_earlier_one(blame, tmp_path):
    blame(perceptron({"dense0": 2}), perceptron(), save=tmp_path)
    report = blame(perceptron({"dense1": 1.01}), perceptron(), save=tmp_path)
    assert report["saved"]["reproduces"]
    again = blame(tmp_path / "layer.xml", tmp_path / "reference", inputs=tmp_path / "inputs.npz")
    assert [layer["name"] for layer in again["layers"]] == again["blamed"] == ["dense1"]
    np.testing.assert_allclose(
        np.load(tmp_path / "actual.npy"), np.load(tmp_path / "expected.npy") * 1.01, atol=1e-5
    )


def test_saving_replaces_no_file_of_the_user(cpu, tmp_path):
    (tmp_path / "inputs.npz").write_text("mine")
    with pytest.raises(ValueError, match="would replace other files"):
        cpu.check_layers(perceptron(), reference="CPU", save=tmp_path)


def test_a_stateful_model_is_blamed_on_its_first_inference(blame):
    def accumulator(gain):
        x = ops.parameter([4], np.float32)
        state = ov.opset6.read_value(ops.constant(np.ones(4, np.float32)), "total")
        total = ops.add(state, ops.multiply(x, np.float32(gain), name="gain"), name="sum")
        return ov.Model([ops.result(total)], [ov.opset6.assign(total, "total")], [x])

    assert blame(accumulator(3), accumulator(2))["blamed"] == ["gain"]


def test_an_if_is_one_layer_and_its_bodies_are_listed(blame):
    def branching(gain):
        x = ops.parameter([4, 16], np.float32)
        branch = ops.if_op(ops.greater(ops.reduce_max(x, np.array([0, 1])), np.float32(0)).output(0))
        bodies = single(lambda y: ops.multiply(y, np.float32(gain))), single(ops.negative)
        branch.set_then_body(bodies[0])
        branch.set_else_body(bodies[1])
        branch.set_input(x.output(0), *(body.get_parameters()[0] for body in bodies))
        branch.friendly_name = "branch"
        return ov.Model([ops.exp(branch.set_output(*(body.get_results()[0] for body in bodies)))], [x])

    report = blame(branching(3), branching(2))
    assert report["blamed"] == [layer["name"] for layer in report["not_tapped"]] == ["branch"]


def test_bfloat16_tensors_are_compared_by_value(blame, tmp_path):
    bad, good = (
        single(lambda x, op=op: ops.negative(op(x, name="first"), name="second"), ov.Type.bf16)
        for op in (ops.abs, ops.relu)
    )
    assert blame(bad, good, inputs=[np.full((4, 16), -2, ml_dtypes.bfloat16)], save=tmp_path)["blamed"] == [
        "first"
    ]
    assert np.load(tmp_path / "actual.npy")[0, 0] == 2


@pytest.mark.parametrize("hint", ["bf16", "f16"])
def test_a_precision_is_really_used_or_refused(cpu, hint):
    try:
        report = cpu.check_layers(perceptron(), reference="CPU", config={"INFERENCE_PRECISION_HINT": hint})
    except DeviceUnavailable as refusal:
        assert f"the {hint} precision hint" in str(refusal)
    else:
        assert report["tested"]["layer_precisions"][hint] and report["outputs"][0]["error"] > 1e-5


def test_a_hint_that_reaches_no_layer_is_no_pass(cpu):
    with pytest.raises(DeviceUnavailable, match="bf16 precision hint"):
        cpu.check_layers(
            single(ops.abs, np.int32), reference="CPU", config={"INFERENCE_PRECISION_HINT": "bf16"}
        )


def test_hollow_matches(cpu):
    with pytest.raises(ValueError, match="nothing to compare"):
        cpu.check_layers(single(ops.sqrt), reference="CPU", inputs=-np.ones((4, 16)))
    with pytest.warns(WeakCheckWarning, match="proves little"):
        cpu.check_layers(single(ops.relu), reference="CPU", inputs=-np.ones((4, 16)))


@pytest.fixture(params=["device", "model", "onnxruntime", "dumps"])
def against(request, cpu, tmp_path):
    """Checks a model of one operator against each kind of reference."""

    def against(operator, x, **options):
        x = np.float32(x)
        path = onnx_file(tmp_path / "m.onnx", [(operator, ["x"], "y")], {}, shape=["n"])
        write_ieb(tmp_path / "#999900_y.ieb", cpu.download(cpu.compile(path)(cpu.upload(x))))
        reference = {"device": "CPU", "model": path, "dumps": tmp_path}.get(request.param, request.param)
        return cpu.check_layers(path, reference=reference, inputs=[x], **options)

    return against


def test_no_reference_passes_in_silence_with_nothing_checked(against):
    for operator, x in ("Sqrt", [-1, -2]), ("Reciprocal", [0, 0]), ("Abs", []):
        with pytest.raises(ValueError, match="nothing to compare"):
            against(operator, x)
    with pytest.warns(WeakCheckWarning, match="no finite value but zero"):
        against("Relu", [-1, -2])
    for loose in {"tolerance": 1}, {"atol": 2}, {"rtol": 1}:
        with pytest.warns(WeakCheckWarning, match="zeros would have passed too"):
            against("Abs", [-1, -2], **loose)
    assert against("Abs", [-1, -2])["passed"]


def test_a_reference_with_no_output_in_common_is_refused(cpu):
    two = single(ops.sin)
    two.add_results([ops.result(ops.cos(two.get_parameters()[0]))])
    with pytest.raises(ValueError, match="the reference has none of the outputs"):
        cpu.check_layers(single(ops.sin), reference=two)


def test_outputs_of_one_name_are_each_judged(blame):
    def twins(last):
        x = ops.parameter([4, 16], np.float32)
        return ov.Model([last(x, name="y"), ops.sin(x, name="y")], [x])

    assert [output["passed"] for output in blame(twins(ops.cos), twins(ops.tan))["outputs"]] == [False, True]


def test_only_a_model_against_itself_is_noted_as_that(cpu, tmp_path):
    path = saved(perceptron(depth=1), tmp_path / "m.xml")
    assert "only that it repeats" in cpu.check_layers(path, reference=f"{tmp_path}/./m.xml")["notes"][0]
    first, second = perceptron(depth=1), perceptron(depth=1)
    first.friendly_name = second.friendly_name
    assert cpu.check_layers(first, reference=second)["notes"] == []


def test_a_link_to_the_graph_with_other_weights_is_another_model(blame, tmp_path):
    good = saved(perceptron(depth=1), tmp_path / "good.xml")
    bad = saved(perceptron({"dense0": 2}, depth=1), tmp_path / "bad.xml")
    bad.unlink()
    bad.hardlink_to(good)
    assert blame(bad, good)["blamed"] == ["dense0"]


def test_an_onnx_runtime_that_is_too_old_is_refused(cpu, tmp_path, monkeypatch):
    path = onnx_file(tmp_path / "m.onnx", [("Sin", ["x"], "y")], {})
    monkeypatch.setattr("onnxruntime.__version__", "1.20.1")
    with pytest.raises(ValueError, match=r"onnxruntime 1\.20\.1 cannot tap .* upgrade it to 1\.21"):
        cpu.check_layers(path, reference="onnxruntime")
    monkeypatch.setattr("onnxruntime.__version__", "1.21.0")
    assert cpu.check_layers(path, reference="onnxruntime")["passed"]


@pytest.mark.parametrize(
    ("limits", "passes"),
    [
        ({"tolerance": 0.011}, True),
        ({"tolerance": 0.009}, False),
        ({"rtol": 0.011}, True),
        ({"rtol": 0.009}, False),
        ({"atol": 0.021}, True),
        ({"atol": 0.019}, False),
    ],
)
def test_limits(cpu, blame, limits, passes):
    bad, good = (single(lambda x, n=n: ops.multiply(x, np.float32(n), name="gain")) for n in (1.01, 1))
    options = {"inputs": np.linspace(-2, 2, 64).reshape(4, 16), **limits}
    if passes:
        assert cpu.check_layers(bad, reference=good, **options)["passed"]
    else:
        assert blame(bad, good, **options)["blamed"] == ["gain"]


def test_hw_has_the_assertion(suite):
    saved(perceptron({"dense1": 1.01}), suite.path / "bad.xml")
    saved(perceptron(), suite.path / "good.xml")
    suite.write("""
        @pytest.mark.openvino
        @pytest.mark.parametrize("model", ["good.xml", "bad.xml"])
        def test_a(hw, model):
            hw.check_layers(model, reference="good.xml")
    """)
    result = suite.spawn()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*mismatch: blamed dense1"])
