"""The user's data as a stream of items."""

import copy
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quantd._data.arrays import is_array, is_instance, to_numpy
from quantd._errors import InvalidInputError


class Samples:
    """Reads the data once, and no sooner or further than it is asked to."""

    def __init__(self, data: Any, name: str = "calib", for_folder: bool = False) -> None:
        """`for_folder` leaves text, its files and recordings to the folder's reader, which takes `source`."""
        self.name: str = data.name if isinstance(data, Samples) else name
        self.source: Any = data.source if isinstance(data, Samples) else data
        self._is_unbatched: bool = data._is_unbatched if isinstance(data, Samples) else _is_map_dataset(data)
        # A chain starts the iterable only when it is read, and never closes a generator that is the user's.
        is_left = for_folder and isinstance(data, str | os.PathLike) and not os.fspath(data).endswith((".npy", ".npz"))
        self._items: Iterator[Any] = itertools.chain([data] if is_left else _items(data, name))
        self._peeked: list[Any] = []

    def first(self) -> Any:
        """The first item, which iterating still gives."""
        self._peeked = self._peeked or list(itertools.islice(self._items, 1))
        if not self._peeked:
            raise InvalidInputError(f"{self.name} has no samples; a generator can be read only once")
        return self._peeked[0]

    def first_batch(self) -> Any:
        """The same, with a batch axis if the items are known to be single samples."""
        if self._is_unbatched:
            return sys.modules["torch.utils.data"].default_collate([self.first()])
        return self.first()

    def __iter__(self) -> Iterator[Any]:
        self.first()
        yield self._peeked.pop()
        yield from self._items

    def close(self) -> None:
        """Lets go of the data's iterator, so that a DataLoader that was not read to its end stops its workers."""
        self._items, self._peeked = iter(()), []


def _is_map_dataset(data: object) -> bool:
    return is_instance(data, "torch.utils.data", "Dataset") and not isinstance(data, Iterable)


def _items(data: Any, name: str) -> Iterable[Any]:
    if isinstance(data, str | os.PathLike):
        return [load_arrays(Path(data), name)]
    if isinstance(data, Mapping) or hasattr(data, "__array__") or _is_one_batch(data):
        return [data]
    if is_instance(data, "torch.utils.data", "DataLoader") and data.persistent_workers:
        # It has one iterator, which any other pass over it would rewind and use up. A copy starts its own workers.
        data = copy.copy(data)
        data._iterator = None
    if isinstance(data, Iterable):
        return data
    if hasattr(data, "__getitem__") and hasattr(data, "__len__"):
        return (data[index] for index in range(len(data)))
    raise InvalidInputError(f"{name}: expected an array, a dict or an iterable, but got a {type(data).__name__}")


def load_arrays(path: Path, name: str) -> Any:
    if path.suffix not in (".npy", ".npz"):
        raise InvalidInputError(
            f"{name}: {path} is not a .npy or .npz file; for other files, give an iterable of arrays. Text needs "
            "the path of an exported language model's folder as the model, and only quantctl reads folders of images"
        )
    try:
        if path.suffix == ".npy":
            return np.load(path, mmap_mode="r")
        with np.load(path) as arrays:
            return dict(arrays)
    except Exception as error:  # NumPy passes on the errors of zipfile, zlib and the system as they are.
        raise InvalidInputError(f"{name}: cannot read {path}: {error}") from error


def _is_one_batch(data: object) -> bool:
    """Tells `(images, labels)` from `(batch, batch)`, whose members are alike."""
    if not isinstance(data, tuple | list) or len(data) < 2 or not is_array(data[-1]):
        return False
    if not is_array(data[0]):
        return True
    first, last = to_numpy(data[0]), to_numpy(data[-1])
    is_alike = first.ndim == last.ndim and (first.dtype.kind == "f") == (last.dtype.kind == "f")
    return not is_alike and first.shape[:1] == last.shape[:1]
