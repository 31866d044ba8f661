"""From a path, and perhaps a second one with weights, to a model."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from irgraph.errors import ModelError
from irgraph.formats.unknown_files import explain_wrong_weights
from irgraph.frontends.common.errors import blaming_the_model, errors_at
from irgraph.frontends.keras.convert.converters import mark_operations
from irgraph.frontends.keras.files import CONFIG_NAME, file_kind
from irgraph.frontends.keras.files.archives import Archive, Folder, open_archive
from irgraph.frontends.keras.files.averages import averaging_optimizer
from irgraph.frontends.keras.files.byte_ranges import Region, parse_json
from irgraph.frontends.keras.files.hdf5 import Group, open_hdf5
from irgraph.frontends.keras.files.listed_weights import ListedWeights, read_list
from irgraph.frontends.keras.files.weight_trees import WeightTree, is_variable
from irgraph.frontends.keras.model import keras1, theano
from irgraph.frontends.keras.model.architecture import parse_architecture
from irgraph.frontends.keras.model.records import Model, Optimizer
from irgraph.ir.tensors import Tensor

_WEIGHTS_NAME = "model.weights.h5"
_SHARD_MAP_NAME = "model.weights.json"
_LISTED_OPTIMIZER = "optimizer_weights"

_Filter = Callable[[str], bool]
"""Chooses arrays by their paths in an HDF5 file."""


@dataclass
class _Contents:
    """What one file holds. Any part may be missing."""

    format: str
    architecture: dict[str, Any] | None = None
    weights: ListedWeights | WeightTree | None = None
    release: str = ""
    backend: str = ""
    training: Any = None
    """How the model was compiled, where the architecture does not hold that."""


def read_model(path: Path, weights_path: Path | None, need_weights: bool) -> Model:
    contents = stored = _read(path)
    if contents.architecture is None:
        raise ModelError(
            f"{path} holds weights but no architecture; "
            f"give the architecture as the model, as in: model.json --weights {path.name}"
        )
    if weights_path is not None:
        stored = _read(weights_path)
    if stored.weights is None and (need_weights or weights_path):
        raise ModelError(
            f"{weights_path or path} holds an architecture but no weights; "
            "give the file that has them with --weights"
        )
    optimizer = _read_optimizer(weights_path or path, stored, contents)
    with errors_at(path), blaming_the_model("the architecture is malformed"):
        root, dialect = parse_architecture(
            contents.architecture, contents.release or stored.release
        )
    if dialect.major == 3:
        mark_operations(root)
    dialect = dialect._replace(backend=stored.backend or contents.backend)
    if stored.weights is not None:
        with (
            errors_at(weights_path or path),
            blaming_the_model("the architecture or a weight is malformed"),
        ):
            stored.weights.bind(root, dialect)
            if dialect.major == 1:
                dialect = dialect._replace(backend=dialect.backend or keras1.guess_backend(root))
                keras1.upgrade_weights(root)
            if dialect.backend == "theano":
                theano.flip_kernels(root)
    return Model(root, dialect, contents.format, str(path), stored.weights is not None, optimizer)


def _read_optimizer(path: Path, *described: _Contents) -> Optimizer | None:
    """The optimiser whose variables lie at `path`, if it keeps moving averages."""
    found: Any = next(filter(None, map(_optimizer_entry, described)), None)
    if (averaging := averaging_optimizer(found)) is None:
        return None
    if isinstance(described[0].weights, ListedWeights):
        with errors_at(path), open_hdf5(Region.whole(path)) as root:
            listed = read_list(root, _LISTED_OPTIMIZER) if root.group(_LISTED_OPTIMIZER) else []
        # The variables of a LossScaleOptimizer come before those of the one that it wraps.
        starts = [i for i, (name, _) in enumerate(listed) if re.search(r"iteration(:0)?$", name)]
        return Optimizer(*averaging, [tensor for _, tensor in listed[max(starts, default=0) :]])
    inner = r"inner_optimizer[/\\]" if "inner_optimizer" in found["config"] else ""
    pattern = re.compile(rf"optimizer[/\\]{inner}vars[/\\]\d+")
    with suppress(ModelError):  # A file of weights need not hold the optimiser's.
        if tree := _read(path, lambda name: bool(pattern.fullmatch(name))).weights:
            return Optimizer(*averaging, list(tree.by_name().values()))
    return None


def _optimizer_entry(contents: _Contents) -> Any:
    training = contents.training or (contents.architecture or {}).get("compile_config")
    if not isinstance(training, dict):
        return None
    return training.get("optimizer") or training.get("optimizer_config")


def read_stored_weights(path: Path) -> dict[str, Tensor]:
    weights = _read(path).weights
    if weights is None:
        raise ModelError(f"{path} holds an architecture but no weights")
    return weights.by_name()


def _read(path: Path, wanted: _Filter = is_variable) -> _Contents:
    kind = file_kind(path)
    if kind is None:
        raise ModelError(explain_wrong_weights(path, "Keras weights; give a .h5 or a .keras file"))
    with errors_at(path):
        if kind == "hdf5":
            with open_hdf5(Region.whole(path)) as root:
                return _read_hdf5(root, wanted)
        if kind == "json":
            return _read_json(path, wanted)
        with open_archive(path) as archive:
            return _read_archive(archive, wanted)


def _read_hdf5(root: Group, wanted: _Filter) -> _Contents:
    config = root.text("model_config")
    group = root.group("model_weights") or root
    contents = _Contents(
        "Keras HDF5",
        None if config is None else parse_json(config.encode(errors="replace"), "the architecture"),
        ListedWeights.read(group) or _tree_in(root.tensors(wanted)),
        root.text("keras_version") or "",
        root.text("backend") or "",
    )
    if "use_ema" in (training := root.text("training_config") or ""):
        contents.training = parse_json(training.encode(errors="replace"), "the training config")
    if contents.architecture is None and contents.weights is None:
        raise ModelError("this HDF5 file is neither a Keras model nor Keras weights")
    return contents


def _tree_in(tensors: dict[str, Tensor]) -> WeightTree | None:
    return WeightTree(tensors) if tensors else None


def _read_json(path: Path, wanted: _Filter) -> _Contents:
    document = Region.whole(path).json("the JSON")
    if "weight_map" in document:
        shards = _read_shards(document, Folder(path), wanted)
        return _Contents("Keras sharded weights", weights=WeightTree(shards))
    if "modelTopology" in document:
        raise ModelError("this is a TensorFlow.js model; give the Keras file that it was made from")
    if "class_name" not in document and "layers" not in document:
        raise ModelError("this JSON is not a Keras architecture; give the output of to_json()")
    release, backend = (str(document.get(key) or "") for key in ("keras_version", "backend"))
    return _Contents("Keras JSON", document, None, release, backend)


def _read_archive(archive: Archive, wanted: _Filter) -> _Contents:
    config, metadata = archive.find(CONFIG_NAME), archive.find("metadata.json")
    if config is None:
        raise ModelError(f"the archive has no {CONFIG_NAME}")
    release = metadata.json("metadata.json").get("keras_version") if metadata else None
    contents = _Contents("Keras archive", config.json(CONFIG_NAME), release=str(release or ""))
    if weights := archive.find(_WEIGHTS_NAME):
        contents.weights = WeightTree(tensors_in(weights, wanted), _read_vocabularies(archive))
    elif shard_map := archive.find(_SHARD_MAP_NAME):
        shards = _read_shards(shard_map.json(_SHARD_MAP_NAME), archive, wanted)
        contents.weights = WeightTree(shards, _read_vocabularies(archive))
    return contents


def _read_vocabularies(archive: Archive) -> dict[str, list[str]]:
    """What lookup layers learnt by `adapt`, by the path of the layer."""
    vocabularies = {}
    for name in archive.names():
        match = re.fullmatch(r"assets(/.*)/vocabulary\.txt", name)
        if match and (asset := archive.find(name)):
            text = bytes(asset.view()).decode(errors="replace")
            vocabularies[match[1]] = text.rstrip("\r\n").splitlines()
    return vocabularies


def tensors_in(region: Region, wanted: _Filter = is_variable) -> dict[str, Tensor]:
    with open_hdf5(region) as root:
        return root.tensors(wanted)


def _read_shards(shard_map: dict[str, Any], archive: Archive, wanted: _Filter) -> dict[str, Tensor]:
    with blaming_the_model("the map of the shards is malformed"):
        entries = shard_map["weight_map"].values()
        names = {
            name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)
        }
        tensors: dict[str, Tensor] = {}
        for name in sorted(names):
            shard = archive.find(name)
            if shard is None:
                raise ModelError(f"the shard {name} is missing; put it beside the others")
            tensors.update(tensors_in(shard, wanted))
    return tensors
