"""Small files that ask for a great deal. Each case is the text of a model."""

HUGE = 2_000_000_000


def ir(inputs, *lines):
    """The last statement's result is the output."""
    body, output = "\n".join(lines), lines[-1].split("\n")[-1].split()[0]
    return f"irgraph-ir 1\ngraph g({inputs}) {{\n{body}\nreturn y={output}\n}}"


def chain(count, statement):
    """`statement` reads {a} and gives {b}, from %v0 to %v<count>."""
    return [statement.format(a=f"%v{i}", b=f"%v{i + 1}", i=i) for i in range(count)]


class Text:
    """A GraphDef in text form. Its last node is the output."""

    def __init__(self, *shape):
        self.lines = []
        dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
        self.x = self.node("Placeholder", dtype="type: DT_FLOAT", shape=f"shape {{ {dims} }}")

    def node(self, op, *inputs, **attributes):
        name = f"n{len(self.lines)}"
        edges = [
            each if isinstance(each, str) else self.const(each, f"{name}_{i}")
            for i, each in enumerate(inputs)
        ]
        self._add(name, op, edges, attributes)
        return name

    def const(self, numbers, name, shape=None):
        listed = numbers if isinstance(numbers, list) else [numbers]
        if shape is None:
            shape = [len(listed)] if listed is numbers else []
            if isinstance(listed[0], list):
                shape, listed = [len(listed), len(listed[0])], [n for row in listed for n in row]
        kind, field = ("FLOAT", "float") if isinstance(listed[0], float) else ("INT32", "int")
        dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
        tensor = f"tensor {{ dtype: DT_{kind} tensor_shape {{ {dims} }} {field}_val: {listed} }}"
        self._add(name, "Const", [], {"value": tensor})
        return name

    def repeated(self, number, *shape):
        return self.const(number, f"n{len(self.lines)}c", shape)

    def _add(self, name, op, inputs, attributes):
        pairs = (
            f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()
        )
        edges = (f'input: "{edge}"' for edge in inputs)
        self.lines.append(f'node {{ name: "{name}" op: "{op}" {" ".join([*edges, *pairs])} }}')

    def __str__(self):
        return "\n".join(self.lines)


def graph(shape, build):
    build(text := Text(*shape))
    return str(text)


def repeat(count, step, start):
    for index in range(count):
        start = step(start, index)
    return start


def ints(*numbers):
    return f"list {{ i: {list(numbers)} }}"


IMAGE, FREE_IMAGE = (1, 4, 4, 3), (1, -1, -1, 3)
SAME = 's: "SAME"'


def pool(op, size, shape=IMAGE, stride=1):
    attributes = {
        "ksize": ints(1, size, size, 1),
        "strides": ints(1, stride, stride, 1),
        "padding": SAME,
    }
    return graph(shape, lambda g: g.node(op, g.x, **attributes))


def on_size(count, step):
    """Reshapes its input to a size that `step` works out, again and again, from its own."""

    def build(g):
        sizes = g.node("Unpack", g.node("Shape", g.x), num="i: 3")
        size = repeat(count, lambda n, i: step(g, n, [f"{sizes}:{k}" for k in range(3)], i), sizes)
        g.node("Reshape", g.x, g.node("Pack", size, -1))

    return graph((-1, -1, -1), build)


def added(build):
    """The input plus the sum of what `build` computes from constants."""
    return graph(
        [1],
        lambda g: g.node(
            "Add",
            g.x,
            g.node(
                "Sum", g.node("Reshape", g.node("Cast", build(g), DstT="type: DT_FLOAT"), [-1]), [0]
            ),
        ),
    )


def scaled(build):
    return graph([1], lambda g: g.node("Mul", g.x, g.node("Cast", build(g), DstT="type: DT_FLOAT")))


