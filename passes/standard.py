"""The pipeline that every backend starts from."""

from collections.abc import Iterable

from irgraph import Backend, Pass
from irgraph.passes.batch_norm import batch_norm_to_scale_bias
from irgraph.passes.common_subexpressions import MergeDuplicates
from irgraph.passes.concatenation import BypassConcat
from irgraph.passes.constant_folding import fold_constants
from irgraph.passes.dead_code import RemoveDeadCode
from irgraph.passes.dense import FormLayers
from irgraph.passes.dropout import remove_dropout
from irgraph.passes.layout import AssignLayout
from irgraph.passes.legalization import Legalize
from irgraph.passes.pad_folding import fold_padding
from irgraph.passes.precision import WidenPrecision
from irgraph.passes.quantization import MergeQuantization, StripQuantization
from irgraph.passes.raise_recurrent import RaiseRecurrent
from irgraph.passes.raising import RAISING_PASSES
from irgraph.passes.raising.batch_norm import raise_batch_norm
from irgraph.passes.same_padding import ResolveSamePadding
from irgraph.passes.scale_bias import FoldScaleBias
from irgraph.passes.simplification import Simplify


def forming_passes(*, keep_dropout: bool = False, dequantize: bool = False) -> list[Pass]:
    """The passes that tidy a lifted graph and make one op of each layer. They merge no weights."""
    return [
        fold_constants,
        *([] if keep_dropout else [remove_dropout]),
        MergeQuantization(),
        *([StripQuantization()] if dequantize else []),
        Simplify(),
        FormLayers(),
        *RAISING_PASSES,
        # A raised Conv1D has only now come next to its bias.
        FormLayers(),
        BypassConcat(),
        RaiseRecurrent(),
    ]


def standard_pipeline(
    backend: Backend,
    *,
    automatic_same: bool = True,
    trainable: bool = False,
    extra: Iterable[Pass] = (),
) -> list[Pass]:
    """Passes that leave a channels-first graph to which the backend has no objection.

    `automatic_same` says that the target can work out "same" padding at run time. `trainable`
    keeps BatchNorm, Dropout and the weights as they are. `extra` passes run on the optimised graph,
    before its layout is chosen.
    """
    optimizes = backend.optimize
    folds = optimizes and not trainable
    forming = forming_passes(keep_dropout=trainable, dequantize=backend.precision == "float32")
    steps: list[tuple[Pass, bool]] = [
        (WidenPrecision(float16=backend.precision in ("float32", "int8")), True),
        *((each, True) for each in forming),
        (raise_batch_norm, not folds),
        (batch_norm_to_scale_bias, folds),
        # Explicit pads tell the next two passes what they may move across.
        (ResolveSamePadding(automatic_same), True),
        (fold_padding, optimizes),
        (FoldScaleBias(), folds),
        *((each, True) for each in extra),
        # Layout comes before legalisation, so that composite ops decompose in their final order.
        (AssignLayout(), True),
        (Legalize(backend), True),
        (MergeDuplicates(), True),
        (RemoveDeadCode(), True),
    ]
    return [each for each, wanted in steps if wanted]
