"""Tensor functions that are not ops, each a function of a builder and values.

A frontend's converter reads its source's arguments and calls one of these. Where frameworks
differ, the formula follows TensorFlow, on which the others are built.
"""
