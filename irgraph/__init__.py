"""A compiler from Keras, TensorFlow and MatConvNet models to Caffe2, ONNX and PyTorch.

The public API is what `__all__` lists here and in `irgraph.ops`, `irgraph.ir.axes`,
`irgraph.ir.dims`, `irgraph.passes` and `irgraph.testing`. Everything else is private.
"""

from typing import TYPE_CHECKING, Any

from irgraph import ops
from irgraph.driver import Result, compile, pipeline
from irgraph.errors import (
    InternalError,
    IRError,
    IRGraphError,
    MissingDependencyError,
    ModelError,
    OutputError,
    ParseError,
    PassError,
    Refusal,
    RunError,
    UnsupportedError,
    UsageError,
    VerificationError,
)
from irgraph.ir.axes import HWCN, NCDHW, NCHW, NCT, NDHWC, NHWC, NTC, OIHW, Axis
from irgraph.ir.dims import Dim, FreeSize, symbol
from irgraph.ir.evaluation import evaluate
from irgraph.ir.graph import Graph, Node, Origin, Value
from irgraph.ir.op import Env, Op, free_sizes
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType, TensorType
from irgraph.ir.verifier import check_graph
from irgraph.loading import inspect, load
from irgraph.options import LoadOptions
from irgraph.pipelines import Pipeline
from irgraph.registry import register_backend, register_frontend, register_pass
from irgraph.stages import Artifact, Backend, Frontend, ModelInfo, Reference
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code
from irgraph.transform.labelling import order_following_operands
from irgraph.transform.rewriting import (
    Pass,
    RewritePass,
    Rewriter,
    Rule,
    RuleFunction,
    rewrite,
    rule,
)
from irgraph.version import __version__

if TYPE_CHECKING:
    from irgraph.backends.common.table import emits
    from irgraph.frontends.keras.convert.converters import KerasLayer, keras_layer
    from irgraph.frontends.tensorflow.convert.converters import tf_op
    from irgraph.frontends.tensorflow.convert.operation import TFOp
    from irgraph.porting import PortError, PortReport, WeightTable, export_weights, port
    from irgraph.text import parse, save_ir
    from irgraph.verification import Report

# Imported on first use, so that a compilation does not pay for them.
_LAZY = {
    "emits": "irgraph.backends.common.table",
    "keras_layer": "irgraph.frontends.keras.convert.converters",
    "KerasLayer": "irgraph.frontends.keras.convert.converters",
    "TFOp": "irgraph.frontends.tensorflow.convert.operation",
    "tf_op": "irgraph.frontends.tensorflow.convert.converters",
    "parse": "irgraph.text",
    "save_ir": "irgraph.text",
    "export_weights": "irgraph.porting",
    "Report": "irgraph.verification",
    "PortError": "irgraph.porting",
    "PortReport": "irgraph.porting",
    "WeightTable": "irgraph.porting",
    "port": "irgraph.porting",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'irgraph' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY[name]), name)


__all__ = [
    "HWCN",
    "NCDHW",
    "NCHW",
    "NCT",
    "NDHWC",
    "NHWC",
    "NTC",
    "OIHW",
    "Artifact",
    "Axis",
    "Backend",
    "Builder",
    "DType",
    "Dim",
    "Env",
    "FreeSize",
    "Frontend",
    "Graph",
    "IRError",
    "IRGraphError",
    "InternalError",
    "KerasLayer",
    "LoadOptions",
    "MissingDependencyError",
    "ModelError",
    "ModelInfo",
    "Node",
    "Op",
    "Origin",
    "OutputError",
    "ParseError",
    "Pass",
    "PassError",
    "Pipeline",
    "PortError",
    "PortReport",
    "Reference",
    "Refusal",
    "Report",
    "Result",
    "RewritePass",
    "Rewriter",
    "Rule",
    "RuleFunction",
    "RunError",
    "TFOp",
    "Tensor",
    "TensorType",
    "UnsupportedError",
    "UsageError",
    "Value",
    "VerificationError",
    "WeightTable",
    "__version__",
    "check_graph",
    "compile",
    "emits",
    "evaluate",
    "export_weights",
    "free_sizes",
    "inspect",
    "keras_layer",
    "load",
    "ops",
    "order_following_operands",
    "parse",
    "pipeline",
    "port",
    "register_backend",
    "register_frontend",
    "register_pass",
    "remove_dead_code",
    "rewrite",
    "rule",
    "save_ir",
    "symbol",
    "tf_op",
]
