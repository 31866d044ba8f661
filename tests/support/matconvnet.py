"""MatConvNet models for tests: writers of .mat files, and an evaluation that shares no code with
irgraph.

A model is written as MATLAB has it. A dict is a struct, a list a cell, a `StructArray` a struct
array, and a tuple a row of doubles.

    net = {"layers": [{"type": "conv", "name": "c", "weights": [filters, biases], "pad": 1}]}
    write_mat(path, {"net": net}, "7.3")
    evaluate(net, images)["c"]      # N, H, W, C in and out
"""

import itertools

import numpy as np
import scipy.io

VERSIONS = ("5", "7.3")


class StructArray(list):
    """Dicts with the same keys."""


def dag(*layers, params=(), **fields):
    """A DagNN. A layer is (name, class, inputs, output, parameter names, block), the last two
    optional; `params` maps names to arrays."""
    entries = StructArray()
    for name, kind, inputs, output, *rest in layers:
        names, block = (*rest, *([], {})[len(rest) :])
        entry = {"name": name, "type": kind if "." in kind else f"dagnn.{kind}"}
        entries.append(
            entry | {"inputs": inputs, "outputs": [output], "params": names, "block": block}
        )
    variables = dict.fromkeys(v for entry in entries for v in entry["inputs"] + entry["outputs"])
    return {
        "vars": StructArray({"name": name, "precious": False} for name in variables),
        "params": StructArray({"name": k, "value": v} for k, v in dict(params).items()),
        "layers": entries,
        "meta": [],
    } | fields


def write_mat(path, variables, version="5", *, compress=True):
    """Save these variables, and give the path."""
    if version == "5":
        converted = {name: _for_scipy(value) for name, value in variables.items()}
        scipy.io.savemat(path, converted, do_compression=compress, long_field_names=True)
    else:
        _write_hdf5(path, variables, compress)
    return path


def _matrix(value):
    """As MATLAB holds it: at least two dimensions, and no trailing unit ones beyond those."""
    array = np.atleast_2d(
        value if hasattr(value, "dtype") or isinstance(value, bool) else np.float64(value)
    )
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def _for_scipy(value):
    if isinstance(value, dict):
        return {field: _for_scipy(item) for field, item in value.items()}
    if not isinstance(value, list):
        return value if isinstance(value, str) else _matrix(value)
    if isinstance(value, StructArray) and value:
        structs = np.empty((1, len(value)), [(field, object) for field in value[0]])
        for index, struct in enumerate(value):
            for field, item in struct.items():
                structs[field][0, index] = _for_scipy(item)
        return structs
    cell = np.empty((1, len(value)), object)
    for index, item in enumerate(value):
        cell[0, index] = _for_scipy(item)
    return cell


def _write_hdf5(path, variables, compress):
    import h5py

    classes = {"float64": "double", "float32": "single", "bool": "logical"}
    counter = itertools.count()

    def references(group, name, items):
        pool = group.file.require_group("#refs#")
        stored = [[write(pool, str(next(counter)), item).ref] for item in items]
        return group.create_dataset(name, data=stored, dtype=h5py.ref_dtype)

    def write(group, name, value):
        if isinstance(value, StructArray) and len(value) == 1:
            value = value[0]
        kinds = {str: "char", list: "cell", dict: "struct", StructArray: "struct"}
        kind = kinds.get(type(value))
        if kind is None:
            value = _matrix(value)
            kind = classes.get(value.dtype.name, value.dtype.name)
        if (value.size if isinstance(value, np.ndarray) else len(value)) == 0:
            item = group.create_dataset(name, data=np.zeros(2, np.uint64))
            item.attrs["MATLAB_empty"] = np.uint8(1)
        elif kind == "struct":
            item = group.create_group(name)
            for field in value if isinstance(value, dict) else value[0]:
                if isinstance(value, dict):
                    write(item, field, value[field])
                else:
                    references(item, field, [struct[field] for struct in value])
        elif kind == "cell":
            item = references(group, name, value)
        else:
            if kind == "char":
                value = np.frombuffer(value.encode("utf-16-le"), "<u2")[None]
            data = value.T.astype(np.uint8) if kind == "logical" else value.T
            gzip = "gzip" if compress and data.size > 64 else None
            item = group.create_dataset(name, data=data, compression=gzip)
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(124) + b"\0\2IM")


def evaluate(net, inputs):
    """Every variable of a SimpleNN or DagNN in test mode, as float32 in the order N, H, W, C.

    `inputs` is an array, or a dict of them. A SimpleNN's variables are named after its layers.
    The work is done in float64 and in MATLAB's order, and layers of other types are skipped.
    """
    inputs = inputs if isinstance(inputs, dict) else {"input": inputs}
    values = {name: np.float64(x).transpose(1, 2, 3, 0) for name, x in inputs.items()}
    pending = list(_steps(net))
    while step := next((s for s in pending if s[0] in _RULES and values.keys() >= set(s[1])), None):
        pending = [other for other in pending if other is not step]
        kind, names, output, parameters, settings = step
        arrays = [values[name] for name in names] + [_four(p) for p in parameters]
        values[output] = _RULES[kind](settings, *arrays)
    return {name: np.float32(x.transpose(3, 0, 1, 2)) for name, x in values.items()}


