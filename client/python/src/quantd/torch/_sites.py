"""Names each torch call of a forward pass, alike when it is exported and when it runs."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from quantd.torch._expansions import EXPANSIONS

# These only pass a call on to the mode.
_RELAYS = {"torch.overrides", "torch.nn.functional", "torch.functional", "torch._tensor", "torch._jit_internal"}


class Callee(NamedTuple):
    """A submodule, or a torch function as it is called from one line."""

    name: str
    line: tuple[str, int] | None = None


class Step(NamedTuple):
    callee: Callee
    earlier_calls: int


# The calls that lead from the module's forward to one call. With the line in it, code that runs only in training
# does not shift the count of the rest.
Site = tuple[Step, ...]


def _calling_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and frame.f_back and (frame.f_globals is globals() or frame.f_globals.get("__name__") in _RELAYS):
        frame = frame.f_back
    assert frame
    return frame.f_code.co_filename, frame.f_lineno


class SiteMode(TorchFunctionMode):
    """Hands each torch call of a module to `call`, with its site."""

    def __init__(self) -> None:
        super().__init__()
        self._scopes: list[tuple[Site, Counter[Callee]]] = []
        self._active = ExitStack()

    def call(self, site: Site, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def scope_ended(self, scope: Site, calls: Counter[Callee]) -> None:
        """A module or an expansion has returned, after making these calls itself."""
        raise NotImplementedError

    @contextmanager
    def watching(self, module: nn.Module) -> Iterator[None]:
        """The mode is on while `module` runs, which puts it above the modes of an exporter."""
        with ExitStack() as undo:
            undo.callback(self._active.close)
            for name, child in module.named_modules():
                enter = self._start if child is module else partial(self._enter_module, name)
                undo.enter_context(child.register_forward_pre_hook(enter, prepend=True))
                undo.enter_context(child.register_forward_hook(lambda *_: self._leave()))
                if isinstance(child, _BatchNorm) and child.training and child.running_mean is not None:
                    child.training = False
                    undo.callback(setattr, child, "training", True)
            undo.enter_context(module.register_forward_hook(lambda *_: self._active.close(), always_call=True))
            yield

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        site = self._next_site(Callee(func.__name__, _calling_line()))
        if func not in EXPANSIONS:
            return self.call(site, func, args, kwargs or {})
        self._scopes.append((site, Counter()))
        with self:
            result = EXPANSIONS[func](*args, **(kwargs or {}))
        self._leave()
        return result

    def _next_site(self, callee: Callee) -> Site:
        scope, calls = self._scopes[-1]
        calls[callee] += 1
        return (*scope, Step(callee, calls[callee] - 1))

    def _start(self, *_: object) -> None:
        self._scopes = [((), Counter())]
        self._active.enter_context(self)

    def _enter_module(self, name: str, *_: object) -> None:
        self._scopes.append((self._next_site(Callee(name)), Counter()))

    def _leave(self) -> None:
        self.scope_ended(*self._scopes.pop())
