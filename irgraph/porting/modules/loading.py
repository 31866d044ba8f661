"""Putting the source's tensors into the layers that they are paired with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from irgraph import ops
from irgraph.ir.tensors import Tensor
from irgraph.ir.types import Array
from irgraph.porting.features import FeatureOrders
from irgraph.porting.layers import ported_layer
from irgraph.porting.modules.module_layers import ModuleSite
from irgraph.porting.modules.source_sites import SourceSite


@dataclass
class Loaded:
    loose: Mapping[str, str]
    """From the module's parameters outside layers to the source's weights that they now hold."""
    moved_biases: dict[ModuleSite, Array] = field(default_factory=dict)
    """For a layer that has no bias of its own: the source's, which its BatchNorm now holds."""
    lacking: list[str] = field(default_factory=list)
    """The source's tensors that have no place in their layer's partner."""


def load_layers(
    partners: Mapping[ModuleSite, SourceSite], orders: FeatureOrders, loose: Mapping[str, str]
) -> Loaded:
    loaded = Loaded(loose)
    offsets: dict[object, Array] = {}
    paired = {source.node for source in partners.values()}
    for site, source in partners.items():
        layer = ported_layer(source.node, orders)
        assert layer is not None
        arrays = {role: tensor.data.load() for role, tensor in layer.tensors.items()}
        if source.node in offsets:
            arrays["running_mean"] = arrays["running_mean"] - offsets[source.node]
        for role, slot in site.slots.items():
            _fill(slot, arrays.pop(role, np.array(role == "weight")))
        if "bias" in arrays and _feeds_batch_norm(source) and source.node.result.users[0] in paired:
            bias = arrays.pop("bias")
            loaded.moved_biases[site] = offsets[source.node.result.users[0]] = bias
        for role, array in arrays.items():
            if (array != (role == "weight")).any():
                loaded.lacking.append(f"the {role} of {source.name}, for {site.name}")
    return loaded


def _feeds_batch_norm(source: SourceSite) -> bool:
    """Whether a bias can move into the mean of the next layer."""
    op, result = source.node.op, source.node.result
    if result.user_count != 1 or not isinstance(op, ops.Convolution | ops.Dense):
        return False
    norm = result.users[0].op
    axis = op.layout.index("C") if isinstance(op, ops.Convolution) else result.rank - 1
    return isinstance(norm, ops.BatchNorm) and norm.axis == axis


def load_loose(
    parameters: Mapping[str, torch.Tensor], weights: Mapping[str, Tensor]
) -> dict[str, str]:
    """Pair the tensors outside layers by shape, in the order of their use. Gives the names."""
    free, paired = dict(weights), {}
    for name, parameter in parameters.items():
        wanted = tuple(size for size in parameter.shape if size != 1)
        for stored, tensor in free.items():
            if tensor.size != parameter.numel():
                continue
            array = tensor.load().squeeze()
            is_image = array.ndim > 1 and array.shape != wanted
            array = np.moveaxis(array, -1, 0) if is_image else array
            if array.shape == wanted:
                _fill(parameter, array)
                del free[stored]
                paired[name] = stored
                break
    return paired


def _fill(slot: torch.Tensor, array: Array) -> None:
    """An OIHW kernel is a Linear's weight for C, H, W inputs as it lies, and the reverse."""
    data = torch.from_numpy(np.array(array, order="C"))
    slot.copy_(data.reshape(slot.shape) if array.ndim else data)
