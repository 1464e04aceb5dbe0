"""The calls that users make."""

from __future__ import annotations

import concurrent.futures
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Unpack

from google.protobuf.message import Message

from quantd._data.batches import spool_batches
from quantd._data.blobs import BlobSet, Spool
from quantd._data.samples import Samples
from quantd._errors import InvalidInputError
from quantd._export.dispatch import ModelLike, is_folder, snapshot, to_model, to_one_model
from quantd._job import Job
from quantd._model import Model, model_message, model_outline
from quantd._options import CompareOptions, Options, options_message
from quantd._plan import Plan
from quantd._report import Report
from quantd._result import AccuracyError, Result
from quantd._rpc.connection import Connection
from quantd._rpc.endpoint import Endpoint, check_exposure, read_tls, read_token
from quantd._rpc.transfer import download_model, with_blobs
from quantd._submission import Submission, check_max_samples, open_samples
from quantd._support.output import StrPath
from quantd._support.progress import Progress
from quantd.v1 import service_pb2, tasks_pb2

JobState = Literal["queued", "running", "completed", "failed", "cancelled"]


class Client:
    """A connection to a quantd. Threads may share it. Close it, or use it in a `with` block.

    Args:
        server: HOST:PORT or unix:PATH. If None, QUANTD_SERVER. If that is unset or this is "", a private quantd.
        token, token_file: The bearer token, or a file that holds it.
        tls: Uses TLS with the system's authorities. Each of the next four implies it.
        tls_ca: A PEM file of authorities to trust instead.
        tls_cert, tls_key: PEM files for mutual TLS.
        tls_server_name: The name in the server's certificate, if it is not the address's host.
        insecure: Lets the token leave this machine without TLS.
        retry_for: Seconds to keep trying a server that is away or busy: 60, or 2 until it has answered once.
        progress: Shows a bar on a terminal or in a notebook, and elsewhere a line every ten seconds.

    Credentials that are not given come from quantctl's variables, such as QUANTCTL_TOKEN.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        token_file: StrPath | None = None,
        tls: bool | None = None,
        tls_ca: StrPath | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
        tls_server_name: str | None = None,
        insecure: bool | None = None,
        retry_for: float | None = None,
        progress: bool = True,
    ) -> None:
        if not isinstance(server, str | None):
            raise InvalidInputError(f"server: expected 'HOST:PORT' or 'unix:PATH', but got {server!r}")
        if retry_for is not None and not retry_for >= 0:
            raise InvalidInputError(f"retry_for: expected seconds from 0 up, but got {retry_for!r}")
        endpoint = None
        if address := os.environ.get("QUANTD_SERVER", "") if server is None else server:
            security = read_tls(tls, tls_ca, tls_cert, tls_key, tls_server_name)
            endpoint = Endpoint(address, read_token(token, token_file), security)
            check_exposure(endpoint, insecure)
        self._connection = Connection(endpoint, retry_for)
        self._shows_progress = progress
        self._being_sent: dict[Job, int] = {}  # With the process whose thread sends each.

    def __enter__(self) -> Client:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._close(stops_sending=error_type is KeyboardInterrupt)

    def close(self) -> None:
        """Waits until submitted jobs have reached the server, where they go on. A private server ends at once."""
        self._close(stops_sending=False)

    def quantize(
        self,
        model: ModelLike,
        calib: Any = None,
        *,
        eval: Any = None,
        plan: Plan | StrPath | None = None,
        max_samples: int | None = None,
        request_id: str = "",
        dump_stages: bool = False,
        **options: Unpack[Options],
    ) -> Result:
        """As `quantd.quantize`, on this client's server."""
        submission = Submission(calib, eval, plan, max_samples, request_id, dump_stages, options, is_folder(model))
        self._check_access()
        try:
            with Progress(self._shows_progress) as progress:
                exported = to_model(model, submission.examples, progress)
            return submission.run(self._connection, exported, self._shows_progress)
        except KeyboardInterrupt:
            if self._cancels_on_interrupt(request_id):
                submission.withdraw(self._connection)
            raise

    def submit(
        self,
        model: ModelLike,
        calib: Any = None,
        *,
        eval: Any = None,
        plan: Plan | StrPath | None = None,
        max_samples: int | None = None,
        request_id: str = "",
        dump_stages: bool = False,
        **options: Unpack[Options],
    ) -> Job:
        """Copies the model as it is now, and returns. Exporting, reading the data and uploading go on behind.

        Another thread reads the data after its first batch, so leave it unchanged, and give no iterator that
        training reads too.
        """
        submission = Submission(calib, eval, plan, max_samples, request_id, dump_stages, options, is_folder(model))
        # Every process starts from this thread: forks from two threads at once can fail, or keep each other's pipes.
        self._connection.connect()
        submission.start_reading()
        finish_export = snapshot(model, submission.examples)
        job = Job(self._connection, self._shows_progress, self._cancels_on_interrupt(request_id))
        self._being_sent[job] = os.getpid()
        job._id.add_done_callback(lambda _: self._being_sent.pop(job))
        job._send_in_background(lambda progress: submission.send(self._connection, finish_export(progress), progress))
        return job

    def job(self, job_id: str) -> Job:
        """A job that was submitted earlier, by any client of the same tenant. Ctrl-C does not cancel it."""
        return Job._with_id(self._connection, self._shows_progress, job_id)

    def jobs(self, state: JobState | None = None) -> Iterator[service_pb2.Job]:
        """The tenant's jobs, the newest first, with their verdicts and without their results."""
        try:
            request = service_pb2.ListJobsRequest(state=f"JOB_STATE_{(state or 'unspecified').upper()}")
        except ValueError:
            raise InvalidInputError(f"state: expected a job's state, such as 'running', but got {state!r}") from None
        while True:
            page = self._connection.call("ListJobs", request)
            yield from page.jobs
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def inspect(self, model: ModelLike, **options: Unpack[Options]) -> tasks_pb2.InspectModelResponse:
        """Describes a model, and what `quantize` would do with it under these options."""
        blobs = BlobSet()
        request = tasks_pb2.InspectModelRequest(options=options_message(options))
        with Progress(self._shows_progress) as progress:
            request.model.CopyFrom(model_message(to_one_model(model, None, progress), blobs))
            answer: tasks_pb2.InspectModelResponse = self._run("InspectModel", request, blobs, progress)
        return answer

    def compare(
        self,
        reference: ModelLike,
        candidate: ModelLike,
        eval: Any,
        *,
        max_samples: int | None = None,
        **options: Unpack[CompareOptions],
    ) -> Report:
        """Measures one model against another with the same inputs and outputs. A miss is an AccuracyError."""
        check_max_samples(max_samples)
        blobs = BlobSet()
        request = tasks_pb2.CompareModelsRequest(options=options_message(options, CompareOptions))
        samples: Samples | None = open_samples(eval, "eval", request.options)
        with Progress(self._shows_progress) as progress:
            original = to_one_model(reference, samples, progress)
            request.reference.CopyFrom(model_message(original, blobs))
            request.candidate.CopyFrom(model_message(to_one_model(candidate, samples, progress), blobs))
            if samples:
                inputs = model_outline(original).inputs
                request.evaluation.extend(spool_batches(samples, inputs, blobs, progress, max_samples, True))
            report = Report(self._run("CompareModels", request, blobs, progress).report)
        if not report.verdict.passed:
            raise AccuracyError(report)
        return report

    def split(self, model: ModelLike, after: str | Sequence[str]) -> list[Model]:
        """Cuts a model after each OPERATOR:INDEX, such as "clip:1", into pieces that run one after another."""
        blobs, spool = BlobSet(), Spool()
        request = tasks_pb2.SplitModelRequest(after=map(_parse_cut, [after] if isinstance(after, str) else after))
        with Progress(self._shows_progress) as progress:
            request.model.CopyFrom(model_message(to_one_model(model, None, progress), blobs))
            pieces = self._run("SplitModel", request, blobs, progress).pieces
            return [download_model(self._connection, piece, spool, progress) for piece in pieces]

    def _run(self, method: str, request: Message, blobs: BlobSet, progress: Progress) -> Any:
        def call() -> Any:
            progress.show("wait for the server")
            return self._connection.call(method, request, progress)

        return with_blobs(self._connection, blobs, progress, call)

    def _cancels_on_interrupt(self, request_id: str) -> bool:
        """A user who names a job means to come back to it."""
        return not request_id or self._connection.is_private

    def _check_access(self) -> None:
        """A wrong address or token should show before minutes go into exporting and reading."""
        if not self._connection.is_private:
            self._connection.call("FindMissingBlobs", service_pb2.FindMissingBlobsRequest())

    def _close(self, stops_sending: bool) -> None:
        jobs = [job for job, process in self._being_sent.copy().items() if process == os.getpid()]
        try:
            if not (stops_sending or self._connection.is_private):
                concurrent.futures.wait([job._id for job in jobs])
        finally:
            for job in jobs:
                job._sending.stop()
            self._connection.close()


