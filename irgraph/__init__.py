"""A compiler from Keras, TensorFlow and MatConvNet models to Caffe2, ONNX and PyTorch.

The public API is what `__all__` lists here and in `irgraph.ops`, `irgraph.ir.axes`,
`irgraph.ir.dims`, `irgraph.passes` and `irgraph.testing`. Everything else is private.
"""

import lazy_loader

__getattr__, __dir__, _NAMES = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _NAMES if name != "ir"]
