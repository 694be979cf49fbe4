"""`hw.check_layers` on torch, with small models and planted faults."""

import copy
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from pytest_hwparity import ParityError, WeakCheckWarning

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantiz|torch.jit|nested tensors|reduce_range)")


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x, mask=None, scale=0.5):
        q, k, v = self.qkv(x).chunk(3, -1)
        scores = q @ k.mT * scale
        return self.out((scores if mask is None else scores + mask).softmax(-1) @ v)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(32), Attention()
        self.up, self.act, self.down = nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)

    def forward(self, x, mask=None):
        x = x + self.attention(self.norm(x), mask=mask)
        return x + self.down(self.act(self.up(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(3)), nn.Linear(32, 8)

    def forward(self, x):
        mask = x.new_full((x.shape[1],) * 2, torch.finfo(x.dtype).min).triu(1)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def x():
    return torch.randn(2, 12, 32)


@pytest.fixture
def reference():
    return Net().eval()


@pytest.fixture
def model(reference):
    return copy.deepcopy(reference)


def check(model, reference, inputs, **options):
    from pytest_hwparity.families.torch import TorchDevice

    device = TorchDevice(TorchDevice.find("cpu"))
    return device.check_layers(model, reference=reference, inputs=inputs, **options)


def failure(*args, **options):
    with pytest.raises(ParityError) as raised:
        check(*args, **options)
    return raised.value


def int8(model):
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def patch(module, forward):
    module.forward = partial(forward, module)


def spoil(module, change=lambda y: y * 1.2):
    module.register_forward_hook(lambda _, args, y: change(y))


CONVERSIONS = {
    "f32": lambda model: model,
    "bf16": lambda model: model.bfloat16(),
    "f16": lambda model: model.half(),
    "int8": int8,
}


@pytest.mark.parametrize("precision", CONVERSIONS)
def test_a_clean_copy_passes_and_a_faulty_module_is_blamed_alone(model, reference, x, precision):
    report = check(CONVERSIONS[precision](copy.deepcopy(model)), reference, x)
    assert report["tested"]["precision"] == precision and len(report["layers"]) > 20

    model.blocks[1].down.weight.data[:, -8:] = 0
    assert failure(CONVERSIONS[precision](model), reference, x).blamed == ["blocks.1.down"]


def test_a_reference_in_another_precision(model, reference, x):
    assert check(model, copy.deepcopy(reference).double(), x)["reference"]["precision"] == "f64"
    assert check(model, copy.deepcopy(reference).bfloat16(), x)["passed"]


def test_two_faults_are_both_named_worst_first(model, reference, x):
    spoil(model.blocks[0].up, lambda y: y * 1.01)
    spoil(model.blocks[2].norm)
    assert failure(model, reference, x).blamed == ["blocks.2.norm", "blocks.0.up"]


def test_a_fault_is_found_though_the_outputs_match(model, reference, x):
    for net in model, reference:
        net.blocks[1].down.weight.data *= 1e-6
    spoil(model.blocks[1].up)
    error = failure(model, reference, x)
    assert error.blamed == ["blocks.1.up"] and error.report["outputs"][0]["passed"]


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (partial(F.gelu, approximate="tanh"), "other-formula"),
        (lambda x: F.gelu(x.half()).float(), "lower-precision"),
    ],
)
def test_the_cause_fits(model, reference, x, forward, cause):
    model.blocks[1].act.forward = forward
    assert f"blocks.1.act: likely cause: {cause}" in str(failure(model, reference, x))


def test_only_the_module_that_makes_a_nan_is_blamed(model, reference, x):
    spoil(model.blocks[0].up, torch.log)
    model.blocks[1].act.forward = lambda x: F.gelu(x).nan_to_num()
    assert failure(model, reference, x).blamed == ["blocks.0.up"]


def test_a_wrong_shape_is_blamed_where_it_starts(model, reference, x):
    spoil(model.blocks[1], lambda y: y[:1])
    assert failure(model, reference, x).blamed == ["blocks.1"]


def no_residual(self, x, mask):
    x = x + self.attention(self.norm(x), mask=mask)
    return self.down(self.act(self.up(x)))


def no_norm(self, x, mask):
    x = x + self.attention(x, mask=mask)
    return x + self.down(self.act(self.up(x)))


