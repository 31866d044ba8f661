"""The generated classes: their layers, parameters and buffers, and which of those are shared."""

from __future__ import annotations

import builtins
import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from irgraph import ops
from irgraph.backends.common.names import Namespace
from irgraph.backends.pytorch import names
from irgraph.backends.pytorch.layers import BUFFERS, LayerTensor, TorchLayer, torch_layer
from irgraph.backends.pytorch.syntax import as_tuple, call, dtype_option
from irgraph.ir.axes import is_identity, permute
from irgraph.ir.graph import Graph, Origin
from irgraph.ir.tensors import Tensor

ROOT_CLASS = "Model"
_GLOBAL_CLASSES = (
    *(ROOT_CLASS, "Any", "Callable", "F", "I", "O", "Path", "Tensor", "WEIGHTS"),
    *("CustomGRU", "CustomLSTM", "CustomRNN", "CustomGaussianDropout", "CustomGaussianNoise"),
    *dir(builtins),
)

# Weights that the source measures and does not learn, by their customary names.
_STATISTICS = re.compile(r"(^|[/_])(mean|variance|count|running_std)(:0)?$")
_MOST_PERMUTED_AXES = 6


@dataclass(eq=False)
class ModuleClass:
    """The model, or a model nested in it."""

    name: str
    path: tuple[str, ...]
    """The attributes that lead here from the model."""
    attributes: Namespace = field(default_factory=lambda: names.namespace(names.MODULE_ATTRIBUTES))
    parameters: list[str] = field(default_factory=list)
    """Those of the constructor, with their types."""
    constructor: list[str] = field(default_factory=list)
    methods: dict[tuple[str, ...], str] = field(default_factory=dict)
    """The name of each method, by its lines without the name."""
    children: dict[str, ModuleClass] = field(default_factory=dict)

    def classes(self) -> Iterator[ModuleClass]:
        """Each class before the one that uses it."""
        for child in self.children.values():
            yield from child.classes()
        yield self


@dataclass(frozen=True, eq=False)
class _Stored:
    """A tensor of the weights file."""

    owner: ModuleClass
    attribute: str
    data: Tensor
    trainable: bool

    @property
    def path(self) -> str:
        return ".".join((*self.owner.path, self.attribute))


