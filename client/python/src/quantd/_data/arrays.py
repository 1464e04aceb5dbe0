"""Turns the tensors of any framework into NumPy arrays, and those into the API's bytes."""

import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantd._data.blobs import CHUNK_BYTES
from quantd._errors import InvalidInputError
from quantd.v1 import data_pb2

Array = NDArray[Any]


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: no value can be of a class whose module is not loaded yet."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_array(value: object) -> bool:
    """Whether it is one array, as a list of numbers is and a list of tensors is not."""
    if not isinstance(value, list):
        return hasattr(value, "__array__") or isinstance(value, int | float | str | bytes)
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, int | float | str | bytes | np.generic)


def to_numpy(value: Any) -> Array:
    """Shares the value's memory where it can."""
    try:
        if is_instance(value, "torch", "Tensor"):
            # NumPy lacks bfloat16 and the 8-bit floats, and float32 holds them exactly.
            is_narrow = value.is_floating_point() and value.element_size() < 4
            value = (value.detach().float() if is_narrow else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        hint = "; if its rows differ in length, pad them" if isinstance(value, list) else ""
        raise InvalidInputError(f"a {type(value).__name__} is not an array{hint}: {error}") from error
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind == "O" and not all(isinstance(each, str | bytes) for each in array.flat):
        raise InvalidInputError(f"expected an array of numbers or strings, but got a {type(value).__name__} of others")
    return array


def data_type(array: Array) -> data_pb2.DataType:
    if array.dtype.kind in "OSUT":
        return data_pb2.DATA_TYPE_STRING
    found: data_pb2.DataType | None = getattr(data_pb2, f"DATA_TYPE_{array.dtype.name.upper()}", None)
    if found is None:
        raise InvalidInputError(f"arrays of {array.dtype} are not supported")
    return found


def numpy_type(number: int) -> np.dtype[Any]:
    """For one of the API's types, which have ONNX's numbers."""
    name = data_pb2.DataType.Name(number).removeprefix("DATA_TYPE_").lower()
    return np.dtype({"string": "object", "bfloat16": "float32"}.get(name, name))


def element_chunks(array: Array) -> Iterator[bytes]:
    """Row-major and little-endian, a part at a time, so that an array mapped from a file is never copied whole."""
    if data_type(array) == data_pb2.DATA_TYPE_STRING:
        for text in array.flat:
            data = text.encode() if isinstance(text, str) else bytes(text)
            yield struct.pack("<I", len(data)) + data
        return
    rows = np.atleast_1d(array)
    step = max(1, CHUNK_BYTES // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        yield rows[start : start + step].astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
