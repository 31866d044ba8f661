"""The random nodes of the functions that a SavedModel holds for training."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from irgraph.frontends.tensorflow.model.nodes import CALL_OPS, RANDOM_OP, Draw, Function
from irgraph.frontends.tensorflow.scopes.calls import callees, find_function
from irgraph.frontends.tensorflow.scopes.scope import Walk

# Keras 2 saves each layer and model under this name, with and without `training`.
KERAS_FUNCTION = re.compile(r"__inference_(.+)_layer_call_and_return_conditional_losses_\d+")
_DRAW_IN_LAYER = re.compile(r"((?:.*/)?)dropout/random_uniform/RandomUniform")


def draws_in_training(walk: Walk, model: str) -> list[Draw] | None:
    """The draws of a Keras model in training. None if the file has no such model."""
    if not walk.draws.functions:
        for name in walk.model.library:
            if match := KERAS_FUNCTION.fullmatch(name):
                walk.draws.functions.setdefault(match[1], []).append(name)
    if model in walk.draws.functions and model not in walk.draws.by_model:
        names = walk.draws.functions[model] if walk.model.random_functions else ()
        # One that has draws of its own has all its layers inlined, and is the quickest to read.
        names = sorted(names, key=lambda name: name not in walk.model.random_functions)
        functions = (find_function(walk, name) for name in names)
        found = (list(_draws(walk.model.library, each, f"{model}/")) for each in functions)
        walk.draws.by_model[model] = next(filter(None, found), [])
    return walk.draws.by_model.get(model)


def _draws(library: Mapping[str, Function], function: Function, path: str) -> Iterator[Draw]:
    for node in function.nodes.values():
        if RANDOM_OP.fullmatch(node.op):
            match = _DRAW_IN_LAYER.fullmatch(node.name)
            prefix = match[1] if match else node.name
            yield Draw(path + node.name, (path + prefix).removesuffix("/"), function, prefix)
        scope = node.name.rpartition("/")[0] if node.op in CALL_OPS else node.name
        for name in callees(node, library):
            yield from _draws(library, library[name], f"{path}{scope}/" if scope else path)


def unused_draws(walk: Walk) -> list[str]:
    """The random nodes that training would run, and that no `Dropout` stands for."""
    names = [*walk.draws.kept, *(_in_unused_functions(walk) if walk.model.random_functions else ())]
    return [name for name in names if not walk.draws.kept.get(name)]


def _in_unused_functions(walk: Walk) -> Iterator[str]:
    used = dict.fromkeys(scope.function for scope in walk.entered if scope.function.name)
    for model in dict.fromkeys(name.partition("/")[0] for each in used for name in each.nodes):
        yield from (draw.path for draw in draws_in_training(walk, model) or ())
    # Without Keras's names, any other traced function may be the one for training.
    for name in () if walk.draws.functions else walk.model.random_functions:
        if name.startswith("__inference_") and (function := walk.model.library[name]) not in used:
            yield from (
                each.name for each in function.nodes.values() if RANDOM_OP.fullmatch(each.op)
            )
