"""Writes .h5 files as Keras 1 and early Keras 2 did, from configs that are given by hand."""

import json

import h5py
import numpy as np


def entry(kind, name, weights=(), **config):
    return {"class_name": kind, "config": {"name": name, **config}, "weights": list(weights)}


def starting(layer, shape, dtype_key="input_dtype"):
    """The layer as the first of a Sequential model."""
    config = layer["config"] | {"batch_input_shape": [None, *shape], dtype_key: "float32"}
    return layer | {"config": config}


def sequential(*layers):
    return {"class_name": "Sequential", "config": list(layers)}


def write(path, architecture, name_suffix=":0", **attributes):
    """The "weights" of each entry become the arrays of its group."""
    groups = {}

    def take_weights(item):
        if "weights" in item:
            groups[item["config"]["name"]] = item.pop("weights")
        return item

    plain = json.loads(
        json.dumps(architecture, default=np.ndarray.tolist), object_hook=take_weights
    )
    with h5py.File(path, "w") as file:
        file.attrs["model_config"] = json.dumps(plain)
        file.attrs.update({key: np.bytes_(value) for key, value in attributes.items()})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = [np.bytes_(name) for name in groups]
        for layer, arrays in groups.items():
            names = [f"{layer}_{index}{name_suffix}" for index in range(len(arrays))]
            group = root.create_group(layer)
            group.attrs["weight_names"] = [np.bytes_(name) for name in names]
            for name, array in zip(names, arrays, strict=True):
                group[name] = np.float32(array)
    return path
