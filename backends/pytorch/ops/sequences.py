"""Recurrent layers."""

from __future__ import annotations

from irgraph import ops
from irgraph.backends.pytorch.emitter import Emitter
from irgraph.backends.pytorch.layers import torch_layer
from irgraph.backends.pytorch.syntax import as_tuple, call
from irgraph.backends.pytorch.table import emits

ACTIVATIONS = {
    "linear": "nn.Identity()",
    "sigmoid": "torch.sigmoid",
    "tanh": "torch.tanh",
    "relu": "F.relu",
    "hard_sigmoid": "F.hardsigmoid",
    "hard_sigmoid_0.2": "hard_sigmoid",
    "leaky_relu_0.2": "nn.LeakyReLU(0.2)",
    "elu": "F.elu",
    "softplus": "F.softplus",
    "softsign": "F.softsign",
}


def _recurrent_module(op: ops.RNN | ops.GRU | ops.LSTM, e: Emitter) -> str:
    """PyTorch's own layer if it has the op's formula, and otherwise a subclass of it."""
    layer = torch_layer(op)
    assert layer is not None
    sizes, bias = (op.weight.shape[0], op.units), None if "bias_ih_l0" in layer.tensors else False
    reset_after = op.reset_after if isinstance(op, ops.GRU) else None
    if op.activations in (("tanh",), ("relu",), ("sigmoid", "tanh")) and reset_after is not False:
        relu = '"relu"' if op.activation == "relu" else None
        return e.module(layer, *sizes, nonlinearity=relu, bias=bias, batch_first=True)
    functions = [ACTIVATIONS[name] for name in op.activations]
    e.program.helpers.update(filter(str.isidentifier, functions))
    return e.module(
        layer,
        *sizes,
        custom=True,
        gate=functions[0] if len(functions) > 1 else None,
        activation=functions[-1],
        reset_after=reset_after,
        bias=bias,
    )


@emits(ops.RNN, ops.GRU, ops.LSTM, when=torch_layer)
def _recurrent(op: ops.RNN | ops.GRU | ops.LSTM, e: Emitter) -> None:
    module = _recurrent_module(op, e)
    flip = ".flip(1)" if op.reverse else ""
    arguments = [e[value] + flip for value in (op.x, op.mask) if value]
    if any(op.initial_states):
        zeros = call(f"{e[op.x]}.new_zeros", 1, e.size(op.x.shape[0]), op.units)
        states = [f"{e[h]}[None].contiguous()" if h else zeros for h in op.initial_states]
        arguments.append(as_tuple(states) if len(states) > 1 else states[0])
    expression = e.helper("run_masked", module, *arguments) if op.mask else call(module, *arguments)

    history, *last = e.node.results
    steps, state = e.temporary(), e.temporary(e.part("state"))
    e.statement([steps, state], expression)
    if op.reverse:
        e.bind(history, steps + flip)
    else:
        e.alias(history, steps)
    for index, (value, name) in enumerate(zip(last, "hc", strict=False)):
        stacked = f"{state}[{index}]" if len(last) > 1 else state
        e.statement([e.variable(value, e.part(name))], f"{stacked}[0]")
