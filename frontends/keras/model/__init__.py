"""A Keras model as plain records, whichever release wrote it."""
