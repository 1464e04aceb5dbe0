"""Cuts and regroups arrays into batches of the shapes that a model takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from quantd._data.arrays import Array
from quantd._data.onnx_outline import Input
from quantd._errors import InvalidInputError

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Batch:
    """The inputs of one run of the model, in the model's order."""

    arrays: list[Array]
    classes: Array | None

    @property
    def samples(self) -> int:
        return next((len(array) for array in self.arrays if array.ndim), 1)


@dataclass(frozen=True)
class _Column:
    """An array, and how it becomes an input."""

    array: Array
    step: int = 0
    """The rows that go into each batch. With 0, the whole array goes into every batch."""
    drops_axis: bool = False

    def piece(self, index: int) -> Array:
        if self.drops_axis:
            return self.array[index, ...]
        return self.array[index * self.step : (index + 1) * self.step] if self.step else self.array


class Cutter:
    """Keeps the rows that do not fill a batch of fixed size, and puts them before those of the next item."""

    def __init__(self, inputs: Sequence[Input], note: Callable[[str], None]) -> None:
        self._inputs = inputs
        self._note = note
        self._held: list[_Column] = []  # For each input, and then the classes.
        self._held_rows = 0
        self._dropped_rows = 0

    @property
    def left_over(self) -> int:
        return self._held_rows + self._dropped_rows

    def cut(self, arrays: Sequence[Array], classes: Array | None) -> Iterator[Batch]:
        if not any(array.size for array in arrays):
            return
        columns = [_column(port, array) for port, array in zip(self._inputs, arrays, strict=True)]
        if self._held_rows:  # Even a batch that fits goes behind those, so that the samples keep their order.
            columns = [
                replace(column, step=held.step)
                if column.array.shape[:1] == (held.step,) and not column.step
                else column
                for held, column in zip(self._held, columns, strict=False)
            ]
        lead = next((index for index, column in enumerate(columns) if column.step), None)
        if lead is None:
            batch = Batch([column.array for column in columns], None)
            yield Batch(batch.arrays, self._checked(classes, batch.samples))
            return
        columns = [self._following(columns, index, lead) for index in range(len(columns))]
        rows, step = len(columns[lead].array), columns[lead].step
        if rows == 0:
            return
        # A row is a whole run of the model, which may have a batch axis of its own.
        has_runs = columns[lead].drops_axis and classes is not None and len(classes) != rows
        per_row = Batch([columns[lead].piece(0)], None).samples if has_runs else 1
        classes = self._checked(classes, rows * per_row)
        labels = _Column(np.empty(0)) if classes is None else _Column(classes, step * per_row)
        if step > 1:
            *columns, labels = self._regrouped([*columns, labels], lead)
        for index in range(len(columns[lead].array) // step):
            yield Batch([column.piece(index) for column in columns], labels.piece(index) if labels.step else None)

    def _checked(self, classes: Array | None, samples: int) -> Array | None:
        if classes is None or len(classes) == samples:
            return classes
        if samples == 1 and np.count_nonzero(classes) == classes.sum() == 1:  # A lone sample's one-hot row.
            return classes.nonzero()[0]
        # The first axis of a model without a batch axis does not count samples.
        if len(classes) == 1 and self._inputs[0].shape and self._inputs[0].shape[0] == samples:
            return classes
        self._note("ignoring the labels, since there is not one for each sample")
        return None

    def _following(self, columns: list[_Column], index: int, lead: int) -> _Column:
        """An array that would fit whole is cut too, if its first axis is dynamic and has as many rows."""
        column, shape = columns[index], self._inputs[index].shape
        rows, step = len(columns[lead].array), columns[lead].step
        if not column.step and column.array.shape[:1] == (rows,) and (shape is None or shape[0] is None):
            return _Column(column.array, step)
        if column.step and len(column.array) * step != rows * column.step:
            raise InvalidInputError(
                f"the numbers of samples differ: {self._inputs[lead].name!r} has shape "
                f"{list(columns[lead].array.shape)} and {self._inputs[index].name!r} has {list(column.array.shape)}"
            )
        return column

    def _regrouped(self, columns: list[_Column], lead: int) -> list[_Column]:
        if self._held_rows and all(map(_continues, self._held, columns)):
            columns = [
                replace(column, array=np.concatenate([held.array, column.array])) if column.step else column
                for held, column in zip(self._held, columns, strict=True)
            ]
        else:
            self._dropped_rows += self._held_rows
        batches, self._held_rows = divmod(len(columns[lead].array), columns[lead].step)
        # A copy, since a loader may fill the same memory again.
        self._held = [
            replace(column, array=column.array[batches * column.step :].copy()) if column.step else column
            for column in columns
        ]
        return columns


def _continues(held: _Column, column: _Column) -> bool:
    return held.step == column.step and held.array.shape[1:] == column.array.shape[1:]


def _fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(want in (None, size) for size, want in zip(shape, wanted, strict=True))


def _column(port: Input, array: Array) -> _Column:
    wanted, shape = port.shape, array.shape
    if wanted is None or _fits(shape, wanted):
        return _Column(array)
    if _fits((1, *shape), wanted):
        return _Column(array[None])
    if shape and _fits(shape[1:], wanted):
        return _Column(array, 1, drops_axis=True)
    if wanted and wanted[0]:
        if shape and _fits(shape[1:], wanted[1:]):
            return _Column(array, wanted[0])
        if _fits(shape, wanted[1:]):
            return _Column(array[None], wanted[0])
    is_transposed = len(shape) == 4 and _fits((shape[3], shape[1], shape[2]), wanted[1:])
    raise InvalidInputError(
        f"input {port.name!r} takes [{', '.join('?' if size is None else str(size) for size in wanted)}], "
        f"but the array has shape {list(shape)}{'; the model takes channels first' if is_transposed else ''}"
    )
