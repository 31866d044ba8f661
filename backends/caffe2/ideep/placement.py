"""Choosing the operators that IDEEP runs, and copying tensors to it and back."""

from __future__ import annotations

from dataclasses import replace

from irgraph.backends.caffe2.ideep.limits import can_run
from irgraph.backends.caffe2.net import Blob, Device, Net, Operator, walk

# These are cheap anywhere, so they go where their input is.
_FOLLOWERS = frozenset({"Relu", "Add", "Concat", "MaxPool"})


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
                placed.extend(copy(blob, twin))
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
            placed.extend(copy(twin, result))
        elif operator.device is Device.IDEEP:
            result.device = Device.IDEEP
    net.operators = placed


def copy(source: Blob, target: Blob) -> list[Operator]:
    """The operators that take a tensor from the CPU to IDEEP, or back."""
    if target.device is Device.IDEEP:
        return [Operator("CopyCPUToIDEEP", [source], [target], device=Device.IDEEP)]
    # oneDNN picks the layout of a result by the CPU, and the copy hands channels-last data over as
    # if it were channels-first. A Transpose that moves no axis writes it channels first.
    ordered = replace(source, pinned=False)
    return [
        Operator("Transpose", [source], [ordered], {"axes": (0, 1, 2, 3)}, device=Device.IDEEP),
        Operator("CopyIDEEPToCPU", [ordered], [target], device=Device.IDEEP),
    ]


def _gains(operator: Operator, reader: str) -> bool:
    is_fed = any(blob.device is Device.IDEEP for blob in operator.inputs)
    if operator.type in _FOLLOWERS:
        return is_fed
    is_dense = operator.type == "Conv" and operator.integer("group") == 1
    if is_dense and operator.integers("kernels") == (1, 1):
        # The CPU's matrix product is nearly as fast, and needs no change of layout.
        return is_fed or reader in ("Relu", "Conv")
    return True
