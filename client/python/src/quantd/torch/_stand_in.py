"""A module that passes for another."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn


class StandIn(nn.Module):
    """Has the parameters, children and attributes of `module` under their own names, with no prefix."""

    _inner: nn.Module

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
        vars(self).update({name: vars(module)[name] for name in shared}, _inner=module)
        del vars(self)["training"]

    @property
    def module(self) -> nn.Module:
        """The module that was wrapped. It has the same parameters, and computes in float."""
        return self._inner

    def __getattr__(self, name: str) -> Any:
        # The module's own way of being copied or pickled is not this object's.
        if name.startswith("__") or "_inner" not in vars(self):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._inner, name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            object.__delattr__(self, name)
        else:
            delattr(self._inner, name)

    def __getitem__(self, key: Any) -> Any:
        return self._inner[key]  # type: ignore[index]

    def train(self, mode: bool = True) -> Self:
        self._inner.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._inner.load_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._inner._load_from_state_dict(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._inner._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self
