"""Small ONNX models, written in ONNX's own text form."""

import pytest


def model_of(text, **weights):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    return model
