"""A TensorFlow model as plain records, whichever file or object it came from."""
