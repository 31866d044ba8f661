"""Functions whose bytecode is kept for each Python version in marshalled_samples.json.

Run this file with a Python to add that version. It keeps to the syntax of Python 3.5.
"""

import base64
import json
import marshal
import os
import sys

SOURCE = """
def arithmetic(x):
    return -x / 127.5 - (1.0 + x ** 2) * 3 + (x // 0.7) % 2 + 12345678901 * 1e-11

def slices(x):
    return x[:, 1:-1, ::2][..., None][1:] + x[:1, -1, None, 3:, None]

def comparisons(x):
    return K.cast((x < 0) ^ (x >= 1) | ~(x <= 2) & (x > -1), "float32")

def keywords(x):
    return K.concatenate([K.sum(x, axis=-1, keepdims=True), tf.nn.relu(x)], axis=2)

def lists(x):
    y = K.permute_dimensions(x, [0, 2, 1])
    return K.reshape(y, (-1, *K.int_shape(x)[1:])) * [1, 2, 3, 4, 5, 6]

def statements(x, gain=3.0):
    "A docstring."
    first, second = x[..., :3], x[..., 3:]
    first, second = second, first
    a = b = first * gain
    a, b, second = second, a + 1, b
    a += b
    return a - second * b

def imports(x):
    import tensorflow as flow
    import keras.backend as B
    from keras.backend import tanh, square
    return flow.exp(tanh(x)) - B.abs(square(x))

def closure(scale, shift):
    return lambda x: x * scale + shift[1] / math.sqrt(x.shape[-1])

def nested(x, gain=0.5):
    peak = K.max(x)
    def shrink(count, y, by=gain):
        return count + 1, tf.cond(count > 0, lambda: y * by, lambda: y - peak)
    twice = lambda y: y + y
    count, y = tf.while_loop(lambda _, y: K.max(K.abs(y)) > 1, shrink, (0, twice(x)))
    return tf.cond(peak < 0, lambda: x, lambda: x) + y * K.cast(count, "float32")

def branch(x):
    return x if x.shape[1] > 2 else -x

def comprehension(x):
    return K.concatenate([x * k for k in (1, 2)])

def unknown_global(x):
    return x * FACTOR
"""

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "marshalled_samples.json")


def functions(**modules):
    scope = dict(modules)
    exec(compile(SOURCE, "samples", "exec"), scope)
    scope["closure"] = scope["closure"](0.5, (1, 2))
    return {name: item for name, item in scope.items() if "def " + name + "(" in SOURCE}


def stored():
    with open(PATH) as file:
        return json.load(file)


if __name__ == "__main__":
    samples = stored() if os.path.exists(PATH) else {}
    samples["3." + str(sys.version_info[1])] = {
        name: base64.b64encode(marshal.dumps(function.__code__)).decode()
        for name, function in functions().items()
    }
    with open(PATH, "w") as file:
        file.write(json.dumps(samples, indent=1, sort_keys=True) + "\n")
