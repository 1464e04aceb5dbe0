"""What a plan asks of one torch call."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from quantd.torch._constants import evaluate
from quantd.torch._grid import Grid


class Product(NamedTuple):
    """A torch function that multiplies by weights, or looks them up."""

    parameters: tuple[str, ...]
    # Of the weights, when they are on the right.
    channel_axis: int
    # Positions among the parameters.
    left: int = 0
    right: int = 1
    bias: int | None = None


_WITH_BIAS = ("input", "weight", "bias")
PRODUCTS = {
    **{f"conv{rank}d": Product(_WITH_BIAS, 0, bias=2) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": Product(_WITH_BIAS, 1, bias=2) for rank in (1, 2, 3)},
    "linear": Product(_WITH_BIAS, 0, bias=2),
    "addmm": Product(("input", "mat1", "mat2"), 1, left=1, right=2, bias=0),
    "matmul": Product(("input", "other"), 1),
    "mm": Product(("input", "mat2"), 1),
    "bmm": Product(("input", "mat2"), 1),
    "embedding": Product(("input", "weight"), 0),
}

# A channel with a smaller factor is dead, and dividing by it twice, as its gradient does, would overflow.
_LEAST_FACTOR = 1e-15


class Folded(NamedTuple):
    """An Add, Sub, Mul or Div by a constant after a product, which the server folds into the weights and the bias."""

    op_type: str
    constant: Any


@dataclass(frozen=True)
class Weights:
    """Rounds a product's weights and bias as they are after folding.

    The folded calls still run, so the rounded values are divided by the factor that those calls will bring.
    """

    position: int
    grid: Grid
    channel_axis: int
    # Those of a transposed convolution, whose channel axis spans one group.
    groups: int
    folded: tuple[Folded, ...]
    bias_scale: Tensor | None

    def round(self, weights: Tensor, bias: Tensor | None, module: nn.Module) -> tuple[Tensor, Tensor | None]:
        """Returns the weights to use, and what to add to the bias."""
        factor, shift = self._fold(module, weights.device)
        alive = factor.abs() > _LEAST_FACTOR
        divisor = torch.where(alive, factor, 1)
        if self.folded:
            spread = self._spread(divisor, weights)
            unfolded = self.grid.round(weights * spread) / spread
            weights = torch.where(self._spread(alive, weights), unfolded, weights).to(weights.dtype)
        else:
            weights = self.grid.round(weights)
        if self.bias_scale is None or (bias is None and not self.folded):
            return weights, None
        exact = (shift if bias is None else bias.flatten() * factor + shift).detach()
        scale = self.bias_scale.to(weights.device)
        error = (torch.round(exact / scale) * scale - exact) / divisor.detach()
        return weights, error.expand(weights.shape[self.channel_axis]).to(weights.dtype)

    def _fold(self, module: nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
        factor, shift = torch.ones(1, device=device), torch.zeros(1, device=device)
        for op_type, expression in self.folded:
            constant = torch.as_tensor(evaluate(expression, module, device), device=device).flatten()
            if op_type in ("Add", "Sub"):
                shift = shift + (constant if op_type == "Add" else -constant)
            else:
                constant = constant if op_type == "Mul" else 1 / constant
                factor, shift = factor * constant, shift * constant
        return factor, shift

    def _spread(self, channels: Tensor, weights: Tensor) -> Tensor:
        if self.groups > 1 and len(channels) > 1:
            channels = channels.reshape(self.groups, -1).repeat_interleave(len(weights) // self.groups, dim=0)
            return channels.reshape(*channels.shape, *[1] * (weights.ndim - 2))
        return along_axis(channels, self.channel_axis, weights.ndim)


@dataclass
class Roundings:
    layer: str
    # By the position of the argument, or in a call that is no product by its place among the float tensors.
    inputs: dict[int, Grid] = field(default_factory=dict)
    weights: Weights | None = None
    outputs: list[Grid] = field(default_factory=list)


def along_axis(channels: Tensor, axis: int, rank: int) -> Tensor:
    return channels.reshape(-1, *[1] * (rank - axis - 1))
