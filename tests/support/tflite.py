"""TFLite files written operator by operator, and their answers from TFLite's reference kernels."""

import warnings
from functools import cache

import flatbuffers
import numpy as np
from tensorflow.lite.python import interpreter as runtime, schema_py_generated as schema


def made(name, /, **fields):
    """An object of the schema, with its fields named as the schema's Python names them."""
    table = getattr(schema, f"{name}T")()
    assert vars(table).keys() >= fields.keys()
    vars(table).update(fields)
    return table


class Lite:
    """One subgraph in the making. Tensors are their indices, and a grid is (scale, zero, axis)."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else made("Model", version=3, subgraphs=[])
        if not parent:
            self.model.buffers, self.model.operatorCodes = [made("Buffer")], []
        self.graph = made("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)
        self.rng = np.random.default_rng(self.index)
        self.feeds = []

    def tensor(self, dtype="float32", shape=(), grid=None, name=None, **fields):
        kind = getattr(schema.TensorType, str(dtype).replace("object", "string").upper())
        name = name or f"t{len(self.graph.tensors)}"
        tensor = made("Tensor", type=kind, shape=list(shape), name=name, **fields)
        if grid:
            scale, zero, axis = (*grid, 0)[:3]
            scale, zero = np.broadcast_arrays(np.atleast_1d(scale), zero)
            tensor.quantization = made(
                "QuantizationParameters",
                scale=scale.tolist(),
                zeroPoint=zero.tolist(),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def random(self, shape, dtype="float32"):
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        if "float" in dtype:
            return np.asarray(self.rng.standard_normal(shape), dtype)
        low, high = (-9, 9) if dtype in ("int32", "int64") else _symmetric(dtype)
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True), dtype)

    def feed(self, array, grid=None, **fields):
        """An input, and the numbers that it is tested with."""
        array = _as_array(array)
        self.feeds.append(array)
        self.graph.inputs.append(self.tensor(array.dtype, array.shape, grid, **fields))
        return self.graph.inputs[-1]

    def x(self, *shape, dtype="float32", grid=None, **fields):
        return self.feed(self.random(shape, dtype), grid, **fields)

    def buffer(self, data):
        self.model.buffers.append(made("Buffer", data=np.frombuffer(bytes(data), np.uint8)))
        return len(self.model.buffers) - 1

    def const(self, array, grid=None, **fields):
        array = _as_array(array)
        fields = {"dtype": array.dtype, "shape": array.shape} | fields
        stored = _packed_strings(array) if array.dtype == object else array.tobytes()
        return self.tensor(grid=grid, buffer=self.buffer(stored), **fields)

    def w(self, *shape, dtype="float32", grid=None, **fields):
        return self.const(self.random(shape, dtype), grid, **fields)

    def state(self, *shape, **fields):
        return self.tensor(shape=shape, isVariable=True, **fields)

    def op(self, type, *inputs, to=None, grid=None, custom=None, version=1, **options):
        """Inputs may be lists or arrays. `to` has a dtype or a tensor for each output.

        The one other keyword is the name of the options' table, with a dict of its fields.
        """
        inputs = [-1 if x is None else x if isinstance(x, int) else self.const(x) for x in inputs]
        wanted = to if isinstance(to, list) else [self.dtype(inputs[0]) if to is None else to]
        outputs = [self.tensor(y, grid=grid) if isinstance(y, str) else y for y in wanted]
        number = getattr(schema.BuiltinOperator, type, schema.BuiltinOperator.CUSTOM)
        code = made("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version, code.customCode = version, None if custom is None else type
        operator = made("Operator", inputs=inputs, outputs=outputs)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.customOptions = None if custom is None else list(custom)
        for name, fields in options.items():
            union = "" if hasattr(schema.BuiltinOptions, f"{name}Options") else "2"
            number = getattr(getattr(schema, f"BuiltinOptions{union}"), f"{name}Options")
            setattr(operator, f"builtinOptions{union}Type", number)
            setattr(operator, f"builtinOptions{union}", made(f"{name}Options", **fields))
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs if isinstance(to, list) else outputs[0]

    def dtype(self, tensor):
        return _type_names()[self.graph.tensors[tensor].type]

    def gives(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.content())
        return path


def interpreter(content, kernels="BUILTIN_REF"):
    """A function from inputs to outputs, which keeps its state from call to call."""
    with warnings.catch_warnings(action="ignore"):
        resolver = runtime.OpResolverType[kernels]
        loaded = runtime.Interpreter(model_content=content, experimental_op_resolver_type=resolver)

    def run(inputs):
        for details, x in zip(loaded.get_input_details(), inputs, strict=True):
            if tuple(details["shape"]) != x.shape:
                loaded.resize_tensor_input(details["index"], x.shape)
        loaded.allocate_tensors()
        for details, x in zip(loaded.get_input_details(), inputs, strict=True):
            loaded.set_tensor(details["index"], x)
        loaded.invoke()
        return [np.array(loaded.get_tensor(each["index"])) for each in loaded.get_output_details()]

    return run


def calls_in_a_row(run, calls, count):
    """The first `count` outputs of each call. The others are fed to the next call."""
    states, answers = [], []
    for inputs in calls:
        outputs = run([*inputs, *states])
        answers.append(outputs[:count])
        states = outputs[count:]
    return answers


def _as_array(data):
    if isinstance(data, np.ndarray | np.generic):
        return np.asarray(data)
    array = np.asarray(data)
    return array.astype({"f": np.float32, "i": np.int32, "b": bool, "U": object}[array.dtype.kind])


def _packed_strings(array):
    texts = [text.encode() for text in array.flat]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *offsets], "<i4").tobytes() + b"".join(texts)


def _symmetric(dtype):
    limits = np.iinfo(dtype)
    return max(limits.min, -limits.max), limits.max


@cache
def _type_names():
    return {
        number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()
    }
