"""Real pretrained networks, and faults to plant in them."""

import numpy as np
import pytest

from tests.models import hub_file


def openvino():
    return pytest.importorskip("pytest_hwparity.families.openvino.runtime").ov


def resnet18():
    """timm's ResNet-18, built from its weights with each batch norm folded into its convolution."""
    ov = openvino()
    ops = ov.opset13
    path = hub_file("timm/resnet18.a1_in1k", "model.safetensors")
    weights = pytest.importorskip("safetensors.numpy").load_file(path)

    def convolve(x, name, norm, stride):
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        kernel = weights[f"{name}.weight"] * gain[:, None, None, None]
        pads = [kernel.shape[-1] // 2] * 2
        x = ops.convolution(x, ops.constant(kernel), [stride] * 2, pads, pads, [1, 1], name=name)
        return ops.add(x, bias[None, :, None, None], name=norm)

    image = ops.parameter([1, 3, 224, 224], np.float32, name="image")
    x = ops.relu(convolve(image, "conv1", "bn1", 2), name="act1")
    x = ops.max_pool(x, [2, 2], [1, 1], [1, 1], [1, 1], [3, 3], name="maxpool").output(0)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = ops.relu(convolve(x, f"{block}.conv1", f"{block}.bn1", stride), name=f"{block}.act1")
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = ops.relu(ops.add(x, y, name=f"{block}.add"), name=f"{block}.act2")
    x = ops.reduce_mean(x, np.array([2, 3]), name="pool")
    x = ops.matmul(x, weights["fc.weight"], False, True, name="fc")
    return ov.Model([ops.add(x, weights["fc.bias"][None], name="logits")], [image], "resnet18")


def one_percent(weights):
    weights *= np.float32(1.01)


def one_element(weights):
    """One weight of many thousands, as large as the largest."""
    weights.flat[weights.size // 3] += np.abs(weights).max()


def with_one_bad_output(model, layer, shape):
    """A layer named "stray" after `layer`, which adds 1 to a single element of its output."""
    model, error = model.clone(), np.zeros(shape, np.float32)
    error.flat[error.size // 3] = 1
    output = next(op for op in model.get_ops() if op.friendly_name == layer).output(0)
    readers = output.get_target_inputs()
    stray = openvino().opset13.add(output, error, name="stray")
    for reader in readers:
        reader.replace_source_output(stray.output(0))
    return model


def planted(model, faults, path):
    """Save `model` with float16 weights, after `faults` have changed those of the layers that they name."""
    ov = openvino()
    model = model.clone()
    layers = {op.friendly_name: op for op in model.get_ops()}
    for name, change in faults.items():
        weights = layers[name].input_value(1).get_node().data.copy()
        change(weights)
        layers[name].input(1).replace_source_output(ov.opset13.constant(weights).output(0))
    ov.save_model(model, path, compress_to_fp16=True)
    return path
