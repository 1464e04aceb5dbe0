"""Values that the server folds into constants, computed from the module's parameters as they are now."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import fx, nn
from torch.utils._pytree import tree_map


@dataclass(frozen=True)
class State:
    """A parameter or a buffer."""

    name: str


@dataclass(frozen=True)
class Operation:
    operator: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def expression_of(value: Any, leaves: Mapping[str, State | torch.Tensor]) -> Any:
    """How an exported graph computes `value`. Raises LookupError if that takes more than `leaves` and operators."""
    if not isinstance(value, fx.Node):
        return value
    if value.op == "placeholder":
        return leaves[value.name]
    if not isinstance(value.target, torch._ops.OpOverload):
        raise LookupError(value.name)
    args, kwargs = fx.node.map_arg((value.args, value.kwargs), lambda node: expression_of(node, leaves))
    return Operation(str(value.target), args, dict(kwargs))


def evaluate(expression: Any, module: nn.Module, device: torch.device) -> Any:
    if isinstance(expression, State):
        return attrgetter(expression.name)(module)
    if isinstance(expression, Operation):
        args, kwargs = tree_map(lambda x: evaluate(x, module, device), (expression.args, expression.kwargs))
        return attrgetter(expression.operator)(torch.ops)(*args, **kwargs)
    if isinstance(expression, torch.Tensor):
        return expression.to(device)
    return device if isinstance(expression, torch.device) else expression
