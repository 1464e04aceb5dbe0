"""Bytes on the local disk, named by their content as the server names them."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from quantd._errors import InvalidInputError
from quantd.v1 import data_pb2

CHUNK_BYTES = 1 << 20


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


@dataclass(frozen=True)
class Blob:
    """A range of a file."""

    file: Path | Spool
    offset: int
    size: int
    sha256: str

    @classmethod
    def of_file(cls, path: Path) -> Blob:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            return cls(path.absolute(), 0, file.tell(), sha256)

    def digest(self) -> data_pb2.Digest:
        return data_pb2.Digest(sha256=self.sha256, size_bytes=self.size)

    def chunks(self, start: int = 0) -> Iterator[bytes]:
        with self.file.open("rb") if isinstance(self.file, Path) else contextlib.nullcontext(self.file) as file:
            while start < self.size:
                chunk = os.pread(file.fileno(), min(CHUNK_BYTES, self.size - start), self.offset + start)
                if not chunk:
                    raise InvalidInputError(f"{self.file} changed while it was being read")
                start += len(chunk)
                yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())


class Spool:
    """A temporary file of blobs, one after another. It has no name, so no crash can leave it behind."""

    def __init__(self) -> None:
        # Unbuffered, or a forked child would write the buffer again when it exits.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False
        self._hash = hashlib.sha256()
        self._start = 0
        self.open_bytes = 0
        """The size so far of the blob that is being written."""

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, data: bytes) -> None:
        self._hash.update(data)
        self.open_bytes += len(data)
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def end_blob(self) -> Blob:
        blob = Blob(self, self._start, self.open_bytes, self._hash.hexdigest())
        self._hash, self._start, self.open_bytes = hashlib.sha256(), self._start + blob.size, 0
        return blob

    def add(self, chunks: Iterable[bytes]) -> Blob:
        for chunk in chunks:
            self.write(chunk)
        return self.end_blob()


class BlobSet(dict[str, Blob]):
    """The blobs that a request names, by their SHA-256."""

    def refer(self, blob: Blob) -> data_pb2.Blob:
        self[blob.sha256] = blob
        return data_pb2.Blob(digest=blob.digest())