def _parse_cut(place: str) -> tasks_pb2.Cut:
    found = re.fullmatch(r"(.+):([0-9]{1,9})", place)
    if not found:
        raise InvalidInputError(f"after: expected OPERATOR:INDEX, such as 'clip:1', but got {place!r}")
    return tasks_pb2.Cut(op_name=found[1], op_index=int(found[2]))


def quantize(
    model: ModelLike,
    calib: Any = None,
    *,
    eval: Any = None,
    server: str | Client | None = None,
    plan: Plan | StrPath | None = None,
    max_samples: int | None = None,
    request_id: str = "",
    dump_stages: bool = False,
    progress: bool = True,
    **options: Unpack[Options],
) -> Result:
    """Quantizes a model, and waits for the result. Ctrl-C cancels the job.

    Args:
        model: An ONNX file, an `onnx.ModelProto`, a `torch.nn.Module`, a Keras model or a SavedModel. Or the folder
            that a language or speech model was exported to.
        calib: Samples to calibrate on: an iterable of arrays, tensors, dicts, tuples or (inputs, labels) pairs, or one
            such batch, or "random". For a folder also text, a text file, or what `quantd.record` wrote.
        eval: Samples to measure the result on. Without them, an eighth of `calib` is held out.
        server: HOST:PORT, or a Client. If None, QUANTD_SERVER, or else a private quantd on this machine.
        plan: An earlier result's plan, or its file, to apply without calibrating.
        max_samples: Reads no more than this from each of `calib` and `eval`.
        request_id: Names the job, so that it outlasts Ctrl-C and the same call picks it up again.
        dump_stages: Asks for `Result.stages`.
        progress: Shows a bar, or in a log a line every ten seconds. A Client has its own setting.
        options: The flags of `quantctl quantize`, with underscores.

    Raises:
        AccuracyError: A requirement was missed. It has the report and the plan.
        QuantdError: Anything else that the server refused or that failed.
    """
    options_message(options)  # A misspelt option is the first thing to hear of, even with no server to be found.
    client = server if isinstance(server, Client) else Client(server, progress=progress)
    try:
        return client.quantize(
            model,
            calib,
            eval=eval,
            plan=plan,
            max_samples=max_samples,
            request_id=request_id,
            dump_stages=dump_stages,
            **options,
        )
    finally:
        if client is not server:
            client.close()