class ModuleTree:
    """Declares attributes as the code asks for them, and stores each weight of the source once."""

    def __init__(self, graph: Graph) -> None:
        self.root = ModuleClass(ROOT_CLASS, ())
        self.tensors: dict[str, Tensor] = {}
        self.ties: list[str] = []
        """Statements for the end of the model's constructor."""
        self._fixed = graph.training.fixed
        self._class_names = names.namespace(_GLOBAL_CLASSES)
        self._stored: dict[Hashable, list[_Stored]] = defaultdict(list)
        self._declared: dict[Hashable, str] = {}
        self._layer_names: dict[ModuleClass, dict[Origin, str]] = defaultdict(dict)
        self._layers: dict[tuple[str, ...], dict[Origin, set[Hashable]]] = defaultdict(dict)
        for node in graph.walk():
            if node.origin and not isinstance(node.op, ops.Constant):
                weights = self._layers[node.origin.scope].setdefault(node.origin, set())
                if layer := torch_layer(node.op):
                    weights.add(_main_weight(layer) or _first(layer).data.shape)
        self._reserve_layer_names(self.root, ())

    def class_name(self, text: str) -> str:
        """A name that no other class has."""
        return self._class_names.claim(names.class_name(text))

    def child(self, scope: tuple[str, ...]) -> ModuleClass:
        """The class of a nested model."""
        owner = self.root
        for depth, name in enumerate(scope, start=1):
            if name not in owner.children:
                attribute = self._child_name(owner, scope[: depth - 1], name)
                kind = self.class_name(name)
                owner.children[name] = ModuleClass(kind, (*owner.path, attribute))
                owner.constructor.append(f"self.{attribute} = {kind}()")
                self._reserve_layer_names(owner.children[name], scope[:depth])
            owner = owner.children[name]
        return owner

    def _child_name(self, owner: ModuleClass, scope: tuple[str, ...], name: str) -> str:
        """A wrapper such as TimeDistributed is both a scope and a layer with no weights."""
        reserved = self._layer_names[owner]
        for origin in reserved:
            if origin.name == name and not self._layers[scope][origin]:
                return reserved.pop(origin)
        return owner.attributes.claim(names.identifier(name))

    def _reserve_layer_names(self, owner: ModuleClass, scope: tuple[str, ...]) -> None:
        """Before any name is made up, so that none takes that of a later layer."""
        layers = self._layers[scope]
        for origin in sorted(layers, key=lambda origin: not layers[origin]):
            self._layer_names[owner][origin] = owner.attributes.claim(names.layer_name(origin))

    def holds_rearranged(self, layer: TorchLayer) -> bool:
        """Whether one of the layer's weights is already stored, but in another order."""
        named = (t for t in layer.tensors.values() if t.source and t.source.weight)
        return any((found := self._find(t, None, "")) and found[1] for t in named)

    def module(
        self, owner: ModuleClass, origin: Origin | None, constructor: str, layer: TorchLayer
    ) -> str:
        """The expression for a layer. One that is called again gets the same attribute."""
        found = {role: self._find(tensor, origin, role) for role, tensor in layer.tensors.items()}
        shared = {role: match[0] for role, match in found.items() if match and not match[1]}
        roles = [role for role, tensor in layer.tensors.items() if tensor.source]
        if known := self._declared.get((owner, origin, constructor, *map(shared.get, roles))):
            return known
        name = self._module_name(owner, origin, layer)
        owner.constructor.append(f"self.{name} = {constructor}")
        for role, tensor in layer.tensors.items():
            entry = _Stored(owner, f"{name}.{role}", tensor.data, role not in BUFFERS)
            if role in shared:
                self._tie(entry, shared[role])
            else:
                shared[role] = self._store(entry, _key(tensor, origin, role))
            if entry.trainable and (tensor.source is None or tensor.source.weight in self._fixed):
                owner.constructor.append(f"self.{entry.attribute}.requires_grad_(False)")
        self._declared[owner, origin, constructor, *map(shared.get, roles)] = f"self.{name}"
        return f"self.{name}"

    def constant(self, owner: ModuleClass, origin: Origin | None, constant: ops.Constant) -> str:
        """The expression for a constant outside any layer: a parameter if it is a weight."""
        if known := self._declared.get((owner, constant)):
            return known
        tensor = LayerTensor(constant.data, constant)
        original, view = self._find(tensor, origin, "") or (None, "")
        if original is None:
            trainable = is_trainable(constant) and constant.weight not in self._fixed
            entry = self._declare(owner, origin, constant, constant.data, trainable)
            attribute = self._store(entry, _key(tensor, origin, "")).attribute
        elif original.owner is owner:
            attribute = original.attribute
        elif not (attribute := self._declared.get((owner, original), "")):
            entry = self._declare(owner, origin, constant, original.data, original.trainable)
            self._tie(entry, original)
            attribute = self._declared[owner, original] = entry.attribute
        self._declared[owner, constant] = f"self.{attribute}{view}"
        return self._declared[owner, constant]

    def _declare(
        self,
        owner: ModuleClass,
        origin: Origin | None,
        constant: ops.Constant,
        data: Tensor,
        trainable: bool,
    ) -> _Stored:
        layer = names.layer_name(origin) if origin else ""
        suffix = names.weight_suffix(constant.weight, origin) or "constant"
        name = owner.attributes.claim(names.identifier(f"{layer}_{suffix}", "weight"))
        zeros = call("torch.zeros", *data.shape or ["()"], dtype=dtype_option(data.dtype))
        owner.constructor.append(
            f"self.{name} = nn.Parameter({zeros})"
            if trainable
            else f'self.register_buffer("{name}", {zeros})'
        )
        return _Stored(owner, name, data, trainable)

    def _module_name(self, owner: ModuleClass, origin: Origin | None, layer: TorchLayer) -> str:
        """The layer's own name, with a suffix if it has several parts."""
        kind = layer.kind.lower()
        if origin is None:
            return owner.attributes.claim(kind)
        name = names.layer_name(origin)
        is_alone = len(self._layers[origin.scope][origin]) == bool(layer.tensors)
        if is_alone and origin in self._layer_names[owner]:
            return self._layer_names[owner].pop(origin)
        part = names.weight_suffix(_main_weight(layer), origin)
        suffix = re.sub(r"_?(kernel|weights?)$", "", part)
        return owner.attributes.claim(f"{name}_{suffix or kind}")

    def _store(self, entry: _Stored, key: Hashable) -> _Stored:
        self.tensors[entry.path] = entry.data
        if key is not None:
            self._stored[key].append(entry)
        return entry

    def _tie(self, entry: _Stored, original: _Stored) -> None:
        self.ties.append(f"self.{entry.path} = self.{original.path}")

    def _find(
        self, tensor: LayerTensor, origin: Origin | None, role: str
    ) -> tuple[_Stored, str] | None:
        """Where the same weight is stored, and the method calls that turn that into this form."""
        for entry in self._stored.get(_key(tensor, origin, role), ()):
            if (view := _view(entry.data, tensor.data)) is not None:
                return entry, view
        return None


def is_trainable(constant: ops.Constant) -> bool:
    named = bool(constant.weight) and not _STATISTICS.search(constant.weight)
    return named and constant.data.dtype.is_float


def _first(layer: TorchLayer) -> LayerTensor:
    return next(iter(layer.tensors.values()))


def _main_weight(layer: TorchLayer) -> str:
    return next((t.source.weight for t in layer.tensors.values() if t.source), "")


def _key(tensor: LayerTensor, origin: Origin | None, role: str) -> Hashable:
    """Equal for tensors that are one weight if their numbers agree too.

    Equal numbers alone say nothing: the biases of an untrained model are all zero.
    """
    # Empty tensors share no memory, so safetensors would not know them for tied.
    if tensor.source is None or not tensor.data.size:
        return None
    source = tensor.source
    parts = tuple(ops.stored_parts(source))
    return source.weight or (origin or source.data, parts, role, tensor.data.shape)


def _view(stored: Tensor, wanted: Tensor) -> str | None:
    """The method calls that rearrange one tensor into another, if any do."""
    if stored.identity == wanted.identity:
        return ""
    if stored.size != wanted.size or stored.dtype is not wanted.dtype:
        return None
    source, target = stored.load(), wanted.load()
    start = stored.shape if len(stored.shape) == len(wanted.shape) else source.squeeze().shape
    axes = tuple(range(len(start)))
    for perm in itertools.permutations(axes) if len(axes) <= _MOST_PERMUTED_AXES else [axes]:
        shape = permute(start, perm)
        if not is_identity(perm) and tuple(n for n in shape if n != 1) != target.squeeze().shape:
            continue
        moved = source.reshape(start).transpose(perm)
        if np.array_equal(moved, target.reshape(shape), equal_nan=stored.dtype.is_float):
            view = "" if is_identity(perm) else call(".permute", *perm)
            view = f".squeeze(){view}" if view and start != stored.shape else view
            unchanged = (shape if view else stored.shape) == wanted.shape
            return view if unchanged else f"{view}.reshape({as_tuple(wanted.shape)})"
    return None
