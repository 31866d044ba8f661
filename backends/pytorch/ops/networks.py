"""The feed-forward layers. Each is a module, unless its weights are computed or borrowed."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from irgraph import ops
from irgraph.backends.common.conditions import is_channels_first, repeats_cells, whole_factors
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.layers import TorchLayer, torch_layer, weight_order
from irgraph.backends.pytorch.ops.movement import pad, subscript
from irgraph.backends.pytorch.syntax import as_tuple, call, number, per_axis
from irgraph.backends.pytorch.table import FULL_FLOATS, emits
from irgraph.ir.axes import is_identity, permutation_between
from irgraph.ir.dims import Dim
from irgraph.ir.op import Op
from irgraph.ir.types import DType

_LEAST_EPSILON = 1e-37  # PyTorch refuses to train with 0.
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def _own_layer(op: Op, e: Emitter) -> TorchLayer | None:
    layer = torch_layer(op)
    return None if layer is None or e.program.tree.holds_rearranged(layer) else layer


def _affine_map(
    op: ops.Conv | ops.ConvTranspose | ops.Dense,
    e: Emitter,
    x: str,
    function: str,
    *arguments: object,
    **options: Any,
) -> str:
    """A call of the op's module, made with these arguments, or of its functional form."""
    if layer := _own_layer(op, e):
        return call(e.module(layer, *arguments, **options, bias=None if op.bias else False), x)
    perm = permutation_between(op.weight_layout, weight_order(op))
    weight = e[op.weight] + ("" if is_identity(perm) else call(".permute", *perm))
    return call(function, x, weight, *([e[op.bias]] if op.bias else []), **options)


@emits(ops.Dense)
def _dense(op: ops.Dense, e: Emitter) -> str:
    features = (op.weight.shape[op.weight_layout.index(label)] for label in "IO")
    return _affine_map(op, e, e[op.x], "F.linear", *features)


def _convolve(
    op: ops.Conv | ops.ConvTranspose, e: Emitter, x: str, function: str, **padding: object
) -> str:
    return _affine_map(
        op,
        e,
        x,
        f"F.{function}{len(op.kernel)}d",
        op.weight_size("I") * (op.groups if isinstance(op, ops.Conv) else 1),
        e.node.result.shape[1],
        per_axis(op.kernel),
        stride=per_axis(op.strides, 1),
        **padding,
        dilation=per_axis(op.dilations, 1),
        groups=op.groups if op.groups > 1 else None,
    )


def _is_symmetric(pads: tuple[tuple[Dim, Dim], ...]) -> bool:
    return all(isinstance(before, int) and before == after for before, after in pads)


@emits(ops.Conv, when=is_channels_first, needs="channels first")
def _conv(op: ops.Conv, e: Emitter) -> str:
    pads = op.pads_for(op.spatial_shape)
    if _is_symmetric(pads):
        return _convolve(op, e, e[op.x], "conv", padding=per_axis([pair[0] for pair in pads], 0))
    return _convolve(op, e, e.step(pad(e, e[op.x], pads)), "conv")


@emits(ops.ConvTranspose, when=is_channels_first)
def _conv_transpose(op: ops.ConvTranspose, e: Emitter) -> str:
    """PyTorch cuts both ends alike, and gives back less than a stride at the far one.

    What it must give back beyond that comes from zeros after x; what it must cut more is sliced.
    """
    cuts, extras = op.borders()
    regained = [extra + before - after for (before, after), extra in zip(cuts, extras, strict=True)]
    steps = [divmod(max(cells, 0), s) for cells, s in zip(regained, op.strides, strict=True)]
    x = e[op.x]
    if any(zeros for zeros, _ in steps):
        x = e.step(pad(e, x, [(0, zeros) for zeros, _ in steps]))
    padding = per_axis([before for before, _ in cuts], 0)
    rest = per_axis([cells for _, cells in steps], 0)
    full = _convolve(op, e, x, "conv_transpose", padding=padding, output_padding=rest)
    crops = {axis: f":{cells}" for axis, cells in enumerate(regained, start=2) if cells < 0}
    return subscript(e.step(full), crops) if crops else full


