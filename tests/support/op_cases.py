"""Tiny graphs that cover every op and its corners, for testing backends and the text form.

    @pytest.mark.parametrize("name", CASES)
    def test_op(name):
        result = irgraph.compile(CASES[name].graph(), target)
        for inputs, expected in CASES[name].samples():
            assert_close(result.run(*inputs), expected)

An input is written as "f32[n,5,3]", optionally followed by the range "low:high" of its numbers.
"""

import itertools
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np

import irgraph
from irgraph import Builder, DType, Graph, Origin, TensorType, Value, ops
from irgraph.ir import dims
from irgraph.ir.axes import channels_first, channels_last, spatial_labels
from irgraph.ops.recurrent import RECURRENT_ACTIVATIONS
from irgraph.ops.resize import Coordinates, ResizeMode

FREE_SIZES = ({"n": 2, "h": 7, "w": 10, "t": 5}, {"n": 3, "h": 12, "w": 9, "t": 8})
N, H, W, T = map(dims.symbol, "nhwt")
_INPUT = re.compile(r"(\w+)\[(.*)\](?: (\S+):(\S+))?")


class CaseBuilder(Builder):
    """A builder that also draws seeded weights."""

    def __init__(self, graph, seed):
        super().__init__(graph, origin=Origin(graph.name), relabel=True)
        self._random = np.random.default_rng(seed)
        self._count = itertools.count()

    def weight(self, *shape, low=-0.7, high=0.7, dtype=np.float32):
        data = self._random.uniform(low, high, shape).astype(dtype)
        return self.constant(data, weight=f"weight{next(self._count)}")


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    inputs: tuple[str, ...]

    @property
    def seed(self):
        return zlib.crc32(self.name.encode())

    def graph(self):
        """A fresh graph, with inputs x0, x1, ... and outputs y0, y1, ..."""
        graph = Graph(self.name)
        b = CaseBuilder(graph, self.seed)
        values = [graph.add_input(f"x{i}", _parse(spec)[0]) for i, spec in enumerate(self.inputs)]
        built = self.build(b, *values)
        outputs = []
        for item in built if isinstance(built, list | tuple) else [built]:
            outputs += [item] if isinstance(item, Value) else b.emit_all(item)
        graph.set_outputs({f"y{i}": value for i, value in enumerate(outputs)})
        return graph

    def samples(self):
        """Two pairs of (inputs, expected outputs), which differ in every free size."""
        graph, random = self.graph(), np.random.default_rng(self.seed + 1)
        feeds = [[_draw(random, spec, sizes) for spec in self.inputs] for sizes in FREE_SIZES]
        return [(inputs, irgraph.evaluate(graph, *inputs)) for inputs in feeds]

    def empty_samples(self, size="n"):
        """One pair in which this free size is 0, if the case has it and then has an answer."""
        sizes = FREE_SIZES[0] | {size: 0}
        inputs = [_draw(np.random.default_rng(self.seed), spec, sizes) for spec in self.inputs]
        if all(x.size for x in inputs):
            return []
        try:
            return [(inputs, irgraph.evaluate(self.graph(), *inputs))]
        except irgraph.IRGraphError:
            return []  # Such as the position of the greatest of nothing.


CASES: dict[str, Case] = {}


def case(name, build, *inputs):
    """`build(b, *inputs)` gives an op, a value, or a list of those."""
    assert name not in CASES, name
    CASES[name] = Case(name, build, inputs)


def _parse(spec):
    name, shape, low, high = _INPUT.fullmatch(spec).groups()
    dtype = DType[name.upper()]
    sizes = [
        int(size) if size.isdigit() else dims.symbol(size) for size in shape.split(",") if size
    ]
    default = (-4, 4) if dtype.is_float else (0, 256) if name == "u8" else (0, 20)
    default = (-20, 20) if name.startswith("i") else default
    return TensorType(dtype, sizes), default if low is None else (float(low), float(high))


def _draw(random, spec, sizes):
    type, (low, high) = _parse(spec)
    shape = [dims.substitute(size, sizes) for size in type.shape]
    if type.dtype is DType.BOOL:
        flags = np.asarray(random.random(shape) < 0.6)
        if len(shape) == 2 and shape[0] > 2:  # As a mask: one row all padding, and one full.
            flags[1], flags[2] = False, True
        return flags
    draw = random.uniform if type.dtype.is_float else random.integers
    return np.asarray(draw(low, high, shape), type.dtype.numpy)


def _op(kind, *attributes, **keywords):
    return lambda b, *inputs: kind(*inputs, *attributes, **keywords)


def _each(*kinds):
    return lambda b, *inputs: [kind(*inputs) for kind in kinds]


def _image(layout, spatial, channels, dtype="f32"):
    sizes = f"{spatial},{channels}" if layout.endswith("C") else f"{channels},{spatial}"
    return f"{dtype}[n,{sizes}]"


# Element-wise ops.

