"""Finds the inputs and the labels in one item of the user's data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantd._data.arrays import Array, is_array, is_instance, to_numpy
from quantd._errors import InvalidInputError
from quantd._support.text import name_list

LABEL_NAMES = ("labels", "label", "targets", "target", "y")


@dataclass(frozen=True)
class Item:
    """What the data holds, before it is known what the model takes."""

    inputs: dict[Any, Any] | list[Any]
    """By name or by position."""
    labels: Any = None
    is_flat: bool = False
    """Whether the list of inputs may end in labels."""


def parse_item(value: Any) -> Item:
    if is_instance(value, "tokenizers", "Encoding"):
        return Item({"input_ids": value.ids, "attention_mask": value.attention_mask, "token_type_ids": value.type_ids})
    if isinstance(value, Mapping):
        return Item(dict(value))
    if is_array(value):
        return Item([value])
    if not isinstance(value, tuple | list) or not value:
        raise InvalidInputError(f"expected an array, a dict or a tuple, but got {type(value).__name__} {value!r:.60}")
    if is_array(value[0]):
        return Item(list(value), is_flat=True)
    return Item(parse_item(value[0]).inputs, value[1] if len(value) > 1 else None)


def match_item(item: Item, names: Sequence[str], note: Callable[[str], None]) -> tuple[list[Any], Any]:
    """The value of each named input, and the labels or None."""
    if isinstance(item.inputs, dict):
        return _match_by_name(item.inputs, item.labels, names, note)
    values, rest = item.inputs[: len(names)], item.inputs[len(names) :]
    if len(values) < len(names) or (rest and not item.is_flat):
        raise InvalidInputError(
            f"the model takes {name_list(names)}, and this holds {len(item.inputs)} "
            f"{'array' if len(item.inputs) == 1 else 'arrays'}; "
            f"give a dict or a tuple for each batch{_hint(names)}"
        )
    if len(rest) > 1:
        note("ignoring what follows the inputs and the labels")
    return values, rest[0] if rest else item.labels


def _match_by_name(
    given: dict[Any, Any], labels: Any, names: Sequence[str], note: Callable[[str], None]
) -> tuple[list[Any], Any]:
    others = {key: value for key, value in given.items() if key not in names}
    if labels is None:
        labels = others.pop(next((key for key in LABEL_NAMES if key in others), None), None)
    if len(names) == 1 and names[0] not in given:
        arrays = [key for key, value in others.items() if is_numeric(value)] if len(others) > 1 else list(others)
        if len(arrays) == 1:
            given = {names[0]: others.pop(arrays[0])}
    for name in names:
        if name not in given:
            raise InvalidInputError(
                f"no array for the input {name!r}: "
                f"the model takes {name_list(names)}, and this holds {name_list(given)}{_hint(names)}"
            )
    if others:
        note(f"ignoring {name_list(others)}, which the model does not take")
    return [given[name] for name in names], labels


def _hint(names: Sequence[str]) -> str:
    is_decoder = "input_ids" in names and any(name.startswith("past") for name in names)
    return ". For a decoder, quantize the folder that it is in: that needs only text or token ids" if is_decoder else ""


def is_numeric(value: Any) -> bool:
    try:
        return is_array(value) and to_numpy(value).dtype.kind in "biuf"
    except InvalidInputError:
        return False


def to_classes(labels: Any) -> Array | None:
    """A vector of classes, from whole numbers or one-hot rows. None for any other kind of target."""
    if not is_numeric(labels):
        return None
    array = to_numpy(labels)
    if array.ndim == 2 and array.shape[1] > 1:
        is_one_hot = np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()
        return array.argmax(axis=1).astype(np.int64) if is_one_hot else None
    is_whole = array.ndim <= 2 and np.isfinite(array).all() and (array == np.trunc(array)).all()
    return array.astype(np.int64).reshape(-1) if is_whole else None
