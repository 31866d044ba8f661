"""Functions that are copied into generated code when it needs them. This is never imported."""

from typing import Any

import torch
from torch import Tensor, nn


def fake_quantize(x: Tensor, scale: float, zero: int, low: int, high: int) -> Tensor:
    """Round to the quantisation grid, ties upward. Gradients pass straight through."""
    first, last = (low - zero) * scale, (high - zero) * scale
    x = x.clamp(first, last)
    rounded = torch.floor((x - first) * (1 / scale) + 0.5) * scale + first
    return rounded.detach() + (x - x.detach())


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k greatest and their positions. Of equal elements the earlier comes first."""
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values.narrow(-1, 0, k), indices.narrow(-1, 0, k)


def run_masked(rnn: nn.RNNBase, x: Tensor, state: Any, mask: Tensor) -> Any:
    """Run a recurrent layer that keeps its state where the mask is false."""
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
