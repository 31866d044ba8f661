"""Writing the quantised copy of a graph, and estimating what each layer loses by it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from irgraph import ops
from irgraph.backends.onnx.int8 import forms
from irgraph.backends.onnx.int8.choice import Choice, data_operands, keeps_grid
from irgraph.backends.onnx.int8.convolutions import (
    as_convolution,
    is_convolution,
    with_packed_pixels,
)
from irgraph.backends.onnx.int8.profiles import Calibration, Profile, channel_axis
from irgraph.backends.onnx.int8.ranges import Range, Ranges
from irgraph.backends.onnx.int8.weights import Rounded
from irgraph.ir.graph import Graph, Node, Value
from irgraph.ir.types import Array, DType
from irgraph.transform.builder import Builder
from irgraph.transform.dead_code import remove_dead_code

Mode: TypeAlias = Literal["static", "dynamic", "weights"]

# Finding a range at run time costs a little, and ties the rows of a batch: it has to gain a bit.
_DYNAMIC_ADVANTAGE = 4.0
_LARGEST_BIAS = 2.0**29


class Conversion:
    """`result` is the quantised graph. The given one stays as it is.

    With `all_static`, no calibrated Dense is dynamic, so that a row's error is that in any batch.
    """

    def __init__(
        self, graph: Graph, choice: Choice, calibration: Calibration | None, *, all_static: bool
    ) -> None:
        self._all_static = all_static
        self._graph, self._choice = graph, choice
        self._calibration = calibration
        self._ranges = Ranges(graph, choice, calibration) if calibration else None
        self.modes: dict[Node, Mode] = {}
        self.harm: dict[Node, float] = defaultdict(float)
        """The noise that a node's rounding adds, as a share of the signal where it is read."""
        self.result = Graph(graph.name)
        self.result.metadata, self.result.allowance = dict(graph.metadata), graph.allowance.copy()
        self._b = Builder(self.result, relabel=True)
        self._values = {v: self.result.add_input(v.name, v.type) for v in graph.inputs}
        self._rounded: dict[Value, Value] = {}
        self._convert()

    def _convert(self) -> None:
        for node in self._graph:
            self._b.origin = node.origin
            if node.result in self._values:
                continue
            olds = news = node.results
            if node in self._choice.static:
                olds, news = (forms.final_result(node),), (self._static(node),)
                self._rounded[olds[0]] = news[0]
            elif node in self._choice.alone:
                news = self._alone(node)
            else:
                op = node.op.map_operands(self._values.__getitem__).map_regions(Graph.copy)
                news = self.result.insert(op, None, node.origin, [v.type for v in olds]).results
            for old, new in zip(olds, news, strict=True):
                self._values[old] = new
                new.type = old.type if new.type.agrees_with(old.type) else new.type
                if node not in self._choice.static or self._range(old).gains is None:
                    new.name = old.name
        outputs = (self._values[value] for value in self._graph.outputs)
        self.result.set_outputs(dict(zip(self._graph.output_names, outputs, strict=True)))
        remove_dead_code(self.result)

    def _range(self, value: Value) -> Range:
        assert self._ranges is not None
        return self._ranges[value]

    def _profile(self, value: Value) -> Profile:
        """Of the numbers as they are stored."""
        assert self._calibration is not None
        profile, gains = self._calibration.profile(value), self._range(value).gains
        return profile if gains is None else profile.scaled(gains)

    def _round(self, value: Value, reader: Node) -> Value:
        if value not in self._rounded:
            self._rounded[value] = self._range(value).grid.round(self._b, self._values[value])
            self._blame(value, reader)
        return self._rounded[value]

    def _blame(self, value: Value, reader: Node, importance: Array | None = None) -> None:
        """Only its writer can spare a value the rounding, if that writes levels."""
        assert self._ranges is not None
        own = self._range(value)
        profile = self._profile(value)
        # A channel cannot lose more than it has.
        per_channel = np.minimum(own.noise, profile.signal + profile.mean**2), profile.signal
        noise, signal = (np.average(each, weights=importance) for each in per_channel)
        self.harm[self._ranges.writers.get(own.source, reader)] += _share(noise, signal)

    def _static(self, node: Node) -> Value:
        b, result = self._b, forms.final_result(node)
        rounded = {value: self._round(value, node) for value in data_operands(node.op)}
        op = node.op.map_operands(lambda value: rounded.get(value) or self._values[value])
        if not keeps_grid(op):
            self._blame(result, node)
        if is_convolution(op):
            self.modes[node] = "static"
            return as_convolution(b, op, partial(self._equalise, node))
        return self._range(result).grid.round(b, forms.elementwise(b, op))

    def _equalise(self, node: Node, op: ops.Conv) -> Value:
        """The convolution, which takes away the gains of its input and applies its own."""
        b, weight, bias = self._b, _array(op.weight), _bias(op)
        trailing = (1,) * (weight.ndim - 2)
        if (gains := self._range(node.op.operands[0]).gains) is not None:
            by_group = gains.astype(np.float32).reshape(op.groups, 1, -1, *trailing)
            weight = (weight.reshape(op.groups, -1, *weight.shape[1:]) / by_group).reshape(
                weight.shape
            )
        if (gains := self._range(forms.final_result(node)).gains) is not None:
            weight, bias = weight * gains.astype(np.float32).reshape(-1, 1, *trailing), bias * gains
        scaled = replace(op, weight=b.constant(weight), bias=b.constant(bias, DType.F32))
        return with_packed_pixels(b, scaled, partial(self._convolve, node))

    def _convolve(self, node: Node, op: ops.Conv) -> Value:
        weight, bias = self._layer(node, _array(op.weight), _bias(op), op.groups, axis=1)
        grid = self._range(forms.final_result(node)).grid
        return grid.round(self._b, self._b.emit(replace(op, weight=weight, bias=bias)))

    def _layer(
        self, node: Node, weight: Array, bias: Array, groups: int, axis: int
    ) -> tuple[Value, Value]:
        """The weight and bias for a layer that reads levels, with its channels on `axis`."""
        b, x = self._b, node.op.operands[0]
        step = np.float32(self._range(x).grid.scale)
        is_depthwise = groups > 1 and weight.shape[:2] == (groups, 1)
        least = np.abs(bias) / (step * _LARGEST_BIAS)
        rounded = Rounded.of(weight, in_pairs=not is_depthwise, least_scales=least)
        if channel_axis(x) == axis:
            bias = bias - self._weigh(node, weight, rounded, groups)
            squares = _grouped(weight**2, groups).sum(1)
            importance = squares.reshape(-1, len(self._profile(x).mean)).sum(0)
            self._blame(x, node, importance if importance.any() else None)
        steps = step * rounded.scales
        levels = np.rint(bias / np.maximum(steps, 1e-37))
        return rounded.dequantized(b), b.constant((levels * steps).astype(np.float32))

    def _weigh(self, node: Node, weight: Array, rounded: Rounded, groups: int = 1) -> Array:
        """Note the harm of a weight's rounding, and give the mean error of each output."""
        error, x = rounded.numbers - weight, node.op.operands[0]
        means, signals = np.zeros(weight.shape[1]), np.ones(weight.shape[1])
        if self._calibration and channel_axis(x) is not None and type(node.op) is not ops.LSTM:
            profile = self._profile(x)
            means, signals = profile.mean, profile.signal
        noise, signal = (_applied(each**2, groups, signals).sum() for each in (error, weight))
        self.harm[node] += _share(noise, signal)
        return _applied(error, groups, means)

    def _alone(self, node: Node) -> tuple[Value, ...]:
        b, op = self._b, node.op.map_operands(self._values.__getitem__)
        if isinstance(op, ops.Dense):
            return (self._dense(node, op),)
        if isinstance(op, ops.Gather):
            self.modes[node] = "weights"
            rounded = Rounded.of(table := _array(op.x), in_pairs=False)
            self.harm[node] = _share(np.mean((rounded.numbers - table) ** 2), np.mean(table**2))
            return b.emit_all(replace(op, x=rounded.dequantized(b)))
        assert isinstance(op, ops.LSTM)
        self.modes[node] = "dynamic"
        fields = {name: getattr(op, name) for name in op.operand_fields()} | op.attributes
        for prefix in ("", "recurrent_"):
            weight = _array(fields[f"{prefix}weight"]).T
            self._weigh(node, weight, rounded := Rounded.of(weight, in_pairs=True))
            fields[f"{prefix}weight"], fields[f"{prefix}scale"] = rounded.stored(b, 1)
        return b.emit_all(ops.DynamicLSTM(**fields))

    def _dense(self, node: Node, op: ops.Dense) -> Value:
        b, x, bias = self._b, node.op.operands[0], _bias(op)
        weight = _array(op.weight) if op.weight_layout == "OI" else _array(op.weight).T
        if self._is_static(x):
            self.modes[node] = "static"
            # Only the kernel for matrices adds the bias as well.
            rows = b.reshape(self._round(x, node), (-1, x.shape[-1]))
            stored = self._layer(node, weight, bias, 1, axis=x.rank - 1)
            return b.reshape(b.emit(ops.Dense(rows, *stored, "OI")), node.result.shape)
        self.modes[node] = "dynamic"
        rounded = Rounded.of(weight, in_pairs=True)
        bias = bias - self._weigh(node, weight, rounded)
        if self._calibration:
            profile, importance = self._profile(x), (weight**2).sum(0) + 1e-30
            signal = np.average(profile.signal, weights=importance)
            self.harm[node] += _share(profile.dynamic_noise, signal)
        corrected = b.constant(bias, DType.F32) if bias.any() else None
        return b.emit(ops.DynamicDense(op.x, *rounded.stored(b, 1), corrected))

    def _is_static(self, x: Value) -> bool:
        if self._ranges is None:
            return False
        if self._all_static or x in self._ranges.writers:
            return True
        return self._range(x).noise <= _DYNAMIC_ADVANTAGE * self._profile(x).dynamic_noise


def _array(value: Value) -> Array:
    array = ops.constant_array(value)
    assert array is not None
    return array


def _bias(op: ops.Conv | ops.Dense) -> Array:
    outputs = _array(op.weight).shape[op.weight_layout.index("O")] if op.bias is None else 0
    return np.zeros(outputs) if op.bias is None else _array(op.bias).astype(np.float64)


def _grouped(weight: Array, groups: int) -> Array:
    """The sums over the window, by group, output and input."""
    sums = np.einsum("oit->oi", weight.reshape(*weight.shape[:2], -1))
    return np.asarray(sums.reshape(groups, -1, weight.shape[1]))


def _applied(weight: Array, groups: int, per_channel: Array) -> Array:
    """Each output, where every pixel holds these numbers."""
    inputs = np.resize(per_channel.astype(np.float32), (groups, weight.shape[1], 1))
    return np.asarray(_grouped(weight, groups) @ inputs).ravel()


def _share(noise: float, signal: float) -> float:
    return float(noise / signal) if signal > 0 else 0.0
