"""One window's outputs, from files. This needs no GPU: --hw-fixture-dir names a folder from any machine."""

from tests.rocm import encoder


def test_captured_encoder(hw_captured):
    files = hw_captured("fixtures/rocm")
    image = files.read("input.bin", "float16", encoder.ONE_WINDOW)
    oracle = encoder.Oracle()
    expected = oracle.reference(image, files.read("weights.bin", "float16", (encoder.WEIGHT_COUNT,)))
    outputs = {f"{name}.bin": tensor.reshape(-1, 64) for name, tensor in expected.items()}
    files.check(outputs, "float16", oracle.accept)
