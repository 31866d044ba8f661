"""The ways in which a file stores its tensors, options, signatures and labels."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

import irgraph
from tests.support.numerics import assert_close, check_targets
from tests.support.tflite import Lite, interpreter, made
from tests.tflite import cases


def check(m, folder):
    return check_targets(m.save(folder), [(m.feeds, interpreter(m.content())(m.feeds))])


def sparse_model(dtype="float32"):
    """A 4 by 6 matrix in blocks of 2 by 3, of which one is left out."""

    def vector(kind, *values):
        return made(f"{kind}Vector", values=list(values))

    def dense(size):
        return made("DimensionMetadata", denseSize=size)

    blocks = made("DimensionMetadata", format=1, arraySegmentsType=3, arrayIndicesType=2)
    blocks.arraySegments, blocks.arrayIndices = vector("Uint8", 0, 1, 3), vector("Uint16", 1, 0, 1)
    layout = made("SparsityParameters", traversalOrder=[0, 1, 2, 3], blockMap=[0, 1])
    layout.dimMetadata = [dense(2), blocks, dense(2), dense(3)]
    m = Lite()
    stored = m.const(m.random(18, dtype), shape=(4, 6), sparsity=layout)
    weights = m.op("DENSIFY", stored)
    weights = weights if dtype == "float32" else m.op("DEQUANTIZE", weights, to="float32")
    m.op("MUL", m.x(4, 6), weights, Mul={})
    return m


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_sparse_weights(dtype, tmp_path):
    check(sparse_model(dtype), tmp_path)


def test_four_bit_weights(tmp_path):
    m = Lite()
    weights = m.const(m.random(8, "uint8"), (0.1, 0), dtype="int4", shape=(3, 5))
    m.op("MUL", m.x(3, 5), m.op("DEQUANTIZE", weights, to="float32"), Mul={})
    check(m, tmp_path)


def test_buffers_after_the_flatbuffer(tmp_path):
    m = cases.CASES["CONV_2D"].model()
    expected, tail = interpreter(m.content())(m.feeds), b""
    for buffer in m.model.buffers[1:]:
        buffer.offset, buffer.size = 4096 + len(tail), len(buffer.data)
        tail, buffer.data = tail + bytes(buffer.data), None
    (path := tmp_path / "no extension").write_bytes(m.content().ljust(4096, b"\0") + tail)
    check_targets(path, [(m.feeds, expected)])
    assert "TFLite" in irgraph.compile(path, "onnx").verify().reference
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(irgraph.ModelError, match="truncated or damaged"):
        irgraph.load(path)


def test_free_sizes(tmp_path):
    m = Lite()
    x = m.x(1, 1, 1, 4, shapeSignature=[-1, -1, -1, 4], name="image")
    m.op("CONV_2D", x, m.w(5, 2, 3, 4), m.w(5), Conv2D=cases.window())
    samples = [[m.random(shape)] for shape in ((2, 7, 5, 4), (3, 4, 6, 4))]
    run = interpreter(m.content())
    check_targets(m.save(tmp_path), [(sample, run(sample)) for sample in samples])
    fixed = irgraph.load(m.save(tmp_path), inputs="image=2,h,5,4")
    assert list(map(str, fixed.inputs[0].shape)) == ["2", "h", "5", "4"]


def labelled_model(folder):
    b = flatbuffers.Builder()

    def table(*fields):
        b.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, bytes):
                b.PrependUint8Slot(slot, field[0], 0)
            elif field:
                b.PrependUOffsetTRelativeSlot(slot, field, 0)
        return b.EndObject()

    def listed(item):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(item)
        return b.EndVector()

    mean, std = (b.CreateNumpyVector(np.float32([number])) for number in (127.5, 64))
    image = table(0, 0, 0, 0, listed(table(b"\1", table(mean, std))))
    scores = table(*[0] * 6, listed(table(b.CreateString("labels.txt"), 0, b"\2")))
    b.Finish(table(0, 0, 0, listed(table(0, 0, listed(image), listed(scores)))), b"M001")
    m = cases.CASES["SOFTMAX int8"].model()
    m.model.metadata = [made("Metadata", name="TFLITE_METADATA", buffer=m.buffer(b.Output()))]
    with zipfile.ZipFile(tail := io.BytesIO(), "w") as archive:
        archive.writestr("labels.txt", "\ufeffcat\r\ngrüner Frosch\r\n")
    (path := folder / "labelled.tflite").write_bytes(m.content() + tail.getvalue())
    return path


def test_labels_normalisation_and_grids(tmp_path):
    metadata = irgraph.inspect(labelled_model(tmp_path)).metadata
    assert metadata["classes"] == ["cat", "grüner Frosch"]
    assert (metadata["input_mean"], metadata["input_std"]) == ([127.5], [64])
    assert metadata["quantization"]["t1"] == {"scale": 1 / 256, "zero_point": -128}


def flex_model(op="Atan"):
    m, node = Lite(), tf.compat.v1.NodeDef(name="any", op=op, input=["a"])
    node.attr["T"].type = tf.float32.as_datatype_enum
    m.op(f"Flex{op}", m.x(7), custom=flexbuffers.Dumps([op, node.SerializeToString().decode()]))
    return m


def test_flex_operators(tmp_path):
    m = flex_model()
    check_targets(m.save(tmp_path), [(m.feeds, [tf.atan(m.feeds[0]).numpy()])])


def test_random_numbers_have_tflites_distributions(tmp_path):
    m, seeds, count = Lite(), {"Random": {"seed": 1, "seed2": 2}}, 20000
    draws = (
        m.op(op, [2, count], to="float32", **seeds)
        for op in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
    )
    m.gives(*draws, m.op("MULTINOMIAL", m.x(2, 4), np.int32(count), to="int64", **seeds))
    expected = interpreter(m.content())(m.feeds)
    for target in ("onnx", "caffe2", "pytorch"):
        found = irgraph.compile(m.save(tmp_path), target).run(m.feeds)
        for got, want in zip(found, expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert all(np.allclose(f(got, 1), f(want, 1), atol=0.08) for f in (np.mean, np.std))


def test_an_integer_lstm_with_peepholes_is_refused(tmp_path):
    m = cases.CASES["LSTM int8"].model()
    m.graph.operators[0].inputs[9:12] = [m.w(6, dtype="int16", grid=(3e-5, 0)) for _ in "ifo"]
    with pytest.raises(irgraph.UnsupportedError, match="without peepholes"):
        irgraph.load(m.save(tmp_path))


def test_every_unsupported_operator_is_named(tmp_path):
    m = Lite()
    x = m.op("Mine", m.x(3), custom=b"")
    shuffled = m.op("FULLY_CONNECTED", m.x(1, 3), m.w(2, 3), FullyConnected={"weightsFormat": 1})
    newer = m.op("ABS", m.x(3), Gelu={"approximate": True})
    m.gives(m.op("LSH_PROJECTION", m.op("ABS", x)), shuffled, newer)
    refusals = irgraph.inspect(m.save(tmp_path)).unsupported
    kinds = [refusal.layer.split()[1] for refusal in refusals]
    assert kinds == ["(Mine)", "(FULLY_CONNECTED)", "(ABS)", "(LSH_PROJECTION)"]
    with pytest.raises(irgraph.UnsupportedError, match="weights_format number 1"):
        irgraph.load(m.save(tmp_path))


class Counter(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([2]), tf.TensorSpec([2])])
    def add(self, z, a):
        return {"sum": self.total.assign_add(z - a), "other": z * a}

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def scale(self, x):
        return {"scaled": self.total * x}


def test_signatures_that_share_a_variable(tmp_path):
    module = Counter()
    tf.saved_model.save(module, tmp_path, signatures={"add": module.add, "scale": module.scale})
    path = tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
    assert sorted(irgraph.inspect(path).signatures) == ["add", "scale"]
    with pytest.raises(irgraph.UsageError, match="choose one with --signature"):
        irgraph.load(path)
    add, scale = (irgraph.compile(path, "onnx", signature=key) for key in ("add", "scale"))
    assert add.graph.output_names[:2] == ("other", "sum")
    z, a = np.float32([5, 7]), np.float32([2, 3])
    *_, total = add.run({"z": z, "a": a})
    module.add(z, a)
    assert_close(scale.run([z, total])[:1], [module.scale(z)["scaled"].numpy()])
    assert all("TFLite" in result.verify().reference for result in (add, scale))
