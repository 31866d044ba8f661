"""Reading GraphDefs, checkpoints and SavedModels without TensorFlow."""
