"""What the server has stored goes bad: no wrong result is given, and sending the request again mends it."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BIN, classifier, normal, wait_until
from service import COMPLETED, FAILED, QUEUED, Code, blob_path, damage, digest, model, refusal, trailers

BLOBS, RECORDS = "quantd_damaged_blobs_total", "quantd_damaged_records_total"
MISSING, DAMAGED = (Code.FAILED_PRECONDITION, "BLOB_MISSING"), (Code.DATA_LOSS, "DATA_DAMAGED")


def cause(call, *arguments, **keywords):
    error = refusal(call, *arguments, **keywords)
    return error.code(), trailers(error).get("quantd-reason")


def samples(*contents):
    return [{"inputs": {"x": {"content": content}}} for content in contents]


def test_one_submission_drops_all_its_damaged_inputs(site):
    node = site.start()
    api = node.api
    blobs = [b"net", b"+sound", b"+bad"]
    net, *data = ({"digest": digest(blob)} for blob in blobs)
    for blob in blobs:
        api.upload(blob)
    damage(node.data, b"net")
    damage(node.data, b"+bad")
    request = {"model": {"onnx": net}, "calibration": samples(*data)}
    assert cause(api.QuantizeModel, **request) == MISSING
    assert ([api.missing(blob) for blob in blobs], node.metric(BLOBS)) == ([0, None, 0], 2)
    assert sum("damaged blob" in line["message"] for line in node.log()) == 2
    api.upload(b"net")
    api.upload(b"+bad")
    assert api.QuantizeModel(**request).model.onnx.data == b"net+sound+bad"

    damage(node.data, b"net")
    assert cause(api.InspectModel, model={"onnx": net}) == MISSING
    api.upload(b"net")
    damage(node.data, b"net")
    assert api.InspectModel(model=model("net")).inputs[0].name == "net"  # Inline data replaces the stored copy.


def test_inputs_that_go_bad_in_the_queue_or_under_a_job_fail_it_until_it_is_sent_again(folder_site):
    node = folder_site.start()
    api = node.api
    requests = [
        {"script": folder_site.held, "calibration": samples({"data": b"+running"}), "request_id": "running"},
        {"script": "waiting", "request_id": "waiting"},
    ]
    jobs = [api.submit(**requests[0])]
    api.worker_of(jobs[0])
    jobs.append(api.submit(**requests[1]))
    damage(node.data, b"+running")
    damage(node.data, b"waiting")
    folder_site.release.touch()
    assert [(job.state, job.error.reason) for job in map(api.wait, jobs)] == [(FAILED, "BLOB_MISSING")] * 2

    assert refusal(api.submit, "other", request_id="waiting").code() == Code.ALREADY_EXISTS
    assert [api.submit(**request) for request in requests] == jobs
    results = [api.wait(job_id).result.model.onnx.data for job_id in jobs]
    assert results == [f"{folder_site.held}+running".encode(), b"waiting"]


def test_a_damaged_request_fails_its_job_and_not_the_collection(site):
    node = site.start("--gc-interval", "1h")
    node.api.worker_of(node.api.submit(site.held))
    job_id = node.api.submit("waiting", "a name to find the request by")
    (stored,) = (path for path in node.data.glob("blobs/*/*/*") if b"a name to find" in path.read_bytes())
    damage(node.data, stored.read_bytes())
    (node.data / "last-collection").unlink()
    node.restart()
    wait_until((node.data / "last-collection").exists)
    site.release.touch()
    assert node.api.wait(job_id).error.reason == "DATA_DAMAGED"


@pytest.mark.parametrize("flags", [[], ["--no-cache"]])
def test_a_damaged_result_is_never_given_and_is_made_again(site, flags):
    node = site.start(*flags)
    api = node.api
    request = {"script": "net", "calibration": samples({"data": b"+x"})}
    first = api.quantize(**request, request_id="id")

    damage(node.data, b"net+x")
    again = api.quantize(**request)
    assert again.model.onnx.data == b"net+x" and not api.job(again.job_id).cached
    damage(node.data, b"net+x")
    assert cause(api.download, digest(b"net+x"), offset=4) == DAMAGED
    assert cause(api.job, first.job_id) == DAMAGED
    assert api.quantize(**request, request_id="id").model.onnx.data == b"net+x"
    damage(node.data, b"net+x")
    assert cause(api.job, first.job_id) == DAMAGED

    api.quantize(**request, request_id="id")
    for outcome in [path for path in node.data.glob("blobs/*/*/*") if b"conv" in path.read_bytes()]:
        outcome.write_bytes(b"")
    assert cause(api.job, first.job_id) == DAMAGED
    assert api.quantize(**request, request_id="id").model.onnx.data == b"net+x"
    assert node.metric(BLOBS) == 4


def test_a_damaged_cache_entry_is_one_miss(site):
    node = site.start()
    other = node.api.quantize("other").job_id
    shutil.rmtree(node.data / "cache")
    node.api.quantize("net")
    (entry,) = node.data.glob("cache/*/*")
    for text in ("", "?" * 100, other):
        entry.write_text(text)
        answers = [node.api.quantize("net") for _ in range(2)]
        assert [node.api.job(answer.job_id).cached for answer in answers] == [False, True]
        assert answers[0].model.onnx.data == b"net"


def overwrite_record(node, job_id, content):
    if (node.data / "jobs").exists():
        (node.data / "jobs" / "default" / job_id / "record").write_bytes(content)
        return
    with contextlib.closing(sqlite3.connect(node.data / "jobs.sqlite")) as database, database:
        database.execute("UPDATE jobs SET record = ? WHERE id = ?", (content, job_id))


def test_an_unreadable_record_is_a_failed_job_among_the_others(folder_site):
    node = folder_site.start("--drain-timeout", "0", "--lease-timeout", "3s", "--gc-interval", "1s")
    api = node.api
    whole, ended, named = (api.quantize(name, request_id=name).job_id for name in ("whole", "ended", "named"))
    running = api.submit(folder_site.held)
    api.worker_of(running)
    waiting = api.submit("waiting")
    node.stop()
    broken = {ended: b"\xff" * 4, named: b"", waiting: b"\x0a\x07default"}
    for job_id, content in broken.items():
        overwrite_record(node, job_id, content)
    folder_site.release.touch()
    node.start()
    api = node.api

    assert api.wait(running).state == COMPLETED
    listed = {job.id: (job.state, job.error.reason) for job in api.ListJobs().jobs}
    assert listed == dict.fromkeys([whole, running], (COMPLETED, "")) | dict.fromkeys(broken, (FAILED, "DATA_DAMAGED"))
    assert {job.id for job in api.ListJobs(state=FAILED).jobs} == set(broken)
    assert not api.ListJobs(state=QUEUED).jobs
    assert api.CancelJob(job_id=ended).job == api.wait(ended)
    assert node.metric(RECORDS) == 3

    api.DeleteJob(job_id=ended)
    assert refusal(api.job, ended).code() == Code.NOT_FOUND
    assert api.quantize("named", request_id="named").model.onnx.data == b"named"
    wait_until(lambda: node.metric("quantd_queue_depth") == 0)
    node.stop()
    node.start("--retention", "1s", "--gc-grace", "1s")
    wait_until(lambda: not node.api.ListJobs().jobs)


@pytest.mark.parametrize("folder_site", ["temporal"], indirect=True)
def test_a_record_file_that_goes_bad_under_its_job_ends_the_wait(folder_site):
    node = folder_site.start()
    job_id = node.api.submit("hang")
    node.api.worker_of(job_id)
    updates = node.api.WatchJob(job_id=job_id)
    next(updates)
    overwrite_record(node, job_id, b"\xff")
    assert list(updates)[-1].job.error.reason == "DATA_DAMAGED"
    wait_until(lambda: node.metric("quantd_busy_workers") == 0)

    record = node.data / "jobs" / "default" / job_id / "record"
    record.unlink()
    record.mkdir()  # Not even root can read that.
    assert [job.state for job in node.api.ListJobs().jobs] == [FAILED]
    node.api.DeleteJob(job_id=job_id)
    assert not node.api.ListJobs().jobs


@pytest.fixture
def node(site, quantctl):
    """A real quantd, which has quantized model.onnx once."""
    node = site.start(program=BIN / "quantd")
    quantctl.server = node.address
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(16, 3, 8, 8))
    quantctl.run("x.npy", output="first.onnx")
    return node


def test_quantctl_mends_damaged_inputs_results_and_uploads(node, quantctl):
    source, result = Path("model.onnx").read_bytes(), Path("first.onnx").read_bytes()
    for content in (source, result):
        damage(node.data, content)
    quantctl.run("x.npy")
    assert (Path("int8.onnx").read_bytes(), node.metric(BLOBS)) == (result, 2)

    blob_path(node.data, digest(source)["sha256"]).unlink()
    node.api.start_upload([{"digest": digest(source), "data": b"not its start"}]).result()
    assert "kept only part" in quantctl.run("x.npy", output="again.onnx").stderr
    assert Path("again.onnx").read_bytes() == result


@pytest.mark.parametrize("flags", [[], ["--request-id", "mine"]])
def test_quantctl_submits_again_if_an_input_goes_bad_in_the_queue(site, quantctl, flags):
    node = site.start()
    quantctl.server = node.address
    onnx.save(classifier(), "model.onnx")
    node.api.worker_of(node.api.submit(site.held))
    process = quantctl.start("random", *flags)
    wait_until(lambda: node.metric("quantd_queue_depth") == 1)
    damage(node.data, Path("model.onnx").read_bytes())
    site.release.touch()
    assert "trying again: blob" in quantctl.finish(process).stderr
    assert Path("int8.onnx").read_bytes() == Path("model.onnx").read_bytes()
