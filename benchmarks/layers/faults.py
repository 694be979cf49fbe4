"""Faults to plant in an ONNX model. Each changes what one node computes, and keeps the node's name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Fault:
    model: str
    #: The end of the guilty node's name.
    node: str
    what: str
    plant: Callable
    devices: tuple[str, ...]
    #: The cause that should be named, if the fault has one of those that are tested.
    cause: str = ""

    def write(self, original, path):
        """Save the faulty model. Gives the guilty node's name."""
        model = onnx.load(original)
        (node,) = (node for node in model.graph.node if node.name.endswith(self.node))
        name = node.name
        self.plant(model.graph, node)
        onnx.save(model, path)
        return name


def weights(change, slot=1):
    def plant(graph, node):
        (tensor,) = (tensor for tensor in graph.initializer if tensor.name == node.input[slot])
        values = numpy_helper.to_array(tensor)
        changed = np.asarray(change(values.copy()), values.dtype)
        tensor.CopyFrom(numpy_helper.from_array(changed, tensor.name))

    return plant


def zeroed(where):
    def change(values):
        values[where] = 0
        return values

    return weights(change)


def attribute(name, value):
    def plant(graph, node):
        next(found for found in node.attribute if found.name == name).CopyFrom(
            helper.make_attribute(name, value)
        )

    return plant


def rewritten(text):
    """Nodes in ONNX's text form take its place. They read i0, i1 and so on, and give o0, o1 and so on."""

    def plant(graph, node):
        names = {f"i{slot}": name for slot, name in enumerate(node.input)}
        names |= {f"o{slot}": name for slot, name in enumerate(node.output)}
        nodes = onnx.parser.parse_graph(f"fault () => () {{ {text} }}").node
        for new in nodes:
            for side in new.input, new.output:
                side[:] = [names.get(name, f"planted_{name}") for name in side]
        nodes[-1].name, place = node.name, list(graph.node).index(node)
        del graph.node[place]
        for new in reversed(nodes):
            graph.node.insert(place, new)

    return plant


def _only(operand):
    return rewritten(f"o0 = Max({operand}, {operand})")


_TANH_FOR_ERF = rewritten("""
    a = Constant<value = float {1.1283792}>()  b = Constant<value = float {0.1009110}>()
    square = Mul(i0, i0)  bent = Mul(square, b)  slope = Add(bent, a)  inner = Mul(slope, i0)
    o0 = Tanh(inner)""")
_HALF_INPUT = rewritten("half = Cast<to = 10>(i0)  wide = Cast<to = 1>(half)  o0 = MatMul(wide, i1)")
_TRUNCATED = rewritten("""
    unused, o1, o2 = DynamicQuantizeLinear(i0)
    steps = Div(i0, o1)  whole = Floor(steps)  zero = Cast<to = 1>(o2)  moved = Add(whole, zero)
    kept = Relu(moved)  o0 = Cast<to = 2>(kept)""")

ORT, F32, BF16 = "onnxruntime", "openvino f32", "openvino bf16"
GPT, WHISPER, MINILM = "distilgpt2", "whisper", "minilm-int8"

FAULTS = [
    Fault(GPT, "h.2/mlp/c_proj/Gemm", "last 32 columns zeroed", zeroed(np.s_[:, -32:]), (ORT, BF16)),
    Fault(GPT, "h.3/Add", "residual dropped", _only("i0"), (ORT, BF16)),
    Fault(GPT, "h.1/attn/Add", "causal mask dropped", _only("i0"), (BF16,)),
    Fault(GPT, "h.0/ln_2/LayerNormalization", "epsilon 1e-3", attribute("epsilon", 1e-3), (ORT,)),
    Fault(GPT, "h.4/attn/Softmax", "wrong axis", attribute("axis", -2), (F32,)),
    Fault(WHISPER, "layers.1/activation_fn/Erf", "GELU by tanh", _TANH_FOR_ERF, (ORT, F32), "other-formula"),
    Fault(WHISPER, "layers.2/fc1/MatMul", "input rounded to float16", _HALF_INPUT, (ORT,), "lower-precision"),
    Fault(WHISPER, "layers.0/self_attn/v_proj/Add", "bias dropped", weights(np.zeros_like, 0), (ORT, BF16)),
    Fault(WHISPER, "conv2/Conv", "padded on one side", attribute("pads", [0, 2]), (F32,)),
    Fault(WHISPER, "layers.3/fc2/MatMul", "weights 5% too large", weights(lambda w: w * 1.05), (BF16,)),
    Fault(
        WHISPER, "layers.1/self_attn/out_proj/MatMul", "sum 8 terms short", zeroed(np.s_[-8:]), (F32, BF16)
    ),
    Fault(
        MINILM,
        "layer.1/output/dense/MatMul_quant_scales_mul",
        "scale 1% too large",
        weights(lambda scale: scale * 1.01),
        (ORT, F32),
    ),
    Fault(
        MINILM,
        "layer.3/attention/self/value/MatMul_quant",
        "zero point off by one",
        weights(lambda zero: zero + 1, 3),
        (ORT, F32),
    ),
    Fault(
        MINILM,
        "layer.2/attention/self/Reshape_3_output_0_QuantizeLinear",
        "quantiser rounds down",
        _TRUNCATED,
        (ORT, F32),
    ),
    Fault(
        MINILM,
        "layer.4/intermediate/dense/MatMul_quant",
        "last 8 columns zeroed",
        zeroed(np.s_[:, -8:]),
        (BF16,),
    ),
]
