"""An ONNX model with its side files, kept on disk."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import EncodeError

from quantd._data.blobs import Blob, BlobSet, Spool, file_chunks
from quantd._data.onnx_outline import Bytes, Outline, read_outline
from quantd._errors import InvalidInputError
from quantd._support.output import StrPath, write_files
from quantd._support.text import printable
from quantd.v1 import data_pb2

if TYPE_CHECKING:
    import onnx

_MAX_ONNX_BYTES = 2**31 - 1  # Protobuf's limit.


class Model:
    """An ONNX model that quantd made or exported. Every call that takes a model takes one of these."""

    def __init__(self, name: str, onnx: Blob, side_files: Mapping[str, Blob]) -> None:
        self.name = name
        self._onnx = onnx
        self._side_files = dict(side_files)

    def __repr__(self) -> str:
        size = self._onnx.size + sum(blob.size for blob in self._side_files.values())
        return f"<quantd.Model {self.name!r}, {size:,} bytes>"

    def save(self, path: StrPath) -> None:
        """Writes the ONNX file, and its side files beside it."""
        write_files(model_files(self, Path(path)))

    def to_bytes(self) -> bytes:
        """The serialized model, as `onnxruntime.InferenceSession` takes it."""
        if self._side_files:
            raise InvalidInputError("the model has side files, so it is not one string of bytes; use save()")
        return self._onnx.read()

    def to_onnx(self) -> onnx.ModelProto:
        """The model with all its weights loaded. This needs the onnx package."""
        import onnx

        if not self._side_files:
            return onnx.load_model_from_string(self._onnx.read())
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "model.onnx"))
            return onnx.load(Path(folder, "model.onnx"))


def model_files(model: Model, path: Path) -> dict[Path, Iterable[bytes]]:
    """The files to write, the ONNX file last."""
    files: dict[Path, Iterable[bytes]] = {path.parent / name: blob.chunks() for name, blob in model._side_files.items()}
    if path in files:
        raise InvalidInputError(f"cannot write {path}: that is the name of the model's side file")
    return {**files, path: model._onnx.chunks()}


def model_message(model: Model, blobs: BlobSet) -> data_pb2.Model:
    side_files = {location: blobs.refer(blob) for location, blob in model._side_files.items()}
    return data_pb2.Model(name=printable(model.name), onnx=blobs.refer(model._onnx), external_data=side_files)


def model_outline(model: Model) -> Outline:
    blob = model._onnx
    if isinstance(blob.file, Path):
        return file_outline(blob.file)
    return _outline(blob.read(), model.name)


def load_model(path: Path, name: str = "", copy: bool = False) -> Model:
    """Without `copy`, the files must stay as they are for as long as the model is used."""
    locations = file_outline(path).locations
    spool = Spool()

    def blob(file: Path) -> Blob:
        return spool.add(file_chunks(file)) if copy else Blob.of_file(file)

    return Model(name or str(path), blob(path), {each: blob(_side_file(path, each)) for each in locations})


def model_from_proto(proto: onnx.ModelProto) -> Model:
    name = proto.graph.name or "model"
    try:
        data = proto.SerializeToString()
    except (EncodeError, ValueError):  # Which one means "too large" depends on protobuf's version.
        return _with_side_file(proto, name)
    if len(data) > _MAX_ONNX_BYTES:
        return _with_side_file(proto, name)
    if locations := _outline(data, name).locations:
        raise InvalidInputError(
            f"the weights in {locations[0]!r} were not loaded into the ModelProto; give the model's path instead"
        )
    return Model(name, Spool().add([data]), {})


def _with_side_file(proto: onnx.ModelProto, name: str) -> Model:
    import onnx

    copy = onnx.ModelProto()  # Saving takes the weights out of the message.
    copy.CopyFrom(proto)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(copy, path, save_as_external_data=True, location="quantd-weights.data", convert_attribute=True)
        return load_model(path, name, copy=True)


def file_outline(path: Path) -> Outline:
    try:
        if not path.is_file() or path.stat().st_size == 0:
            raise InvalidInputError(f"{path}: {'not an ONNX model' if path.exists() else 'there is no such file'}")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _outline(data, str(path))
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror}") from error


def _outline(data: Bytes, name: str) -> Outline:
    if data[:23] == b"version https://git-lfs":
        raise InvalidInputError(f"{name}: this is a Git LFS pointer, not an ONNX model; run `git lfs pull`")
    try:
        return read_outline(data)
    except ValueError as error:
        raise InvalidInputError(f"{name}: not a valid ONNX model: {error}") from None


def _side_file(model: Path, location: str) -> Path:
    """A model from elsewhere must not make us upload a file from outside its folder."""
    place = f"{model}: external data {location!r}"
    if "\0" in location or Path(location).is_absolute() or ".." in Path(location).parts:
        raise InvalidInputError(f"{place}: not a path within the model's folder")
    folder = model.parent.resolve()
    if not (folder / location).is_file():
        raise InvalidInputError(f"{place}: there is no such file")
    real = (folder / location).resolve()
    if not real.is_relative_to(folder) and not _is_blob_of_same_cache(model, real):
        raise InvalidInputError(f"{place}: a link that leaves the model's folder is not followed; copy the file there")
    return folder / location


def _is_blob_of_same_cache(model: Path, real: Path) -> bool:
    """In the Hugging Face cache, each file of a snapshot is a link to CACHE/REPOSITORY/blobs/NAME.

    That may be a link to CACHE/blobs/XX/NAME, which the repositories share.
    """
    if not model.is_symlink():
        return False
    blobs = (model.parent / model.readlink()).parent.resolve()
    shared = blobs.parent.parent / "blobs"
    is_shared = real.parent.parent == shared and (shared / ".huggingface-shared-blobs").exists()
    return blobs.name == "blobs" and (real.parent == blobs or is_shared)
