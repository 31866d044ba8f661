"""A TFLite model as plain records."""
