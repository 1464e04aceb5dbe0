"""Blobs, the data folder, and what happens when the disk fills."""

import os
import resource
import shutil
import time
from pathlib import Path

import pytest
from harness import wait_until
from service import COMPLETED, Code, digest, model, refusal, trailers, with_file_size_limit, with_own_mounts


def test_an_upload_resumes_after_a_restart_and_then_serves_as_a_model(site):
    node = site.start()
    assert node.api.upload(b"hello", end=3) == 3
    node.restart()
    api = node.api
    assert api.missing(b"hello") == 3
    assert refusal(api.download, digest(b"hello")).code() == Code.NOT_FOUND
    assert refusal(api.upload, b"hello", start=4).code() == Code.OUT_OF_RANGE
    assert api.upload(b"hello", start=3) == 5
    assert api.missing(b"hello") is None
    assert api.upload(b"hello", end=1) == 5
    assert api.download(digest(b"hello"), offset=2) == b"llo"
    assert api.QuantizeModel(model={"onnx": {"digest": digest(b"hello")}}).model.onnx.data == b"hello"


def test_malformed_uploads_are_refused(site):
    api = site.start().api
    start = {"digest": digest(b"hello"), "data": b"he"}
    for messages, cause in [
        ([], "must start"),
        ([{"digest": {}, "data": b"hello"}], "sha256"),
        ([{"digest": digest(b"hello"), "data": b"jello"}], "discarded"),
        ([start, {"data": b"llo"}], "at offset 2, got 0"),
        ([start, {"digest": digest(b"other"), "offset": 2}], "changed its digest"),
    ]:
        error = api.start_upload(messages).exception()
        assert error.code() == Code.INVALID_ARGUMENT and cause in error.details()
    assert refusal(api.FindMissingBlobs, digests=[{}]).code() == Code.INVALID_ARGUMENT
    assert refusal(api.download, {}).code() == Code.INVALID_ARGUMENT


def test_a_large_model_goes_in_inline_and_comes_back_by_digest(site):
    api = site.start().api
    large = b"m" * (20 << 20)
    onnx = api.quantize(large).model.onnx
    assert onnx.data == b""
    assert api.download(onnx.digest) == large


def test_data_is_inlined_as_far_as_it_fits_and_the_model_comes_first(site):
    api = site.start().api
    request = {"plan": {"json": {"data": b"p" * 1000}}, "dump_stages": True, "request_id": "id"}

    def inlined(answer):
        return [len(blob.data) for blob in (answer.model.onnx, answer.plan.json, answer.stages[0].onnx)]

    bare = api.quantize("m" * 1000, max_inline_bytes=0, **request)
    assert inlined(bare) == inlined(api.job(bare.job_id).result) == [0, 0, 0]
    assert api.download(bare.plan.json.digest) == b"p" * 1000
    assert bare.stages[0].name == "1-import" and not bare.plan.HasField("weights")
    for count in (1, 2, 3):
        answer = api.quantize("m" * 1000, max_inline_bytes=bare.ByteSize() + count * 1100, **request)
        assert inlined(answer) == [1000] * count + [0] * (3 - count)

    assert not api.quantize("no plan").HasField("plan")
    assert api.quantize("miss", plan={"weights": {"data": b"w"}}).plan.weights.data == b"w"
    assert "plan.json" in refusal(api.quantize, "m", plan={"json": {"digest": digest(b"absent")}}).details()
    pieces = [api.SplitModel(model=model("whole"), max_inline_bytes=limit).pieces[0] for limit in (0, 1000)]
    assert [piece.onnx.data for piece in pieces] == [b"", b"whole"]


def test_what_workers_and_requests_carry_arrives_whole(site):
    api = site.start().api
    name = "n" * (2 << 20)  # More than a socket's buffer.
    report = api.quantize("model", options={"exclude": {"values": [name]}}).report
    assert report.options.exclude.values == [name]
    assert report.layers[0].name == r"conv\xff"
    newer = type(report.options).FromString(b"\xb8\x3e\x01")  # Field 999, which the engine must see to refuse.
    assert api.quantize("model", options=newer).report.options.SerializeToString() == b"\xb8\x3e\x01"


def test_over_the_budget_the_longest_unused_go_first_and_results_last(site):
    node = site.start("--gc-interval", "1h")
    api = node.api
    results = [name * 100_000 for name in (b"1", b"2")]
    jobs = [api.quantize(result).job_id for result in results]
    old, used, new = (name * 100_000 for name in (b"o", b"u", b"n"))
    for age, blob in ((3000, used), (2000, old), (1000, new)):
        api.upload(blob)
        (path,) = node.data.glob(f"blobs/*/*/{digest(blob)['sha256']}")
        os.utime(path, (time.time() - age,) * 2)
    assert api.missing(used) is None

    def kept(budget, grace):
        node.restart("--disk-budget", budget, "--gc-grace", grace, "--gc-interval", "1s")
        node.await_collection()
        return [node.stored(blob) for blob in (old, new, used, *results)]

    assert kept("450kB", "10m") == [False, True, True, True, True]
    assert kept("1kB", "10m") == [False, False, True, True, True]
    assert kept("150kB", "1s") == [False, False, False, False, True]
    assert [job.id for job in node.api.ListJobs().jobs] == jobs[1:]
    assert 100_000 < node.metric("quantd_store_bytes") < 150_000


