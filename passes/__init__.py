"""Passes: from IR to IR. Pipelines take them by name; `irgraph passes` lists them."""

from irgraph.passes.standard import standard_pipeline

BUILT_IN = {
    "align-channels": "irgraph.passes.speed.channels:AlignChannels",
    "assign-layout": "irgraph.passes.layout:AssignLayout",
    "batch-norm-to-scale-bias": "irgraph.passes.batch_norm:batch_norm_to_scale_bias",
    "channels-first-io": "irgraph.passes.layout.boundary:ChannelsFirstIo",
    "fold-constants": "irgraph.passes.constant_folding:fold_constants",
    "fold-into-projections": "irgraph.passes.speed.projections:FoldIntoProjections",
    "fold-padding": "irgraph.passes.pad_folding:fold_padding",
    "fold-scale-bias": "irgraph.passes.scale_bias:FoldScaleBias",
    "form-layers": "irgraph.passes.dense:FormLayers",
    "halve-precision": "irgraph.backends.onnx.precision:HalvePrecision",
    "hoist-strides": "irgraph.passes.speed.strides:HoistStrides",
    "legalize": "irgraph.passes.legalization:Legalize",
    "merge-duplicates": "irgraph.passes.common_subexpressions:MergeDuplicates",
    "merge-quantization": "irgraph.passes.quantization:MergeQuantization",
    "place-quantization": "irgraph.passes.quantization:PlaceQuantization",
    "raise-activations": "irgraph.passes.raising:RaiseActivations",
    "raise-batch-norm": "irgraph.passes.raising.batch_norm:raise_batch_norm",
    "raise-conv1d": "irgraph.passes.raising:RaiseConv1d",
    "raise-dilation": "irgraph.passes.raising:raise_dilation",
    "raise-layer-norm": "irgraph.passes.raising:RaiseLayerNorm",
    "raise-leaky-relu": "irgraph.passes.raising:RaiseLeakyRelu",
    "raise-recurrent": "irgraph.passes.raise_recurrent:RaiseRecurrent",
    "remove-dead-code": "irgraph.passes.dead_code:RemoveDeadCode",
    "remove-dropout": "irgraph.passes.dropout:remove_dropout",
    "resolve-same-padding": "irgraph.passes.same_padding:ResolveSamePadding",
    "restore-integer-weights": "irgraph.passes.quantization:RestoreIntegerWeights",
    "simplify": "irgraph.passes.simplification:Simplify",
    "strip-quantization": "irgraph.passes.quantization:StripQuantization",
    "swap-pointwise": "irgraph.passes.speed.pointwise:SwapPointwise",
    "tune-for-caffe2": "irgraph.backends.caffe2.speedups:TuneForCaffe2",
    "unfold-weights": "irgraph.backends.pytorch.unfolding:UnfoldWeights",
}

__all__ = ["standard_pipeline"]
