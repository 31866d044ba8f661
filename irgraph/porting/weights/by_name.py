"""The order of each weight, from its customary name, for files that have no graph."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from irgraph.backends.pytorch.layers import filler, reorder_gru_gates
from irgraph.ir.axes import spatial_labels
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import DType
from irgraph.porting import names
from irgraph.porting.weights.entries import GATE_COUNTS, Entry
from irgraph.porting.weights.orders import Order

GRU_GATES = "gates z,r,h -> r,z,n"
OLD_GRU = "a GRU without reset_after has a formula that the target's GRU lacks"

_TRANSPOSE = Order("IO -> OI")
_NORM_ROLES = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# Keras 3 stores "CLASS/vars/0". By class, the names for each number of variables.
_NUMBERED = re.compile(r"(.*)/vars/(\d{1,4})")
_KERAS_VARIABLES = {
    r"dense|conv\dd(_transpose)?": ("kernel", "kernel bias"),
    r"depthwise_conv\dd": ("depthwise_kernel", "depthwise_kernel bias"),
    r"separable_conv\dd": (
        "depthwise_kernel pointwise_kernel",
        "depthwise_kernel pointwise_kernel bias",
    ),
    r"batch_normalization": ("moving_mean moving_variance", " ".join(_NORM_ROLES)),
    r"(layer|group)_normalization": ("gamma beta",),
    r"embedding": ("embeddings",),
    r"cell|(lstm|gru|simple_rnn)_cell": ("kernel recurrent_kernel", "kernel recurrent_kernel bias"),
}


@dataclass
class _Folder:
    """The tensors of one layer that are not yet converted, by their names in Keras."""

    name: str
    stored: dict[str, tuple[str, Tensor]]

    def shape(self, leaf: str) -> tuple[int, ...] | None:
        return self.stored[leaf][1].shape if leaf in self.stored else None

    def take(self, leaf: str, role: str, kind: str, part: str = "") -> Entry:
        source, tensor = self.stored.pop(leaf)
        return Entry(source, names.joined(self.name, part), role, kind, tensor, tensor)

    def fill(self, role: str, kind: str, data: Tensor) -> Entry:
        return Entry(names.joined(self.name, role), self.name, role, kind, None, data)


def entries_of(tensors: Mapping[str, Tensor]) -> list[Entry]:
    entries: list[Entry] = []
    for folder in _folders(tensors):
        for convert in (_recurrent, _normalization, _kernels, _others):
            entries += convert(folder)
    return entries


def _folders(tensors: Mapping[str, Tensor]) -> Iterator[_Folder]:
    grouped: dict[str, dict[str, tuple[str, Tensor]]] = defaultdict(dict)
    for name, tensor in tensors.items():
        numbered = _NUMBERED.fullmatch(name)
        folder, leaf = (numbered[1], f"vars/{numbered[2]}") if numbered else names.split(name)
        if leaf in grouped[folder]:  # Both "kernel" and "weights", say.
            leaf = name
        grouped[folder][leaf] = name, tensor
    for folder, stored in grouped.items():
        yield _Folder(folder, _with_keras_names(folder, stored))


def _with_keras_names(
    folder: str, stored: dict[str, tuple[str, Tensor]]
) -> dict[str, tuple[str, Tensor]]:
    keras_class = re.sub(r"_\d+$", "", folder.rpartition("/")[2])
    for pattern, choices in _KERAS_VARIABLES.items():
        for leaves in map(str.split, choices if re.fullmatch(pattern, keras_class) else ()):
            numbered = [f"vars/{index}" for index in range(len(leaves))]
            if stored.keys() == set(numbered):
                return {leaf: stored[key] for leaf, key in zip(leaves, numbered, strict=True)}
    return stored


def _recurrent(folder: _Folder) -> list[Entry]:
    shape, kernel = folder.shape("recurrent_kernel") or (), folder.shape("kernel") or ()
    if not len(shape) == len(kernel) == 2:
        return []
    kind = {gates * shape[0]: kind for kind, gates in GATE_COUNTS.items()}.get(shape[1])
    bias = folder.shape("bias")
    if not kind or bias not in (None, shape[1:], (2, shape[1])):
        return []
    entries = [
        folder.take("kernel", "weight_ih_l0", kind).reordered(_TRANSPOSE),
        folder.take("recurrent_kernel", "weight_hh_l0", kind).reordered(_TRANSPOSE),
    ]
    if bias == shape[1:]:
        first = folder.take("bias", "bias_ih_l0", kind)
        entries += [first, folder.fill("bias_hh_l0", kind, filler(first.data.dtype, bias, 0))]
    elif bias:
        both = folder.take("bias", "", kind)
        for row, role in enumerate(("bias_ih_l0", "bias_hh_l0")):
            half = _row(both.data, row)
            entries.append(replace(both, role=role, stored=half, data=half))
    if kind != "GRU":
        return entries
    doubt = "" if bias == (2, shape[1]) else OLD_GRU if bias else f"{OLD_GRU}, and this may be one"
    return [_with_gru_gates(entry, doubt) if entry.stored else entry for entry in entries]


def _row(tensor: Tensor, row: int) -> Tensor:
    return Tensor(tensor.dtype, tensor.shape[1:], lambda: tensor.load()[row])


def _with_gru_gates(entry: Entry, doubt: str) -> Entry:
    return replace(entry.changed(reorder_gru_gates(entry.data), GRU_GATES), doubt=doubt)


def _normalization(folder: _Folder) -> Iterator[Entry]:
    shapes = {leaf: shape for leaf in _NORM_ROLES if len(shape := folder.shape(leaf) or ()) == 1}
    is_batch_norm = shapes.keys() >= {"moving_mean", "moving_variance"}
    if not (is_batch_norm or shapes.keys() == {"gamma", "beta"}):
        return
    kind = "BatchNorm" if is_batch_norm else "LayerNorm"
    like = folder.stored[next(iter(shapes))][1]
    for leaf, role in _NORM_ROLES.items():
        if leaf in shapes:
            yield folder.take(leaf, role, kind)
        elif shapes.keys() & {"gamma", "beta"} and leaf in ("gamma", "beta"):
            yield folder.fill(role, kind, filler(like.dtype, like.shape, leaf == "gamma"))
    if is_batch_norm:
        yield folder.fill("num_batches_tracked", kind, filler(DType.I64, (), 0))


def _kernels(folder: _Folder) -> Iterator[Entry]:
    is_separable = "pointwise_kernel" in folder.stored
    bias, last = folder.shape("bias"), None
    for leaf in ("depthwise_kernel", "pointwise_kernel", "kernel"):
        shape = folder.shape(leaf) or ()
        if not 2 <= len(shape) <= 5:
            continue
        part = leaf.removesuffix("_kernel") if is_separable else ""
        last = folder.take(leaf, "weight", "Linear" if len(shape) == 2 else "Conv", part)
        if len(shape) == 2:
            is_plain = not re.search(r"(?i)embed|lstm|gru|rnn|cell", folder.name)
            doubt = "it may be a dense layer's, but its name suggests a table or a recurrent cell"
            yield last.reordered(_TRANSPOSE) if is_plain else replace(last, doubt=doubt)
        else:
            yield _convolution(last, leaf, bias)
    if last and bias and len(bias) == 1:
        yield replace(folder.take("bias", "bias", last.kind), layer=last.layer)


def _convolution(entry: Entry, leaf: str, bias: tuple[int, ...] | None) -> Entry:
    *window, inner, outer = entry.data.shape
    spatial, layer = spatial_labels(len(window)), entry.layer.rpartition("/")[2].lower()
    depthwise = Order(f"{spatial}CM -> (CM)1{spatial}")
    # A transposed convolution swaps I and O in both frameworks, so the same transpose serves.
    usual = Order(f"{spatial}IO -> OI{spatial}")
    if leaf != "kernel":
        return entry.reordered(depthwise if leaf == "depthwise_kernel" else usual)
    if len(window) == 1 and "conv" not in layer:
        return replace(entry, doubt="it may be a 1-D convolution's or an attention layer's")
    if re.search(r"lstm|gru|cell", layer):
        return replace(entry, doubt="it may hold the gates of a recurrent cell")
    # Keras 3 calls a depthwise kernel "kernel", too. With one input channel, both orders agree.
    if inner == 1 or bias == (outer,):
        return entry.reordered(usual)
    if (outer > 1 and bias == (inner * outer,)) or (outer == 1 and "depthwise" in layer):
        return entry.reordered(depthwise)
    if "depthwise" in layer or (outer == 1 and (bias or math.prod(window) > 1)):
        return replace(entry, doubt="it may or may not be a depthwise kernel")
    return entry.reordered(usual)


def _others(folder: _Folder) -> Iterator[Entry]:
    if len(folder.shape("embeddings") or ()) == 2:
        yield folder.take("embeddings", "weight", "Embedding")
    for source, tensor in folder.stored.values():
        has_order = sum(size > 1 for size in tensor.shape) > 1
        doubt = "its name does not tell the order of its axes" if has_order else ""
        yield Entry(source, names.plain(source), "", "", tensor, tensor, doubt=doubt)