def assert_disk_full(call, *arguments, **keywords):
    error = refusal(call, *arguments, **keywords)
    assert (error.code(), trailers(error)) == (Code.RESOURCE_EXHAUSTED, {"quantd-reason": "DISK_FULL"})


def test_a_full_disk_fails_requests_and_harms_nothing(site):
    """The server gets a small disk of its own, in a mount namespace."""
    data = site.folder / "data"
    data.mkdir()
    node = site.start(wrapper=with_own_mounts('mount -t tmpfs -o size=4m none "$1"', data))
    api = node.api
    before = api.quantize("before")

    assert_disk_full(api.upload, b"u" * (5 << 20), end=10)
    sample = {"inputs": {"x": {"content": {"data": b"s" * (1 << 20)}}}}
    assert_disk_full(api.quantize, "the result is too large", calibration=[sample] * 4)

    running = api.submit(site.held)
    api.worker_of(running)
    filler = Path(f"/proc/{node.process.pid}/root{data}/filler")
    with pytest.raises(OSError, match="No space"), Path("/dev/zero").open("rb") as zeros, filler.open("wb") as file:
        shutil.copyfileobj(zeros, file, 4096)
    assert_disk_full(api.submit, "during")
    assert_disk_full(api.submit, "before")  # From the cache, so only the database is written.
    site.release.touch()
    wait_until(lambda: node.metric("quantd_queue_errors_total") > 1)
    assert api.job(before.job_id).result == before

    filler.unlink()
    assert api.wait(running).state == COMPLETED
    assert api.quantize("after").model.onnx.data == b"after"


def test_a_limit_on_file_sizes_fails_requests_as_a_full_disk_does(site):
    node = site.start(wrapper=with_file_size_limit(1 << 20))
    api = node.api
    assert api.upload(b"u" * (1 << 20)) == 1 << 20
    assert_disk_full(api.upload, b"u" * ((1 << 20) + 1))
    sample = {"inputs": {"x": {"content": {"data": b"s" * (1 << 19)}}}}
    assert_disk_full(api.quantize, "the worker's result is too large", calibration=[sample] * 2)
    assert api.quantize("after").model.onnx.data == b"after"
    assert node.metric("quantd_worker_crashes_total") == 0

    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (1000, 1 << 20))
    assert_disk_full(api.submit, "after")  # From the cache, so only the database is written.
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    assert api.quantize("later").model.onnx.data == b"later"


def test_a_folder_of_someone_elses_is_refused(site):
    notes = site.folder / "data" / "cache" / "notes.txt"
    notes.parent.mkdir(parents=True)
    notes.touch()
    assert "is not quantd's: it holds cache" in site.fail_to_start(expect=1)
    assert list((site.folder / "data").rglob("*")) == [notes.parent, notes]


def test_collection_removes_only_names_that_quantd_makes(folder_site):
    node = folder_site.start("--gc-interval", "1s", "--lease-timeout", "3s")
    sha256, name = "ab" * 32, "c" * 32
    ours = [f"blobs/me/ab/{sha256}", f"uploads/me/{sha256}-5", f"cache/me/{sha256}", f"drafts/{name}"]
    ours += [f"drafts/{'d' * 32}/record"] + [f"queued/me/{name}"] * bool(folder_site.temporal)
    theirs = ["blobs/me/ab/c.bin", f"blobs/me/cd/{sha256}", f"blobs/Me/ab/{sha256}", f"blobs/me/ab/{sha256}.old"]
    theirs += [f"uploads/me/{sha256}", f"uploads/me/{sha256}-5.zip", "cache/run/a.pt", f"cache/my files/{sha256}"]
    theirs += ["drafts/paper.tex", "drafts/book/record", f"drafts/{'e' * 32}/paper.tex", "queued/me/a", "queued/Me/a"]
    theirs += ["jobs/me/thesis/record"] * bool(folder_site.temporal)
    node.kill()
    for path in (node.data / each for each in ours + theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        for old in (path, path.parent):
            os.utime(old, (1e9, 1e9))
    node.start()
    wait_until(lambda: not any((node.data / each).exists() for each in ours))
    node.await_collection()
    assert [each for each in theirs if not (node.data / each).exists()] == []
    assert node.metric("quantd_queue_depth") == node.metric("quantd_damaged_records_total") == 0


def test_a_data_folder_serves_one_kind_of_server(site):
    node = site.start()
    assert "in use by another quantd" in site.fail_to_start(expect=1)
    node.kill()
    assert "belongs to a server without --temporal" in site.fail_to_start("--temporal", node.address, expect=1)
    (node.data / "jobs.sqlite-wal").unlink()
    (node.data / "jobs.sqlite").write_text("not a database" * 1000)
    assert "job database" in site.fail_to_start(expect=1)
    (node.data / "format-version").write_text("99\n")
    assert "format 99" in site.fail_to_start(expect=1)


def test_another_type_of_cpu_misses_the_cache(site):
    node = site.start()
    node.api.quantize("model")
    node.environment["ONEDNN_MAX_CPU_ISA"] = "SSE41"
    node.restart()
    assert [node.api.job(node.api.quantize("model").job_id).cached for _ in range(2)] == [False, True]
    node.restart("--no-cache")
    assert not node.api.job(node.api.quantize("model").job_id).cached
