"""Ways to write a reshape that need no arithmetic on sizes at run time."""

from __future__ import annotations

from irgraph.backends.common.sizes import may_be_empty
from irgraph.ir.dims import Shape


def copy_and_infer(source: Shape, target: Shape) -> tuple[int, ...] | None:
    """The target as ONNX and Caffe2 read it: 0 copies the size at that position, -1 infers one."""
    codes = [
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(target)
    ]
    if 0 in target or codes.count(-1) > 1:
        return None
    copied = (size for size, code in zip(target, codes, strict=True) if code == 0)
    if -1 in codes and may_be_empty(*copied):
        return None  # Nothing can be inferred beside an empty axis.
    return tuple(codes)


def unit_axes(source: Shape, target: Shape) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The axes to squeeze out of the source, then those to insert, if only unit axes differ."""
    if [size for size in source if size != 1] != [size for size in target if size != 1]:
        return None
    dropped: list[int] = []
    added: list[int] = []
    i = j = 0
    while i < len(source) or j < len(target):
        if source[i : i + 1] == target[j : j + 1]:
            i, j = i + 1, j + 1
        elif source[i : i + 1] == (1,):
            dropped.append(i)
            i += 1
        else:
            added.append(j)
            j += 1
    return tuple(dropped), tuple(added)
