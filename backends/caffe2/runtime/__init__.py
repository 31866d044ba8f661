"""The real Caffe2, which survives only in PyTorch 1.10 on Python 3.9, as a separate process."""
