"""The classes of `keras.layers` that have no converter, and why."""

_HASHING = "no target has TensorFlow's hash function; cut this step off with --input"
_HISTOGRAM = "no target computes image histograms; cut this step off with --input"
_FOREIGN = "it runs another framework's code; write a converter for it"

REFUSED_LAYERS = {
    "ContrastLimitedAdaptiveHistogramEqualization": _HISTOGRAM,
    "FlaxLayer": _FOREIGN,
    "HashedCrossing": _HASHING,
    "Hashing": _HASHING,
    "JaxLayer": _FOREIGN,
    "MaxNumBoundingBoxes": "it prepares training labels; cut it off with --input",
    "RandomFourierFeatures": "it was experimental, and Keras dropped it; write a converter for it",
    "TFSMLayer": "it loads a SavedModel from another path; compile that SavedModel itself",
    "TorchModuleWrapper": _FOREIGN,
}
