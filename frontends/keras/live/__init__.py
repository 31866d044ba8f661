"""All that needs Keras itself: live models, tracing, and the reference for `verify`."""
