"""The converters of the layers in `keras.layers`, and of those that Keras has retired."""
