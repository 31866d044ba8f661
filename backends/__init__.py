"""Backends: from the IR to an artifact."""

BUILT_IN = {
    "caffe2": "irgraph.backends.caffe2:Caffe2Backend",
    "onnx": "irgraph.backends.onnx:OnnxBackend",
    "pytorch": "irgraph.backends.pytorch:PyTorchBackend",
}