def passing(**keywords):
    def forward(self, x, mask):
        x = x + self.attention(self.norm(x), **{key: make(mask) for key, make in keywords.items()})
        return x + self.down(self.act(self.up(x)))

    return forward


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (no_residual, "arises in its own forward"),
        (no_norm, "does not call blocks.1.norm"),
        (passing(mask=lambda mask: mask.mT), 'wrong "mask" for blocks.1.attention'),
        (passing(), "passes mask=None to blocks.1.attention, where the reference passes a tensor"),
        (passing(mask=lambda mask: mask, scale=lambda _: 2.0), "passes scale=2.0"),
    ],
)
def test_a_parent_answers_for_its_own_forward(model, reference, x, forward, words, precision):
    patch(model.blocks[1], forward)
    error = failure(CONVERSIONS[precision](model), reference, x)
    assert error.blamed == ["blocks.1"] and words in str(error)


def test_a_mask_that_the_model_itself_drops_is_blamed_on_the_model(model, reference, x):
    patch(model, lambda self, x: self.head(nn.Sequential(*self.blocks)(x)))
    error = failure(model, reference, x)
    assert error.blamed == [""] and "(the model)" in str(error)


def test_keywords_pair_with_positions(model, reference, x):
    def forward(self, hidden, mask=None):
        hidden = hidden + self.attention(self.norm(input=hidden), mask)
        return hidden + self.down(self.act(self.up(hidden)))

    patch(model.blocks[0], forward)
    assert not check(model, reference, {"x": x})["unmatched"]


Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class Boxed:
    value: object


