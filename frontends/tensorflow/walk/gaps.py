"""Lifting a graph for its weights alone, past whatever cannot be compiled."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from irgraph.errors import UnsupportedError
from irgraph.frontends.tensorflow.model.nodes import TensorName, TFNode
from irgraph.frontends.tensorflow.model.records import Stored, TFModel
from irgraph.frontends.tensorflow.scopes.scope import Failed, Item, Scope
from irgraph.frontends.tensorflow.walk.candidates import ancestors
from irgraph.frontends.tensorflow.walk.lifting import Lifting
from irgraph.frontends.tensorflow.walk.lookup import Place
from irgraph.frontends.tensorflow.walk.placeholders import declared_type, is_entry
from irgraph.frontends.tensorflow.walk.weighted_parts import implied_shape, weighted_parts
from irgraph.ir.graph import Graph, Value
from irgraph.ir.types import DType
from irgraph.ops.gap import Gap
from irgraph.options import LoadOptions

_APPLIES_KERNEL = re.compile(r"Conv[23]D|DepthwiseConv2dNative|(Batch)?MatMul(V\d)?")

_Sources = dict[Value | Stored, None]


def lift_with_gaps(model: TFModel, options: LoadOptions) -> Graph:
    # What follows the last layer may hold constants, such as anchors, that are no weights.
    parts = [] if model.signature else weighted_parts(model, options)
    return _GapLifting(model, parts[0] if parts else options).finish()


class _GapLifting(Lifting):
    """A tensor that failed becomes a `Gap` where its shape is declared, or a kernel implies it.

    The gap reads all the data and weights that went into the failure, so that none is lost.
    """

    def __init__(self, model: TFModel, options: LoadOptions) -> None:
        super().__init__(model, options)
        self.root.walk.mender = self
        self._read: dict[tuple[Scope, TensorName], _Sources] = defaultdict(dict)
        self._behind: dict[int, tuple[Item, _Sources]] = {}
        """By the identity of a failure, a list or a value inside a loop or branch."""

    def note_read(self, scope: Scope, tensor: TensorName, item: Item) -> None:
        self._read[scope, tensor] |= self._sources(item)

    def mended_inputs(self, scope: Scope, node: TFNode, inputs: Sequence[Item]) -> Sequence[Item]:
        match inputs:
            case [Failed() as data, Value() | Stored() as stored] if scope.b.graph is self.graph:
                kernel = scope.value(stored)
                shape = _APPLIES_KERNEL.fullmatch(node.op) and implied_shape(node, kernel.shape)
                if shape:
                    return [self._gap(self._sources(data), kernel.dtype, shape), stored]
        return inputs

    def mended_result(self, scope: Scope, node: TFNode, tensor: TensorName, item: Item) -> Item:
        read = self._read.pop((scope, tensor), {})
        if isinstance(item, Failed) and not node.inputs and not is_entry(node):
            raise UnsupportedError(f"{node} has no value")
        if isinstance(item, Failed) and scope.b.graph is self.graph:
            dtype, shape = declared_type(scope.function, node, tensor.port, self.model.producer)
            if isinstance(dtype, DType) and dtype.is_float and shape:
                return self._gap(read, dtype, shape)
        self._behind.setdefault(id(item), (item, {}))[1].update(read)
        return item

    def result(self, place: Place) -> Value:
        item = super().result(place)
        self.problems.clear()
        # A loop whose data failed has not even asked for its weights.
        needed = {tensor.node for tensor in ancestors(place.scope.function, [place.node])}
        variables = (each for name, each in self.model.variables.items() if name in needed)
        unread = [each for each in variables if each not in self.root.walk.reached]
        sources = [*self._sources(item), *(each for each in unread if each.tensor.dtype.is_float)]
        return item if isinstance(item, Value) and not unread else self._gap(sources, DType.F32, ())

    def _sources(self, item: Item) -> _Sources:
        if isinstance(item, Stored):
            return {item: None} if item.name else {}
        if isinstance(item, Value) and item.graph is self.graph:
            return {item: None}
        return self._behind[id(item)][1] if item and id(item) in self._behind else {}

    def _gap(
        self, sources: Iterable[Value | Stored], dtype: DType, shape: Sequence[int | None]
    ) -> Value:
        return self.root.b.emit(Gap.of(self.graph, map(self.root.value, sources), dtype, shape))
