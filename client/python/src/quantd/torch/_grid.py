"""Rounding to a plan's grids, with straight-through gradients."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, scale: Tensor, low: int, high: int) -> Tensor:
        steps = torch.round(values.float() / scale)
        kept = steps.clamp(low, high)
        context.save_for_backward(kept == steps)
        return (kept * scale).to(values.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (unclipped,) = context.saved_tensors
        return gradient * unclipped, None, None, None


@dataclass(frozen=True)
class Grid:
    """The multiples of `scale` from `low` to `high`. The scale broadcasts against what is rounded."""

    scale: Tensor
    low: int
    high: int

    def round(self, values: Tensor, gain: float = 1) -> Tensor:
        """`gain` stretches the grid."""
        scale = self.scale.to(values.device) * gain
        rounded: Tensor = _StraightThrough.apply(values, scale, self.low, self.high)
        return rounded
