"""Turns text into token ids, with a folder's own tokenizer."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quantd._data.arrays import Array
from quantd._data.blobs import Blob
from quantd._errors import InvalidInputError

MAX_CHARACTERS = 8_000_000  # Several times what the preset `best` uses.


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with path.open(encoding=encoding) as text:
            return text.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"{name}: cannot read {path} as UTF-8 text: {error}") from error


def texts_in(item: Any) -> list[str] | None:
    """Those of a string, a batch of them, or a data set's row with the column "text". None for anything else."""
    if isinstance(item, Mapping) and "input_ids" not in item:
        item = item.get("text")
    if isinstance(item, str):
        return [item]
    is_batch = isinstance(item, list | tuple | np.ndarray) and np.iterable(item) and len(item) > 0
    return list(item) if is_batch and all(isinstance(each, str) for each in item) else None


class Tokenizer:
    """Encodes up to MAX_CHARACTERS in all."""

    def __init__(self, file: Blob | None, name: str, truncates: bool) -> None:
        if file is None:
            raise InvalidInputError(f"{name} is text, but the folder has no tokenizer.json; give token ids")
        try:
            import tokenizers
        except ImportError:
            raise InvalidInputError(f"{name} is text, which needs tokenizers: install quantd with [text]") from None
        try:
            settings = json.loads(file.read()) | {"padding": None} | ({} if truncates else {"truncation": None})
            loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(settings))
            # The exporters still install versions before 1.0, which have no such step.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # The library raises no narrower type.
            raise InvalidInputError(f"the folder's tokenizer.json cannot be read: {error}") from error
        self._name = name
        self._left = MAX_CHARACTERS

    @property
    def is_full(self) -> bool:
        return self._left < 0

    def encode(self, texts: list[str]) -> Iterator[dict[str, Array]]:
        for text in filter(str.strip, texts):
            encoding = self._tokenizer.encode(text[: self._left])
            rows = {
                "input_ids": encoding.ids,
                "attention_mask": encoding.attention_mask,
                "token_type_ids": encoding.type_ids,
            }
            if len(encoding.ids) > 0:
                yield {name: np.array([row], np.int64) for name, row in rows.items()}
            self._left -= len(text)
            if self.is_full:
                logging.getLogger("quantd").warning("%s: using the first %d characters", self._name, MAX_CHARACTERS)
                return
