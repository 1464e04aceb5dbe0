"""Reads an ONNX model's inputs and the names of its side files, without the onnx package or a copy of the weights."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass

Bytes = bytes | mmap.mmap

# Field numbers from onnx.proto, each after its message's name.
_MODEL_GRAPH = 7
_GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT, _GRAPH_SPARSE_INITIALIZER = 5, 11, 12, 15
_SPARSE_VALUES = 1
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TYPE_TENSOR = 1
_TENSOR_TYPE_ELEMENT, _TENSOR_TYPE_SHAPE = 1, 2
_SHAPE_DIMENSION = 1
_DIMENSION_VALUE = 1
_TENSOR_NAME, _TENSOR_EXTERNAL_DATA, _TENSOR_DATA_LOCATION = 8, 13, 14
_ENTRY_KEY, _ENTRY_VALUE = 1, 2

# For each kind of message, the fields on a way from a model to a tensor.
_WAYS_TO_TENSORS = {
    "model": {_MODEL_GRAPH: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", _GRAPH_INITIALIZER: "tensor", _GRAPH_SPARSE_INITIALIZER: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {_SPARSE_VALUES: "tensor", 2: "tensor"},
}

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple[int | None, ...] | None
    """None stands for a dynamic axis, or for a shape of unknown rank."""
    element_type: int = 0
    """ONNX's number for it."""


@dataclass(frozen=True)
class Outline:
    inputs: list[Input]
    outputs: list[str]
    locations: list[str]


@dataclass(frozen=True)
class _Message:
    """A range of bytes in protobuf's wire format."""

    data: Bytes
    start: int = 0
    end: int = 0

    def _varint(self, at: int) -> tuple[int, int]:
        value = 0
        for place in range(at, min(at + 10, self.end)):
            value |= (self.data[place] & 0x7F) << (7 * (place - at))
            if self.data[place] < 0x80:
                return value, place + 1
        raise ValueError("a number is cut short")

    def fields(self) -> Iterator[tuple[int, "int | _Message"]]:
        at = self.start
        while at < self.end:
            tag, at = self._varint(at)
            number, wire_type = tag >> 3, tag & 7
            if number == 0 or wire_type not in (_VARINT, _LENGTH_PREFIXED, *_FIXED_BYTES):
                raise ValueError("it is not in protobuf's format")
            if wire_type in _FIXED_BYTES:
                at += _FIXED_BYTES[wire_type]
                continue
            value, at = self._varint(at)
            if wire_type == _VARINT:
                yield number, value
                continue
            if at + value > self.end:
                raise ValueError("it is cut short")
            yield number, _Message(self.data, at, at + value)
            at += value

    def children(self, number: int) -> list["_Message"]:
        return [value for found, value in self.fields() if found == number and isinstance(value, _Message)]

    def child(self, number: int) -> "_Message":
        return [_Message(b""), *self.children(number)][-1]

    def integer(self, number: int) -> int | None:
        return next((value for found, value in self.fields() if found == number and isinstance(value, int)), None)

    def text(self, number: int) -> str:
        field = self.child(number)
        return field.data[field.start : field.end].decode()


def read_outline(data: Bytes) -> Outline:
    """Raises ValueError if the bytes are no model."""
    model = _Message(data, 0, len(data))
    graph = model.child(_MODEL_GRAPH)
    if graph.start == graph.end:
        raise ValueError("it has no graph")
    sparse = [tensor.child(_SPARSE_VALUES) for tensor in graph.children(_GRAPH_SPARSE_INITIALIZER)]
    weights = {tensor.text(_TENSOR_NAME) for tensor in graph.children(_GRAPH_INITIALIZER) + sparse}
    inputs = [each for each in map(_input, graph.children(_GRAPH_INPUT)) if each.name not in weights]
    outputs = [value.text(_VALUE_NAME) for value in graph.children(_GRAPH_OUTPUT)]
    return Outline(inputs, outputs, sorted(set(_locations(model))))


def _input(value: _Message) -> Input:
    tensor = value.child(_VALUE_TYPE).child(_TYPE_TENSOR)
    shape = None
    if shapes := tensor.children(_TENSOR_TYPE_SHAPE):
        sizes = [axis.integer(_DIMENSION_VALUE) for axis in shapes[-1].children(_SHAPE_DIMENSION)]
        # Some exporters write -1, which arrives here as a huge number, for a dynamic axis.
        shape = tuple(None if size is None or size >> 63 else size for size in sizes)
    return Input(value.text(_VALUE_NAME), shape, tensor.integer(_TENSOR_TYPE_ELEMENT) or 0)


def _locations(model: _Message) -> Iterator[str]:
    pending = [("model", model)]
    while pending:
        kind, message = pending.pop()
        if kind != "tensor":
            ways = _WAYS_TO_TENSORS[kind]
            pending += [(ways[n], part) for n, part in message.fields() if n in ways and isinstance(part, _Message)]
        elif message.integer(_TENSOR_DATA_LOCATION):
            entries = message.children(_TENSOR_EXTERNAL_DATA)
            yield from (entry.text(_ENTRY_VALUE) for entry in entries if entry.text(_ENTRY_KEY) == "location")
