"""Streams the user's data into a temporary file, and describes it as the API's batches."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence

from quantd._data.arrays import Array, data_type, element_chunks, to_numpy
from quantd._data.blobs import BlobSet, Spool
from quantd._data.cut import Batch, Cutter
from quantd._data.items import match_item, parse_item, to_classes
from quantd._data.onnx_outline import Input
from quantd._data.samples import Samples
from quantd._errors import InvalidInputError
from quantd._support.progress import Progress
from quantd.v1 import data_pb2

_PACK_BYTES = 16 << 20  # A blob takes no further batch once it has this size.
_ALIGNMENT = 64
_MAX_BATCHES = 1_000_000


def read_batches(
    samples: Samples, inputs: Sequence[Input], max_samples: int | None, with_labels: bool
) -> Iterator[tuple[str, Batch]]:
    """Each with a name for the server's messages."""
    return _bounded(_Reader(samples, inputs, with_labels).batches(), inputs, max_samples)


def spool_batches(
    samples: Samples,
    inputs: Sequence[Input],
    blobs: BlobSet,
    progress: Progress,
    max_samples: int | None,
    with_labels: bool,
) -> list[data_pb2.Batch]:
    writer, count = BatchWriter(blobs, samples.name), 0
    for name, batch in read_batches(samples, inputs, max_samples, with_labels):
        writer.add(name, {port.name: array for port, array in zip(inputs, batch.arrays, strict=True)}, batch.classes)
        count += batch.samples
        progress.show(f"read {samples.name}", count, max_samples or 0)
    return writer.finish()


class BatchWriter:
    def __init__(self, blobs: BlobSet, name: str) -> None:
        self._blobs = blobs
        self._name = name
        self._spool = Spool()
        self._messages: list[data_pb2.Batch] = []
        self._unsealed: list[data_pb2.Tensor] = []  # Their blob is still growing, and so has no digest.

    def add(
        self,
        name: str,
        arrays: Mapping[str, Array],
        classes: Array | None = None,
        outputs: Mapping[str, Array] | None = None,
    ) -> data_pb2.Batch:
        if len(self._messages) == _MAX_BATCHES:
            raise InvalidInputError(f"{self._name} is over the limit of {_MAX_BATCHES:,} batches; give max_samples")
        self._messages.append(message := data_pb2.Batch(name=name))
        tensors = [(array, message.inputs[key]) for key, array in arrays.items()]
        tensors += [(array, message.outputs[key]) for key, array in (outputs or {}).items()]
        for array, tensor in tensors if classes is None else [*tensors, (classes, message.labels)]:
            _append(array, self._spool, tensor)
            self._unsealed.append(tensor)
        if self._spool.open_bytes >= _PACK_BYTES:
            self._seal()
        return message

    def finish(self) -> list[data_pb2.Batch]:
        if self._unsealed:
            self._seal()
        return self._messages

    def _seal(self) -> None:
        content = self._blobs.refer(self._spool.end_blob())
        while self._unsealed:
            self._unsealed.pop().content.CopyFrom(content)


def _append(array: Array, spool: Spool, tensor: data_pb2.Tensor) -> None:
    spool.write(bytes(-spool.open_bytes % _ALIGNMENT))
    tensor.MergeFrom(data_pb2.Tensor(type=data_type(array), shape=array.shape, offset=spool.open_bytes))
    for chunk in element_chunks(array):
        spool.write(chunk)


def _bounded(
    batches: Iterator[tuple[str, Batch]], inputs: Sequence[Input], most: int | None
) -> Iterator[tuple[str, Batch]]:
    """Stops at `most` samples, or for a fixed batch size at the batch that reaches them."""
    if most is None:
        yield from batches
        return
    is_dynamic = [not port.shape or port.shape[0] is None for port in inputs]
    for name, batch in batches:
        has_rows = [array.shape[:1] == (batch.samples,) for array in batch.arrays]
        if batch.samples > most and all(free for free, rows in zip(is_dynamic, has_rows, strict=True) if rows):
            arrays = [array[:most] if rows else array for array, rows in zip(batch.arrays, has_rows, strict=True)]
            batch = Batch(arrays, None if batch.classes is None else batch.classes[:most])
        yield name, batch
        most -= batch.samples
        if most <= 0:
            return


class _Reader:
    def __init__(self, samples: Samples, inputs: Sequence[Input], with_labels: bool) -> None:
        self._samples = samples
        self._names = [port.name for port in inputs]
        self._with_labels = with_labels
        self._cutter = Cutter(inputs, self._note)
        self._notes: set[str] = set()

    def batches(self) -> Iterator[tuple[str, Batch]]:
        is_empty = True
        for index, value in enumerate(self._samples):
            place = f"{self._samples.name}[{index}]"
            with within(place):
                for part, batch in enumerate(self._cut(value)):
                    is_empty = False
                    yield f"{place}, part {part}" if part else place, batch
        left_over = self._cutter.left_over
        if is_empty:
            found = f"only {left_over} samples, too few for the model's fixed batch size" if left_over else "no samples"
            raise InvalidInputError(f"{self._samples.name} has {found}")
        if left_over:
            self._note(f"leaving out {left_over} of the samples, too few for the model's fixed batch size")

    def _cut(self, value: object) -> Iterator[Batch]:
        values, labels = match_item(parse_item(value), self._names, self._note)
        arrays = []
        for name, each in zip(self._names, values, strict=True):
            with within(repr(name)):
                arrays.append(to_numpy(each))
                data_type(arrays[-1])
        if labels is None or not self._with_labels:
            return self._cutter.cut(arrays, None)
        classes = to_classes(labels)
        if classes is None:
            self._note("ignoring the labels, which are not classes: whole numbers or one-hot rows")
        return self._cutter.cut(arrays, classes)

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            logging.getLogger("quantd").warning("%s: %s", self._samples.name, text)


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{place}: {error}") from error.__cause__
