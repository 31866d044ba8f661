"""The moving averages that an optimiser with `use_ema` keeps of a model's trainable weights.

They are stored without names, after the step counter and in the order of `trainable_variables`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from irgraph.errors import ModelError
from irgraph.frontends.keras.files.listed_weights import trainable_places
from irgraph.frontends.keras.model.records import Model, Optimizer
from irgraph.ir.tensors import Tensor

_ADVICE = (
    "in Keras, call model.optimizer.finalize_variable_values(model.trainable_variables), "
    "which copies the averages into the weights, and save again"
)
# How many tensors an optimiser keeps for each weight, besides its average, and what adds one.
_SLOTS = {
    **dict.fromkeys(("Adadelta", "Adam", "Adamax", "AdamW", "Ftrl", "Lamb", "Nadam"), 2),
    **dict.fromkeys(("Adagrad", "Lion", "RMSprop", "SGD"), 1),
}
_MORE_SLOTS = {"Adam": ["amsgrad"], "AdamW": ["amsgrad"], "RMSprop": ["momentum", "centered"]}


def averaging_optimizer(entry: Any) -> tuple[str, Mapping[str, Any]] | None:
    """The class and config of a serialised optimiser, if it keeps averages."""
    config = entry.get("config") if isinstance(entry, Mapping) else None
    if not isinstance(config, Mapping):
        return None
    if "inner_optimizer" in config:
        return averaging_optimizer(config["inner_optimizer"])
    kind = str(entry.get("class_name")).rpartition(">")[2]
    return (kind, config) if config.get("use_ema") else None


def use_averages(model: Model) -> None:
    """Put the averages in the place of the weights."""
    averages = averages_of(model)
    if not averages:
        raise ModelError(
            f"{model.location} holds no moving averages of its weights; leave out --moving-averages"
        )
    for spec in model.root.walk():
        spec.weights = [w._replace(tensor=averages.get(w.tensor, w.tensor)) for w in spec.weights]


def count_averages(model: Model) -> int | None:
    """None if there are some, but they cannot be matched with the weights."""
    with suppress(ModelError):
        return len(averages_of(model))
    return None


def has_other_averages(model: Model) -> bool:
    """`fit` ends by copying the averages into the weights, so often there is nothing to choose."""
    with suppress(ModelError):
        pairs = averages_of(model).items()
        return not all(np.array_equal(raw.load(), average.load()) for raw, average in pairs)
    return True


def averages_of(model: Model) -> dict[Tensor, Tensor]:
    """For each weight that has an average, that average."""
    optimizer = model.optimizer
    if optimizer is None:
        return {}
    has_rate = model.dialect.major >= 3 and isinstance(
        optimizer.config.get("learning_rate"), int | float
    )
    stored = optimizer.variables[1 + has_rate :]
    if not stored:  # It has not been built.
        return {}
    weights = _trained(model, optimizer)
    if weights is None:
        why = "it has a custom layer or LoRA, whose trainable weights are not known"
    elif optimizer.kind not in _SLOTS or optimizer.config.get("gradient_accumulation_steps"):
        why = f"the variables of this {optimizer.kind} lie in an order that irgraph does not know"
    else:
        shapes = [weight.shape for weight in weights]
        is_alike = shapes == [average.shape for average in stored[: len(weights)]]
        if is_alike and len(stored) in _counts(optimizer, len(weights)):
            return dict(zip(weights, stored, strict=False))
        why = "the optimiser was built for other weights than those that are now trainable"
    raise ModelError(f"the moving averages of {model.location} cannot be read: {why}; {_ADVICE}")


def _trained(model: Model, optimizer: Optimizer) -> Sequence[Tensor] | None:
    places = trainable_places(model.root, model.dialect)
    if places is None:
        return None
    if optimizer.trained is not None:
        known = {weight.tensor for spec in model.root.walk() for weight in spec.weights}
        return optimizer.trained if known.issuperset(optimizer.trained) else None
    held = (spec.weights[index] for spec, index in places if index < len(spec.weights))
    return list(dict.fromkeys(weight.tensor for weight in held))


def _counts(optimizer: Optimizer, weights: int) -> list[int]:
    """How many variables it may have. Equal shapes alone would let a frozen layer go unnoticed."""
    kind, config = optimizer.kind, optimizer.config
    slots = _SLOTS[kind] + sum(bool(config.get(key)) for key in _MORE_SLOTS.get(kind, ()))
    count = weights * (1 + slots)
    if kind == "SGD" and not config.get("momentum"):
        return [count, weights]  # Later releases keep no momentum then.
    return [count, count + 1] if kind == "Nadam" else [count]
