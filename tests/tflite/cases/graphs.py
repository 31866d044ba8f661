"""Detection, subgraphs and variables."""

import numpy as np
from flatbuffers import flexbuffers

from tests.support.tflite import Lite
from tests.tflite.cases.table import (
    I0,
    I1,
    case,
    positive,
)


# Detection
def boxes(m, count):
    corners = m.rng.random((count, 2))
    return np.hstack([corners, corners + 0.3 + 0.3 * m.rng.random((count, 2))]).astype(np.float32)


for version, more, results in (("V4", [], []), ("V5", [0.0], ["float32"])):
    case(
        f"NON_MAX_SUPPRESSION_{version}",
        lambda m, v=version, more=more, results=results: m.op(
            f"NON_MAX_SUPPRESSION_{v}",
            *(m.feed(boxes(m, 20)), m.x(20), np.int32(15), 0.2, -0.5, *more),
            to=["int32", *results, "int32"],
        ),
    )


case(
    "soft suppression",
    lambda m: m.op(
        "NON_MAX_SUPPRESSION_V5",
        *(m.feed(boxes(m, 30)), positive(m, 30), np.int32(25), 0.45, 0.3, 0.2),
        to=["int32", "float32", "int32"],
    ),
)


def detector(m, grid=None, **options):
    options = {
        "max_detections": 6,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.3,
        "y_scale": 10.0,
        "x_scale": 8.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    } | options
    anchors = boxes(m, 30) * np.float32([1, 1, 0.4, 0.4])
    if grid:
        scores = m.rng.permutation(256)[:120].astype(np.uint8).reshape(1, 30, 4)
        inputs = m.x(1, 30, 4, dtype="uint8", grid=(0.02, 128)), m.feed(scores, grid)
        anchors = m.const((anchors * 200).astype(np.uint8), (1 / 200, 0))
    else:
        inputs = m.x(1, 30, 4), m.x(1, 30, 4)
    custom = flexbuffers.Dumps(options)
    m.op("TFLite_Detection_PostProcess", *inputs, anchors, to=["float32"] * 4, custom=custom)


for name, options in {
    "fast": {},
    "quantised": {"grid": (1 / 256, 0)},
    "regular": {"use_regular_nms": True, "detections_per_class": 3, "max_detections": 12},
}.items():
    case(f"detector {name}", lambda m, o=options: detector(m, **o))


# Subgraphs and variables
def one_op(m, type, *shapes, **options):
    inner = Lite(m)
    inner.op(type, *(inner.x(*shape) for shape in shapes), **options)
    return inner.index


@case("IF", calls=4)
def _(m):
    sides = one_op(m, "ADD", [3], [3], Add={}), one_op(m, "MUL", [3], [3], Mul={})
    options = {"thenSubgraphIndex": sides[0], "elseSubgraphIndex": sides[1]}
    m.op("IF", m.x(1, dtype="bool"), m.x(3), m.w(3), to="float32", If=options)


def counted(m, turn, *others, turns=3):
    """A loop whose body is `turn(body, *its other inputs)`."""
    test, body = Lite(m), Lite(m)
    for inner in (test, body):
        inner.feed(0)
        for tensor in others:
            inner.graph.inputs.append(inner.tensor(m.dtype(tensor), m.graph.tensors[tensor].shape))
    test.op("LESS", 0, np.int32(turns), to="bool")
    body.gives(body.op("ADD", 0, I1, Add={}), *turn(body, *body.graph.inputs[1:]))
    options = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    return m.op("WHILE", I0, *others, to=["int32", *map(m.dtype, others)], While=options)


case("WHILE", lambda m: counted(m, lambda b, x, w: [b.op("MUL", x, w, Mul={}), w], m.x(3), m.w(3)))
case(
    "WHILE growing",
    lambda m: counted(m, lambda b, x: [b.op("CONCATENATION", x, x, Concatenation={})], m.x(3)),
)


@case("STABLEHLO_COMPOSITE")
def _(m):
    options = {"name": "odml.any", "decompositionSubgraphIndex": one_op(m, "TANH", [3])}
    m.op("STABLEHLO_COMPOSITE", m.x(3), StableHLOComposite=options | {"compositeAttributes": [0]})


def handle(m, name):
    return m.op("VAR_HANDLE", to="resource", VarHandle={"container": "", "sharedName": name})


def initialise(m, *names):
    start = Lite(m)
    for name in names:
        start.op("ASSIGN_VARIABLE", handle(start, name), start.w(3), to=[])
    m.op("CALL_ONCE", to=[], CallOnce={"initSubgraphIndex": start.index})


def read(m, variable):
    return m.op("READ_VARIABLE", variable, to=m.tensor(shape=[3]))


def accumulate(m, variable, x):
    m.op("ASSIGN_VARIABLE", variable, m.op("ADD", read(m, variable), x, Add={}), to=[])


@case("variables", calls=3)
def variables(m):
    initialise(m, "total", "fixed")
    total, x = handle(m, "total"), m.x(3, name="x")
    before = read(m, total)
    accumulate(m, total, m.op("MUL", x, read(m, handle(m, "fixed")), Mul={}))
    m.gives(m.op("SUB", read(m, total), m.op("TANH", before), Sub={}), m.op("ABS", x))


@case("variable in a loop", calls=3)
def _(m):
    def turn(body, x):
        accumulate(body, handle(body, "total"), x)
        return [body.op("TANH", x)]

    initialise(m, "total")
    counted(m, turn, m.x(3))
    read(m, handle(m, "total"))
