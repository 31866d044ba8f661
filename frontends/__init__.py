"""Frontends: from a source model to the IR."""

# They are asked in this order. A protobuf has no signature, so TensorFlow comes last.
BUILT_IN = {
    "ir": "irgraph.frontends.ir:IRFrontend",
    "matconvnet": "irgraph.frontends.matconvnet:MatConvNetFrontend",
    "tflite": "irgraph.frontends.tflite:TFLiteFrontend",
    "keras-hub": "irgraph.frontends.keras.hub:KerasHubFrontend",
    "keras": "irgraph.frontends.keras:KerasFrontend",
    "tensorflow": "irgraph.frontends.tensorflow:TensorFlowFrontend",
}