for kind in (
    *(ops.Neg, ops.Abs, ops.Sign, ops.Floor, ops.Ceil, ops.Round, ops.Exp, ops.Expm1, ops.Erf),
    ops.Erfc,
    *(ops.Sin, ops.Cos, ops.Atan, ops.Sinh, ops.Cosh, ops.Tanh, ops.Relu, ops.Sigmoid, ops.Selu),
    *(ops.HardSwish, ops.Swish, ops.Softplus, ops.Softsign, ops.Mish, ops.Gelu, ops.Elu),
):
    case(kind.mnemonic, _op(kind), "f32[n,5,3]")
for kind in (ops.Sqrt, ops.Rsqrt, ops.Log, ops.Log1p):
    case(kind.mnemonic, _op(kind), "f32[n,5,3] 0.1:9")
for kind in (ops.Tan, ops.Asin, ops.Acos):
    case(kind.mnemonic, _op(kind), "f32[n,5,3] -0.95:0.95")
for kind in (ops.Add, ops.Sub, ops.Mul, ops.Maximum, ops.Minimum, ops.Less, ops.Atan2):
    case(kind.mnemonic, _op(kind), "f32[n,1,3]", "f32[t,1]")
for kind in (ops.Div, ops.FloorDiv, ops.Mod):
    case(kind.mnemonic, _op(kind), "f32[n,5,3]", "f32[3] 0.5:2")
    case(f"{kind.mnemonic}_by_negative", _op(kind), "f32[n,5]", "f32[] -2:-0.5")
    case(f"{kind.mnemonic}_i32", _op(kind), "i32[n,9]", "i32[9] 1:6")
    case(f"{kind.mnemonic}_i64_by_negative", _op(kind), "i64[n,9]", "i64[9] -6:-1")
for dtype in ("i32", "i64", "u8"):
    arithmetic = _each(ops.Add, ops.Mul, ops.Maximum, ops.Minimum)
    case(f"arithmetic_{dtype}", arithmetic, f"{dtype}[n,4] 0:11", f"{dtype}[4] 0:11")
    compare = _each(ops.Equal, ops.Less, ops.LessEqual)
    case(f"compare_{dtype}", compare, f"{dtype}[n,9] 0:3", f"{dtype}[9] 0:3")
for dtype in ("f32", "i32", "i64", "u8", "bool"):
    case(f"where_{dtype}", _op(ops.Where), "bool[n,1,4]", f"{dtype}[n,3,4]", f"{dtype}[4]")
    targets = (DType.F32, DType.I32, DType.I64, DType.U8, DType.BOOL)
    case(
        f"cast_{dtype}",
        lambda b, x, targets=targets: [ops.Cast(x, to) for to in targets if to is not x.dtype],
        f"{dtype}[n,9] 0:4",
    )
case("cast_truncates", _op(ops.Cast, DType.I32), "f32[n,9]")
case(
    "cast_f16", lambda b, x: b.cast(b.cast(b.emit(ops.Round(x)), DType.F16), DType.F32), "f32[n,9]"
)
case("signs_i32", _each(ops.Neg, ops.Abs, ops.Sign), "i32[n,9] -3:4")
case("round_ties", lambda b, x: ops.Round(b.div(b.cast(x, DType.F32), 2)), "i32[n,9]")
case("near_zero", _each(ops.Log1p, ops.Expm1), "f32[n,9] -1e-4:1e-4")
case(
    "saturated", _each(ops.Softplus, ops.Mish, ops.Sigmoid, ops.Elu, ops.Tanh), "f32[n,9] -200:200"
)
case("scalars", lambda b, x, y: ops.Exp(b.sub(2.0, b.mul(x, y))), "f32[]", "f32[] 0:1")
case("constant_first", lambda b, x: b.div(b.weight(4, 1), b.sub(9.0, x)), "f32[n,1,3]")
case("pow", _op(ops.Pow), "f32[n,5] 0.1:3", "f32[5] -2:2")
case("pow_constant", lambda b, x: [b.binary(ops.Pow, x, p) for p in (2.0, 3.0)], "f32[n,5]")
case("pow_i32", lambda b, x: b.binary(ops.Pow, x, 3), "i32[n,5]")
case(
    "equal_f32", lambda b, x: [b.equal(b.emit(ops.Floor(x)), 1.0), ops.LessEqual(x, x)], "f32[n,9]"
)
case("logic", _each(ops.And, ops.Or, ops.Equal), "bool[n,9]", "bool[9]")
case("not", _op(ops.Not), "bool[n,9]")
case("where_scalars", lambda b, c: b.where(c, 2.0, -np.inf), "bool[n,9]")
case("clip", lambda b, x: [ops.Clip(x, 0, 2), ops.Clip(x, -1), ops.Clip(x, high=1.5)], "f32[n,9]")
case("leaky_relu", lambda b, x: [ops.LeakyRelu(x, 0.3), ops.LeakyRelu(x, 1.7)], "f32[n,9]")
case("elu_alpha", _op(ops.Elu, 0.6), "f32[n,9]")
case("hard_sigmoid", lambda b, x: [ops.HardSigmoid(x), ops.HardSigmoid(x, 0.2, 0.4)], "f32[n,9]")
case("gelu_tanh", _op(ops.Gelu, approximate=True), "f32[n,9]")
case("dropout", lambda b, x: ops.Relu(b.emit(ops.Dropout(x, 0.5, (1,)))), "f32[n,4,3]")
case("noises", lambda b, x: ops.GaussianNoise(b.emit(ops.AlphaDropout(x, 0.2)), 0.5), "f32[n,3]")
case("gaussian_dropout", lambda b, x: ops.GaussianDropout(x, 0.5), "f32[n,3]")
for label, shape in {"last": (3,), "first": (4, 1, 1), "full": (4, 5, 3), "scalar": ()}.items():
    case(f"prelu_{label}", lambda b, x, s=shape: ops.PRelu(x, b.weight(*s)), "f32[n,4,5,3]")
