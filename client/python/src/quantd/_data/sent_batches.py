"""Reads samples back from the batches that a request had."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from quantd._data.arrays import Array, numpy_type
from quantd._data.blobs import BlobSet
from quantd._data.cut import Batch
from quantd._data.onnx_outline import Input
from quantd.v1 import data_pb2, tasks_pb2


def samples_at(
    places: Iterable[tasks_pb2.SamplePlace], batches: Sequence[data_pb2.Batch], inputs: Sequence[Input], blobs: BlobSet
) -> Iterator[tuple[str, Batch]]:
    """`inputs` are those of the model that the batches were sent for."""
    for place in places:
        batch = batches[place.batch]
        tensors = [batch.inputs[port.name] for port in inputs]
        classes = _read(batch.labels, blobs) if batch.HasField("labels") else None
        if not place.HasField("row"):
            yield batch.name, Batch([_read(tensor, blobs) for tensor in tensors], classes)
            continue
        # As the server cuts a batch: its rows share the inputs whose first axis is fixed, or shorter.
        lengths = [
            tensor.shape[0] if tensor.shape and tensor.type != data_pb2.DATA_TYPE_STRING and _is_dynamic(port) else 0
            for tensor, port in zip(tensors, inputs, strict=True)
        ]
        rows = max(lengths)
        arrays = [
            _read(tensor, blobs, place.row if length == rows else None)
            for tensor, length in zip(tensors, lengths, strict=True)
        ]
        labels = None if classes is None else classes.reshape(rows, -1)[place.row]
        yield f"{batch.name}, sample {place.row}", Batch(arrays, labels)


def _is_dynamic(port: Input) -> bool:
    return not port.shape or port.shape[0] is None


def _read(tensor: data_pb2.Tensor, blobs: BlobSet, row: int | None = None) -> Array:
    blob, dtype = blobs[tensor.content.digest.sha256], numpy_type(tensor.type)
    shape = tuple(tensor.shape) if row is None else (1, *tensor.shape[1:])
    if tensor.type == data_pb2.DATA_TYPE_STRING:
        return np.array(list(_strings(b"".join(blob.chunks(tensor.offset)), math.prod(shape))), dtype).reshape(shape)
    size = math.prod(shape) * dtype.itemsize
    part = replace(blob, offset=blob.offset + tensor.offset + (row or 0) * size, size=size)
    return np.frombuffer(bytearray(part.read()), dtype.newbyteorder("<")).reshape(shape)


def _strings(data: bytes, count: int) -> Iterator[str]:
    end = 0
    for _ in range(count):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        yield data[start:end].decode()
