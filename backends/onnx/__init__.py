"""The ONNX backend."""

from irgraph.backends.onnx.backend import OnnxBackend

__all__ = ["OnnxBackend"]