GRAPH_DEFS = {
    "fill": added(lambda g: g.node("Fill", [HUGE, HUGE], 1.0)),
    "fill beyond 64 bits": added(lambda g: g.node("Fill", [HUGE] * 4, 1.0)),
    "fill of high rank": scaled(lambda g: g.node("Fill", [1] * 100, 1.0)),
    "fill of endless rank": scaled(lambda g: g.node("Fill", g.repeated(1, 1 << 26), 1.0)),
    "tile": added(lambda g: g.node("Tile", [1.0, 2.0], [HUGE])),
    "tile the input": graph(IMAGE, lambda g: g.node("Tile", g.x, [HUGE, 1, HUGE, 1])),
    "range": added(lambda g: g.node("Range", 0, HUGE, 1)),
    "range of floats": added(lambda g: g.node("Range", 0.0, 1e9, 1e-3)),
    "linspace": added(lambda g: g.node("LinSpace", 0.0, 1.0, HUGE)),
    "pad": added(lambda g: g.node("Pad", [1.0], [[HUGE, HUGE]])),
    "pad the input": graph([2], lambda g: g.node("Pad", g.x, [[HUGE, HUGE]])),
    "mirror": graph(
        [HUGE], lambda g: g.node("MirrorPad", g.x, [[HUGE // 2, 1]], mode='s: "SYMMETRIC"')
    ),
    "reverse": graph([HUGE], lambda g: g.node("ReverseV2", g.x, [0])),
    "stride": graph([HUGE], lambda g: g.node("StridedSlice", g.x, [0], [HUGE], [2])),
    "cumsum": graph([HUGE], lambda g: g.node("Cumsum", g.x, 0)),
    "one hot": added(lambda g: g.node("OneHot", [1, 2], HUGE, 1.0, 0.0)),
    "one hot of the input": graph(
        [2], lambda g: g.node("OneHot", g.node("Cast", g.x, DstT="type: DT_INT32"), HUGE, 1.0, 0.0)
    ),
    **{
        f"{op} {name}": graph(shape, lambda g, op=op, size=size: g.node(op, g.x, [size, size]))
        for op in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea")
        for name, shape, size in [
            ("up", IMAGE, HUGE - 1),
            ("down", (1, HUGE, HUGE, 3), 7),
            ("medium", (1, 50_000, 50_000, 3), 70_001),
        ]
    },
    "resize a constant": added(
        lambda g: g.node("ResizeBilinear", g.repeated(1.0, 1, 200_000, 1, 1), [200_001, 1])
    ),
    "max pool": pool("MaxPool", HUGE),
    "average pool": pool("AvgPool", HUGE),
    "average pool of a free size": pool("AvgPool", 100_000, FREE_IMAGE, 3),
    "average pool of a huge image": pool("AvgPool", 2, (1, HUGE, HUGE, 1)),
    "pool a constant": added(
        lambda g: g.node(
            "AvgPool",
            g.repeated(1.0, *IMAGE),
            ksize=ints(1, 50_000, 50_000, 1),
            strides=ints(1, 1, 1, 1),
            padding=SAME,
        )
    ),
    "convolve constants": added(
        lambda g: g.node(
            "Conv2D",
            g.repeated(1.0, 1, 500, 500, 1),
            g.repeated(1.0, 500, 500, 1, 1),
            strides=ints(1, 1, 1, 1),
            padding=SAME,
        )
    ),
    "dilate": graph(
        IMAGE,
        lambda g: g.node(
            "Conv2D",
            g.x,
            g.repeated(1.0, 3, 3, 3, 1),
            strides=ints(1, 1, 1, 1),
            dilations=ints(1, HUGE, HUGE, 1),
            padding=SAME,
        ),
    ),
    "multiply matrices": added(lambda g: g.node("MatMul", *[g.repeated(1, 1500, 1500)] * 2)),
    "split": graph([HUGE], lambda g: g.node("Split", 0, g.x, num_split=f"i: {HUGE}")),
    "unpack": graph([HUGE], lambda g: g.node("Unpack", g.x, num=f"i: {HUGE}")),
    "top k": graph([HUGE], lambda g: g.node("TopKV2", g.x, HUGE)),
    "band": graph([100_000, 100_000], lambda g: g.node("MatrixBandPart", g.x, 1, 1)),
    "lrn": graph(IMAGE, lambda g: g.node("LRN", g.x, depth_radius=f"i: {HUGE}")),
    "blocks": graph(FREE_IMAGE, lambda g: g.node("SpaceToDepth", g.x, block_size=f"i: {HUGE}")),
    "patches": graph(
        IMAGE,
        lambda g: g.node(
            "ExtractImagePatches",
            g.x,
            ksizes=ints(1, 9999, 9999, 1),
            strides=ints(1, 1, 1, 1),
            rates=ints(1, 1, 1, 1),
            padding=SAME,
        ),
    ),
    "doubling": added(lambda g: repeat(40, lambda v, _: g.node("ConcatV2", v, v, 0), [1.0])),
    "doubling sizes": graph(
        [-1],
        lambda g: g.node(
            "Mul",
            g.x,
            g.node(
                "Cast",
                repeat(40, lambda v, _: g.node("ConcatV2", v, v, 0), g.node("Shape", g.x)),
                DstT="type: DT_FLOAT",
            ),
        ),
    ),
    "tiled sizes": graph(
        [-1],
        lambda g: g.node(
            "Mul",
            g.x,
            g.node("Cast", g.node("Tile", g.node("Shape", g.x), [HUGE]), DstT="type: DT_FLOAT"),
        ),
    ),
    "diamonds": scaled(
        lambda g: repeat(
            100,
            lambda v, _: g.node("Add", g.node("Sin", v), g.node("Cos", v)),
            g.node("Range", 0.0, 5000.0, 1.0),
        )
    ),
    "many medium folds": graph(
        [1],
        lambda g: repeat(
            350,
            lambda v, i: g.node("Maximum", v, g.node("Range", float(i), i + 250_000.0, 1.0)),
            g.x,
        ),
    ),
    "many large reductions": graph(
        [1],
        lambda g: repeat(
            300,
            lambda v, i: g.node(
                "Add", v, g.node("Sum", g.node("Sin", g.repeated(float(i), 1 << 26)), [0])
            ),
            g.x,
        ),
    ),
    "many repeated constants": graph(
        [1],
        lambda g: repeat(
            300, lambda v, i: g.node("Maximum", v, g.repeated(float(i), 1 << 26)), g.x
        ),
    ),
    "squared size": on_size(60, lambda g, n, s, i: g.node("Mul", n, n)),
    "squared sum": on_size(60, lambda g, n, s, i: g.node("Square", g.node("Add", n, s[i % 3]))),
    "squared number": on_size(
        60, lambda g, n, s, i: g.node("Mul", n, g.node("FloorDiv", g.node("Mul", n, 7), s[0]))
    ),
    "remainders": on_size(
        60, lambda g, n, s, i: g.node("FloorMod", g.node("Add", n, s[i % 3]), 1001 - i)
    ),
    "quotients": on_size(150, lambda g, n, s, i: g.node("FloorDiv", g.node("Mul", n, 3), 2)),
    "extremes": on_size(
        60,
        lambda g, n, s, i: g.node(
            "Maximum", g.node("Sub", s[i % 3], n), g.node("Add", n, s[i % 2])
        ),
    ),
    "sums of quotients": on_size(
        100, lambda g, n, s, i: g.node("Add", n, g.node("FloorDiv", s[0], i + 2))
    ),
    "slices": graph(
        [-1],
        lambda g: repeat(80, lambda v, i: g.node("StridedSlice", v, [1], [-1], [1 + i % 2]), g.x),
    ),
}

IR_TEXTS = {
    "broadcast": ir(
        "%x: f32[1]",
        "%c = constant(1.0)",
        f"%b = broadcast_to(%c, shape=[{HUGE},{HUGE}])",
        "%y = add(%x, %b)",
    ),
    "range": ir("%x: i64[1]", f"%r = range({HUGE})", "%y = add(%x, %r)"),
    "size beyond 64 bits": ir(f"%x: f32[{2**64}]", "%y = relu(%x)"),
    "random": ir("%x: f32[1]", f"%c: f32[{1 << 28}] = constant(random)", "%y = add(%x, %c)"),
    "many random": ir(
        "%v0: f32[1]",
        *chain(200, f"%c{{i}}: f32[{1 << 24}] = constant(random)\n" + "{b} = maximum({a}, %c{i})"),
        "%y = relu(%v200)",
    ),
    "diamonds": ir(
        "%x: f32[1]",
        "%v0: f32[5000] = constant(random)",
        *chain(100, "%s{i} = sin({a})\n{b} = add(%s{i}, {a})"),
        "%y = add(%x, %v100)",
    ),
    "doubling": ir("%v0: f32[n]", *chain(300, "{b} = concat([{a},{a}], axis=0)")),
    "nested quotients": ir(
        "%x: f32[n,m]",
        "%s = sizes([" + "(3*" * 30 + "n" + "+m)//2" * 30 + "], shape=[])",
        "%y = mul(%s, %s)",
    ),
    "sum of quotients": ir(
        "%x: f32[n]",
        "%y = slice(%x, axes=[0], starts=[1], stops=["
        + "+".join(f"n//{i}" for i in range(2, 60))
        + "], steps=[2])",
    ),
}