@emits(ops.MaxPool, when=is_channels_first, needs="channels first")
@emits(ops.AveragePool, dtypes=FULL_FLOATS, when=is_channels_first, needs="channels first")
def _pool(op: ops.MaxPool | ops.AveragePool, e: Emitter) -> str:
    pads, x = op.pads_for(op.spatial_shape), e[op.x]
    is_max = isinstance(op, ops.MaxPool)
    layer = TorchLayer(f"{'Max' if is_max else 'Avg'}Pool{len(pads)}d", {})
    skips_pads = isinstance(op, ops.AveragePool) and not op.count_pads
    kernel = per_axis(op.kernel)
    stride = None if op.strides == op.kernel else per_axis(op.strides)
    padding = per_axis([before for before, _ in pads], 0)
    is_narrow = all(pair[0] in range(k // 2 + 1) for pair, k in zip(pads, op.kernel, strict=True))
    # AvgPool3d compares its kernel with the size before padding.
    if _is_symmetric(pads) and is_narrow and not (padding and layer.kind == "AvgPool3d"):
        counting = False if padding and skips_pads else None
        return call(
            e.module(layer, kernel, stride=stride, padding=padding, count_include_pad=counting), x
        )
    pool = e.module(layer, kernel, stride=stride)
    if not skips_pads:
        return call(pool, e.step(pad(e, x, pads, value="-torch.inf" if is_max else "")))
    cells = e.step(pad(e, f"torch.ones_like({x}[:1, :1])", pads), e.part("cells"))
    return f"{call(pool, e.step(pad(e, x, pads)))} / {call(pool, cells)}"


def _along_channels(module: str, x: str, axis: int) -> str:
    """Apply a module that expects the channels on axis 1."""
    if axis == 1:
        return call(module, x)
    return f"{module}({x}.movedim({axis}, 1)).movedim(1, {axis})"


@emits(ops.BatchNorm, when=torch_layer)
def _batch_norm(op: ops.BatchNorm, e: Emitter) -> str:
    layer = torch_layer(op)
    assert layer is not None
    module = e.module(
        layer,
        op.mean.shape[0],
        eps=number(max(op.epsilon, _LEAST_EPSILON), DType.F32),
        momentum=number(round(1 - op.momentum, 7)),
        affine=None if "weight" in layer.tensors else False,
    )
    return _along_channels(module, e[op.x], op.axis)


def _has_lone_cells(op: ops.GroupNorm) -> bool:
    """PyTorch refuses a batch of one sample with one cell in each group."""
    return op.groups == op.channels and set(op.spatial_shape) == {1}


@emits(ops.LayerNorm)
@emits(ops.GroupNorm, when=lambda op: is_channels_first(op) and not _has_lone_cells(op))
def _standardize(op: ops.LayerNorm | ops.GroupNorm, e: Emitter) -> str:
    eps = number(op.epsilon, DType.F32)
    # On the CPU, GroupNorm's backward pass crashes on a permuted tensor that needs no gradient.
    x = e[op.x] + (".contiguous()" if isinstance(op, ops.GroupNorm) else "")
    if layer := _own_layer(op, e):
        shape = layer.tensors["weight"].data.shape
        groups = [op.groups] if isinstance(op, ops.GroupNorm) else []
        size = shape[0] if len(shape) == 1 else as_tuple(shape)
        return call(e.module(layer, *groups, size, eps=eps), x)
    weight, bias = (value and e[value] for value in (op.scale, op.bias))
    over = op.groups if isinstance(op, ops.GroupNorm) else as_tuple(e.sizes(op.x.shape[op.axis :]))
    return call(f"F.{op.mnemonic}", x, over, weight=weight, bias=bias, eps=eps)


# With an even size, PyTorch puts the odd channel on the other side.
@emits(ops.LRN, dtypes=FULL_FLOATS, when=lambda op: is_channels_first(op) and op.size % 2)
def _lrn(op: ops.LRN, e: Emitter) -> str:
    alpha, beta, k = (number(value, DType.F32) for value in (op.alpha * op.size, op.beta, op.bias))
    module = e.module(TorchLayer("LocalResponseNorm", {}), op.size, alpha=alpha, beta=beta, k=k)
    return call(module, e[op.x])


@emits(ops.PRelu)
def _prelu(op: ops.PRelu, e: Emitter) -> str:
    x = e[op.x]
    if layer := _own_layer(op, e):
        count = layer.tensors["weight"].data.size
        axis = op.x.type.axes.index("C") if count > 1 and "C" in op.x.type.axes else 1
        return _along_channels(e.module(layer, count), x, axis)
    if slope := e.literal(op.slope, op.x):
        return call("F.leaky_relu", x, slope)
    return f"torch.where({x} > 0, {x}, {x} * {e[op.slope]})"


@emits(ops.Dropout)
def _dropout(op: ops.Dropout, e: Emitter) -> str:
    x, rate = e[op.x], number(op.rate, DType.F32)
    if 0 < len(op.shared_axes) <= 3 and op.shared_axes == tuple(range(2, op.x.rank)):
        return call(e.module(TorchLayer(f"Dropout{len(op.shared_axes)}d", {}), rate), x)
    module = e.module(TorchLayer("Dropout", {}), rate)
    if not op.shared_axes:
        return call(module, x)
    shape = op.x.type.with_sizes(dict.fromkeys(op.shared_axes, 1)).shape
    return f"{x} * {call(module, call(f'{x}.new_ones', *e.sizes(shape)))}"


@emits(ops.AlphaDropout, ops.GaussianDropout, ops.GaussianNoise)
def _noise(op: ops.AlphaDropout | ops.GaussianDropout | ops.GaussianNoise, e: Emitter) -> str:
    strength = number(op.stddev if isinstance(op, ops.GaussianNoise) else op.rate, DType.F32)
    layer = TorchLayer(type(op).__name__, {})
    return call(e.module(layer, strength, custom=not isinstance(op, ops.AlphaDropout)), e[op.x])


def interpolation_mode(op: ops.Resize) -> str | None:
    """The mode in which `F.interpolate` gives the op's very numbers, if there is one."""
    if op.antialias or not op.x.dtype.is_float:
        return None
    if op.mode == "nearest":
        # "nearest" multiplies by a float32 reciprocal, and one that is rounded down loses a cell.
        safe = repeats_cells(replace(op, coordinates="asymmetric"))
        return ("nearest" if safe else "nearest-exact") if repeats_cells(op) else None
    if op.coordinates == "asymmetric":
        return None
    if op.mode == "cubic" and op.clamp and op.cubic_a == -0.75 and len(op.sizes) == 2:
        return "bicubic"
    return _LINEAR_MODES[len(op.sizes)] if op.mode == "linear" else None


@emits(ops.Resize, when=lambda op: is_channels_first(op) and interpolation_mode(op))
def _resize(op: ops.Resize, e: Emitter) -> str:
    factors = whole_factors(op)
    return call(
        "F.interpolate",
        e[op.x],
        size=None if factors else as_tuple(e.sizes(op.sizes)),
        scale_factor=per_axis(factors) if factors else None,
        mode=f'"{interpolation_mode(op)}"',
        align_corners=op.coordinates == "align_corners" or None,
    )