def _steps(net):
    if "params" in net:
        stored = {param["name"]: param["value"] for param in net["params"]}
        for layer in net["layers"]:
            kind = layer["type"].removeprefix("dagnn.").lower()
            parameters = [stored[name] for name in layer["params"]]
            yield kind, layer["inputs"], layer["outputs"][0], parameters, layer["block"]
        return
    source = "input"
    for number, layer in enumerate(net["layers"], start=1):
        name = layer.get("name", f"layer{number}")
        older = [layer[field] for field in ("filters", "biases") if field in layer]
        yield layer["type"], [source], name, layer.get("weights", older), layer
        source = name


def _four(array):
    array = _matrix(array)
    return array.reshape(array.shape + (1,) * (4 - array.ndim))


def _setting(settings, field, default, count):
    numbers = np.ravel(settings.get(field, default)).astype(int)
    return np.repeat(numbers, count // len(numbers)).tolist()


def _windows(settings, x, kernel, dilation, fill):
    """(tap row, tap column, the cells that this tap meets)."""
    top, bottom, left, right = _setting(settings, "pad", 0, 4)
    padded = np.pad(x, [(top, bottom), (left, right), (0, 0), (0, 0)], constant_values=fill)
    strides = _setting(settings, "stride", 1, 2)
    rows, columns = (
        np.arange((size - (k - 1) * d - 1) // s + 1) * s
        for size, k, d, s in zip(padded.shape, kernel, dilation, strides, strict=False)
    )
    for i, j in np.ndindex(*kernel):
        yield i, j, padded[np.ix_(rows + i * dilation[0], columns + j * dilation[1])]


def _add_biases(settings, y, biases):
    has_bias = biases is not None and biases.size and settings.get("hasBias", True)
    return y + biases.reshape(-1, 1) if has_bias else y


def _conv(settings, x, filters, biases=None):
    groups = x.shape[2] // filters.shape[2]
    y = 0
    for i, j, cells in _windows(
        settings, x, filters.shape[:2], _setting(settings, "dilate", 1, 2), 0
    ):
        pairs = zip(np.split(cells, groups, 2), np.split(filters[i, j], groups, 1), strict=True)
        products = [np.tensordot(part, bank, (2, 0)).swapaxes(2, 3) for part, bank in pairs]
        y = y + np.concatenate(products, 2)
    return _add_biases(settings, y, biases)


def _conv_transpose(settings, x, filters, biases=None):
    (up_y, up_x), groups = _setting(settings, "upsample", 1, 2), settings.get("numGroups", 1)
    height, width, count, _ = filters.shape
    size = (x.shape[0] - 1) * up_y + height, (x.shape[1] - 1) * up_x + width
    y = np.zeros((*size, count * groups, x.shape[3]))
    for i, j in np.ndindex(*x.shape[:2]):
        pairs = zip(np.split(filters, groups, 3), np.split(x[i, j], groups), strict=True)
        stamp = np.concatenate([bank @ pixel for bank, pixel in pairs], 2)
        y[i * up_y : i * up_y + height, j * up_x : j * up_x + width] += stamp
    return _add_biases(settings, _cut(y, *_setting(settings, "crop", 0, 4)), biases)


def _cut(x, top, bottom, left, right):
    return x[top : x.shape[0] - bottom, left : x.shape[1] - right]


def _pool(settings, x):
    kernel = _setting(settings, "pool" if "pool" in settings else "poolSize", 1, 2)
    cells = [cells for *_, cells in _windows(settings, x, kernel, (1, 1), np.nan)]
    return (np.nanmax if settings.get("method", "max") == "max" else np.nanmean)(cells, 0)


def _batch_norm(settings, x, gain, bias, moments):
    mean, sigma = moments[:, 0].reshape(-1, 1), moments[:, 1].reshape(-1, 1)
    return (x - mean) / sigma * gain.reshape(-1, 1) + bias.reshape(-1, 1)


def _lrn(settings, x):
    size, kappa, alpha, beta = settings.get("param", (5, 1, 2e-5, 0.75))
    y = np.empty_like(x)
    for k in range(x.shape[2]):
        near = x[:, :, max(k - (size - 1) // 2, 0) : k + size // 2 + 1]
        y[:, :, k] = x[:, :, k] * (kappa + alpha * (near**2).sum(2)) ** -beta
    return y


def _softmax(settings, x):
    powers = np.exp(x - x.max(2, keepdims=True))
    return powers / powers.sum(2, keepdims=True)


def _crop(settings, x, like=None):
    if like is None:
        return _cut(x, *_setting(settings, "crop", 0, 4))
    spare = np.subtract(x.shape[:2], like.shape[:2])
    after = np.maximum(spare - _setting(settings, "crop", 0, 2), 0)
    return _cut(x, spare[0] - after[0], after[0], spare[1] - after[1], after[1])


_RULES = {
    **dict.fromkeys(["convt", "convtranspose"], _conv_transpose),
    **dict.fromkeys(["pool", "pooling"], _pool),
    **dict.fromkeys(["bnorm", "batchnorm"], _batch_norm),
    **dict.fromkeys(["lrn", "normalize"], _lrn),
    "conv": _conv,
    "relu": lambda settings, x: np.where(x > 0, x, x * settings.get("leak", 0)),
    "sigmoid": lambda settings, x: 1 / (1 + np.exp(-x)),
    "dropout": lambda settings, x: x,
    "softmax": _softmax,
    "sum": lambda settings, *xs: sum(xs),
    "concat": lambda settings, *xs: np.concatenate(xs, settings.get("dim", 3) - 1),
    "crop": _crop,
    "scale": lambda settings, x, factor, bias=0: x * factor + bias,
}
