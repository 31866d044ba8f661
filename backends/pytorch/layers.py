"""Which `torch.nn` module stands for an op, and its tensors in that module's names and orders.

This works on a graph at any stage: it reads the weights' order from the op, and needs no torch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from irgraph import ops
from irgraph.ir.axes import is_identity, permutation_between, permute, spatial_labels
from irgraph.ir.graph import Value
from irgraph.ir.op import Op
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType

BUFFERS = frozenset({"running_mean", "running_var", "num_batches_tracked"})
"""The tensors that are no parameters."""

_GRU_GATES = (1, 0, 2)  # From z, r, h to r, z, n. An LSTM's gates are in PyTorch's order already.


@dataclass(frozen=True)
class LayerTensor:
    """One entry of a module's `state_dict`.

    `source` is None for a neutral filler: a tensor that the module needs and the op lacks.
    """

    data: Tensor
    source: ops.Constant | None


@dataclass(frozen=True)
class TorchLayer:
    """A class of `torch.nn`, such as "Conv2d", and its tensors by name, the main weight first."""

    kind: str
    tensors: dict[str, LayerTensor]


class _ComputedError(Exception):
    """A weight is no constant."""


def torch_layer(op: Op) -> TorchLayer | None:
    """The module that holds the op's weights. None if it has none, or they are computed.

    Only the tensors are converted. Padding and activations are the caller's concern, and so is a
    GRU without `reset_after`, whose formula `nn.GRU` lacks.
    """
    try:
        return _layer(op)
    except _ComputedError:
        return None


def permuted(tensor: Tensor, source: str, target: str) -> Tensor:
    """A tensor in another order, as from "HWIO" to "OIHW". Nothing is loaded yet."""
    perm = permutation_between(source, target)
    if is_identity(perm):
        return tensor
    return Tensor(tensor.dtype, permute(tensor.shape, perm), lambda: tensor.load().transpose(perm))


def reorder_gru_gates(tensor: Tensor) -> Tensor:
    """A tensor whose first axis holds a GRU's gates, from Keras's order to PyTorch's."""

    def load() -> np.ndarray:
        gates = np.split(tensor.load(), len(_GRU_GATES))
        return np.concatenate([gates[index] for index in _GRU_GATES])

    return Tensor(tensor.dtype, tensor.shape, load)


def filler(dtype: DType, shape: tuple[int, ...], fill: float) -> Tensor:
    return Tensor(dtype, shape, lambda: np.full(shape, fill))


def weight_order(op: ops.Conv | ops.ConvTranspose | ops.Dense) -> str:
    """The order in which PyTorch keeps the op's weight."""
    if isinstance(op, ops.Dense):
        return "OI"
    return ("OI" if isinstance(op, ops.Conv) else "IO") + spatial_labels(op.x.rank - 2)


def _layer(op: Op) -> TorchLayer | None:
    match op:
        case ops.Conv() | ops.ConvTranspose() | ops.Dense():
            order, kind = weight_order(op), f"{type(op).__name__}{op.x.rank - 2}d"
            tensors = {"weight": _stored(op.weight, lambda w: permuted(w, op.weight_layout, order))}
            if op.bias is not None:
                tensors["bias"] = _stored(op.bias)
            return TorchLayer("Linear" if isinstance(op, ops.Dense) else kind, tensors)
        case ops.BatchNorm() if 2 <= op.x.rank <= 5:
            tensors = _affine(op.scale, op.bias) | {
                "running_mean": _stored(op.mean),
                "running_var": _stored(op.variance),
                "num_batches_tracked": _filler(DType.I64, (), 0),
            }
            return TorchLayer(f"BatchNorm{max(op.x.rank - 2, 1)}d", tensors)
        case ops.LayerNorm() | ops.GroupNorm() if op.scale or op.bias:
            return TorchLayer(type(op).__name__, _affine(op.scale, op.bias))
        case ops.Gather(axis=0) if op.x.rank == 2 and op.x.dtype.is_float and _is_weight(op.x):
            return TorchLayer("Embedding", {"weight": _stored(op.x)})
        case ops.PRelu() if _is_weight(op.slope) and _is_per_channel(op):
            return TorchLayer("PReLU", {"weight": _stored(op.slope, _flattened)})
        case ops.RNN() | ops.GRU() | ops.LSTM():
            return TorchLayer(type(op).__name__, _recurrent(op))
    return None


def _stored(value: Value, convert: Callable[[Tensor], Tensor] | None = None) -> LayerTensor:
    constant = value.producer(ops.Constant)
    if constant is None:
        raise _ComputedError
    return LayerTensor(constant.data if convert is None else convert(constant.data), constant)


def _filler(dtype: DType, shape: tuple[int, ...], fill: float) -> LayerTensor:
    return LayerTensor(filler(dtype, shape, fill), None)


def _stored_or_filled(
    fills: dict[str, tuple[Value | None, float]],
    convert: Callable[[Tensor], Tensor] | None = None,
) -> dict[str, LayerTensor]:
    """Tensors of one shape, of which a module has all or none."""
    present = {name: _stored(value, convert) for name, (value, _) in fills.items() if value}
    if not present:
        return {}
    like = next(iter(present.values())).data
    return {
        name: present.get(name) or _filler(like.dtype, like.shape, fill)
        for name, (_, fill) in fills.items()
    }


def _affine(scale: Value | None, bias: Value | None) -> dict[str, LayerTensor]:
    return _stored_or_filled({"weight": (scale, 1), "bias": (bias, 0)})


def _recurrent(op: ops.RNN | ops.GRU | ops.LSTM) -> dict[str, LayerTensor]:
    def gates(tensor: Tensor) -> Tensor:
        return reorder_gru_gates(tensor) if isinstance(op, ops.GRU) else tensor

    def matrix(tensor: Tensor) -> Tensor:
        return gates(permuted(tensor, "IO", "OI"))

    recurrent_bias = op.recurrent_bias if isinstance(op, ops.GRU) else None
    biases = {"bias_ih_l0": (op.bias, 0.0), "bias_hh_l0": (recurrent_bias, 0.0)}
    return {
        "weight_ih_l0": _stored(op.weight, matrix),
        "weight_hh_l0": _stored(op.recurrent_weight, matrix),
        **_stored_or_filled(biases, gates),
    }


def _flattened(tensor: Tensor) -> Tensor:
    return Tensor(tensor.dtype, [tensor.size], lambda: tensor.load().reshape(-1))


def _is_weight(value: Value) -> bool:
    constant = value.producer(ops.Constant)
    return constant is not None and bool(constant.weight)


def _is_per_channel(op: ops.PRelu) -> bool:
    """Whether the slope varies along the channels alone: the axis labelled so, or else axis 1."""
    channels = op.x.type.axes.index("C") if "C" in op.x.type.axes else 1
    sizes = enumerate(op.slope.shape, start=op.x.rank - op.slope.rank)
    return all(size == 1 for axis, size in sizes if axis != channels)
