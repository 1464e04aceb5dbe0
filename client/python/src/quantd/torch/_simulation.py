"""Runs a module's own forward, with the roundings of a plan put into its calls."""

import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.weak import WeakTensorKeyDictionary

from quantd.torch._errors import PlacementError
from quantd.torch._grid import Grid
from quantd.torch._roundings import PRODUCTS, Roundings
from quantd.torch._sites import Callee, Site, SiteMode

_DROPOUTS = {functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d}
# Where these take a multiple of their input, they give that multiple of their result.
_KEEP_GAIN = (
    "clone", "contiguous", "flatten", "leaky_relu", "max_pool", "permute", "relu", "reshape", "squeeze", "to",
    "transpose", "type_as", "unsqueeze", "view",
)  # fmt: skip


class Simulation:
    def __init__(self, roundings: dict[Site, Roundings], exported_calls: dict[Site, Counter[Callee]]) -> None:
        self.roundings = roundings
        self.exported_calls = exported_calls
        # For each scope, the callees that round or that lead to a rounding, with a layer that depends on each.
        self.needed: defaultdict[Site, dict[Callee, str]] = defaultdict(dict)
        for site, wanted in roundings.items():
            for depth, step in enumerate(site):
                self.needed[site[:depth]].setdefault(step.callee, wanted.layer)
        self.layer_of_module = {
            callee: layer for callees in self.needed.values() for callee, layer in callees.items() if not callee.line
        }

    @contextmanager
    def applied_to(self, module: nn.Module, complete: bool = False) -> Iterator[None]:
        """For one call of `module`. With `complete`, it may skip no rounding."""
        run = _Pass(self, module)
        # A compiled submodule would trace the simulation itself, again for each call in it.
        with torch.compiler.set_stance("force_eager"), run.watching(module):
            yield
        for site, wanted in self.roundings.items() if complete else ():
            if site not in run.reached:
                raise _diverged(wanted.layer, f"'{site[-1].callee.name}' did not run")


class _Pass(SiteMode):
    def __init__(self, simulation: Simulation, module: nn.Module) -> None:
        super().__init__()
        self._simulation = simulation
        self._module = module
        self.reached: set[Site] = set()
        # Dropout multiplies what it keeps. Grids after it stretch as much, or training would clip what inference does
        # not.
        self._gains = WeakTensorKeyDictionary()

    def call(self, site: Site, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        gain = self._gain_after(function, args, kwargs)
        roundings = self._simulation.roundings.get(site)
        if roundings is None:
            result = function(*args, **kwargs)
        else:
            if _is_checkpointed():
                raise PlacementError(
                    roundings.layer, "gradient checkpointing would run it again unrounded, so turn that off"
                )
            self.reached.add(site)
            result = self._rounded_call(roundings, function, list(args), dict(kwargs), gain)
        if isinstance(result, Tensor) and (gain != 1 or result in self._gains):
            self._gains[result] = gain
        return result

    def scope_ended(self, scope: Site, calls: Counter[Callee]) -> None:
        exported = self._simulation.exported_calls.get(scope)
        if exported is None:
            callee = scope[-1].callee
            if layer := self._simulation.layer_of_module.get(callee):
                raise _diverged(layer, f"'{callee.name}' was called more often, or from elsewhere")
            return
        strangers = {callee.name for callee in calls if callee not in exported}
        for callee, layer in self._simulation.needed.get(scope, {}).items():
            # Stochastic depth may skip a call, but nothing may take its place.
            skipped = calls[callee] == 0 and callee.name not in strangers
            if calls[callee] != exported[callee] and not skipped:
                place = " at {}:{}".format(*callee.line) if callee.line else ""
                raise _diverged(layer, f"'{callee.name}'{place} ran {calls[callee]} times, not {exported[callee]}")

    def _gain_after(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> float:
        if function in _DROPOUTS:
            drops = kwargs["training"] and kwargs["p"] < 1
            return self._gain_of(args[0]) / (1 - kwargs["p"] if drops else 1)
        name = function.__name__.rstrip("_").removesuffix("1d").removesuffix("2d").removesuffix("3d")
        return self._gain_of(args[0]) if args and name in _KEEP_GAIN else 1

    def _gain_of(self, value: object) -> float:
        return float(self._gains.get(value, 1)) if isinstance(value, Tensor) else 1  # type: ignore[no-untyped-call]

    def _rounded_call(
        self, roundings: Roundings, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], gain: float
    ) -> Tensor:
        name = function.__name__
        in_place = kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))
        target = args[0] if in_place else None
        if name in PRODUCTS:
            result = self._product(roundings, function, args, kwargs)
        else:
            args, kwargs = self._round_operands(roundings.inputs, args, kwargs)
            if target is not None and args[0] is target:
                # Autograd may keep the result, which writing the rounded one over it would spoil.
                args[0] = target.clone()
            result = function(*args, **kwargs)
        if not isinstance(result, Tensor):
            raise PlacementError(roundings.layer, f"'{name}' gives more than one tensor")
        for grid in roundings.outputs:
            result = grid.round(result, gain)
        return result if target is None else target.copy_(result)

    def _round_operands(self, grids: dict[int, Grid], *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        places = [place for place, leaf in enumerate(leaves) if _is_operand(leaf)]
        for operand, grid in grids.items():
            value = leaves[places[operand]]
            leaves[places[operand]] = grid.round(value, self._gain_of(value))
        return tree_unflatten(leaves, structure)

    def _product(
        self, roundings: Roundings, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        product = PRODUCTS[function.__name__]
        args += [kwargs.pop(name, None) for name in product.parameters[len(args) :]]
        for position, grid in roundings.inputs.items():
            args[position] = grid.round(args[position], self._gain_of(args[position]))
        if (weights := roundings.weights) is None:
            return function(*args, **kwargs)
        bias = None if product.bias is None else args[product.bias]
        args[weights.position], error = weights.round(args[weights.position], bias, self._module)
        if error is None:
            return function(*args, **kwargs)
        if product.bias is None:
            return function(*args, **kwargs) + error
        args[product.bias] = error if bias is None else bias + error
        return function(*args, **kwargs)


def _diverged(layer: str, how: str) -> PlacementError:
    return PlacementError(layer, f"this call of the module takes another path than the export did: {how}")


def _is_operand(value: object) -> bool:
    """The exporter leaves an empty tensor out of a Concat."""
    return isinstance(value, Tensor) and value.is_floating_point() and value.shape != (0,)


def _is_checkpointed() -> bool:
    return any(frame.f_globals.get("__name__") == "torch.utils.checkpoint" for frame, _ in traceback.walk_stack(None))
