"""How to call a PyTorch module with one batch of the user's data."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal

import torch

from quantd._data.arrays import to_numpy
from quantd._data.items import LABEL_NAMES, Item, is_numeric, parse_item
from quantd._errors import InvalidInputError
from quantd._support.text import name_list

Parameter = inspect.Parameter

_LARGEST_BATCH_BYTES = 256 << 20
_ROWS_OF_DATA_SET = 32


@dataclass(frozen=True)
class Call:
    inputs: dict[str, torch.Tensor]
    """By their names in ONNX, and as the data has them: the type and device may not be the module's."""
    style: Literal["positions", "keywords", "one list", "one dict"]
    constants: dict[str, Any] = field(default_factory=dict)

    def run(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        named = dict(zip(self.inputs, tensors, strict=True))
        if self.style == "keywords":
            return module(**named, **self.constants)
        if self.style == "positions":
            return module(*tensors, **self.constants)
        return module(named if self.style == "one dict" else list(tensors), **self.constants)


def unwrap(module: torch.nn.Module) -> torch.nn.Module:
    """The module under torch.compile, DistributedDataParallel and DataParallel."""
    while True:
        if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            module = module.module
        elif (inner := module._modules.get("_orig_mod")) is not None:
            module = inner
        else:
            return module


def bind(module: torch.nn.Module, batch: Any) -> Call:
    forward = _Signature(unwrap(module))
    item = _shortened(parse_item(batch))
    call = _bind_names(forward, item.inputs) if isinstance(item.inputs, dict) else _bind_positions(forward, item)
    if "use_cache" in forward.named:
        call.constants["use_cache"] = False  # A Hugging Face model would return an object that is no tensor.
    return call


def flatten_outputs(outputs: Any) -> dict[str, torch.Tensor]:
    """The tensors in what a module returned, in order, by their names in ONNX: "logits", "hidden_states.0"."""
    return {name: leaf for name, leaf in output_leaves(outputs).items() if isinstance(leaf, torch.Tensor)}


def output_leaves(outputs: Any, name: str = "") -> dict[str, Any]:
    """The same, with what is neither a tensor nor a container."""
    if isinstance(outputs, Mapping):
        members = dict(outputs)
    elif is_dataclass(outputs):
        members = {each.name: getattr(outputs, each.name) for each in fields(outputs)}
    elif isinstance(outputs, tuple | list):
        members = outputs._asdict() if hasattr(outputs, "_asdict") else dict(enumerate(outputs))
    else:
        return {name or "output": outputs}
    flat: dict[str, Any] = {}
    for key, member in members.items():
        flat |= output_leaves(member, key if isinstance(key, str) and not name else f"{name or 'output'}.{key}")
    return flat


class _Signature:
    def __init__(self, module: torch.nn.Module) -> None:
        everything = inspect.signature(module.forward).parameters.values()
        kinds = [each.kind for each in everything]
        self.has_args, self.has_kwargs = Parameter.VAR_POSITIONAL in kinds, Parameter.VAR_KEYWORD in kinds
        variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        self.named = {each.name: each for each in everything if each.kind not in variadic}
        self.positional = [each for each in self.named.values() if each.kind != Parameter.KEYWORD_ONLY]
        self.required = [name for name, each in self.named.items() if each.default is Parameter.empty]


def _shortened(item: Item) -> Item:
    """An array that large is a whole data set, perhaps mapped from a file, and must not be copied."""
    values = list(item.inputs.values() if isinstance(item.inputs, dict) else item.inputs)
    rows = next((len(value) for value in values if getattr(value, "nbytes", 0) > _LARGEST_BATCH_BYTES), None)
    values = [value[:_ROWS_OF_DATA_SET] if getattr(value, "shape", ())[:1] == (rows,) else value for value in values]
    return replace(
        item, inputs=dict(zip(item.inputs, values, strict=True)) if isinstance(item.inputs, dict) else values
    )


def _tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach()
    if not is_numeric(value):
        to_numpy(value)  # It may have a more exact complaint.
        raise InvalidInputError(f"a module takes numbers, but the batch holds {value!r:.60}")
    array = to_numpy(value)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _bind_names(forward: _Signature, given: dict[Any, Any]) -> Call:
    # Given its labels, a Hugging Face model would compute the loss as one more output.
    offered = {key: value for key, value in given.items() if key not in LABEL_NAMES or key in forward.required}
    switches = {key: value for key, value in offered.items() if isinstance(value, bool) and key in forward.named}
    arrays = {
        key: _tensor(value)
        for key, value in offered.items()
        if isinstance(key, str) and key not in switches and (is_numeric(value) or _is_wanted(forward, key, value))
    }
    named = {name: arrays[name] for name in forward.named if name in arrays}
    missing = [name for name in forward.required if name not in named and name not in switches]
    if arrays and not missing and (named or forward.has_kwargs):
        return Call(named | arrays if forward.has_kwargs else named, "keywords", switches)
    if arrays and not named and len(missing) <= 1:
        wants_dict = len(arrays) > 1 or (missing and _takes_dict(forward.named[missing[0]]))
        return Call(arrays, "one dict" if wants_dict else "positions", switches)
    raise InvalidInputError(f"the module takes {name_list(forward.named)}, and the batch holds {name_list(given)}")


def _is_wanted(forward: _Signature, key: str, value: Any) -> bool:
    """A list that the module names must not be passed over for being ragged."""
    return key in forward.named and isinstance(value, list)


def _takes_dict(parameter: Parameter) -> bool:
    annotation = str(parameter.annotation).lower()
    return "dict" in annotation or "mapping" in annotation or parameter.name == "batch"


def _bind_positions(forward: _Signature, item: Item) -> Call:
    values = list(item.inputs)
    if item.is_flat:
        values = values[: _count_inputs(forward, values)]
    names = [each.name for each in forward.positional]
    is_packed = len(values) > len(names) and not forward.has_args
    if len(values) < len(forward.required) or (is_packed and len(forward.required) != 1):
        raise InvalidInputError(f"the module takes {name_list(names)}, and the batch holds {len(values)} of them")
    names = [] if is_packed else names
    names += [f"input.{index}" if len(values) > 1 else "input" for index in range(len(names), len(values))]
    return Call(dict(zip(names, map(_tensor, values), strict=False)), "one list" if is_packed else "positions")


def _count_inputs(forward: _Signature, values: list[Any]) -> int:
    """How many members of a tuple are inputs. Past the required ones, a vector of whole numbers is the labels."""
    count = max(len(forward.required), 1)
    for value in values[count:]:
        if count < len(forward.positional):
            has_room = forward.positional[count].default is None and forward.positional[count].name not in LABEL_NAMES
        else:
            has_room = forward.has_args
        if not has_room or not is_numeric(value) or (to_numpy(value).ndim <= 1 and to_numpy(value).dtype.kind in "iu"):
            break
        count += 1
    return count
