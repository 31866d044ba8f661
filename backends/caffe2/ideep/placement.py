"""Choosing the operators that IDEEP runs, and copying tensors to it and back."""

from __future__ import annotations

from dataclasses import replace

from irgraph.backends.caffe2 import nnpack
from irgraph.backends.caffe2.ideep.limits import can_run
from irgraph.backends.caffe2.net import Blob, Device, Net, Operator, walk

_COPIES = {Device.IDEEP: "CopyCPUToIDEEP", Device.CPU: "CopyIDEEPToCPU"}
# These are cheap anywhere, so they go where their input is.
_FOLLOWERS = frozenset({"Relu", "Add", "Concat", "MaxPool"})
# On maps this wide, the transforms of NNPACK save more than IDEEP does.
_NNPACK_WINS_FROM = 24


def offload(net: Net) -> None:
    """Move to IDEEP what it runs faster. The net's inputs and outputs stay on the CPU."""
    readers = {blob: operator.type for operator in net.operators for blob in operator.inputs}
    outputs = set(net.outputs)
    twins: dict[tuple[Blob, Device], Blob] = {}
    placed: list[Operator] = []

    def on(device: Device, blob: Blob) -> Blob:
        if blob.device is device:
            return blob
        if (blob, device) not in twins:
            twins[blob, device] = twin = replace(blob, device=device, pinned=False)
            if blob.data is None:
                placed.append(Operator(_COPIES[device], [blob], [twin], device=Device.IDEEP))
        return twins[blob, device]

    for operator in net.operators:
        result = operator.outputs[0]
        if can_run(operator) and _gains(operator, readers.get(result, "")):
            operator.device = Device.IDEEP
        moved = {blob: on(operator.device, blob) for blob in operator.inputs}
        for reader in walk([operator]):
            reader.inputs = [moved.get(blob, blob) for blob in reader.inputs]
        placed.append(operator)
        if operator.device is Device.IDEEP and result in outputs:
            twins[result, Device.IDEEP] = twin = replace(result, device=Device.IDEEP)
            operator.outputs = [twin, *operator.outputs[1:]]
            placed.append(Operator(_COPIES[Device.CPU], [twin], [result], device=Device.IDEEP))
        elif operator.device is Device.IDEEP:
            result.device = Device.IDEEP
    net.operators = placed


def _gains(operator: Operator, reader: str) -> bool:
    is_fed = any(blob.device is Device.IDEEP for blob in operator.inputs)
    if operator.type in _FOLLOWERS:
        return is_fed
    if operator.type == "Conv" and operator.integer("group") == 1:
        if operator.integers("kernels") == (1, 1):
            # The CPU's matrix product is nearly as fast, and needs no change of layout.
            return is_fed or reader in ("Relu", "Conv")
        is_large = min(operator.outputs[0].typical_shape[2:]) >= _NNPACK_WINS_FROM
        return not (is_large and nnpack.algorithm(operator))
    return True
