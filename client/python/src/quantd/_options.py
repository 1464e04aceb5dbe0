"""The options as typed keywords, and their conversion to the Options message."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np

from quantd._errors import InvalidInputError
from quantd._support.text import enum_word
from quantd.v1 import options_pb2

OperandType = Literal["int8", "uint8", "int16", "uint16", "int32", "float8e4m3fn"]


class LayerOptions(TypedDict, total=False):
    """The options that `overrides` can set for single layers."""

    precision: Literal["float", "float16", "weights_only", "integer"]
    fallback: bool
    nbit_input: int
    nbit_weight: int
    dtype_input: OperandType
    dtype_weight: OperandType
    dtype_float: Literal["float32", "float16"]
    symmetric: bool
    per_channel: bool
    weight_scale: Literal["fit", "max", "power2", "mse"]
    weight_block_size: int
    dynamic_range: bool
    calibrate_mode: Literal["minmax", "mse", "percentile", "kl_divergence", "global_scale"]
    global_scale: float
    percentile: float


class CompareOptions(TypedDict, total=False):
    """The requirements, and how to measure."""

    task: Literal[
        "auto", "tensor", "classification", "detection", "segmentation", "embedding", "ranking", "language", "audio"
    ]
    task_outputs: Sequence[str]
    require: Sequence[str]
    min_sqnr: float | Literal["off"]
    min_sqnr_off: bool
    max_drop: float
    atol: float
    rtol: float
    err_rate: float
    random_batches: int
    repeat: int
    warm_up: int


class Options(LayerOptions, CompareOptions, total=False):
    """The flags of `quantctl quantize`, with underscores. One that is absent takes the preset's value."""

    preset: Literal["fast", "default", "best", "tvm"]
    target: Literal["x86", "x86-vnni", "arm64", "openvino", "tensorrt", "qnn"]
    format: Literal["qdq", "integer", "simulated"]
    max_size: int | str
    do_simulation: bool
    exclude: Sequence[str]
    skip_conv_layers: Sequence[int]
    skip_dense_layer: bool
    debug_enabled_ops: Sequence[str]
    stop_after_global_pool: bool
    overrides: Mapping[str, LayerOptions]
    nbit_activation: int
    dtype_activation: Literal["int16", "int32", "int64"]
    calibrate_chunk_by: int
    equalize: bool
    smooth: bool
    adaptive_rounding: bool
    bias_correction: bool
    range_search: bool
    goal_sqnr: float
    tune_latency: bool
    rounding: Literal["upward", "tonearest"]
    round_for_shift: bool
    partition_conversions: Literal["disabled", "enabled", "fully_integral"]
    sensitivity: bool


def options_message(given: Mapping[str, Any], kind: type = Options) -> options_pb2.Options:
    """`kind` is the TypedDict whose keys may be given. A value of None counts as absent."""
    message = options_pb2.Options()
    for name, value in given.items():
        _check_name(name, kind.__annotations__)
        if value is None:
            continue
        try:
            _set(message, name, value)
        except ValueError as error:
            raise InvalidInputError(f"{name}: {error}") from None
    return message


def _check_name(name: str, known: Collection[str]) -> None:
    if name in known:
        return
    if name in Options.__annotations__:
        raise TypeError(f"the option {name!r} does not apply here; these do: {', '.join(known)}")
    close = difflib.get_close_matches(name, known, n=1)
    raise TypeError(f"there is no option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def _set(message: options_pb2.Options, name: str, value: Any) -> None:
    field = message.DESCRIPTOR.fields_by_name[name]
    if name in ("min_sqnr", "min_sqnr_off") and message.WhichOneof("sqnr_requirement"):
        raise ValueError("give only one of min_sqnr and min_sqnr_off")
    if name == "overrides":
        if not isinstance(value, Mapping) or not all(isinstance(each, Mapping) for each in value.values()):
            raise _expected('a dict such as {"NODES": {"nbit_weight": 4}}', value)
        for nodes, options in value.items():
            message.overrides.add(nodes=nodes, options=options_message(options, LayerOptions))
    elif name == "min_sqnr" and isinstance(value, str):
        if value.lower() != "off":
            raise _expected('a number or "off"', value)
        message.min_sqnr_off = True
    elif name == "max_size":
        if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
            raise _expected('a whole number of bytes, or a size such as "83MB" or "20%"', value)
        message.max_size = str(value)
    elif field.message_type:
        items = _items(value, has_commas=name != "exclude")
        getattr(message, name).SetInParent()  # An empty list is not an absent one.
        getattr(message, name).values.extend(_scalar(field.message_type.fields[0], item) for item in items)
    else:
        setattr(message, name, _scalar(field, value))


def _items(value: Any, has_commas: bool) -> Iterable[Any]:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",") if word] if has_commas else [value]
    return value if isinstance(value, Iterable) else [value]


def _scalar(field: Any, value: Any) -> Any:
    if field.enum_type:
        choices = {enum_word(field.enum_type, each.number): each.number for each in list(field.enum_type.values)[1:]}
        word = value.lower().replace("-", "_") if isinstance(value, str) else None
        if word not in choices:
            raise _expected(f"one of {', '.join(choices)}", value)
        return choices[word]
    is_bool = isinstance(value, bool | np.bool_)
    if field.type == field.TYPE_BOOL:
        if not is_bool:
            raise _expected("True or False", value)
        return bool(value)
    if field.type == field.TYPE_STRING:
        if not isinstance(value, str) or not value:
            raise _expected("a name", value)
        return value
    if field.type == field.TYPE_DOUBLE:
        if is_bool or not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise _expected("a number", value)
        return float(value)
    if is_bool or not isinstance(value, numbers.Integral):
        raise _expected("a whole number", value)
    return int(value)


def _expected(what: str, value: object) -> ValueError:
    return ValueError(f"expected {what}, but got {value!r}")
