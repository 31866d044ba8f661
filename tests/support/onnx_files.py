"""Checks on compiled ONNX models."""

from collections import Counter

import onnx

import irgraph
from tests.support.numerics import TOLERANCE, assert_close


def operators(result):
    """How often each operator occurs in the main graph."""
    return Counter(node.op_type for node in result.model.graph.node)


def check_case(case, tolerance=TOLERANCE, more=(), **options):
    """Compile a case, check the file in full, and compare on ONNX Runtime. Gives the result."""
    result = irgraph.compile(case.graph(), "onnx", **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert all(node.domain == "" for node in result.model.graph.node)
    for inputs, expected in [*case.samples(), *more]:
        assert_close(result.run(*inputs), expected, case.name, tolerance)
    return result


def kernels(result, folder):
    """How often each operator occurs in the graph that ONNX Runtime really runs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(result.model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)