class Packing(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return {"pair": Pair(y, None), "boxed": [Boxed(y.sin())]}


class Unpacking(nn.Module):
    def forward(self, packed):
        return packed["pair"].first + packed["boxed"][0].value


def test_tensors_are_followed_through_containers(x):
    reference = nn.Sequential(Packing(32, 32), Unpacking())
    model = copy.deepcopy(reference)
    model[0].bias.data += 0.1
    assert failure(model, reference, x).blamed == ["0"]


def test_a_shared_module_is_judged_at_each_call(reference, x):
    unshared = copy.deepcopy(reference)
    for block in reference.blocks:
        block.act = reference.blocks[0].act
    assert not check(unshared, reference, x)["unmatched"]

    model, calls = copy.deepcopy(reference), []
    spoil(model.blocks[0].act, lambda y: calls.append(1) or (y * 1.2 if len(calls) == 3 else y))
    assert failure(model, reference, x).blamed == ["blocks.0.act"]


class InPlace(nn.Module):
    """Relies on `act` to change `y`."""

    def __init__(self):
        super().__init__()
        self.first, self.act, self.second = nn.Linear(32, 32), nn.ReLU(inplace=True), nn.Linear(32, 32)

    def forward(self, x):
        y = self.first(x.mul_(2)) + x
        self.act(y)
        x += self.second(y)
        return x


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("guilty", ["0.first", "0.act", "1.second"])
def test_operators_in_place(x, guilty, precision):
    reference, before = nn.Sequential(InPlace(), InPlace()), x.clone()
    model = CONVERSIONS[precision](copy.deepcopy(reference))
    assert check(model, reference, x)["passed"]
    spoil(model.get_submodule(guilty), lambda y: y.mul_(1.2))
    assert failure(model, reference, x).blamed == [guilty]
    assert torch.equal(x, before)


def test_overwriting_an_input_matters_only_if_it_is_read_again(x):
    reference = nn.Sequential(nn.Linear(32, 32), nn.ReLU())
    model = copy.deepcopy(reference)
    model[1].inplace = True
    assert check(model, reference, x)["passed"]
    for net in model, reference:
        patch(net, lambda self, x: self[1](y := self[0](x)) + y)
    assert "1 overwrites its input in the model only" in str(failure(model, reference, x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.table = nn.BatchNorm1d(12), nn.Embedding(12, 32, max_norm=1)
        self.drop, self.total, self.history = nn.Dropout(), torch.zeros(()), []

    def forward(self, x, log):
        self.total += 1
        self.last = x
        self.history.append(x)
        log.append(x)
        return self.drop(self.norm(x)) * self.total + self.table(torch.arange(12))


@pytest.mark.parametrize("ending", ["passes", "fails", "raises"])
def test_models_inputs_and_random_numbers_are_left_as_they_were(x, ending):
    reference, log = Stateful(), []
    model = copy.deepcopy(reference)
    spoil(model.drop, {"passes": lambda y: y, "fails": lambda y: -y, "raises": lambda y: 1 / 0}[ending])
    sides = model, reference
    weights = [copy.deepcopy(side.state_dict()) for side in sides]
    attributes = [sorted(vars(module)) for side in sides for module in side.modules()]
    state = torch.get_rng_state()
    if ending == "passes":
        assert "were run in eval mode" in check(model, reference, (x, log))["notes"][0]
    else:
        with pytest.raises(ParityError if ending == "fails" else ZeroDivisionError):
            check(model, reference, (x, log))
    for side, before in zip(sides, weights, strict=True):
        torch.testing.assert_close(side.state_dict(), before, rtol=0, atol=0)
        assert side.total == 0 and not side.history and all(module.training for module in side.modules())
    assert attributes == [sorted(vars(module)) for side in sides for module in side.modules()]
    assert not log and torch.equal(state, torch.get_rng_state())


def test_a_batch_norm_left_in_training_mode_is_blamed(x):
    reference = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(12)).eval()
    assert failure(copy.deepcopy(reference).train(), reference, x).blamed == ["1"]


def test_a_module_of_another_design_is_judged_with_its_parent(model, reference, x):
    def added_and_normed(self, x, residual):
        return F.layer_norm(x + residual, (32,), self.weight, self.bias)

    def forward(self, x, mask):
        x = x + self.attention(self.norm(x / 2, x / 2), mask=mask)
        return x + self.down(self.act(self.up(x)))

    patch(model.blocks[1].norm, added_and_normed)
    patch(model.blocks[1], forward)
    assert [each["name"] for each in check(model, reference, x)["unmatched"]] == ["blocks.1.norm"]
    model.blocks[1].norm.bias.data += 0.1
    error = failure(model, reference, x)
    assert error.blamed == ["blocks.1"] and "judged together with blocks.1.norm" in str(error)


def test_a_scale_moved_between_modules_passes_when_they_are_judged_as_a_whole(model, reference, x):
    model.blocks[1].norm.weight.data *= 2
    model.blocks[1].attention.qkv.weight.data /= 2
    assert len(failure(model, reference, x).blamed) == 2
    assert check(model, reference, x, whole="blocks.*")["passed"]
    with pytest.raises(ValueError, match="no module is named 'blokcs"):
        check(model, reference, x, whole=["blokcs.1"])


class Autocast(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.net(x).float()


def test_a_wrapper_with_autocast(model, reference, x):
    assert len(check(Autocast(model), reference, x)["layers"]) > 20
    spoil(model.blocks[2].up)
    assert failure(Autocast(model), reference, x).blamed == ["net.blocks.2.up"]


def convolutions():
    stubs = torch.ao.quantization
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)]
    net = nn.Sequential(stubs.QuantStub(), *layers, stubs.DeQuantStub()).eval()
    for norm in net[2], net[5]:
        norm.running_mean.uniform_(-0.3, 0.3)
        norm.running_var.uniform_(0.2, 1)
    return net, torch.randn(2, 3, 12, 12)


@pytest.mark.parametrize("quantise", [False, True])
def test_fused_and_statically_quantised_convolutions(quantise):
    ao, (reference, image) = torch.ao.quantization, convolutions()

    def converted(net):
        net = ao.fuse_modules(net, [["1", "2", "3"], ["4", "5"]])
        if quantise:
            net.qconfig = ao.get_default_qconfig(torch.backends.quantized.engine)
            net = ao.prepare(net)
            net(image)
        return ao.convert(net) if quantise else net

    assert check(converted(reference), reference, image)["passed"]
    faulty = copy.deepcopy(reference)
    faulty[4].weight.data[3] = 0
    assert failure(converted(faulty), reference, image).blamed == ["4"]


def test_an_identity_that_stands_for_lost_work_is_blamed():
    reference, image = convolutions()
    model = copy.deepcopy(reference)
    model[2] = nn.Identity()
    assert failure(model, reference, image).blamed == ["2"]


def test_a_wrong_quantised_weight_is_found_under_the_noise_of_its_input(model, reference, x):
    reference.blocks[1].up.weight.data[0, 0] = model.blocks[1].up.weight.data[0, 0] = 3  # an outlier
    assert check(int8(model), reference, x)["passed"]
    model.blocks[1].up.weight.data *= 1.03
    error = failure(int8(model), reference, x)
    assert error.blamed == ["blocks.1.up"] and "than quantising explains" in str(error)


def test_weights_that_are_quantised_but_stored_as_floats_need_telling(model, reference, x):
    for weight in (weight.data for weight in model.parameters() if weight.ndim == 2):
        step = weight.abs().amax(1, keepdim=True) / 127
        weight.div_(step).round_().mul_(step)
    assert failure(model, reference, x).blamed
    assert check(model, reference, x, precision="int8")["passed"]


class WeightOnly(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.register_buffer("scale", linear.weight.data.abs().amax(1, keepdim=True) / 127)
        self.register_buffer("integers", (linear.weight.data / self.scale).round().to(torch.int8))
        self.bias = linear.bias

    def forward(self, x):
        return F.linear(x, self.integers * self.scale, self.bias)


def test_outliers_hide_no_fault_where_only_weights_are_quantised_by_channel(x):
    reference = nn.Sequential(nn.Linear(32, 64))
    reference[0].weight.data[0] *= 30
    x[0, 0] *= 30
    model = nn.Sequential(WeightOnly(reference[0]))
    assert check(model, reference, x)["tested"]["precision"] == "int8"
    model[0].scale *= 1.04
    assert failure(model, reference, x).blamed == ["0"]


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_a_dynamically_quantised_lstm_passes(x, dtype):
    reference = nn.Sequential(nn.Linear(32, 32), nn.LSTM(32, 16))
    assert check(torch.ao.quantization.quantize_dynamic(reference, dtype=dtype), reference, x)["passed"]


def test_the_luck_of_a_single_quantised_output_is_no_fault():
    for _ in range(6):
        reference = nn.Sequential(nn.Linear(8, 1), nn.Linear(1, 1))
        assert check(int8(reference), reference, torch.randn(1, 8))["passed"]


def test_a_quantised_reference(model, reference, x):
    report = check(model, int8(reference), x)
    assert (report["tested"]["precision"], report["reference"]["precision"]) == ("f32", "int8")
    spoil(model.blocks[1].up)
    assert failure(model, int8(reference), x).blamed == ["blocks.1.up"]


def test_drift_that_the_format_explains_passes_with_a_note():
    reference, x = nn.Sequential(nn.Linear(64, 64, bias=False)), torch.randn(8, 64)
    reference[0].weight.data[:, 0], x[:, 0] = 0, 300
    with pytest.warns(WeakCheckWarning, match="zeros would pass for 0"):
        assert "too coarse" in check(int8(reference), reference, x)["notes"][0]


class Router(nn.Linear):
    def forward(self, x):
        return super().forward(x).argmax(-1)


def test_a_near_tie_in_an_index_is_no_fault_but_a_wrong_index_is():
    reference, x = nn.Sequential(Router(32, 8), nn.Embedding(8, 4)), torch.randn(2000, 32)
    model = copy.deepcopy(reference).bfloat16()
    patch(model, pooled := lambda self, x: self[1](self[0](x)).mean(0))
    patch(reference, pooled)
    assert not torch.equal(model[0](x.bfloat16()), reference[0](x.bfloat16().float()))
    assert check(model, reference, x)["passed"]
    spoil(model[0], lambda index: index.clamp(max=5))
    assert failure(model, reference, x).blamed == ["0"]


def test_the_fused_path_of_torchs_transformer_is_opened(x):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    reference = nn.TransformerEncoder(layer, 2).eval()
    model = copy.deepcopy(reference)
    padded = {"src": x, "src_key_padding_mask": torch.arange(12) >= torch.tensor([[12], [7]])}
    for inputs in x, padded:
        assert check(copy.deepcopy(model).bfloat16(), reference, inputs)["passed"]
    model.layers[1].linear1.bias.data += 0.1
    for inputs in x, padded:
        assert failure(model, reference, inputs).blamed == ["layers.1.linear1"]
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_scripted_model_is_judged_as_a_whole(x):
    reference = nn.Sequential(nn.Linear(32, 8), nn.Tanh())
    model = torch.jit.trace(copy.deepcopy(reference), x)
    assert "judged as a whole" in check(model, reference, x)["notes"][0]
    next(model.parameters()).data *= 2
    assert failure(model, reference, x).blamed == [""]


def replacing(function, by):
    """A backend for torch.compile that gets one function wrong."""

    def backend(graph, inputs):
        for node in graph.graph.nodes:
            node.target = by if node.target is function else node.target
        graph.recompile()
        return graph

    return backend


def wrong_gelu(x, approximate):
    return x.relu()


def compiled_in_place(model, backend):
    model.compile(backend=backend)
    return model


def with_compiled_forward(model, backend):
    model.forward = torch.compile(model.forward, backend=backend)
    return model


@pytest.mark.parametrize("compiled", [torch.compile, compiled_in_place, with_compiled_forward])
def test_the_smallest_module_that_is_wrong_when_compiled(compiled, x):
    torch.compiler.reset()
    reference = nn.Sequential(nn.Linear(32, 32), Block()).eval()
    model = compiled(copy.deepcopy(reference), backend=replacing(F.gelu, wrong_gelu))
    before = model(x)
    error = failure(model, reference, x)
    assert error.blamed == ["1.act"] and "wrong only when compiled" in str(error)
    assert torch.equal(model(x), before) and not torch.equal(before, reference(x))


def test_a_fault_of_fusion_is_blamed_on_the_module_that_holds_both_operators(x):
    def backend(graph, inputs):
        fuses = {F.gelu, F.linear} <= {node.target for node in graph.graph.nodes}
        return replacing(F.gelu, wrong_gelu)(graph, inputs) if fuses else graph

    torch.compiler.reset()
    net = nn.Sequential(nn.Tanh(), nn.Sequential(nn.Linear(32, 32), nn.GELU()))
    assert check(torch.compile(net, backend="eager"), net, x)["passed"]
    error = failure(torch.compile(net, backend=backend), net, x)
    assert error.blamed == ["1"] and "none of its modules is when compiled alone" in str(error)


def test_a_fault_that_is_there_without_compiling_is_not_put_down_to_it(x):
    reference = nn.Sequential(nn.Tanh(), nn.Linear(32, 32))
    model = copy.deepcopy(reference)
    model[1].bias.data += 1
    error = failure(torch.compile(model, backend="eager"), reference, x)
    assert error.blamed == ["1"] and "wrong without torch.compile too" in str(error)


def activations(model, x):
    saved, model = {}, copy.deepcopy(model)
    for name, module in model.named_modules():
        module.register_forward_hook(
            partial(lambda name, _, args, y: saved.update({name: y}), name or "output")
        )
    with torch.no_grad():
        model(x)
    return saved


@pytest.mark.parametrize(
    ("suffix", "precision"), [("", "int8"), (".npz", "f32"), (".safetensors", "bf16"), (".pt", "f32")]
)
def test_named_activations_as_the_reference(model, x, tmp_path, suffix, precision):
    saved, path = activations(model, x), tmp_path / f"activations{suffix}"
    if suffix == ".npz":
        np.savez(path, **saved)
    elif suffix == ".pt":
        torch.save(saved, path)
    elif suffix:
        pytest.importorskip("safetensors.torch").save_file({k: v.clone() for k, v in saved.items()}, path)
    model, reference = CONVERSIONS[precision](model), path if suffix else saved
    assert not check(model, reference, x)["unmatched"]
    spoil(model.blocks[1].act)
    error = failure(model, reference, x)
    assert error.blamed == ["blocks.1.act"] and "was not saved" not in str(error)


def test_a_few_activations_narrow_the_fault_down(model, x):
    saved = {name: y for name, y in activations(model, x).items() if name.count(".") == 1}
    spoil(model.blocks[1].act)
    assert failure(model, saved, x).blamed == ["blocks.1"]


def test_activations_cannot_tell_a_module_from_the_code_before_it(model, x):
    saved = activations(model, x)
    patch(model.blocks[1].attention, lambda self, x, mask: Attention.forward(self, x, mask, 1.0))
    assert "may also be in what blocks.1.attention does before" in str(failure(model, saved, x))


def test_the_activations_of_a_module_that_runs_twice_are_numbered(x):
    tanh = nn.Tanh()
    model, saved = nn.Sequential(tanh, tanh), {"0": x.tanh().tanh(), "output": x.tanh().tanh()}
    assert "NAME#2" in check(model, saved, x)["unmatched"][0]["reason"]
    assert failure(model, {"0": x.tanh(), "0#2": x}, x).blamed == ["0"]


def test_an_activation_of_another_shape_is_listed(model, x):
    saved = activations(model, x)
    saved["blocks.1.up"] = saved["blocks.1.up"].mT
    assert "the activation is float32 (2, 64, 12)" in check(model, saved, x)["unmatched"][0]["reason"]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"model": torch.sin}, TypeError, "model must be a torch.nn.Module"),
        ({"reference": None}, TypeError, "reference must be"),
        ({"reference": {"layer0": np.ones(3)}}, ValueError, "no activation has a module's name.*layer0"),
        ({"reference": "absent.npz"}, Exception, "does not exist"),
        ({"inputs": None}, TypeError, "inputs must be"),
        ({"model": nn.LazyLinear(3)}, ValueError, "weights without values"),
        ({"precision": "half"}, ValueError, "precision must be one of"),
        ({"memory": -1}, ValueError, "memory must be"),
        ({"inputs": torch.full((1, 2, 32), torch.nan)}, ValueError, "nothing to compare"),
    ],
)
def test_bad_arguments_are_named(model, reference, x, change, error, words):
    with pytest.raises(error, match=words):
        check(**{"model": model, "reference": reference, "inputs": x} | change)


