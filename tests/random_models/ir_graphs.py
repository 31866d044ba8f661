"""Random IR graphs, made of what the passes look for."""

import numpy as np

import irgraph
from irgraph import Builder, DType, Graph, IRError, TensorType, ops
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, spatial_labels
from irgraph.ir.op import Env
from irgraph.passes import BUILT_IN
from irgraph.passes.dead_code import RemoveDeadCode
from tests.random_models.search import Dice
from tests.support.numerics import assert_close

SIZES = ({"n": 2, "h": 13, "w": 10}, {"n": 3, "h": 12, "w": 15})


class Step:
    """One random op on `x`. The methods named `add_...` are the choices."""

    def __init__(self, b, values, first, seed):
        self.b, self.values, self.dice = b, values, Dice(seed)
        self.numbers = np.random.default_rng(seed)
        self.x = self.dice.recent(values)
        self.first = first != (self.dice.random() < 0.05)
        self.axis = 1 if self.first else self.x.rank - 1

    def take(self):
        names = [name for name in dir(self) if name.startswith("add_")]
        return getattr(self, self.dice.choice([*names, "add_conv", "add_conv", "add_affine"]))()

    def constant(self, *shape, scale=1.0):
        if not all(isinstance(size, int) for size in shape):
            raise IRError("a weight needs fixed sizes")
        return self.b.constant(self.numbers.normal(0, scale, shape), DType.F32)

    @property
    def layout(self):
        return (channels_first if self.first else channels_last)(self.x.rank)

    def window(self):
        count, dice = len(self.layout) - 2, self.dice
        pads = dice.pick("same", "same", "valid", tuple(dice.sizes(0, 1) for _ in range(count)))
        strides = dice.sizes(1, dice.pick(1, 2, 3), count)
        return dice.sizes(1, 4, count), {"layout": self.layout, "strides": strides, "pads": pads}

    def add_conv(self):
        (kernel, window), dice = self.window(), self.dice
        channels = self.x.shape[self.axis]
        groups = dice.choice([g for g in (1, 2, channels) if channels % g == 0])
        outputs = dice.randint(1, 3)
        kind = dice.pick(ops.Conv, ops.Conv, ops.ConvTranspose)
        sizes = dict(zip(spatial_labels(len(kernel)), kernel, strict=True))
        if kind is ops.Conv:
            sizes |= {"I": channels // groups, "O": outputs * groups}
        else:
            sizes |= {"I": channels, "O": outputs}
        order = "".join(dice.sample(sorted(sizes), len(sizes)))
        weight = self.constant(*map(sizes.get, order), scale=0.4)
        bias = dice.pick(None, self.constant(outputs * groups))
        dilations = dice.sizes(1, dice.pick(1, 2), len(kernel))
        options = {"weight_layout": order, "dilations": dilations, "groups": groups}
        return self.b.emit(kind(self.x, weight, bias, **window, **options))

    def add_pool(self):
        kernel, window = self.window()
        kind = self.dice.pick(ops.MaxPool, ops.AveragePool)
        return self.b.emit(kind(self.x, kernel=kernel, **window))

    def add_batch_norm(self):
        scale, bias, mean, root = (self.constant(self.x.shape[self.axis]) for _ in range(4))
        operands = self.dice.pick(scale, None), self.dice.pick(bias, None), mean
        variance = self.b.mul(root, root)
        return self.b.emit(ops.BatchNorm(self.x, *operands, variance, axis=self.axis, epsilon=0.3))

    def add_affine(self):
        axis = self.dice.pick(self.axis, self.axis, None, self.dice.randrange(self.x.rank))
        constant = self.constant()
        if axis is not None:
            constant = self.b.along(self.constant(self.x.shape[axis]), axis, self.x.rank)
        kind = self.dice.pick(ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum)
        return self.b.binary(kind, *self.dice.sample([self.x, constant], 2))

    def add_activation(self):
        kinds = ops.Relu, ops.Relu, ops.Tanh, ops.Swish, ops.HardSwish, ops.Gelu, ops.Neg
        return self.b.emit(self.dice.choice(kinds)(self.x))

    def add_merge(self):
        other = self.dice.choice([v for v in self.values if v.shape == self.x.shape])
        if self.dice.random() < 0.4:
            return self.b.concat([self.x, other], self.dice.pick(self.axis, -2))
        return self.b.binary(self.dice.pick(ops.Add, ops.Mul, ops.Maximum), self.x, other)

    def add_gate(self):
        axes = self.dice.sample(range(self.x.rank), self.dice.randint(1, 2))
        kind = self.dice.pick(ops.ReduceMean, ops.ReduceMax)
        gate = self.b.reduce(kind, self.x, axes, keepdims=True)
        return self.dice.pick(gate, self.b.mul(self.x, self.b.emit(ops.Sigmoid(gate))))

    def add_pad(self):
        axes = [a for a in range(1, self.x.rank) if a != self.axis or self.dice.random() < 0.1]
        pads = {axis: self.dice.sizes(0, 2) for axis in axes}
        mode = self.dice.pick("constant", "constant", "constant", "edge")
        return self.b.pad(self.x, pads, mode, self.dice.pick(0.0, 0.0, -1.0))

    def add_slice(self):
        bounds = self.dice.pick((1, None, 1), (None, -1, 1), (None, None, 2), (None, None, -1))
        return self.b.slice(self.x, self.dice.randrange(1, self.x.rank), *bounds)

    def add_transpose(self):
        return self.b.transpose(
            self.x, [0, *self.dice.sample(range(1, self.x.rank), self.x.rank - 1)]
        )

    def add_reshape(self):
        batch, *rest = self.x.shape
        shapes = (batch, *reversed(rest)), (batch, -1, rest[-1]), (batch, 1, *rest), (batch, -1)
        return self.b.reshape(self.x, self.dice.choice(shapes))

    def add_dense(self):
        x = self.dice.pick(self.x, self.b.reshape(self.x, (self.x.shape[0], -1)))
        weight = self.constant(x.shape[-1], 3, scale=0.3)
        return self.b.emit(self.dice.pick(ops.Dense, ops.MatMul)(x, weight))

    def add_normalisation(self):
        if self.dice.random() < 0.5:
            return self.b.emit(ops.Softmax(self.x, self.dice.randrange(self.x.rank)))
        return self.b.emit(ops.LayerNorm(self.x, axis=self.x.rank - 1, epsilon=0.3))

    def add_resize(self):
        layout = self.layout
        sizes = tuple(
            2 * n for n, label in zip(self.x.shape, layout, strict=True) if label not in "NC"
        )
        mode = self.dice.pick("nearest", "linear")
        return self.b.emit(ops.Resize(self.x, layout=layout, sizes=sizes, mode=mode))


def build(seed, steps):
    dice, graph = Dice(seed), Graph()
    batch, height, width = (dice.pick(irgraph.symbol(s), SIZES[0][s]) for s in "nhw")
    first, channels = dice.random() < 0.3, dice.pick(1, 2, 4)
    shape = (batch, channels, height, width) if first else (batch, height, width, channels)
    values = [graph.add_input("x", TensorType(DType.F32, shape))]
    b = Builder(graph, relabel=True)
    for step in steps:
        b.origin = irgraph.Origin(f"step{step}")
        try:
            value = Step(b, values, first, step).take()
        except IRError:
            continue  # This op does not fit this operand.
        extents = [dims.substitute(size, sizes) for size in value.shape for sizes in SIZES]
        if min(extents) > 0 and dims.substitute(value.type.size, SIZES[1]) < 50_000:
            values.append(value)
    graph.set_outputs({"y": values[-1]} | dice.pick({}, {"inner": dice.choice(values)}))
    RemoveDeadCode().run(graph)
    return irgraph.load(graph)


def samples(graph, seed):
    """Inputs at both sizes, with the outputs of the graph as it is."""
    for sizes in SIZES:
        shape = Env({}, sizes).shape(graph.inputs[0].shape)
        inputs = [np.random.default_rng(seed).normal(size=shape).astype(np.float32)]
        expected = irgraph.evaluate(graph, *inputs)
        # An output that is 0 by algebra, such as the mean of a normalised axis, is only rounding.
        if not any(y.size and np.abs(y).max() < 1e-6 for y in expected):
            yield inputs, expected


PASSES = [
    *sorted(
        set(BUILT_IN)
        - {
            "legalize",
            "channels-first-io",
            "halve-precision",
            "quantize",
            "restore-integer-weights",
        }
    ),
    "assign-layout{order=channels_last}",
]


def check_passes(seed, steps):
    """Each pass alone, and all in a random order, keep the types and the numbers."""
    graph = build(seed, steps)
    expected = list(samples(graph, seed))
    for names in [*([name] for name in PASSES), Dice(seed).sample(PASSES, len(PASSES))]:
        changed = graph.copy()
        for name in names:
            irgraph.Pipeline([name]).run(changed)
            irgraph.check_graph(changed)
        if str(changed) == str(graph):
            continue
        for old, new in zip(graph.outputs, changed.outputs, strict=True):
            assert new.type.agrees_with(old.type), f"{names}\n{graph}"
        for inputs, outputs in expected:
            assert_close(irgraph.evaluate(changed, *inputs), outputs, f"{names}\n{graph}")
