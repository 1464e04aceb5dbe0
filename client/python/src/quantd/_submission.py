"""Builds the request for a job, and sends it."""

import logging
import numbers
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from quantd._data.batches import spool_batches
from quantd._data.blobs import BlobSet, Spool
from quantd._data.folder_batches import FolderReader
from quantd._data.samples import Samples
from quantd._errors import InvalidInputError, QuantdError
from quantd._folder import Folder, folder_message, inputs_by_model
from quantd._job import CANCEL_SECONDS, Job, cancel_job, logging_failure_to_cancel
from quantd._model import Model, model_message, model_outline
from quantd._options import options_message
from quantd._plan import Plan
from quantd._result import Result
from quantd._rpc.connection import Connection
from quantd._rpc.transfer import is_loss, with_blobs
from quantd._support.output import StrPath
from quantd._support.progress import Progress
from quantd._support.text import printable
from quantd._verify import Sent
from quantd.v1 import data_pb2, options_pb2, service_pb2, tasks_pb2

_RANDOM_BATCHES = 5


def open_samples(data: Any, name: str, options: options_pb2.Options, for_folder: bool = False) -> Samples | None:
    """For "random", it asks in `options` that the server draw the samples."""
    if isinstance(data, str) and data == "random":
        options.random_batches = options.random_batches or _RANDOM_BATCHES
        return None
    return None if data is None else Samples(data, name, for_folder)


def check_max_samples(max_samples: object) -> None:
    if max_samples is not None and not (isinstance(max_samples, numbers.Integral) and int(max_samples) > 0):
        raise InvalidInputError(f"max_samples: expected a whole number above 0, but got {max_samples!r}")


class Submission:
    """Checks the arguments at once, and leaves all slow work to `send`."""

    def __init__(
        self,
        calib: Any,
        evaluation: Any,
        plan: Plan | StrPath | None,
        max_samples: int | None,
        request_id: str,
        dump_stages: bool,
        options: Mapping[str, Any],
        for_folder: bool = False,
    ) -> None:
        check_max_samples(max_samples)
        if isinstance(evaluation, str) and evaluation == "random":
            raise InvalidInputError("eval: random data is drawn only for calib")
        if not isinstance(plan, Plan | str | os.PathLike | None):
            raise InvalidInputError(f"plan: expected a result's plan or a path, but got a {type(plan).__name__}")
        self._max_samples = max_samples
        self._sent: service_pb2.SubmitJobRequest | None = None
        self._job_id = ""
        self._request = tasks_pb2.QuantizeModelRequest(
            request_id=printable(request_id) or uuid.uuid4().hex,  # With an id, a submission can be repeated.
            options=options_message(options),
            dump_stages=dump_stages,
        )
        self._calibration = open_samples(calib, "calib", self._request.options, for_folder)
        is_same = evaluation is calib  # It may not be readable twice.
        self._evaluation = (
            self._calibration if is_same else open_samples(evaluation, "eval", self._request.options, for_folder)
        )
        self._plan = plan if plan is None or isinstance(plan, Plan) else Plan.load(plan)
        if plan is not None and not isinstance(plan, Plan):
            self._request.plan.name = printable(str(plan))

    @property
    def examples(self) -> Samples | None:
        """The data whose first batch a model is exported with."""
        return self._calibration or self._evaluation

    def start_reading(self) -> None:
        """Takes the first item of the data, which is when a DataLoader forks and draws its seed."""
        for samples in self._calibration, self._evaluation:
            if samples:
                samples.first()

    def send(self, connection: Connection, model: Model, progress: Progress) -> tuple[str, Sent | None]:
        """Gives the job's id, and what its result needs to verify itself."""
        blobs = BlobSet()
        self._complete(model, blobs, progress)
        return self._submit(connection, blobs, progress), self._kept(model, blobs)

    def run(self, connection: Connection, model: Model, shows_progress: bool) -> Result:
        """Sends the job and waits for its result. Does both once more if the server loses an input or the result."""
        blobs = BlobSet()
        with Progress(shows_progress) as progress:
            self._complete(model, blobs, progress)
        kept = self._kept(model, blobs)

        def attempt() -> Result:
            with Progress(shows_progress) as progress:
                job_id = self._submit(connection, blobs, progress)
            if connection.is_private:
                blobs.clear()  # The server's copies share the disk with the temporary files.
            return Job._with_id(connection, shows_progress, job_id, kept).result()

        try:
            return attempt()
        except QuantdError as error:
            if connection.is_private or not is_loss(error):
                raise
            logging.getLogger("quantd").warning("trying again: %s", error)
        return attempt()

    def _kept(self, model: Model, blobs: BlobSet) -> Sent | None:
        if isinstance(model, Folder):
            return None
        batches = self._request.evaluation or self._request.calibration
        digests = {
            tensor.content.digest.sha256 for batch in batches for tensor in (*batch.inputs.values(), batch.labels)
        }
        return Sent(model, batches, BlobSet({digest: blobs[digest] for digest in digests & blobs.keys()}))

    def _submit(self, connection: Connection, blobs: BlobSet, progress: Progress) -> str:
        def submit() -> None:
            progress.show("submit")
            self._sent = service_pb2.SubmitJobRequest(request=self._request)
            self._job_id = connection.call("SubmitJob", self._sent, progress).job.id

        with_blobs(connection, blobs, progress, submit)
        return self._job_id

    def withdraw(self, connection: Connection) -> None:
        """Cancels the job, if there is one. After an interrupted call, only the same request can tell its id."""
        if (request := self._sent) is None:
            return
        with logging_failure_to_cancel():
            if not self._job_id:
                answer = connection.retry(lambda attempt: attempt.call("SubmitJob", request, CANCEL_SECONDS))
                self._job_id = answer.job.id
            cancel_job(connection, self._job_id)

    def _complete(self, model: Model, blobs: BlobSet, progress: Progress) -> None:
        request = self._request
        read = self._add_model(model, blobs, progress)
        if self._plan:
            spool = Spool()
            request.plan.json.CopyFrom(blobs.refer(spool.add([self._plan.json.encode()])))
            if self._plan.weights is not None:
                request.plan.weights.CopyFrom(blobs.refer(spool.add([self._plan.weights])))
        # The labels that count are those of the samples that the result is measured on.
        labelled = self._evaluation or self._calibration
        for samples, batches in (self._calibration, request.calibration), (self._evaluation, request.evaluation):
            if samples and samples is self._calibration and request.calibration:
                batches.extend(request.calibration)
            elif samples:
                batches.extend(read(samples, samples is labelled))
                samples.close()

    def _add_model(
        self, model: Model, blobs: BlobSet, progress: Progress
    ) -> Callable[[Samples, bool], list[data_pb2.Batch]]:
        """Gives what reads samples for it, with their labels or without."""
        if isinstance(model, Folder):
            sources = [samples.source for samples in (self._calibration, self._evaluation) if samples]
            plan = self._request.plan.name
            self._request.folder.CopyFrom(folder_message(model, blobs, [*sources, plan, f"{plan}.weights"]))
            tokenizer = model._files.get("tokenizer.json")
            return FolderReader(inputs_by_model(model), tokenizer, blobs, progress, self._max_samples).batches
        inputs = model_outline(model).inputs
        self._request.model.CopyFrom(model_message(model, blobs))
        return lambda samples, labelled: spool_batches(samples, inputs, blobs, progress, self._max_samples, labelled)
