"""Definitions that are copied into generated code when it needs them. This is never imported."""

# mypy: allow-subclassing-any

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fake_quantize(x: Tensor, scale: float, zero: int, low: int, high: int) -> Tensor:
    """Round to the quantisation grid, ties upward. Gradients pass straight through."""
    first, last = (low - zero) * scale, (high - zero) * scale
    x = x.clamp(first, last)
    rounded = torch.floor((x - first) * (1 / scale) + 0.5) * scale + first
    return rounded.detach() + (x - x.detach())


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k greatest and their positions. Of equals, the earlier comes first."""
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values.narrow(-1, 0, k), indices.narrow(-1, 0, k)


def depth_to_space(x: Tensor, block: int) -> Tensor:
    """Like pixel_shuffle, but with the channels in TensorFlow's order."""
    x = x.unflatten(1, (block, block, -1)).permute(0, 3, 4, 1, 5, 2)
    return x.flatten(4).flatten(2, 3)


def space_to_depth(x: Tensor, block: int) -> Tensor:
    """Like pixel_unshuffle, but with the channels in TensorFlow's order."""
    x = x.unflatten(3, (-1, block)).unflatten(2, (-1, block))
    return x.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def hard_sigmoid(x: Tensor) -> Tensor:
    """That of Keras 1 and 2, which is steeper than PyTorch's."""
    return (0.2 * x + 0.5).clamp(0, 1)


class CustomGaussianNoise(nn.Module):
    """Adds normal noise in training."""

    def __init__(self, stddev: float) -> None:
        super().__init__()
        self.stddev = stddev

    def forward(self, x: Tensor) -> Tensor:
        return x + self.stddev * torch.randn_like(x) if self.training else x


class CustomGaussianDropout(nn.Module):
    """Multiplies by normal noise in training, with the variance of a dropout."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.stddev = (rate / (1 - rate)) ** 0.5

    def forward(self, x: Tensor) -> Tensor:
        return x * (1 + self.stddev * torch.randn_like(x)) if self.training else x


class CustomRNN(nn.RNN):
    """One batch-first RNN layer with any activation."""

    def __init__(self, *sizes: int, activation: Callable[..., Tensor], **options: Any):
        super().__init__(*sizes, batch_first=True, **options)
        self.activation = activation

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        h = x.new_zeros(x.shape[0], self.hidden_size) if state is None else state[0]
        bias = self.bias_ih_l0 + self.bias_hh_l0 if self.bias else None
        outputs = []
        for step in F.linear(x, self.weight_ih_l0, bias).unbind(1):
            h = self.activation(step + F.linear(h, self.weight_hh_l0))
            outputs.append(h)
        return torch.stack(outputs, dim=1), h[None]


class CustomGRU(nn.GRU):
    """One batch-first GRU layer with any activations, and either kind of reset."""

    def __init__(
        self,
        *sizes: int,
        gate: Callable[..., Tensor],
        activation: Callable[..., Tensor],
        reset_after: bool,
        **options: Any,
    ):
        super().__init__(*sizes, batch_first=True, **options)
        self.gate, self.activation, self.reset_after = gate, activation, reset_after

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        h = x.new_zeros(x.shape[0], self.hidden_size) if state is None else state[0]
        parts = [2 * self.hidden_size, self.hidden_size]
        weight_rz, weight_n = self.weight_hh_l0.split(parts)
        bias_rz, bias_n = self.bias_hh_l0.split(parts) if self.bias else (None, None)
        bias = self.bias_ih_l0 if self.bias else None
        outputs = []
        for step in F.linear(x, self.weight_ih_l0, bias).unbind(1):
            rz, n = step.split(parts, dim=1)
            r, z = self.gate(rz + F.linear(h, weight_rz, bias_rz)).chunk(2, dim=1)
            if self.reset_after:
                n = n + r * F.linear(h, weight_n, bias_n)
            else:
                n = n + F.linear(r * h, weight_n, bias_n)
            h = z * h + (1 - z) * self.activation(n)
            outputs.append(h)
        return torch.stack(outputs, dim=1), h[None]


class CustomLSTM(nn.LSTM):
    """One batch-first LSTM layer with any activations."""

    def __init__(
        self,
        *sizes: int,
        gate: Callable[..., Tensor],
        activation: Callable[..., Tensor],
        **options: Any,
    ):
        super().__init__(*sizes, batch_first=True, **options)
        self.gate, self.activation = gate, activation

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        zeros = x.new_zeros(x.shape[0], self.hidden_size)
        h, c = (zeros, zeros) if state is None else (state[0][0], state[1][0])
        bias = self.bias_ih_l0 + self.bias_hh_l0 if self.bias else None
        outputs = []
        for step in F.linear(x, self.weight_ih_l0, bias).unbind(1):
            i, f, g, o = (step + F.linear(h, self.weight_hh_l0)).chunk(4, dim=1)
            c = self.gate(f) * c + self.gate(i) * self.activation(g)
            h = self.gate(o) * self.activation(c)
            outputs.append(h)
        return torch.stack(outputs, dim=1), (h[None], c[None])


def run_masked(rnn: nn.RNNBase, x: Tensor, mask: Tensor, state: Any = None) -> Any:
    """Run a recurrent layer that keeps its state where the mask is false."""
    if state is None:
        zeros = x.new_zeros(1, x.shape[0], rnn.hidden_size)
        state = (zeros, zeros) if isinstance(rnn, nn.LSTM) else zeros
    outputs = []
    for step in range(x.shape[1]):
        _, new = rnn(x[:, step : step + 1], state)
        valid = mask[None, :, step, None]
        if isinstance(state, tuple):
            h = torch.where(valid, new[0], state[0])
            state = h, torch.where(valid, new[1], state[1])
        else:
            state = h = torch.where(valid, new, state)
        outputs.append(h[0])
    return torch.stack(outputs, dim=1), state


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: int,
    iou_threshold: float,
    score_threshold: float,
) -> Tensor:
    """The positions of the best boxes that do not overlap a better one, best first."""
    order = scores.argsort(descending=True, stable=True)
    corners = boxes[order].unflatten(1, (2, 2))
    low, high = corners.amin(dim=1), corners.amax(dim=1)
    areas = (high - low).prod(dim=1)
    waiting = scores[order] > score_threshold
    kept = torch.zeros_like(waiting)
    for _ in range(limit):
        if not torch.compiler.is_compiling() and not waiting.any():
            break
        # A mask picks the box, so that no shape depends on the data until the end.
        best = waiting & (waiting.cumsum(dim=0) == 1)
        start = torch.where(best[:, None], low, 0).sum(dim=0)
        end = torch.where(best[:, None], high, 0).sum(dim=0)
        sides = torch.minimum(high, end) - torch.maximum(low, start)
        shared = sides.clamp(min=0).prod(dim=1)
        overlap = shared / (areas + (end - start).prod() - shared)
        kept = kept | best
        waiting = waiting & ~best & ~(overlap > iou_threshold)
    return order[kept]
