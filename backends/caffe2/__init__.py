"""The Caffe2 target: an init net and a predict net, written without Caffe2."""

from irgraph.backends.caffe2.artifact import Caffe2Artifact
from irgraph.backends.caffe2.backend import Caffe2Backend

__all__ = ["Caffe2Artifact", "Caffe2Backend"]
