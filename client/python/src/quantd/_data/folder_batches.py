"""The user's data for a folder of models: token ids, text, an encoder's inputs, or a recording."""

import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from quantd._data.arrays import Array, to_numpy
from quantd._data.batches import BatchWriter, spool_batches, within
from quantd._data.blobs import Blob, BlobSet
from quantd._data.items import is_numeric, parse_item
from quantd._data.onnx_outline import Input
from quantd._data.samples import Samples, load_arrays
from quantd._data.text import Tokenizer, read_text, texts_in
from quantd._errors import InvalidInputError
from quantd._support.progress import Progress
from quantd._support.text import name_list, printable
from quantd.v1 import data_pb2

Arrays = dict[str, Array]


class FolderReader:
    def __init__(
        self,
        models: Mapping[str, Sequence[Input]],
        tokenizer: Blob | None,
        blobs: BlobSet,
        progress: Progress,
        max_samples: int | None,
    ) -> None:
        self._models = models
        self._tokenizer = tokenizer
        self._blobs = blobs
        self._progress = progress
        self._max_samples = max_samples
        self._names = {port.name for inputs in models.values() for port in inputs}
        # A decoder alone takes running text, which the server cuts. Other models take one line at a time.
        self._is_decoder = "encoder_hidden_states" not in self._names and any(
            name.startswith("past") for name in self._names
        )

    def batches(self, samples: Samples, with_labels: bool) -> list[data_pb2.Batch]:
        path = _as_path(samples.source)
        if path and path.is_dir():
            return self._of_folder(path, samples.name)
        others = [inputs for inputs in self._models.values() if all(port.name != "input_ids" for port in inputs)]
        if len(others) == 1:  # The only model, or an encoder of pictures or sound.
            return spool_batches(samples, others[0], self._blobs, self._progress, self._max_samples, with_labels)
        return self._write(self._of_items(samples), samples.name)

    def _of_folder(self, path: Path, name: str) -> list[data_pb2.Batch]:
        subfolders = sorted(each for each in path.iterdir() if each.is_dir() and not each.name.startswith("."))
        if not any(each.name in self._models for each in subfolders):
            return self._write(_of_files(path, name), name)
        if strays := [each for each in subfolders if each.name not in self._models]:
            raise InvalidInputError(f"{strays[0]}: the folder's models are {name_list(self._models)}")
        return [batch for each in subfolders for batch in self._write(_of_files(each, name), name, each.name)]

    def _of_items(self, samples: Samples) -> Iterator[tuple[str, Arrays]]:
        tokenizer = None
        for index, item in enumerate(self._items(samples)):
            place = f"{samples.name}[{index}]"
            if (texts := texts_in(item)) is None:
                with within(place):
                    yield from ((place, self._arrays(rows)) for rows in _rectangles(item))
                continue
            generates = self._is_decoder or "encoder_hidden_states" in self._names
            tokenizer = tokenizer or Tokenizer(self._tokenizer, samples.name, truncates=not generates)
            yield from ((place, self._taken(arrays)) for arrays in tokenizer.encode(texts))
            if tokenizer.is_full:
                return

    def _items(self, samples: Samples) -> Any:
        source, path = samples.source, _as_path(samples.source)
        if path and path.suffix not in (".npy", ".npz"):
            source = read_text(path, samples.name)
        elif path or not isinstance(source, str):
            is_one_row = isinstance(source, list) and source and isinstance(source[0], numbers.Integral)
            return [source] if is_one_row else samples
        return [source] if self._is_decoder else source.splitlines()

    def _arrays(self, item: Any) -> Arrays:
        given = parse_item(item).inputs
        named = given if isinstance(given, dict) else {"input_ids": given[0]}
        arrays = {name: to_numpy(value) for name, value in named.items() if name in self._names or is_numeric(value)}
        if "input_ids" in arrays and arrays["input_ids"].ndim == 1:
            arrays = {name: array[None] for name, array in arrays.items()}
        return self._taken(arrays) or arrays

    def _taken(self, arrays: Arrays) -> Arrays:
        """A mask tells the padding, even for a model that takes none."""
        wanted = self._names | {"attention_mask"} if self._is_decoder else self._names
        return {name: array for name, array in arrays.items() if name in wanted}

    def _write(self, batches: Iterator[tuple[str, Arrays]], name: str, model: str = "") -> list[data_pb2.Batch]:
        writer, count = BatchWriter(self._blobs, name), 0
        for place, arrays in batches:
            rows = next((len(array) for array in arrays.values() if array.ndim > 1), 1)
            if self._max_samples and count + rows > self._max_samples:
                cut = self._max_samples - count
                arrays = {key: array[:cut] if array.shape[:1] == (rows,) else array for key, array in arrays.items()}
            with within(place):
                writer.add(printable(place), arrays).model = model
            count += rows
            self._progress.show(f"read {name}", count, self._max_samples or 0)
            if self._max_samples and count >= self._max_samples:
                break
        if count == 0:
            raise InvalidInputError(f"{name} has no samples{f' for {model}' if model else ''}")
        return writer.finish()


def _rectangles(item: Any) -> list[Any]:
    """A tokenizer's lists, which it has not padded, go row by row."""
    rows = item.get("input_ids") if isinstance(item, Mapping) else None
    if not isinstance(rows, list) or len({np.size(row) for row in rows}) < 2:
        return [item]
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in item]
    return [{name: item[name][index] for name in names} for index, row in enumerate(rows) if len(row)]


def _as_path(source: object) -> Path | None:
    """A string is text if it has a space and names no file."""
    if isinstance(source, os.PathLike):
        return Path(source)
    if isinstance(source, str) and (os.path.lexists(source) or (len(source.split()) == 1 and "." in source)):
        return Path(source)
    return None


def _of_files(folder: Path, name: str) -> Iterator[tuple[str, Arrays]]:
    if not (paths := sorted(folder.rglob("*.np[yz]"))):
        raise InvalidInputError(f"{name}: {folder} has no .npz or .npy files; for text, give one file, or strings")
    for path in paths:
        if not path.name.startswith("."):
            arrays = load_arrays(path, name)
            named = {"": arrays} if isinstance(arrays, np.ndarray) else arrays
            yield str(path), {"" if key == "arr_0" else key: array for key, array in named.items()}