case("fake_quant", _op(ops.FakeQuant, 0.023, 100, 0, 255), "f32[n,31]")
case("fake_quant_narrow", _op(ops.FakeQuant, 0.021, 128, 1, 255), "f32[n,31]")
case("fake_quant_4_bits", _op(ops.FakeQuant, 0.3, 5, 0, 15), "f32[n,31]")
case("fake_quant_12_bits", _op(ops.FakeQuant, 0.0017, 2000, 0, 4095), "f32[n,31]")
case(
    "fake_quant_ties",
    lambda b, x: ops.FakeQuant(b.div(b.cast(x, DType.F32), 4), 0.5, 128, 0, 255),
    "i32[n,31]",
)
case(
    "fake_quant_weight",
    lambda b, x: ops.Dense(x, b.emit(ops.FakeQuant(b.weight(5, 3), 0.005, 128, 1, 255))),
    "f32[n,5]",
)


def _grid(b, dtype, per_axis):
    scale, zero = ([0.011, 0.5, 0.003], [3, 0, 100]) if per_axis else (0.013, 7)
    return b.constant(scale, DType.F32), b.constant(zero, dtype), 1 if per_axis else None


for label, grid in {"int8": (DType.I8, False), "uint8_axis": (DType.U8, True)}.items():
    case(f"quantize_{label}", lambda b, x, g=grid: ops.Quantize(x, *_grid(b, *g)), "f32[n,3,5]")
    case(
        f"dequantize_{label}",
        lambda b, x, g=grid: ops.Dequantize(x, *_grid(b, *g)),
        f"{grid[0]}[n,3,5] 0:120",
    )
case("quantize_mean", lambda b, x: ops.QuantizeMean(x, *_grid(b, DType.I8, False)), "f32[n,3,5]")
case(
    "requantize",
    lambda b, x: ops.Requantize(
        x,
        *_grid(b, DType.I8, False),
        # So fine that ONNX, which rounds once, agrees. tests/tflite has the sums that tip.
        unit=b.constant([3.1e-6, 1.7e-6, 5.9e-6, 2.3e-6, 1.1e-6], DType.F32),
        lean=b.constant(0.7, DType.F32),
    ),
    "f32[n,3,5]",
)

# Convolution and pooling.


