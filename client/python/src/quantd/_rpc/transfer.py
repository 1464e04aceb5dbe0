"""Uploads and downloads that resume where they were cut off."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc

from quantd._data.blobs import Blob, BlobSet, Spool
from quantd._errors import QuantdError, ServerError
from quantd._folder import Folder
from quantd._model import Model
from quantd._rpc.connection import Attempt, Connection
from quantd._rpc.relay import CallFailed
from quantd._support.progress import Progress
from quantd._support.text import printable
from quantd.v1 import data_pb2, service_pb2

_DIGESTS_PER_QUERY = 1000
_MOST_UPLOADS = 3  # A server that is short of disk may drop blobs as fast as they arrive.


def is_loss(error: QuantdError) -> bool:
    """Whether the server lacks something that sending the request again restores."""
    return error.reason in ("BLOB_MISSING", "DATA_DAMAGED")


def with_blobs(connection: Connection, blobs: BlobSet, progress: Progress, call: Callable[[], Any]) -> Any:
    """Uploads what the server lacks and makes the call, again if the server loses a blob in between."""
    for _ in range(_MOST_UPLOADS - 1):
        _upload(connection, blobs, progress)
        try:
            return call()
        except QuantdError as error:
            if not is_loss(error):
                raise
    _upload(connection, blobs, progress)
    return call()


def _upload(connection: Connection, blobs: BlobSet, progress: Progress) -> None:
    digests = [blob.digest() for blob in blobs.values()]
    uploads = []
    for start in range(0, len(digests), _DIGESTS_PER_QUERY):
        query = service_pb2.FindMissingBlobsRequest(digests=digests[start : start + _DIGESTS_PER_QUERY])
        for missing in connection.call("FindMissingBlobs", query, progress).missing:
            if missing.digest.sha256 not in blobs:
                raise ServerError("the server asked for an unknown blob")
            uploads.append((blobs[missing.digest.sha256], missing.committed_bytes))
    done, total = 0, sum(blob.size for blob, _ in uploads)
    for blob, committed in uploads:

        def on_sent(offset: int, before: int = done) -> None:
            progress.show("upload", before + offset, total, "B")

        connection.retry(_Upload(blob, committed, on_sent).attempt, progress)
        done += blob.size


class _Upload:
    def __init__(self, blob: Blob, committed: int, on_sent: Callable[[int], None]) -> None:
        self._blob = blob
        self._furthest = committed
        self._on_sent = on_sent
        self._is_first = True

    def attempt(self, attempt: Attempt) -> None:
        start = self._furthest
        if not self._is_first:
            query = service_pb2.FindMissingBlobsRequest(digests=[self._blob.digest()])
            missing = attempt.call("FindMissingBlobs", query).missing
            if not missing:
                return
            start = missing[0].committed_bytes
            attempt.made_progress = start > self._furthest
            self._furthest = max(self._furthest, start)
        self._is_first = False
        try:
            committed = attempt.call("UploadBlob", self._messages(start)).committed_bytes
        except CallFailed as failure:
            # A wrong hash may be the fault of what the server had kept.
            discarded = start > 0 and failure.code == grpc.StatusCode.INVALID_ARGUMENT
            if not discarded and failure.code != grpc.StatusCode.OUT_OF_RANGE:
                raise
            committed = None  # The server has less than it said.
        if committed != self._blob.size:
            raise CallFailed(grpc.StatusCode.UNAVAILABLE, "it kept only part of an upload")

    def _messages(self, offset: int) -> Iterator[service_pb2.UploadBlobRequest]:
        yield service_pb2.UploadBlobRequest(digest=self._blob.digest(), offset=offset)
        for chunk in self._blob.chunks(offset):
            yield service_pb2.UploadBlobRequest(offset=offset, data=chunk)
            offset += len(chunk)
            self._on_sent(offset)


def download(connection: Connection, blob: data_pb2.Blob, spool: Spool, progress: Progress) -> Blob:
    size = blob.digest.size_bytes

    def fetch(attempt: Attempt) -> None:
        request = service_pb2.DownloadBlobRequest(digest=blob.digest, offset=spool.open_bytes)
        for chunk in attempt.stream("DownloadBlob", request):
            spool.write(chunk.data)
            progress.show("download", spool.open_bytes, size, "B")

    if len(blob.data) == size:
        spool.write(blob.data)
    else:
        connection.retry(fetch, progress)
    local = spool.end_blob()
    if local.sha256 != blob.digest.sha256:
        raise ServerError("the download does not match its digest")
    return local


def download_model(connection: Connection, model: data_pb2.Model, spool: Spool, progress: Progress) -> Model:
    for name in model.external_data:
        if not name or name.startswith(".") or "/" in name or printable(name) != name:
            raise ServerError(f"the server's file {name!r} is no plain name")
    side_files = {name: download(connection, blob, spool, progress) for name, blob in model.external_data.items()}
    return Model(model.name, download(connection, model.onnx, spool, progress), side_files)


def download_folder(connection: Connection, folder: data_pb2.Folder, spool: Spool, progress: Progress) -> Folder:
    for name in folder.files:
        if {"", ".", ".."} & set(name.split("/")) or printable(name) != name:
            raise ServerError(f"the server's file {name!r} is no path within a folder")
    files = {name: download(connection, blob, spool, progress) for name, blob in folder.files.items()}
    return Folder(folder.name, files, origin=Path(folder.name).absolute() if folder.name else None)
