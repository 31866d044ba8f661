"""The public names. `__init__.py` reads this list, and imports each name on its first use."""

from . import ir as ir, ops as ops
from .backends.common.table import emits as emits
from .driver import Result as Result, compile as compile, pipeline as pipeline
from .errors import (
    InternalError as InternalError,
    IRError as IRError,
    IRGraphError as IRGraphError,
    MissingDependencyError as MissingDependencyError,
    ModelError as ModelError,
    OutputError as OutputError,
    ParseError as ParseError,
    PassError as PassError,
    Refusal as Refusal,
    RunError as RunError,
    UnsupportedError as UnsupportedError,
    UsageError as UsageError,
    VerificationError as VerificationError,
)
from .frontends.keras.convert.converters import KerasLayer as KerasLayer, keras_layer as keras_layer
from .frontends.tensorflow.convert.converters import tf_op as tf_op
from .frontends.tensorflow.convert.operation import TFOp as TFOp
from .ir.axes import (
    HWCN as HWCN,
    NCDHW as NCDHW,
    NCHW as NCHW,
    NCT as NCT,
    NDHWC as NDHWC,
    NHWC as NHWC,
    NTC as NTC,
    OIHW as OIHW,
    Axis as Axis,
)
from .ir.dims import Dim as Dim, FreeSize as FreeSize, symbol as symbol
from .ir.evaluation import evaluate as evaluate
from .ir.graph import Graph as Graph, Node as Node, Origin as Origin, State as State, Value as Value
from .ir.op import Env as Env, Op as Op, free_sizes as free_sizes
from .ir.tensors import Tensor as Tensor
from .ir.types import DType as DType, TensorType as TensorType
from .ir.verifier import check_graph as check_graph
from .loading import inspect as inspect, load as load
from .options import LoadOptions as LoadOptions
from .pipelines import Pipeline as Pipeline
from .porting import (
    PortError as PortError,
    PortReport as PortReport,
    WeightTable as WeightTable,
    export_weights as export_weights,
    port as port,
)
from .registry import (
    register_backend as register_backend,
    register_frontend as register_frontend,
    register_pass as register_pass,
)
from .stages import (
    Artifact as Artifact,
    Backend as Backend,
    Frontend as Frontend,
    ModelInfo as ModelInfo,
    Reference as Reference,
)
from .text.files import save_ir as save_ir
from .text.parser import parse as parse
from .transform.builder import Builder as Builder
from .transform.dead_code import remove_dead_code as remove_dead_code
from .transform.labelling import order_following_operands as order_following_operands
from .transform.rewriting import (
    Pass as Pass,
    RewritePass as RewritePass,
    Rewriter as Rewriter,
    Rule as Rule,
    RuleFunction as RuleFunction,
    rewrite as rewrite,
    rule as rule,
)
from .verification import Report as Report
from .version import __version__ as __version__
