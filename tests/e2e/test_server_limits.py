"""Limits on memory, time and calls, and that nobody starves anybody else."""

import os
import signal
import threading

import numpy as np
import pytest
from harness import BIN, children, classifier, is_running, make_model, normal, unsanitized, wait_until
from service import COMPLETED, FAILED, QUEUED, Code, digest, model, refusal, trailers


def test_jobs_start_as_their_estimates_fit_the_budget(site):
    node = site.start("--workers", 3, "--memory-budget", "1000MiB")
    api = node.api
    refused = refusal(api.submit, "huge", "1001")
    assert (refused.code(), trailers(refused)) == (Code.RESOURCE_EXHAUSTED, {"quantd-reason": "MEMORY_LIMIT"})
    assert "1001 MiB" in refused.details()

    first = api.submit(site.held, "600")
    api.worker_of(first)
    assert api.job(first).estimated_memory_bytes == node.metric("quantd_memory_reserved_bytes") == 600 << 20
    api.quantize("fits beside it", "400")
    large = api.submit("does not", "401")
    wait_until(lambda: node.metric("quantd_queue_depth") == 0)
    assert api.job(large).state == QUEUED
    site.release.touch()
    assert api.wait(large).start_time.ToNanoseconds() >= api.job(first).end_time.ToNanoseconds()


@unsanitized
def test_a_worker_is_stopped_at_its_memory_limit(site):
    api = site.start("--worker-memory-limit", "200MiB").api
    for script in ("hog", "bad_alloc"):
        job = api.wait(api.submit(script))
        assert (job.state, job.attempts, job.error.reason) == (FAILED, 1, "MEMORY_LIMIT")
    api.quantize("modest")


def test_a_worker_is_stopped_at_its_time_limit(site):
    node = site.start("--job-timeout", "1s")
    call = node.api.start("QuantizeModel", model=model("hang"))
    wait_until(lambda: node.api.ListJobs().jobs)
    worker = node.api.worker_of(node.api.ListJobs().jobs[0].id)
    error = call.exception()
    assert (error.code(), trailers(error)) == (Code.DEADLINE_EXCEEDED, {"quantd-reason": "TIME_LIMIT"})
    assert not is_running(worker)


def test_a_deadline_cancels_its_job(site):
    api = site.start().api
    api.quantize("starts the light worker")
    assert refusal(api.quantize, "hang", timeout=2).code() == Code.DEADLINE_EXCEEDED
    api.quantize("next")


def test_each_job_has_a_new_worker_and_a_launcher_that_dies_or_freezes_costs_none(site):
    node = site.start()
    api = node.api
    (launcher,) = node.workers()
    workers = {api.quantize(name).report.sizes.float_bytes for name in ("first", "second")}
    assert len(workers - {launcher}) == 2 and not any(map(is_running, workers))
    assert len(children(node.process.pid)) == 2  # No zombie is left.

    os.kill(launcher, signal.SIGSTOP)
    job = api.wait(api.submit("third"))
    assert (job.state, job.attempts) == (COMPLETED, 1)
    for pid in node.workers():
        os.kill(pid, signal.SIGKILL)
    job = api.wait(api.submit("fourth"))
    assert (job.state, job.attempts) == (COMPLETED, 1)


def test_the_light_worker_survives_what_it_inspects(site):
    node = site.start()
    call = node.api.start("InspectModel", model=model("hang"))
    wait_until(lambda: len(node.workers()) == 3)
    call.cancel()
    assert "SIGSEGV" in refusal(node.api.InspectModel, model=model("crash")).details()
    assert node.api.InspectModel(model=model("fine")).inputs[0].name == "fine"


def test_a_slow_inspection_holds_up_no_submission(site):
    node = site.start()
    call = node.api.start("InspectModel", model=model("hang"))
    wait_until(lambda: len(node.workers()) == 3)
    job = node.api.wait(node.api.submit("fine"))
    assert (job.state, call.done()) == (COMPLETED, False)
    assert len(node.workers()) == 4  # It was checked, and not let in after a wait.
    call.cancel()