def convolution(b, x, *, kind, layout, kernel, filters=6, groups=1, bias=True, **attributes):
    channels, labels = x.shape[layout.index("C")], spatial_labels(len(kernel))
    sizes = dict(zip(labels, kernel, strict=True))
    if kind is ops.Conv:
        sizes |= {"O": filters, "I": channels // groups}
    else:
        sizes |= {"O": filters // groups, "I": channels}
    order = labels + "IO" if layout.endswith("C") else "OI" + labels
    ones = (1,) * len(kernel)
    return kind(
        x,
        b.weight(*(sizes[label] for label in order)),
        b.weight(filters) if bias else None,
        layout=layout,
        weight_layout=order,
        groups=groups,
        **{"strides": ones, "dilations": ones} | attributes,
    )


def _spatial_cases(name, build, spatial, channels=4, dtype="f32", **attributes):
    """One case for each layout."""
    rank = spatial.count(",") + 3
    for layout in (channels_last(rank), channels_first(rank)):
        case(
            f"{name}_{layout}",
            partial(build, layout=layout, **attributes),
            _image(layout, spatial, channels, dtype),
        )


def _spatial(kind):
    return lambda b, x, **attributes: kind(x, **attributes)


conv = partial(_spatial_cases, build=partial(convolution, kind=ops.Conv))
conv("conv", spatial="7,9", kernel=(3, 2))
conv("conv_pointwise", spatial="h,w", kernel=(1, 1), bias=False)
conv("conv_lopsided", spatial="7,9", kernel=(3, 2), strides=(2, 3), pads=((0, 2), (1, 0)))
conv("conv_same", spatial="8,9", kernel=(3, 4), strides=(2, 1), pads="same")
conv("conv_same_free", spatial="h,w", kernel=(3, 5), strides=(2, 3), pads="same")
conv("conv_same_free_sparse", spatial="h,w", kernel=(2, 3), strides=(3, 2), pads="same")
conv("conv_dilated", spatial="h,w", kernel=(3, 2), dilations=(2, 3), pads="same")
conv(
    "conv_dilated_strided",
    spatial="h,w",
    kernel=(3, 2),
    dilations=(2, 2),
    strides=(2, 2),
    pads="same",
)
conv("conv_grouped", spatial="7,9", kernel=(2, 3), groups=2)
conv("conv_depthwise", spatial="7,9", kernel=(3, 3), groups=4, filters=4, pads="same")
conv(
    "conv_multiplier",
    spatial="8,9",
    kernel=(3, 3),
    groups=4,
    filters=8,
    strides=(2, 2),
    pads="same",
)
conv("conv_causal", spatial="t", kernel=(3,), dilations=(2,), pads=((4, 0),))
conv("conv_1d_same_free", spatial="t", kernel=(3,), strides=(2,), groups=2, pads="same")
conv("conv_3d", spatial="4,5,6", kernel=(2, 3, 2), strides=(1, 2, 2), pads="same")
conv("conv_3d_dilated", spatial="4,h,6", kernel=(2, 3, 2), dilations=(2, 1, 2), groups=2)
case(
    "conv_computed_weight",
    _op(ops.Conv, layout="NHWC", weight_layout="HWIO", strides=(1, 1), dilations=(1, 1)),
    *("f32[n,5,6,3]", "f32[2,3,3,4]", "f32[4]"),
)

deconv = partial(_spatial_cases, build=partial(convolution, kind=ops.ConvTranspose))
deconv("deconv", spatial="3,4", kernel=(3, 2), strides=(2, 1))
deconv("deconv_blocks", spatial="h,w", kernel=(2, 2), strides=(2, 2), pads="same")
deconv("deconv_same", spatial="h,w", kernel=(3, 4), strides=(2, 3), pads="same")
deconv("deconv_sparse", spatial="3,4", kernel=(1, 2), strides=(3, 3), pads="same")
deconv(
    "deconv_cut",
    spatial="3,4",
    kernel=(3, 3),
    strides=(2, 2),
    pads=((1, 0), (0, 2)),
    output_padding=(1, 0),
)
deconv("deconv_long_tail", spatial="3,4", kernel=(2, 2), strides=(1, 2), output_padding=(2, 3))
deconv("deconv_dilated", spatial="3,4", kernel=(3, 2), dilations=(2, 3), pads="same", bias=False)
deconv("deconv_grouped", spatial="3,4", kernel=(4, 3), strides=(2, 2), groups=2)
deconv("deconv_1d", spatial="t", kernel=(3,), strides=(2,), pads="same")
deconv("deconv_3d", spatial="2,3,4", kernel=(2, 3, 2), strides=(2, 2, 1), pads="same")

for kind in (ops.MaxPool, ops.AveragePool):
    for label, spatial, kernel, strides, pads in (
        ("valid", "7,9", (3, 2), (2, 3), "valid"),
        ("lopsided", "7,9", (3, 2), (2, 1), ((0, 2), (1, 0))),
        ("same", "8,9", (3, 4), (2, 1), "same"),
        ("same_free", "h,w", (3, 3), (2, 2), "same"),
        ("same_free_sparse", "h,w", (3, 2), (4, 5), "same"),
        ("1d", "t", (3,), (2,), "same"),
        ("3d", "4,5,6", (2, 3, 2), (1, 2, 2), "same"),
    ):
        name = f"{kind.mnemonic}_{label}"
        _spatial_cases(name, _spatial(kind), spatial, kernel=kernel, strides=strides, pads=pads)
for label, pads in {"explicit": ((1, 2), (0, 1)), "same": "same"}.items():
    window = {"kernel": (3, 3), "strides": (2, 2), "pads": pads, "count_pads": True}
    _spatial_cases(f"average_pool_counting_{label}", _spatial(ops.AveragePool), "h,w", **window)

# Resampling and blocks.

resize = partial(_spatial_cases, build=_spatial(ops.Resize), channels=2)
for mode, coordinates in itertools.product(("nearest", "linear", "cubic"), get_args(Coordinates)):
    options = {"mode": mode, "coordinates": coordinates}
    resize(f"resize_{mode}_{coordinates}", spatial="5,14", sizes=(13, 6), **options)
    resize(f"resize_{mode}_{coordinates}_free", spatial="h,w", sizes=(2 * H, 3 * W), **options)
for mode in get_args(ResizeMode)[1:]:
    resize(f"resize_{mode}_antialias", spatial="5,14", sizes=(8, 5), mode=mode, antialias=True)
for mode in ("nearest", "linear", "area"):
    resize(f"resize_{mode}_free_to_fixed", spatial="h,w", sizes=(5, 14), mode=mode)
    resize(f"resize_{mode}_doubled", spatial="3,5", sizes=(6, 10), mode=mode)
    resize(f"resize_{mode}_to_one", spatial="4,1", sizes=(1, 3), mode=mode)
    resize(f"resize_{mode}_1d", spatial="t", sizes=(3 * T,), mode=mode)
    resize(f"resize_{mode}_3d", spatial="2,3,4", sizes=(4, 9, 4), mode=mode)
resize("resize_clamped", spatial="5,9", sizes=(8, 7), mode="cubic", cubic_a=-0.75, clamp=True)
resize("resize_u8", spatial="5,9", dtype="u8", sizes=(10, 4), mode="nearest")
_spatial_cases("depth_to_space", _spatial(ops.DepthToSpace), "h,3", 18, block=3)
_spatial_cases("space_to_depth", _spatial(ops.SpaceToDepth), "4,6", 3, block=2)
case("space_to_batch", _op(ops.SpaceToBatch, (2, 3), ((1, 0), (2, 0))), "f32[n,5,7,2]")
case("batch_to_space", _op(ops.BatchToSpace, (2, 3), ((1, 0), (0, 2))), "f32[12,h,3,2]")

# Normalisation.


def _batch_norm(b, x, *, axis, affine=True):
    size = x.shape[axis]
    scale, bias = (b.weight(size), b.weight(size)) if affine else (None, None)
    variance = b.weight(size, low=0.01, high=2)
    return ops.BatchNorm(x, scale, bias, b.weight(size), variance, axis=axis, epsilon=0.01)


def _scale_bias(b, x, *, axis):
    return ops.ScaleBias(x, b.weight(x.shape[axis]), b.weight(x.shape[axis]), axis=axis)


def _layer_norm(b, x, *, axis, scale=True, bias=True):
    vectors = (b.weight(*x.shape[axis:]) if wanted else None for wanted in (scale, bias))
    return ops.LayerNorm(x, *vectors, axis=axis, epsilon=0.01)


def _group_norm(b, x, **attributes):
    return ops.GroupNorm(x, b.weight(6), b.weight(6), epsilon=0.01, **attributes)


for spec, axis in (("f32[n,4]", 1), ("f32[n,4,5,3]", 1), ("f32[n,h,5,3]", 3), ("f32[4]", 0)):
    label = f"axis{axis}_of_{spec.count(',') + 1}"
    case(f"batch_norm_{label}", partial(_batch_norm, axis=axis), spec)
    case(f"scale_bias_{label}", partial(_scale_bias, axis=axis), spec)
case("batch_norm_plain", partial(_batch_norm, axis=2, affine=False), "f32[n,t,3]")
case("scale_bias_computed", _op(ops.ScaleBias, axis=1), "f32[n,4,5]", "f32[4]", "f32[4]")
case("layer_norm", partial(_layer_norm, axis=2), "f32[n,t,6]")
case("layer_norm_two_axes", partial(_layer_norm, axis=1, bias=False), "f32[n,3,6]")
case("layer_norm_unscaled", partial(_layer_norm, axis=1, scale=False), "f32[n,6]")
case("layer_norm_free", partial(_layer_norm, axis=1, scale=False, bias=False), "f32[n,t,3]")
for label, spatial, groups in (("groups", "h,5", 2), ("instance", "4,5", 6), ("1d", "t", 1)):
    _spatial_cases(f"group_norm_{label}", _group_norm, spatial, 6, groups=groups)
for size in (4, 5):
    options = {"size": size, "alpha": 0.05, "beta": 0.75, "bias": 1.5}
    _spatial_cases(f"lrn_{size}", _spatial(ops.LRN), "3,w", 7, **options)

# Products and reductions.

case("dense", lambda b, x: ops.Dense(x, b.weight(5, 3), b.weight(3)), "f32[n,5]")
case("dense_oi", lambda b, x: ops.Dense(x, b.weight(3, 5), None, "OI"), "f32[n,5]")
case("dense_sequence", lambda b, x: ops.Dense(x, b.weight(5, 3), b.weight(3)), "f32[n,t,5]")
case("dense_image_oi", lambda b, x: ops.Dense(x, b.weight(3, 5), b.weight(3), "OI"), "f32[n,h,2,5]")
case("dense_computed", _op(ops.Dense), "f32[n,5]", "f32[5,3]", "f32[3]")
case("matmul", _op(ops.MatMul), "f32[n,t]", "f32[t,3]")
case("matmul_batched", _op(ops.MatMul), "f32[n,2,t,4]", "f32[n,2,4,3]")
case("matmul_broadcast", _op(ops.MatMul), "f32[n,1,t,4]", "f32[3,4,2]")
case("matmul_constant_first", lambda b, x: ops.MatMul(b.weight(2, 4), x), "f32[n,4,t]")
case("matmul_i32", _op(ops.MatMul), "i32[n,4]", "i32[4,3]")
for label, equation, *specs in (
    ("scores", "aecd,abcd->acbe", "f32[n,t,2,3]", "f32[n,h,2,3]"),
    ("projection", "abc,cde->abde", "f32[n,t,4]", "f32[4,2,3]"),
    ("outer", "ab,c->cab", "f32[n,2]", "f32[3]"),
    ("sum", "abc->ca", "f32[n,t,4]"),
    ("three", "ab,bc,c->", "f32[n,2]", "f32[2,3]", "f32[3]"),
):
    case(f"einsum_{label}", lambda b, *xs, e=equation: ops.Einsum(xs, e), *specs)


def _over(kind, *choices):
    return lambda b, x: [kind(x, choice) for choice in choices]


for kind in (ops.ReduceSum, ops.ReduceMean, ops.ReduceProd, ops.ReduceMax, ops.ReduceMin):
    over = _over(kind, (1,), (3,), (1, 2), (2, 3), (0, 2), (0, 1, 2, 3))
    case(kind.mnemonic, over, "f32[n,2,t,3] 0.5:1.5")
    for dtype in ("i32", "i64"):
        case(f"{kind.mnemonic}_{dtype}", _over(kind, (0,), (1,)), f"{dtype}[n,4] -9:9")
case("reduce_max_u8", _over(ops.ReduceMax, (1,)), "u8[n,4]")
for kind in (ops.ArgMax, ops.ArgMin, ops.Softmax, ops.LogSoftmax):
    case(kind.mnemonic, _over(kind, 0, 1, 2), "f32[n,t,4]")
case("softmax_large", _over(ops.Softmax, 1), "f32[n,5] 500:505")
case("arg_ties", lambda b, x: [ops.ArgMax(x, 1), ops.ArgMin(x, 1)], "i32[n,9] 0:3")
for dtype in ("f32", "i32"):
    case(
        f"cumsum_{dtype}",
        lambda b, x: [
            ops.CumSum(x, 1, *flags) for flags in itertools.product((False, True), repeat=2)
        ],
        f"{dtype}[n,t,2]",
    )
case("top_k", _op(ops.TopK, 3), "f32[n,2,w]")
case("top_k_ties", lambda b, x: ops.TopK(b.emit(ops.Floor(x)), 4), "f32[n,9] 0:3")
case("top_k_all", _op(ops.TopK, T), "i32[n,t]")

# Moving data.

for dtype in ("f32", "i32", "u8", "bool"):
    x = f"{dtype}[n,t,6]"
    case(f"transpose_{dtype}", _op(ops.Transpose, (2, 0, 1)), x)
    case(f"reshape_{dtype}", _op(ops.Reshape, (N, T, 2, 3)), x)
    case(f"concat_{dtype}", lambda b, *xs: ops.Concat((*xs, xs[0]), 1), x, f"{dtype}[n,2,6]")
    case(f"slice_{dtype}", _op(ops.Slice, (1, 2), (1, None), (-1, 4), (1, 1)), x)
    case(f"tile_{dtype}", _op(ops.Tile, (1, 2, 3)), x)
    case(f"broadcast_to_{dtype}", _op(ops.BroadcastTo, (2, N, 4, 3)), f"{dtype}[n,1,3]")
    case(f"pad_{dtype}", _op(ops.Pad, ((0, 0), (1, 2), (3, 0)), value=1.0), x)
    case(f"gather_{dtype}", _op(ops.Gather, 2), x, "i32[2,3] 0:6")
for label, shape in {
    "flatten": (N, H * W * 4),
    "merge_batch": (N * H, W, 4),
    "two_free": (H * N, 2, W * 2),
    "swap": (W, H, N, 4),
    "unit_axes": (1, N, H, 1, W, 4),
}.items():
    case(f"reshape_{label}", _op(ops.Reshape, shape), "f32[n,h,w,4]")
case("reshape_squeeze", _op(ops.Reshape, (N, H, 1, W)), "f32[1,n,1,h,w]")
case("reshape_to_scalar", _op(ops.Reshape, ()), "f32[1,1]")
case("reshape_scalar", _op(ops.Reshape, (1, 1)), "f32[]")
case("relabel", lambda b, x: ops.Relu(b.emit(ops.Relabel(x, "NTC"))), "f32[n,t,3]")
case("slice_steps", _op(ops.Slice, (1, 2), (1, -5), (None, 99), (2, 3)), "f32[n,t,6]")
case("slice_backwards", _op(ops.Slice, (1, 2), (None, -2), (None, 0), (-1, -2)), "f32[n,t,7]")
case("slice_backwards_beyond", _op(ops.Slice, (1,), (9,), (-99,), (-3,)), "f32[n,t]")
case("slice_free_bounds", _op(ops.Slice, (1,), (N,), (W - 1,), (1,)), "f32[n,w,2]")
case("slice_empty", _op(ops.Slice, (1,), (3,), (2,), (1,)), "f32[n,5]")
case("split", lambda b, x: [*b.split(x, 2, [1, 3, 2]), b.index(x, 1, -1)], "f32[n,t,6]")
case("tile_free", _op(ops.Tile, (1, N)), "f32[n,3]")
case(
    "broadcast_constant",
    lambda b, x: b.concat([b.broadcast_to(b.weight(1, 3), (N, 1, 3)), x], 1),
    "f32[n,t,3]",
)
for mode in get_args(ops.PadMode):
    case(f"pad_{mode}", _op(ops.Pad, ((0, 0), (1, 3), (2, 0), (0, 0)), mode), "f32[n,h,4,3]")
    case(f"pad_{mode}_everywhere", _op(ops.Pad, ((1, 0), (0, 2), (1, 1)), mode), "f32[n,3,t]")
    case(f"pad_{mode}_free", _op(ops.Pad, ((0, 0), (W % 2, -W % 4)), mode), "f32[n,w]")
case("pad_infinity", _op(ops.Pad, ((0, 0), (1, 1)), value=-np.inf), "f32[n,3]")
case("embedding", lambda b, i: ops.Gather(b.weight(9, 4), i), "i32[n,t] 0:9")
case("gather_scalar", _op(ops.Gather, 1), "f32[n,5,2]", "i64[] 0:5")
case("gather_constant", lambda b, x: ops.Gather(x, b.constant([4, 0, 0]), 1), "f32[n,5,2]")
case("gather_elements", _op(ops.GatherElements, 1), "f32[n,5,3]", "i32[n,t,3] 0:5")
case("gather_nd", _op(ops.GatherND), "f32[4,5,t]", "i32[n,3,2] 0:4")
case("gather_nd_batched", _op(ops.GatherND, 1), "f32[n,4,5]", "i64[n,t,1] 0:4")

# Sizes.

case(
    "sizes", lambda b, x: b.sizes([N * T, (T - 9) // 2, dims.maximum(T, 6), T // N, 4]), "f32[n,t]"
)
case("sizes_i32_scalar", lambda b, x: b.sizes(T % 3, DType.I32), "f32[n,t]")
case("sizes_matrix", lambda b, x: ops.Sizes((N, 1, T, N), (2, 2)), "f32[n,t]")
case("size_as_float", lambda b, x: b.div(x, T), "f32[n,t]")
case("range", lambda b, x: b.add(x, b.cast(b.emit(ops.Range(T)), DType.F32)), "f32[n,t]")


def _bind_size(b, x, length):
    return [b.emit(ops.BindSize(length, "$k")), b.slice(x, 1, None, dims.symbol("$k"))]


case("bind_size", _bind_size, "f32[n,9]", "i64[] 1:9")

# Loops.


def _recurrent(b, x, *others, kind, states=False, masked=False, bias=True, **attributes):
    width = 3 * kind.gate_count
    names = ["initial_h", "initial_c"][: 1 + (kind is ops.LSTM)] * states + ["mask"] * masked
    if attributes.get("reset_after") and bias:
        attributes["recurrent_bias"] = b.weight(width)
    weights = b.weight(4, width), b.weight(3, width), b.weight(width) if bias else None
    return kind(x, *weights, **dict(zip(names, others, strict=True)), **attributes)


def _recurrent_case(name, kind, length="t", **options):
    inputs = [f"f32[n,{length},4] -1.5:1.5"]
    inputs += ["f32[n,3] -1:1"] * (1 + (kind is ops.LSTM)) * options.get("states", False)
    inputs += [f"bool[n,{length}]"] * options.get("masked", False)
    case(name, partial(_recurrent, kind=kind, **options), *inputs)


for name, kind, formula in (
    ("rnn", ops.RNN, {}),
    ("gru", ops.GRU, {}),
    ("gru_reset_after", ops.GRU, {"reset_after": True}),
    ("lstm", ops.LSTM, {}),
):
    _recurrent_case(f"{name}_fixed_unbiased", kind, 4, bias=False, **formula)
    for flags in itertools.product((False, True), repeat=3):
        options = dict(zip(("states", "masked", "reverse"), flags, strict=True))
        label = "_".join([name, *(flag for flag in options if options[flag])])
        _recurrent_case(label, kind, **options, **formula)
for activation in RECURRENT_ACTIVATIONS:
    _recurrent_case(f"rnn_{activation}", ops.RNN, activation=activation)
    _recurrent_case(
        f"gru_{activation}", ops.GRU, activation=activation, gate_activation="hard_sigmoid"
    )
    _recurrent_case(
        f"lstm_{activation}", ops.LSTM, activation=activation, gate_activation="hard_sigmoid_0.2"
    )


def _bidirectional(b, x, *mask, kind):
    halves = [
        b.emit_all(_recurrent(b, x, *mask, kind=kind, masked=bool(mask), reverse=reverse))
        for reverse in (False, True)
    ]
    return [b.concat(pair, -1) for pair in zip(*halves, strict=True)]


for kind in (ops.RNN, ops.GRU, ops.LSTM):
    build = partial(_bidirectional, kind=kind)
    case(f"{kind.mnemonic}_bidirectional", build, "f32[n,t,4]")
    case(f"{kind.mnemonic}_bidirectional_masked", build, "f32[n,t,4]", "bool[n,t]")


def _scan(b, xs, counts, start, captured, *, reverse):
    weight = b.weight(3, 3)

    def step(body, states, elements):
        mixed = body.add(body.emit(ops.Dense(states[0], weight)), body.mul(elements[0], captured))
        state = body.emit(ops.Tanh(mixed))
        outputs = [state, body.reshape(body.div(mixed, T), (3, N)), states[1]]
        return [state, body.add(states[1], elements[1])], outputs

    last, stacked = b.scan(step, [start, b.constant(0, DType.I32)], [xs, counts], reverse)
    return [*last, *stacked]


def _nested_scan(b, xs):
    def inner(body, states, elements):
        return [body.add(body.mul(states[0], 0.5), elements[0])], []

    def outer(body, states, elements):
        return [], body.scan(inner, [body.full([3], 1.0)], elements)[0]

    return b.scan(outer, [], [xs])[1]


for name, reverse in (("scan", False), ("scan_reverse", True)):
    case(name, partial(_scan, reverse=reverse), "f32[t,n,3]", "i32[t]", "f32[n,3]", "f32[3]")
case("scan_nested", _nested_scan, "f32[t,n,3]")

# Signals and boxes.


def _suppression(b, boxes, scores, **attributes):
    kept = b.emit(ops.NonMaxSuppression(boxes, scores, "$kept", **attributes))
    chosen = b.emit(ops.Gather(boxes, kept))
    return [kept, b.reshape(chosen, (chosen.shape[0], 2, 2)), b.sizes(chosen.shape[0])]


case("fourier_real", _op(ops.Fourier), "f32[n,2,8]")
case("fourier_complex", _op(ops.Fourier), "f32[n,6]", "f32[n,6]")
case("fourier_inverse", _op(ops.Fourier, inverse=True), "f32[t]", "f32[t]")
for label, options in {
    "limited": {"limit": 3, "iou_threshold": 0.3},
    "scored": {"limit": 99, "iou_threshold": 0.1, "score_threshold": -1.0},
    "empty": {"limit": 99, "iou_threshold": 0.5, "score_threshold": 9.0},
}.items():
    case(f"suppression_{label}", partial(_suppression, **options), "f32[w,4]", "f32[w]")

case(
    "kept_boxes",
    lambda b, boxes, scores: ops.KeptBoxes(boxes, scores, b.constant(0.1), b.constant(-1.0), W - 5),
    "f32[n,w,4]",
    "f32[n,3,w]",
)

# Placing and finding elements, random numbers and strings.

for reduction in ("replace", "add", "multiply", "max", "min"):
    for dtype in ("f32", "i32"):
        rows = f"{dtype}[4,n,3] -3:4", "i64[t] 0:3", f"{dtype}[t,n,3] -3:4"
        case(f"scatter_{reduction}_{dtype}", _op(ops.Scatter, reduction), *rows)
case("nonzero", _op(ops.NonZero, "$found"), "bool[w]")
case("lookup", lambda b, x: ops.Lookup(x, b.constant([-7, -2, 0, 3, 4, 11])), "i64[n,w] -9:13")


def _noise_in_its_range(b, x):
    """The numbers differ from run to run, so only facts about them are outputs."""
    uniform, normal = (b.emit(ops.Random(x.shape, kind)) for kind in ("uniform", "normal"))
    return [b.add(x, b.emit(ops.Floor(uniform))), b.less(normal, 9.0)]


def _texts(b, x):
    digits = b.emit(ops.FormatIntegers(x))
    changed = b.emit(ops.ReplaceStrings(b.emit(ops.ConcatStrings(digits, digits)), "1", "2 3"))
    pieces, counts = b.emit_all(ops.SplitStrings(changed, " ", "$pieces"))
    words = b.constant(["", '"é"', "2", "3"], DType.STRING)
    return [
        ops.JoinStrings(pieces, counts, "·"),
        ops.Lookup(pieces, words),
        ops.MatchStrings(changed, "-.*"),
        ops.ParseNumbers(digits, DType.F32),
    ]


case("random", _noise_in_its_range, "f32[n,3]")

SCARCE_CASES = [
    Case("strings", _texts, ("i64[n,5]",)),
    Case("determinant", _op(ops.Determinant), ("f32[n,3,3]",)),
    *(
        Case(kind.mnemonic, _op(kind), ("i32[n,5]", "i32[5]"))
        for kind in (ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor)
    ),
]
"""Ops that some target or opset lacks. TensorFlow's cases run them on the others."""

# The boundary of a graph.

case("output_is_input", lambda b, x: [x, ops.Relu(x)], "f32[n,3]")
case("output_is_constant", lambda b, x: [b.weight(2, 3), ops.Relu(x), b.constant(7)], "f32[n,3]")
case("output_repeated", lambda b, x: [b.emit(ops.Tanh(x))] * 2, "f32[n,3]")
case("output_read_again", lambda b, x: [y := b.mul(x, 2.0), ops.Relu(y)], "f32[n,3]")
case("unused_input", lambda b, x, y: ops.Relu(y), "f32[n,3]", "f32[n,2]")
case(
    "shared_weight",
    lambda b, x: ops.Dense(b.emit(ops.Dense(x, w := b.weight(3, 3))), w),
    "f32[n,3]",
)
