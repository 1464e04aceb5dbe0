"""Torch functions that have grids inside them, written out in steps.

The export and the simulation both run these, so that each tensor that the server may round is the result of a call.
"""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """With frozen statistics, as a product and a sum.

    The server folds those into the layer before. It would also fold a BatchNormalization into the layer after, but by
    rules that depend on its values, so that training could change the layers under the plan.
    """
    if running_mean is None or running_var is None:
        return torch.batch_norm(x, weight, bias, None, None, training, momentum, eps, torch.backends.cudnn.enabled)
    scale = (1 if weight is None else weight) / torch.sqrt(running_var + eps)
    shift = (0 if bias is None else bias) - running_mean * scale
    channels = (-1, *[1] * (x.ndim - 2))
    return x * scale.reshape(channels) + shift.reshape(channels)


def _silu(x: Tensor, inplace: bool = False) -> Tensor:
    gate = torch.sigmoid(x)
    return x.mul_(gate) if inplace else x * gate


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), dim=-3) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (1 / math.sqrt(query.size(-1)) if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        if attn_mask.dtype == torch.bool:
            blocked = ~attn_mask
        else:
            blocked, scores = attn_mask == -math.inf, scores + attn_mask
        # A row that is blocked throughout gives zeros, and no NaN in either direction.
        weights = scores.masked_fill(blocked, torch.finfo(scores.dtype).min).softmax(-1).masked_fill(blocked, 0)
    return functional.dropout(weights, dropout_p, training=dropout_p > 0) @ value


def _multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's own steps, without their first, which would hand the whole call back to the mode.

    torch.overrides.redispatch_function does this, but older releases lack it.
    """
    function = functional.multi_head_attention_forward
    names = {**function.__globals__, "has_torch_function": lambda _: False}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)(*args, **kwargs)


EXPANSIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.batch_norm: _batch_norm,
    functional.silu: _silu,
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
}
