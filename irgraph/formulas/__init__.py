"""Tensor functions that have no op of their own, each a function of a builder and values."""