def test_an_output_that_one_side_lacks_fails(x):
    model, reference = nn.Tanh(), nn.Tanh()
    spoil(reference, lambda y: (y, y))
    assert failure(model, reference, x).report["fault"] == "outputs"


def test_a_tolerance_limits_the_drift_of_the_outputs(model, reference, x):
    assert not failure(model.bfloat16(), reference, x, atol=1e-6).report["outputs"][0]["passed"]


def test_a_model_elsewhere_is_copied_to_the_device_unless_that_loses_a_patch(model):
    from pytest_hwparity.families.torch.layers.search import _on

    assert _on(torch.device("meta"), model).head.weight.is_meta and not model.head.weight.is_meta
    patch(model.blocks[0], no_residual)
    with pytest.raises(ValueError, match="move it there first"):
        _on(torch.device("meta"), model)


def test_the_page_names_the_module(model, reference, x, tmp_path):
    spoil(model.blocks[1].act)
    failure(model, reference, x, html=tmp_path / "layers.html")
    assert "blocks.1.act" in (tmp_path / "layers.html").read_text()


def test_memory_does_not_grow_with_depth():
    def peak(depth):
        net, x = nn.Sequential(*(nn.Linear(64, 64) for _ in range(depth))), torch.randn(2048, 64)
        tracemalloc.start()
        try:
            check(net, net, x, memory=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(40) < 1.2 * peak(4)


@pytest.mark.slow("it imports transformers")
def test_hugging_face_outputs_and_caches():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    reference = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).eval()
    ids = torch.randint(50, (1, 9))
    with torch.no_grad():
        cache = reference(ids[:, :6]).past_key_values
    inputs = {"input_ids": ids[:, 6:], "past_key_values": cache, "output_hidden_states": True}
    model = copy.deepcopy(reference).bfloat16()
    model.set_attn_implementation("eager")
    outputs = [output["name"] for output in check(model, reference, inputs)["outputs"]]
    assert {"logits", "hidden_states.1"} <= set(outputs) and outputs[3].endswith("layers.1.keys")

    def spoil_cache(module, args, kwargs, result):
        (cache,) = (value for value in kwargs.values() if isinstance(value, transformers.Cache))
        cache.layers[1].keys = cache.layers[1].keys.flip(2)

    padded = {"input_ids": ids, "attention_mask": (torch.arange(9) > 1).long()[None]}
    assert "as left padding does" in str(failure(model, reference, padded))
    assert check(model, reference, padded | {"attention_mask": padded["attention_mask"].flip(1)})["passed"]

    model.model.layers[1].self_attn.register_forward_hook(spoil_cache, with_kwargs=True)
    error = failure(model, reference, inputs)
    assert error.blamed == ["model.layers.1.self_attn"] and "layers.1.keys" in str(error)
    assert cache.get_seq_length() == 6


def test_a_fused_convolution_is_judged_with_its_norm_against_saved_activations():
    reference = nn.Sequential(nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.Tanh()).eval()
    reference[1].running_var.fill_(4)
    x = torch.randn(2, 4, 16)
    saved = {str(at): reference[: at + 1](x).detach() for at in range(3)}
    fused = nn.Sequential(nn.utils.fuse_conv_bn_eval(reference[0], reference[1]), nn.Identity(), nn.Tanh())
    assert check(fused, saved, x)["passed"]
    fused[0].weight.data *= 1.05
    assert failure(fused, saved, x).blamed == ["0"]
