"""Strings, hash tables and bits."""

import numpy as np

from tests.support.tflite import Lite, schema
from tests.tflite.cases.table import case

WORDS, IDS = ["the", "naïve", "", "cat", "the"], np.int64([7, -3, 2**40, 5, 9])
WITHOUT_STRINGS = ("caffe2", "pytorch")


def handle(m, number, keys, values):
    types = [getattr(schema.TensorType, kind.upper()) for kind in (keys, values)]
    options = {"tableId": number, "keyDtype": types[0], "valueDtype": types[1]}
    return m.op("HASHTABLE", to=m.tensor("resource", [1]), Hashtable=options)


@case("hash tables", refused_by=WITHOUT_STRINGS)
def _(m):
    start = Lite(m)
    start.op("HASHTABLE_IMPORT", handle(start, 0, "string", "int64"), WORDS, IDS, to=[])
    start.op("HASHTABLE_IMPORT", handle(start, 1, "int64", "string"), IDS, WORDS, to=[])
    m.op("CALL_ONCE", to=[], CallOnce={"initSubgraphIndex": start.index})
    forth, back = handle(m, 0, "string", "int64"), handle(m, 1, "int64", "string")
    text = m.feed([["cat", "dog", "the"], ["", "naïve", "The"]])
    ids = m.op("HASHTABLE_FIND", forth, text, np.int64([-1]), to="int64")
    words = m.op("HASHTABLE_FIND", back, ids, ["?"], to="string")
    m.gives(ids, words, m.op("HASHTABLE_SIZE", forth, to="int64"))


@case("strings", refused_by=WITHOUT_STRINGS)
def _(m):
    chosen = m.op("GATHER", WORDS, m.feed([3, 1, 2, 0]), Gather={})
    same = m.op("EQUAL", chosen, m.feed(["cat", "naive", "", "the "]), to="bool")
    m.gives(m.op("RESHAPE", chosen, [2, 2]), same)


case(
    "HASHTABLE_LOOKUP",
    lambda m: m.op(
        "HASHTABLE_LOOKUP", m.feed([5, 0, -4, 9]), [-4, 1, 5], m.w(3, 2), to=["float32", "uint8"]
    ),
)
case(
    "BITWISE_XOR",
    lambda m: m.op("BITWISE_XOR", m.x(3, 5, dtype="int32"), m.x(5, dtype="int32")),
)
case(
    "RIGHT_SHIFT",
    lambda m: m.op("RIGHT_SHIFT", m.feed([[-1000], [2**31 - 1]]), m.feed([-1, 0, 3, 40])),
)
case("BITCAST", lambda m: m.op("BITCAST", m.x(3, 5, dtype="int8"), to="uint8"))
case("DILATE", lambda m: m.op("DILATE", m.x(3, 2, 4), [2, 1, 3], m.feed(0.5)))
