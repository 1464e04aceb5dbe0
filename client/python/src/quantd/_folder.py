"""A folder of ONNX models, with the files that go with them."""

from __future__ import annotations

import logging
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NoReturn

from quantd._data.blobs import Blob, BlobSet, Spool, file_chunks
from quantd._data.onnx_outline import Input
from quantd._errors import InvalidInputError
from quantd._model import Model, load_model, model_outline
from quantd._support.output import StrPath, write_files
from quantd._support.text import printable
from quantd.v1 import data_pb2

_MAX_FILES = 10_000
_OTHER_WEIGHTS = re.compile(
    r"(model|consolidated)([-.].*)?\.safetensors.*|pytorch_model.*|tf_model.*|flax_model.*|.*\.gguf"
)


class Folder(Model):
    """The models that an exporter wrote, with their configuration and tokenizer. It is what a folder's job gives."""

    def __init__(self, name: str, files: Mapping[str, Blob], origin: Path | None = None) -> None:
        self.name = name
        self._origin = origin  # The folder that it was made from.
        self._files = dict(files)

    def __repr__(self) -> str:
        size = sum(blob.size for blob in self._files.values())
        return f"<quantd.Folder {self.name!r}, {len(self._files)} files, {size:,} bytes>"

    @property
    def files(self) -> list[str]:
        """Their paths within the folder."""
        return sorted(self._files)

    def save(self, path: StrPath) -> None:
        """Writes the folder. A new one appears whole or not at all. In one that exists, other files stay."""
        path = Path(path)
        if path.suffix == ".onnx":
            raise InvalidInputError(f"cannot write {path}: the result of a folder is a folder")
        if self._origin and path.exists() and self._origin.exists() and path.samefile(self._origin):
            raise InvalidInputError(f"cannot write {path}: that would overwrite the float models")
        target = path if os.path.lexists(path) else path.parent / f".quantd-{secrets.token_hex(8)}.part"
        # The old models go first and the new ones come last, so that none is ever seen with another's weights.
        names = sorted(self._files, key=_is_model)
        try:
            files = {target / name: self._files[name].chunks() for name in names}
            write_files(files, first_removed=[target / name for name in names if _is_model(name)])
            if target != path:
                target.rename(path)
        finally:
            if target != path:
                shutil.rmtree(target, ignore_errors=True)

    def to_bytes(self) -> NoReturn:
        raise InvalidInputError("a folder is not one model; use save()")

    def to_onnx(self) -> NoReturn:
        self.to_bytes()


def _is_model(name: str) -> bool:
    return name.endswith(".onnx") and "/" not in name


def load_folder(path: Path, copy: bool = False) -> Folder:
    """Leaves out hidden files, subfolders that hold models, and other frameworks' copies of the weights."""
    spool = Spool()
    files: dict[str, Blob] = {}
    paths = _list_files(path)
    if not any(map(_is_model, paths)):
        nested = [(path / name).parent for name in paths if name.endswith(".onnx")]
        hint = f" at its top; give {nested[0]}, with the configuration and tokenizer copied into it" if nested else ""
        raise InvalidInputError(f"{path}: the folder has no .onnx file{hint}")
    for name in filter(_is_model, paths):
        model = load_model(path / name, copy=copy)
        files[name] = model._onnx
        files |= {os.path.normpath(location): blob for location, blob in model._side_files.items()}
    nested_folders = {Path(name).parent for name in paths if name.endswith(".onnx")} - {Path()}
    for name in sorted(set(paths) - files.keys()):
        if nested_folders.intersection(Path(name).parents):  # Such as an earlier result.
            continue
        if _OTHER_WEIGHTS.fullmatch(Path(name).name):
            logging.getLogger("quantd").warning("%s: left out, being another copy of the weights", path / name)
            continue
        try:
            files[name] = spool.add(file_chunks(path / name)) if copy else Blob.of_file(path / name)
        except OSError as error:
            raise InvalidInputError(f"{path / name}: {error.strerror}") from error
    return Folder(str(path), files)


def _list_files(folder: Path) -> list[str]:
    names: list[str] = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not _is_litter(name)]
        names += [Path(parent, name).relative_to(folder).as_posix() for name in files if not _is_litter(name)]
        if len(names) > _MAX_FILES:
            raise InvalidInputError(f"{folder}: the folder has over {_MAX_FILES:,} files, which is the limit")
    if odd := [name for name in names if printable(name) != name]:
        raise InvalidInputError(f"{printable(str(folder / odd[0]))}: the file's name is not plain UTF-8")
    return sorted(names)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def folder_message(folder: Folder, blobs: BlobSet, others: Iterable[object]) -> data_pb2.Folder:
    """Leaves out what is at or under the paths among `others`, such as samples that are kept in the folder."""
    paths = [Path(each).resolve() for each in others if isinstance(each, str | os.PathLike) and os.path.lexists(each)]
    root = Path(folder.name).resolve()
    inner = [path for path in paths if root in path.parents]
    kept = [name for name in folder._files if not any((root / name).is_relative_to(path) for path in inner)]
    files = {name: blobs.refer(folder._files[name]) for name in kept}
    return data_pb2.Folder(name=printable(folder.name), files=files)


def inputs_by_model(folder: Folder) -> dict[str, list[Input]]:
    """By each model's name without ".onnx"."""
    models = [Model(name, blob, {}) for name, blob in sorted(folder._files.items()) if _is_model(name)]
    return {model.name.removesuffix(".onnx"): model_outline(model).inputs for model in models}
