"""One-dimensional convolution and pooling, which TensorFlow runs on an image one cell high."""

from dataclasses import replace
from typing import Any

from irgraph import NCT, NTC, Builder, Graph, Pass, Rewriter, Value, ops, rewrite
from irgraph.ir.axes import spatial_axes
from irgraph.passes.movement import merge_relabels, merge_reshapes

_PER_AXIS = ("strides", "dilations", "kernel", "pads", "output_padding")


class RaiseConv1d(Pass):
    """Turn a 2-D convolution or pool that a sequence was reshaped for into a 1-D one."""

    def run(self, graph: Graph) -> None:
        rewrite(graph, [_drop_unit_axis, merge_reshapes, merge_relabels])
        _keep_time_labels(graph)


def _drop_unit_axis(op: ops.Convolution | ops.Pool, b: Rewriter) -> Value | None:
    relabel = op.x.producer(ops.Relabel)
    expansion = (relabel.x if relabel else op.x).producer(ops.Reshape)
    if op.x.rank != 4 or expansion is None:
        return None
    axes = spatial_axes(op.layout)
    idle = [
        i
        for i in (0, 1)
        if op.x.shape[axes[i]] == b.result.shape[axes[i]] == op.windows[i].kernel == 1
    ]
    idle = [i for i in idle if isinstance(op.pads, str) or op.pads[i] == (0, 0)]
    # Simplification may have merged one of the two reshapes with a neighbour. A single pixel, as
    # in a squeeze-and-excite block, is taken for a sequence only if both are there.
    signs = (expansion.x.rank == 3) + all(
        isinstance(user.op, ops.Reshape) for user in b.result.users
    )
    if not idle or signs < len(idle):
        return None
    dropped, kept = "HW"[idle[0]], "WH"[idle[0]]

    def shortened(order: str) -> str:
        return order.replace(dropped, "").replace(kept, "T")

    changes: dict[str, Any] = {
        name: (entries[1 - idle[0]],)
        for name, entries in op.attributes.items()
        if name in _PER_AXIS and entries and isinstance(entries, tuple)
    }
    if isinstance(op, ops.Convolution):
        changes["weight"] = b.squeeze(op.weight, [op.weight_layout.index(dropped)])
        changes["weight_layout"] = shortened(op.weight_layout)
    b.relabel = True
    x = b.reshape(
        expansion.x,
        [size for size, label in zip(op.x.shape, op.layout, strict=True) if label != dropped],
    )
    result = b.emit(replace(op, x=x, layout=shortened(op.layout), **changes))
    return b.emit(ops.Relabel(b.reshape(result, b.result.shape), op.layout))


def _keep_time_labels(graph: Graph) -> None:
    """Call T what was H or W after a raised op, so that no Relabel parts it from its bias."""
    renamed: set[Value] = set()
    for node in graph:
        op = node.op
        for region in op.regions:
            _keep_time_labels(region)
        if isinstance(op, ops.Relabel) and (op.x.type.axes == op.axes or _hides_time(op)):
            results: tuple[Value, ...] = (op.x,)
        elif renamed.intersection(op.operands):
            results = Builder(graph, node, node.origin, relabel=True).emit_all(op)
        else:
            continue
        for old, new in zip(node.results, results, strict=True):
            if old.type.axes != new.type.axes:
                renamed.add(new)
                old.type = old.type.with_axes(new.type.axes)
            graph.replace(old, new)
        graph.erase(node)


def _hides_time(op: ops.Relabel) -> bool:
    order = op.x.type.axes
    return order in (NTC, NCT) and op.axes.replace("H", "T").replace("W", "T") == order
