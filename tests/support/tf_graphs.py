"""Small graphs in the style of TensorFlow 1, and the files that it writes for them."""

from contextlib import contextmanager

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0, 0.5, shape).astype(np.float32)


@contextmanager
def session(*, frames=True, devices=1):
    """A session on a new graph. With `frames`, control flow is spelled with Switch and Merge."""
    was_enabled = v1.control_flow_v2_enabled()
    (v1.disable_control_flow_v2 if frames else v1.enable_control_flow_v2)()
    try:
        config = v1.ConfigProto(device_count={"CPU": devices})
        with tf.Graph().as_default(), v1.Session(config=config) as opened:
            yield opened
    finally:
        (v1.enable_control_flow_v2 if was_enabled else v1.disable_control_flow_v2)()


def randomise(opened):
    for seed, variable in enumerate(v1.global_variables()):
        value = numbers(*variable.shape, seed=seed).astype(variable.dtype.base_dtype.name)
        opened.run(v1.assign(variable, value))


def freeze(opened, *outputs):
    names = [output.op.name for output in outputs]
    return v1.graph_util.convert_variables_to_constants(opened, opened.graph_def, names)


def classifier(*, resource=False, second_device=0):
    """A placeholder `x`, a convolution up to `features`, and a dense layer up to `logits`."""
    x = v1.placeholder(tf.float32, [None, 6, 5, 3], "x")
    kernel = v1.get_variable("conv/kernel", [3, 2, 3, 4], use_resource=resource)
    features = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"), "features")
    with tf.device(f"/cpu:{second_device}"):
        matrix = v1.get_variable("dense/kernel", [120, 9], use_resource=resource)
        bias = v1.get_variable("dense/bias", [9], use_resource=resource)
    return x, tf.add(tf.reshape(features, [-1, 120]) @ matrix, bias, "logits")


def train(logits):
    labels = v1.placeholder(tf.float32, logits.shape, "labels")
    loss = tf.reduce_mean(tf.square(logits - labels), name="loss")
    v1.summary.scalar("summary", loss)
    v1.train.AdamOptimizer().minimize(loss)


def write_classifier(folder):
    """Write one model in each format, and give an (inputs, expected outputs) pair for it."""
    with session(devices=2) as opened:
        x, logits = classifier(second_device=1)
        (folder / "unfrozen.pb").write_bytes(opened.graph_def.SerializeToString())
        train(logits)
        randomise(opened)
        frozen = freeze(opened, logits)
        (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
        (folder / "frozen.pbtxt").write_text(str(frozen))
        (folder / "run").mkdir()
        v1.train.Saver(sharded=True).save(opened, str(folder / "run" / "model.ckpt"), 7)
        v1.saved_model.simple_save(opened, str(folder / "saved"), {"image": x}, {"scores": logits})
        image = numbers(2, 6, 5, 3)
        return [image], [opened.run(logits, {x: image})]


def graph_def(text):
    """A GraphDef from lines of "name op input input...". An op with no inputs is a float vector."""
    graph = v1.GraphDef()
    for line in text.strip().splitlines():
        name, op, *inputs = line.split()
        node = graph.node.add(name=name, op=op, input=inputs)
        if op == "Placeholder":
            node.attr["dtype"].type = tf.float32.as_datatype_enum
            node.attr["shape"].shape.dim.add(size=3)
    return graph
