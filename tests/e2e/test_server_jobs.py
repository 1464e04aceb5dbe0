"""The contract of the job RPCs, which both queues keep."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, is_running, wait_until
from service import CANCELLED, COMPLETED, FAILED, NOT_SERVING, QUEUED, RUNNING, Code, digest, model, refusal, trailers


def outcomes(node):
    names = ("succeeded", "requirement_missed", "invalid", "failed", "cancelled")
    return [node.metric(f'quantd_jobs_total{{outcome="{name}"}}') for name in names]


def test_a_job_from_submission_to_deletion(any_site):
    node = any_site.start()
    api = node.api
    first = api.submit(any_site.held, "net.onnx", request_id="first")
    api.worker_of(first)
    second = api.submit("second")
    assert [api.job(each).state for each in (first, second)] == [RUNNING, QUEUED]
    assert (node.metric("quantd_queue_depth"), node.metric("quantd_busy_workers")) == (1, 1)
    assert refusal(api.DeleteJob, job_id=first).code() == Code.FAILED_PRECONDITION

    updates = api.WatchJob(job_id=first)
    assert next(updates).job.state == RUNNING
    any_site.release.touch()
    (job,) = (update.job for update in updates)
    assert (job.state, job.attempts, job.model_name, job.request_id) == (COMPLETED, 1, "net.onnx", "first")
    assert job.verdict.passed and not job.cached
    assert (job.result.job_id, job.result.model.onnx.data) == (first, any_site.held.encode())
    assert job.create_time.ToNanoseconds() <= job.start_time.ToNanoseconds() < job.end_time.ToNanoseconds()
    assert api.CancelJob(job_id=first).job == job
    assert api.wait(second).state == COMPLETED
    assert node.metric("quantd_queue_depth") == 0

    api.DeleteJob(job_id=first)
    for call in (api.GetJob, api.CancelJob, api.DeleteJob):
        for job_id in (first, "", "../" + second, "j" * 50_000):
            assert refusal(call, job_id=job_id).code() == Code.NOT_FOUND
    assert api.quantize("other contents", request_id="first").model.onnx.data == b"other contents"
    states = [line["message"] for line in node.log() if line.get("job_id") == second]
    assert sorted(states) == ["job completed", "job queued", "job running"]


def test_each_outcome_counts_once(any_site):
    node = any_site.start()
    assert outcomes(node) == [0] * 5
    node.api.quantize("good")
    missed = node.api.quantize("miss")
    assert missed.HasField("report") and not missed.HasField("model")
    invalid = refusal(node.api.quantize, "invalid")
    assert invalid.code() == Code.INVALID_ARGUMENT
    assert invalid.details().startswith(r"node '\xff") and invalid.details().endswith("is wrong")
    assert "scripted" in refusal(node.api.quantize, "throw").details()
    hanging = node.api.submit("hang")
    for _ in range(2):
        assert node.api.CancelJob(job_id=hanging).job.state == CANCELLED
    wait_until(lambda: outcomes(node) == [1] * 5)


def test_cancelling_stops_the_work(any_site):
    request_id = uuid.uuid4().hex  # It decides the job's id, and the sites share one Temporal.
    node = any_site.start()
    api = node.api
    running = api.submit("hang", request_id=request_id)
    worker = api.worker_of(running)
    waiting = api.submit("never")
    watch = api.WatchJob(job_id=running)
    next(watch)
    watch.cancel()
    wait_until(lambda: node.metric("quantd_open_calls") == 0)
    assert api.job(running).state == RUNNING

    for job_id in (waiting, running):
        assert api.CancelJob(job_id=job_id).job.state == CANCELLED
    api.quantize("next")
    assert not is_running(worker)
    assert api.job(waiting).attempts == 0
    assert refusal(api.quantize, "hang", request_id=request_id).code() == Code.CANCELLED
    assert node.metric("quantd_worker_crashes_total") == node.metric("quantd_queue_errors_total") == 0
    if any_site.temporal:
        wait_until(lambda: any_site.temporal.statuses(running) == any_site.temporal.statuses(waiting) == ["CANCELED"])


@pytest.mark.parametrize(
    ("method", "field"), [("QuantizeModel", "model"), ("CompareModels", "candidate"), ("SplitModel", "model")]
)
def test_a_dropped_call_stops_its_work(any_site, method, field):
    node = any_site.start()
    others = {"reference": model("reference")} if method == "CompareModels" else {}
    call = node.api.start(method, **{field: model("hang")}, **others)
    wait_until(lambda: node.metric("quantd_busy_workers") == 1)
    assert len(node.api.ListJobs().jobs) == (method == "QuantizeModel")
    call.cancel()
    wait_until(lambda: node.metric("quantd_busy_workers") == 0)
    assert "done" in str(node.api.call(method, **{field: model("done")}, **others))


def test_a_request_id_names_one_job(any_site):
    node = any_site.start()
    api = node.api
    call = api.start("QuantizeModel", model=model(any_site.held), request_id="id")
    wait_until(lambda: node.metric("quantd_busy_workers") == 1)
    call.cancel()
    wait_until(lambda: node.metric("quantd_open_calls") == 0)
    any_site.release.touch()
    by_digest = {"onnx": {"digest": digest(any_site.held.encode())}}
    job_id = api.QuantizeModel(model=by_digest, request_id="id", max_inline_bytes=0).job_id
    assert [(job.id, job.attempts) for job in api.ListJobs().jobs] == [(job_id, 1)]

    conflict = refusal(api.submit, "another model", request_id="id")
    assert conflict.code() == Code.ALREADY_EXISTS and job_id in conflict.details()
    assert refusal(api.submit, "model", request_id="i" * 257).code() == Code.INVALID_ARGUMENT
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: api.submit("raced", request_id="race"), range(8)))) == 1


def test_an_equal_request_is_answered_from_the_cache(any_site):
    node = any_site.start("--max-queued-jobs", 1)
    api = node.api
    files = [(str(i), {"data": bytes([i])}) for i in range(20)]
    request = {"model": {**model("net"), "external_data": dict(files)}}
    first = api.QuantizeModel(**request)
    node.restart()
    api = node.api
    busy = api.submit("hang")
    api.worker_of(busy)
    waiting = api.submit("net", options={"min_sqnr": 1})
    assert not api.job(waiting).cached

    # Neither the busy worker nor the full queue is in its way.
    again = api.QuantizeModel(model={**model("net"), "external_data": dict(reversed(files))}, request_id="new")
    assert again.job_id != first.job_id and api.job(again.job_id).cached
    assert (again.model, again.report) == (first.model, first.report)
    assert node.metric("quantd_cache_hits_total") == 1

    for job_id in (first.job_id, again.job_id):
        api.DeleteJob(job_id=job_id)
    assert trailers(refusal(api.QuantizeModel, **request))["quantd-reason"] == "QUEUE_FULL"


def test_a_request_that_differs_in_one_part_misses_the_cache(site):
    api = site.start().api

    def batch(x=b"x", labels=b"0"):
        return {"inputs": {"x": {"content": {"data": x}}}, "labels": {"content": {"data": labels}}}

    def plan(json=b"{}", weights=b"w"):
        return {"json": {"data": json}, "weights": {"data": weights}}

    def is_cached(**changes):
        request = {"model": model("net"), "calibration": [batch()], "evaluation": [batch()], "plan": plan()}
        return api.job(api.QuantizeModel(**request | changes).job_id).cached

    near_misses = [
        {"model": {**model("net"), "external_data": {"weights": {"data": b"w"}}}},
        {"calibration": [batch(x=b"y")]},
        {"calibration": [batch(labels=b"1")]},
        {"evaluation": [batch(x=b"y")]},
        {"evaluation": [batch(labels=b"1")]},
        {"calibration": [batch(), batch()], "evaluation": []},
        {"plan": plan(json=b"{ }")},
        {"plan": plan(weights=b"v")},
        {"plan": None},
        {"dump_stages": True},
    ]
    for changes in [{}, *near_misses]:
        assert [is_cached(**changes), is_cached(**changes)] == [False, True], changes


def test_equal_jobs_in_the_queue_run_once(any_site):
    api = any_site.start().api
    jobs = [api.submit(any_site.held) for _ in range(3)]
    any_site.release.touch()
    assert sorted(api.wait(job_id).cached for job_id in jobs) == [False, True, True]


def test_lists_come_in_pages(any_site):
    api = any_site.start().api
    ids = [api.quantize(f"model {i}").job_id for i in range(5)]
    hanging = api.submit("hang")
    api.worker_of(hanging)
    first = api.ListJobs(page_size=3)
    assert [job.id for job in first.jobs] == [hanging, ids[4], ids[3]]
    assert first.jobs[0].progress.done and not first.jobs[1].HasField("result")
    api.submit("newer")
    api.DeleteJob(job_id=ids[3])
    second = api.ListJobs(page_size=3, page_token=first.next_page_token)
    assert ([job.id for job in second.jobs], second.next_page_token) == (ids[2::-1], "")
    assert [job.id for job in api.ListJobs(state=RUNNING).jobs] == [hanging]
    for fields in ({"page_token": "' OR 1 --"}, {"state": 99}):
        assert refusal(api.ListJobs, **fields).code() == Code.INVALID_ARGUMENT


def test_a_full_queue_refuses_with_a_hint_and_checks_do_not_wait(any_site):
    node = any_site.start("--max-queued-jobs", 1)
    api = node.api
    api.worker_of(api.submit("hang"))
    assert refusal(api.submit, "refuse").code() == Code.INVALID_ARGUMENT
    missing = refusal(api.QuantizeModel, model={"onnx": {"digest": digest(b"new")}})
    assert (missing.code(), trailers(missing)) == (Code.FAILED_PRECONDITION, {"quantd-reason": "BLOB_MISSING"})

    waiting = api.submit("waiting", request_id="id")
    full = refusal(api.submit, "one too many")
    assert full.code() == Code.RESOURCE_EXHAUSTED
    assert int(trailers(full)["grpc-retry-pushback-ms"]) > 0
    assert node.metric('quantd_refusals_total{reason="queue_full"}') == 1
    assert api.submit("waiting", request_id="id") == waiting
    assert api.InspectModel(model=model("inspected")).inputs[0].name == "inspected"
    api.CancelJob(job_id=waiting)
    api.submit("now there is room")


def test_a_job_that_kills_its_worker_is_tried_three_times(any_site):
    node = any_site.start("--workers", 2)
    api = node.api
    bystander = api.submit(any_site.held)
    api.worker_of(bystander)
    for script, end in (("crash", "SIGSEGV"), ("exit", "status 7")):
        job = api.wait(api.submit(script))
        assert (job.state, job.attempts, job.error.reason) == (FAILED, 3, "WORKER_CRASHED")
        assert end in job.error.message
    assert (node.metric("quantd_worker_crashes_total"), node.metric("quantd_job_retries_total")) == (6, 4)
    assert node.metric("quantd_queue_errors_total") == 0

    os.kill(api.worker_of(bystander), signal.SIGKILL)
    api.worker_of(bystander, attempt=2)
    any_site.release.touch()
    assert api.wait(bystander).state == COMPLETED


def test_jobs_outlast_a_killed_server_and_its_workers_do_not(any_site):
    node = any_site.start("--lease-timeout", "3s")
    api = node.api
    done = api.quantize("done")
    running = api.submit(any_site.held)
    api.worker_of(running)
    waiting = api.submit("waiting")
    workers = node.workers()
    assert len(workers) == 3  # Two launchers and a worker.
    node.kill()
    wait_until(lambda: not any(map(is_running, workers)))

    any_site.release.touch()
    node.start()
    assert node.api.job(done.job_id).result == done
    ended = [node.api.wait(job_id) for job_id in (running, waiting)]
    assert [(job.state, job.attempts) for job in ended] == [(COMPLETED, 2), (COMPLETED, 1)]


def test_sigterm_lets_the_running_job_end_and_keeps_the_others(any_site):
    node = any_site.start("--drain-timeout", "1h")
    api = node.api
    call = api.start("QuantizeModel", model=model(any_site.held))
    wait_until(lambda: node.metric("quantd_busy_workers") == 1)
    waiting = api.submit("waiting")
    watch = api.WatchJob(job_id=waiting)
    next(watch)
    for pid in (node.process.pid, *node.workers()):  # As systemd does it.
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: api.health() == NOT_SERVING)
    assert refusal(api.submit, "late").code() == Code.UNAVAILABLE

    any_site.release.touch()
    assert call.result().model.onnx.data == any_site.held.encode()
    assert refusal(list, watch).code() == Code.UNAVAILABLE
    assert node.process.wait(PATIENCE) == 0
    node.start()
    assert node.api.wait(waiting).attempts == node.api.job(call.result().job_id).attempts == 1


def test_a_job_that_outlasts_the_drain_goes_back_to_the_queue(any_site):
    node = any_site.start("--drain-timeout", "0", "--lease-timeout", "5s")
    job_id = node.api.submit(any_site.held)
    for attempt in range(1, 5):  # More often than a crash may happen.
        worker = node.api.worker_of(job_id, attempt)
        node.stop()
        assert not is_running(worker)
        node.start()
    any_site.release.touch()
    assert node.api.wait(job_id).state == COMPLETED


def test_stopping_the_server_does_not_cancel_a_call_without_an_id(any_site):
    node = any_site.start("--drain-timeout", "0", "--lease-timeout", "5s")
    call = node.api.start("QuantizeModel", model=model(any_site.held))
    wait_until(lambda: node.metric("quantd_busy_workers") == 1)
    node.stop()
    assert call.code() == Code.UNAVAILABLE
    any_site.release.touch()
    node.start()
    (job,) = node.api.ListJobs().jobs
    assert node.api.wait(job.id).state == COMPLETED


def test_the_grace_outlasts_a_shorter_retention(site):
    node = site.start("--retention", "1s", "--gc-interval", "1s")
    job = node.api.job(node.api.quantize("net").job_id)
    wait_until(lambda: node.metric("quantd_gc_last_success_timestamp_seconds") > job.end_time.seconds + 3)
    assert node.api.job(job.id).state == COMPLETED


def test_old_things_go_but_not_from_under_a_job(folder_site):
    node = folder_site.start("--drain-timeout", "0", "--lease-timeout", "5s")
    sample = {"inputs": {"x": {"content": {"data": b"+sample"}}}}
    ended = node.api.quantize("ended", calibration=[sample]).job_id
    node.api.worker_of(node.api.submit(folder_site.held))
    waiting = node.api.submit(f"{folder_site.held}-too", calibration=[sample])
    node.api.upload(b"unused")
    node.api.upload(b"abandoned", end=3)

    # Only while nothing else happens, since a busy machine may need longer than this grace.
    node.stop()
    node.start("--retention", "1s", "--gc-grace", "1s", "--gc-interval", "1s")
    wait_until(lambda: not any(map(node.stored, [b"unused", b"ended", b"ended+sample"])))
    wait_until(lambda: node.api.missing(b"abandoned") == 0 and node.metric("quantd_gc_removed_bytes_total") > 0)
    assert refusal(node.api.job, ended).code() == Code.NOT_FOUND
    assert node.stored(folder_site.held.encode())
    assert not any(node.data.glob(f"jobs/*/{ended}"))

    node.stop()
    folder_site.release.touch()
    folder_site.release.with_name("release-too").touch()
    node.start()
    assert node.api.wait(waiting).result.model.onnx.data == f"{folder_site.held}-too+sample".encode()
