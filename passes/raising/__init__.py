"""Passes that put together again what TensorFlow takes apart."""

from irgraph import Pass
from irgraph.passes.raising.activations import RaiseActivations
from irgraph.passes.raising.attention import raise_attention
from irgraph.passes.raising.dilation import raise_dilation
from irgraph.passes.raising.layer_norm import RaiseLayerNorm
from irgraph.passes.raising.leaky import RaiseLeakyRelu
from irgraph.passes.raising.rms_norm import RaiseRmsNorm
from irgraph.passes.raising.rotary import raise_rotary
from irgraph.passes.raising.sequences import RaiseConv1d

RAISING_PASSES: tuple[Pass, ...] = (
    # First, since a dilated Conv1D has its reshapes between the space-to-batch and its inverse.
    RaiseConv1d(),
    raise_dilation,
    RaiseLayerNorm(),
    # After that, since a layer norm is an RMS norm of what it has centred.
    RaiseRmsNorm(),
    raise_rotary,
    raise_attention,
    RaiseActivations(),
    RaiseLeakyRelu(),
)
"""In the order to run them, on a simplified graph and before scales and biases are folded."""

__all__ = [
    "RAISING_PASSES",
    "RaiseActivations",
    "RaiseConv1d",
    "RaiseLayerNorm",
    "RaiseLeakyRelu",
    "RaiseRmsNorm",
    "raise_attention",
    "raise_dilation",
    "raise_rotary",
]
