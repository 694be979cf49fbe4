"""Small models with a known fault."""

import numpy as np
import pytest

ov = pytest.importorskip("pytest_hwparity.families.openvino.runtime").ov
ops = ov.opset13

# Adding this and taking it away again rounds a float32 to a whole number, unless the two are folded.
MAGIC = np.float32([12582912])


def perceptron(scales=(), shape=(4, 16), depth=4, named=True, after=None):
    """`scales` multiplies the weights of the layers that it names. `after` adds a layer behind one."""
    rng = np.random.default_rng(0)
    x = first = ops.parameter(list(shape), np.float32, name="x")
    for layer in range(depth):
        name = f"dense{layer}"
        weights = rng.standard_normal((16, 16), np.float32) / 4 * np.float32(dict(scales).get(name, 1))
        x = ops.matmul(x, weights, False, False, name=name if named else None)
        if after and name in after:
            x = after[name](x)
        x = ops.tanh(x, name=f"tanh{layer}" if named else None)
    return ov.Model([x], [first])


def rounding(foldable, weights=None):
    x = ops.parameter([4, 16], np.float32, name="x")
    y = ops.add(ops.abs(ops.sin(x, name="sin"), name="abs"), MAGIC, name="up")
    y = ops.subtract(y if foldable else ops.maximum(y, np.float32(1), name="barrier"), MAGIC, name="down")
    y = ops.cos(ops.exp(y, name="exp"), name="cos")
    return ov.Model([y if weights is None else ops.matmul(y, weights, False, False, name="dense")], [x])


def saved(model, path, fp16=False):
    ov.save_model(model, path, compress_to_fp16=fp16)
    return path


def onnx_file(path, nodes, constants, dtype=np.float32, shape=(4,), **options):
    """`nodes` are (operator, inputs, name). The input is "x", and the last node gives the output."""
    onnx = pytest.importorskip("onnx")
    make, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = make.make_graph(
        [make.make_node(operator, inputs, [name], name) for operator, inputs, name in nodes],
        "graph",
        *([make.make_tensor_value_info(name, kind, shape)] for name in ("x", nodes[-1][2])),
        [onnx.numpy_helper.from_array(np.asarray(array, dtype), name) for name, array in constants.items()],
    )
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    onnx.save(model, str(path), **options)
    return path
