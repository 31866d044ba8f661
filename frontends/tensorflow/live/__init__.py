"""All that needs TensorFlow itself: live objects, and the reference for `verify`."""
