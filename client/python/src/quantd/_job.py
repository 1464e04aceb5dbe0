"""A job on the server, or on its way there."""

from __future__ import annotations

import concurrent.futures
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

import grpc

from quantd._data.blobs import Spool
from quantd._errors import QuantdError, ServerError, UnavailableError, status_error
from quantd._plan import Plan
from quantd._report import Report
from quantd._result import AccuracyError, Result
from quantd._rpc.connection import Attempt, Connection
from quantd._rpc.relay import CallFailed
from quantd._rpc.transfer import download, download_folder, download_model
from quantd._support.progress import Progress
from quantd._verify import Origin, Sent
from quantd.v1 import service_pb2, tasks_pb2

CANCEL_SECONDS = 10
_FINAL_STATES = (service_pb2.JOB_STATE_COMPLETED, service_pb2.JOB_STATE_FAILED, service_pb2.JOB_STATE_CANCELLED)
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Job:
    """What `Client.submit` and `Client.job` give."""

    def __init__(self, connection: Connection, shows_progress: bool, cancels_on_interrupt: bool) -> None:
        self._connection = connection
        self._shows_progress = shows_progress
        self._cancels_on_interrupt = cancels_on_interrupt
        self._id: concurrent.futures.Future[str] = concurrent.futures.Future()
        self._sending = Progress()
        self._sent: Sent | None = None
        self._result: Result | None = None

    @classmethod
    def _with_id(cls, connection: Connection, shows_progress: bool, job_id: str, sent: Sent | None = None) -> Job:
        job = cls(connection, shows_progress, cancels_on_interrupt=False)
        job._sent = sent
        job._id.set_result(job_id)
        return job

    def __repr__(self) -> str:
        if not self._id.done():
            return "<quantd.Job, being sent>"
        return "<quantd.Job, not submitted>" if self._id.exception() else f"<quantd.Job {self.id}>"

    @property
    def id(self) -> str:
        """Waits until the server has the job, and raises whatever kept it from getting there."""
        return self._id.result()

    def status(self) -> service_pb2.Job:
        """The job as the server has it now. Waits as `id` does."""
        job: service_pb2.Job = self._connection.call("GetJob", service_pb2.GetJobRequest(job_id=self.id)).job
        return job

    def done(self) -> bool:
        """Whether the job has ended, well or badly. It does not wait for that."""
        if not self._id.done():
            return False
        return bool(self._result or self._id.exception()) or self.status().state in _FINAL_STATES

    def result(self, timeout: float | None = None) -> Result:
        """Waits for the job and downloads what it made. After `timeout` seconds: TimeoutError, and the job goes on."""
        if self._result is None:
            with Progress(self._shows_progress) as progress:
                answer = self._wait(timeout, progress)
                origin = Origin(self._connection, self._shows_progress, list(answer.evaluated), self._sent)
                self._result = _fetch(origin, answer, progress)
        return self._result

    def cancel(self) -> None:
        """Stops the job, wherever it is. One that has ended stays as it is."""
        self._sending.stop()
        if self._id.exception() is None:
            cancel_job(self._connection, self.id)

    def delete(self) -> None:
        """Has the server forget a job that has ended, which frees its request id."""
        self._connection.call("DeleteJob", service_pb2.DeleteJobRequest(job_id=self.id))

    def _send_in_background(self, send: Callable[[Progress], tuple[str, Sent | None]]) -> None:
        def run() -> None:
            try:
                job_id, self._sent = send(self._sending)
                self._id.set_result(job_id)
            except BaseException as error:
                if not self._sending.is_stopped:  # Nobody may ever ask for the result.
                    logging.getLogger("quantd").error("a job was not submitted: %s", error)
                self._id.set_exception(error)

        # Python waits at exit for the job to reach a server, unless that server ends then too.
        threading.Thread(target=run, name="quantd-submit", daemon=self._connection.is_private).start()

    def _wait(self, timeout: float | None, progress: Progress) -> tasks_pb2.QuantizeModelResponse:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            if not self._id.done():
                progress.show("submit")
                if not concurrent.futures.wait([self._id], timeout).done:
                    raise TimeoutError("the job is still being sent")
            job = self._watch(self.id, deadline, progress)
        except KeyboardInterrupt:
            if self._cancels_on_interrupt:
                with logging_failure_to_cancel():
                    self.cancel()
            raise
        if job.state == service_pb2.JOB_STATE_COMPLETED:
            return job.result
        code = _STATUS_CODES.get(job.error.code, grpc.StatusCode.UNKNOWN)
        raise status_error(code, job.error.message or f"job {job.id} has no result", job.error.reason)

    def _watch(self, job_id: str, deadline: float | None, progress: Progress) -> service_pb2.Job:
        def watch(attempt: Attempt) -> service_pb2.Job:
            seconds = None if deadline is None else max(deadline - time.monotonic(), 0)
            for update in attempt.stream("WatchJob", service_pb2.WatchJobRequest(job_id=job_id), seconds):
                job: service_pb2.Job = update.job
                if job.state in _FINAL_STATES:
                    return job
                if job.state == service_pb2.JOB_STATE_QUEUED:
                    progress.show("queued")
                elif job.progress.stage:
                    progress.show_job(job.progress)
            raise CallFailed(grpc.StatusCode.UNAVAILABLE, "it stopped reporting on the job")

        try:
            return self._connection.retry(watch, progress)
        except QuantdError as error:
            if isinstance(error, UnavailableError) and not self._connection.is_private:
                error.add_note(f"The job goes on, and Client.job({job_id!r}).result() picks it up.")
            if error.code != grpc.StatusCode.DEADLINE_EXCEEDED or deadline is None:
                raise
        job = self.status()  # A timeout of 0 leaves no time to hear of a job that has ended.
        if job.state not in _FINAL_STATES:
            raise TimeoutError(f"job {job_id} has not ended yet")
        return job


@contextlib.contextmanager
def logging_failure_to_cancel() -> Iterator[None]:
    """After Ctrl-C, the KeyboardInterrupt is what the user must get."""
    try:
        yield
    except QuantdError as error:
        logging.getLogger("quantd").warning("cannot cancel the job: %s", error)


def cancel_job(connection: Connection, job_id: str) -> None:
    request = service_pb2.CancelJobRequest(job_id=job_id)
    connection.retry(lambda attempt: attempt.call("CancelJob", request, CANCEL_SECONDS))


def _fetch(origin: Origin, answer: tasks_pb2.QuantizeModelResponse, progress: Progress) -> Result:
    connection, plan_spool, spool = origin.connection, Spool(), Spool()
    saved = answer.plan
    weights = download(connection, saved.weights, plan_spool, progress).read() if saved.HasField("weights") else None
    plan = Plan(download(connection, saved.json, plan_spool, progress).read().decode(), weights)
    report = Report(answer.report)
    if not report.verdict.passed:
        raise AccuracyError(report, plan)
    if answer.HasField("folder"):
        return Result(download_folder(connection, answer.folder, spool, progress), report, plan, {}, {}, answer.job_id)
    if not answer.HasField("model"):
        raise ServerError("the server gave no model")
    return Result(
        model=download_model(connection, answer.model, spool, progress),
        report=report,
        plan=plan,
        parts={part.name: download_model(connection, part, spool, progress) for part in answer.parts},
        stages={stage.name: download_model(connection, stage, spool, progress) for stage in answer.stages},
        job_id=answer.job_id,
        _origin=origin,
    )
