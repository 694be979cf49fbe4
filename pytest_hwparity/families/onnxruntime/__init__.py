"""ONNX Runtime: whole models, on a chosen execution provider."""

LIBRARIES = ("onnxruntime",)