def test_one_tenants_backlog_neither_refuses_nor_delays_another(site):
    _, ada, bob = site.start_with_tenants("--max-queued-jobs", 4)
    ada.worker_of(ada.submit(site.held))
    jobs = [(ada, ada.submit(f"ada {i}")) for i in range(4)]
    assert refusal(ada.submit, "one too many").code() == Code.RESOURCE_EXHAUSTED
    jobs += [(bob, bob.submit(f"bob {i}")) for i in range(2)]
    site.release.touch()
    ended = sorted((api.wait(job_id) for api, job_id in jobs), key=lambda job: job.start_time.ToNanoseconds())
    order = [job.result.model.onnx.data.decode() for job in ended]
    assert order == ["bob 0", "ada 0", "bob 1", "ada 1", "ada 2", "ada 3"]


@pytest.fixture
def stalled():
    """Gives the messages of an upload that stops halfway."""
    over = threading.Event()

    def messages(data):
        yield {"digest": digest(data), "data": data[:2]}
        over.wait()

    yield messages
    over.set()


def test_stalled_calls_use_up_only_their_own_tenants_share(site, stalled):
    node, ada, bob = site.start_with_tenants("--max-calls", 3)
    upload = ada.start_upload(stalled(b"hello"))
    wait_until(lambda: ada.missing(b"hello") == 2)
    assert ada.upload(b"hello") == 5
    job_id = ada.submit("hang")
    watchers = [ada.WatchJob(job_id=job_id) for _ in range(2)]
    assert [next(watcher).job.id for watcher in watchers] == [job_id] * 2

    hints = trailers(refusal(ada.ListJobs))
    assert hints["quantd-reason"] == "TOO_MANY_CALLS" and "grpc-retry-pushback-ms" in hints
    assert bob.upload(b"mine") == 4
    upload.cancel()
    wait_until(lambda: node.metric("quantd_open_calls") == 2)
    ada.ListJobs()


def test_stalled_streams_are_ended_and_can_resume(site, stalled):
    node = site.start()
    large = node.api.quantize(b"m" * (40 << 20)).model.onnx.digest  # More than the connection buffers.
    node.restart("--stall-timeout", "2s")
    api = node.api
    download = api.DownloadBlob(digest=large)
    next(download)
    assert api.start_upload(stalled(b"hello")).code() == Code.CANCELLED
    assert api.missing(b"hello") == 2
    wait_until(lambda: node.metric("quantd_open_calls") == 0)
    assert refusal(list, download).code() == Code.CANCELLED


def batch(array):
    return {"inputs": {"x": {"type": 1, "shape": array.shape, "content": {"data": array.tobytes()}}}}


def test_real_faults_are_refused_at_submission(site):
    api = site.start("--memory-budget", "1GiB", "--threads-per-worker", 1, program=BIN / "quantd").api
    good, samples = classifier().SerializeToString(), [batch(normal(8, 3, 8, 8))]
    for onnx, fields, cause in [
        (b"not a model", {"calibration": samples}, "net.onnx"),
        (good, {"calibration": samples, "options": {"target": 99}}, "target"),
        (good, {"calibration": [*samples, batch(normal(8, 3, 9, 9))]}, "batch 1: input 'x' should be"),
        (good, {"calibration": samples, "evaluation": [{"name": "empty.npz"}]}, "empty.npz: input 'x' is missing"),
    ]:
        error = refusal(api.submit, onnx, "net.onnx", **fields)
        assert error.code() == Code.INVALID_ARGUMENT and cause in error.details()

    def expanding(side):
        body = "a = Expand(x, shape)  y = ReduceMean(a)"
        return make_model("(float[1,1] x) => (float[1,1] y)", body, shape=np.int64([side, side])).SerializeToString()

    one = {"calibration": [batch(normal(1, 1))]}
    assert trailers(refusal(api.submit, expanding(20_000), **one)) == {"quantd-reason": "MEMORY_LIMIT"}
    assert not api.ListJobs().jobs
    assert api.wait(api.submit(expanding(20), **one)).state == COMPLETED
