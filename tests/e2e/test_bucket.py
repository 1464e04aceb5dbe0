"""--store on a real S3 server. The tests of any_site run on it too."""

import collections
import itertools
import json
import os
import re
import signal
import ssl
import subprocess
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import BIN, PATIENCE, REPOSITORY, make_certificate, wait_until
from object_store import BUCKET, Proxy
from released import RELEASED
from service import COMPLETED, FAILED, SCRIPTED, Code, Site, damage, digest, refusal

MIB = 1 << 20
QUIET = ["--gc-interval", "1h"]


@pytest.fixture
def site(tmp_path, object_store):
    with Site(tmp_path, store=object_store) as site:
        yield site


@pytest.fixture
def cluster(tmp_path, temporal, object_store):
    with Site(tmp_path, temporal, object_store) as site:
        yield site


@pytest.fixture
def proxy(object_store):
    with Proxy(object_store) as proxy:
        yield proxy


def content(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


def upload(api, data, start=0, end=None):
    end = len(data) if end is None else end
    chunks = (
        {"digest": digest(data) if at == start else None, "offset": at, "data": data[at : min(at + MIB, end)]}
        for at in range(start, end, MIB)
    )
    return api.start_upload(chunks).result().committed_bytes


def await_first_collection(site):
    wait_until(lambda: "last-collection" in site.keys("last"))


def count(proxy, method, folder):
    return sum(each == method and f"/{folder}/" in path and "?" not in path for each, path in proxy.requests)


def test_a_folder_and_a_bucket_keep_one_contract(object_store):
    environment = {**os.environ, **object_store.variables, "QUANTD_TEST_BUCKET": BUCKET}
    program = SCRIPTED.with_name("store_contract_test")
    result = subprocess.run([program], env=environment, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert result.returncode == 0, result.stdout + result.stderr
    passed = re.findall(r"OK \] \S+/(folder|bucket) ", result.stdout)
    assert passed.count("folder") == passed.count("bucket") > 0


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_a_condition_is_refused(site, proxy, header):
    proxy.meddle = lambda request: request.headers.__delitem__(header)
    complaint = site.fail_to_start("--store", site.url, expect=1, environment=proxy.variables)
    assert "does not honour conditional writes" in complaint
    assert site.keys() == ["format-version"]


def test_a_wrong_address_secret_prefix_or_folder_is_named(site, object_store):
    def complaint(url, expect=1, **variables):
        return site.fail_to_start("--store", url, expect=expect, environment=object_store.variables | variables)

    for url in ("/mnt/shared", "s3://", "s3://bucket/a//b", "s3://bucket/../b"):
        assert "expected s3://BUCKET/PREFIX" in complaint(url, expect=2)
    assert "NoSuchBucket" in complaint("s3://absent/quantd")
    refused = complaint(site.url, AWS_SECRET_ACCESS_KEY="a-wrong-secret")
    assert "SignatureDoesNotMatch" in refused and "a-wrong-secret" not in refused

    object_store.request("PUT", f"{site.prefix}/thesis.tex", b"mine")
    assert "is not quantd's: it holds thesis.tex" in complaint(site.url)
    object_store.request("PUT", f"{site.prefix}/format-version", b"2\n")
    assert "has format 2" in complaint(site.url)
    (site.folder / "data" / "jobs.sqlite").touch()
    assert "holds jobs" in complaint(site.url)


def test_the_store_may_speak_tls(site, object_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_certificate("localhost")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("localhost.crt", "localhost.key")
    with Proxy(object_store, tls) as proxy:
        untrusted = proxy.variables | {"AWS_MAX_ATTEMPTS": "1"}
        assert "certificate" in site.fail_to_start("--store", site.url, expect=1, environment=untrusted)
        node = site.start(environment=proxy.variables | {"AWS_CA_BUNDLE": "localhost.crt"})
        assert node.api.quantize("model").model.onnx.data == b"model"


def test_an_upload_resumes_through_any_api_server(cluster):
    first, second = (cluster.start("--role", "api") for _ in range(2))
    data = content(30 * MIB)
    assert upload(first.api, data, end=9 * MIB + 5) == second.api.missing(data) == 9 * MIB + 5

    def until_killed():
        for at in range(9 * MIB + 5, 20 * MIB, MIB):
            yield {"digest": digest(data), "offset": at, "data": data[at : at + MIB]}
        wait_until(lambda: first.api.missing(data) == 16 * MIB)
        second.kill()

    assert second.api.start_upload(until_killed()).exception()
    assert upload(first.api, data, start=first.api.missing(data)) == len(data)
    assert cluster.start("--role", "api").api.download(digest(data)) == data


def test_a_second_job_on_a_model_downloads_none_of_it(cluster, proxy):
    api = cluster.start("--role", "api").api
    worker = cluster.start("--role", "worker", *QUIET, environment=proxy.variables)
    weights = content(20 * MIB)
    upload(api, weights)
    pieces = f"{digest(weights)['sha256']}-{len(weights)}"

    def downloads_for(script):
        proxy.requests.clear()
        api.QuantizeModel(model={"onnx": {"data": script}, "external_data": {"w": {"digest": digest(weights)}}})
        return count(proxy, "GET", pieces)

    assert [downloads_for(b"first"), downloads_for(b"second")] == [3, 0]
    damage(worker.data, weights)
    assert downloads_for(b"third") == 3


def test_the_cache_stays_within_its_size(site):
    node = site.start("--cache-size", "4MiB")
    models = [content(MIB, seed) for seed in range(10)]
    jobs = [node.api.quantize(model).job_id for model in models]
    assert sum(file.stat().st_size for file in node.data.glob("blobs/*/*/*")) <= 4 * MIB
    assert [node.api.job(job).result.model.onnx.data for job in jobs] == models

    large = content(6 * MIB)  # What a job needs stays, even past the limit.
    assert node.api.download(node.api.quantize(large).model.onnx.digest) == large
    wait_until(lambda: not node.stored(large))


def test_a_page_of_jobs_reads_one_page_of_records(site, proxy):
    node = site.start(*QUIET)
    failed = node.api.wait(node.api.submit("throw")).id
    jobs = [node.api.submit(f"job {number}") for number in range(40)]
    node.api.wait(jobs[-1])
    node.stop()
    site.store.request("DELETE", f"{site.prefix}/last-collection")
    api = site.start(*QUIET, environment=proxy.variables).api
    await_first_collection(site)
    proxy.requests.clear()
    first = api.ListJobs(page_size=5)
    second = api.ListJobs(page_size=5, page_token=first.next_page_token)
    assert [job.id for job in [*first.jobs, *second.jobs]] == jobs[:-11:-1]
    assert count(proxy, "GET", "jobs") == 12  # One more than a page shows whether there is another.
    assert [job.id for job in api.ListJobs(state=FAILED).jobs] == [failed]
    assert count(proxy, "GET", "jobs") == 13


def test_one_job_costs_the_requests_that_the_manual_says(cluster, proxy):
    """With -s, it prints that table. The counts leave out the reads of a record, which depend on time."""
    front = cluster.start("--role", "api", environment=proxy.variables)
    cluster.start("--role", "worker", "--lease-timeout", "1h", *QUIET, environment=proxy.variables)
    await_first_collection(cluster)
    proxy.requests.clear()
    onnx, sample = b"model", b"sample"
    front.api.FindMissingBlobs(digests=[digest(onnx), digest(sample)])
    for blob in (onnx, sample):
        front.api.upload(blob)
    calibration = [{"inputs": {"x": {"content": {"digest": digest(sample)}}}}]
    front.api.QuantizeModel(model={"onnx": {"digest": digest(onnx)}}, calibration=calibration)
    counts = collections.Counter(
        "LIST" if "?" in path else method
        for method, path in proxy.requests
        if not path.endswith("/record") or method != "GET"
    )
    print(counts)
    row = re.search(r"^\| One job[^|]*\|(.*)\|$", (REPOSITORY / "docs" / "cluster.md").read_text(), re.M)[1]
    assert [counts[method] for method in ("GET", "PUT", "LIST", "DELETE")] == list(map(int, row.split("|")))


@pytest.mark.parametrize("fault", ["throttle", "lose the answer"])
def test_a_job_ends_once_through_a_store_that_fails_each_write_at_first(site, proxy, fault):
    node = site.start(*QUIET, environment=proxy.variables)
    await_first_collection(site)
    seen = set()

    def meddle(request):
        attempt = (request.path, request.headers["If-Match"])
        is_conditional = request.headers["If-Match"] or request.headers["If-None-Match"]
        if request.command == "PUT" and is_conditional and "/owner" not in request.path and attempt not in seen:
            seen.add(attempt)
            return fault
        return None

    proxy.meddle = meddle
    job = node.api.wait(node.api.submit("model"))
    assert (job.state, job.attempts, job.result.model.onnx.data) == (COMPLETED, 1, b"model")
    assert len(seen) >= 6
    wait_until(lambda: "job completed" in node.log_path.read_text())
    assert [line["message"] for line in node.log() if "job_id" in line] == [
        "job queued",
        "job running",
        "job completed",
    ]


def test_a_running_job_waits_for_the_store_even_past_its_time_limit(site, proxy):
    node = site.start("--job-timeout", "4s", *QUIET, environment=proxy.variables | {"AWS_MAX_ATTEMPTS": "1"})
    job_id = node.api.submit(site.held, calibration=[{"inputs": {"x": {"content": {"data": b"+x"}}}}])
    node.api.worker_of(job_id)
    assert node.metric("quantd_unfinished_jobs") == 1
    proxy.meddle = lambda request: "throttle"
    site.release.touch()
    wait_until(lambda: "waiting, since the store failed" in node.log_path.read_text())
    error = refusal(node.api.job, job_id)
    assert error.code() == Code.UNAVAILABLE and "SlowDown" in error.details()
    assert node.metric("quantd_unfinished_jobs") == 1 and node.metric("quantd_store_errors_total") > 0

    time.sleep(4)
    proxy.meddle = lambda request: None
    job = node.api.wait(job_id)
    assert (job.attempts, job.result.model.onnx.data) == (1, f"{site.held}+x".encode())


def test_a_deleted_record_is_a_tombstone_until_it_is_old(site, proxy):
    node = site.start(*QUIET, environment=proxy.variables)
    api = node.api
    job_id = api.quantize("first", request_id="mine").job_id
    api.DeleteJob(job_id=job_id)
    assert refusal(api.job, job_id).code() == Code.NOT_FOUND and not api.ListJobs().jobs
    assert api.quantize("second", request_id="mine").model.onnx.data == b"second"
    assert [job.id for job in api.ListJobs().jobs] == [job_id]
    api.DeleteJob(job_id=job_id)
    record = f"{site.prefix}/jobs/default/{job_id}/record"
    assert site.store.request("GET", record) == (200, b"") and count(proxy, "DELETE", "jobs") == 0

    proxy.edit = lambda answer: re.sub(rb"<LastModified>\d+", b"<LastModified>2020", answer)
    node.restart()
    wait_until(lambda: site.store.request("GET", record)[0] == 404)


def test_a_server_without_temporal_has_its_prefix_to_itself(site, temporal):
    def complaint(*flags):
        return site.fail_to_start("--store", site.url, *flags, expect=1, environment=site.store.variables)

    first = site.start("--lease-timeout", "4s")
    job_id = first.api.submit(site.held)
    first.api.worker_of(job_id)
    for flags in ([], ["--temporal", temporal.address]):
        assert "in use by another quantd" in complaint(*flags)
    assert first.api.job(job_id).attempts == 1

    first.process.send_signal(signal.SIGSTOP)
    site.temporal = temporal
    successor = site.start()
    first.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "taken the bucket over" in first.log_path.read_text())
    site.release.touch()
    assert first.process.wait(PATIENCE) == 0
    assert successor.api.wait(job_id).state == COMPLETED
    assert "belongs to a cluster" in complaint()


def test_a_download_goes_on_after_a_failure_and_callers_share_it(cluster, proxy):
    data = content(48 * MIB)
    upload(cluster.start("--role", "api").api, data)
    cold = cluster.start("--role", "api", environment=proxy.variables | {"AWS_MAX_ATTEMPTS": "1"}).api
    last_piece = digest(data[40 * MIB :])["sha256"]
    proxy.meddle = lambda request: last_piece in request.path and "throttle"
    assert refusal(cold.download, digest(data)).code() == Code.UNAVAILABLE
    assert count(proxy, "GET", "pieces") == 6
    proxy.meddle = lambda request: None
    with ThreadPoolExecutor(3) as threads:
        assert all(copy == data for copy in threads.map(cold.download, [digest(data)] * 3))
    assert count(proxy, "GET", "pieces") == 7


@pytest.mark.parametrize(("script", "attempts", "end"), [("model", 1, "job completed"), ("crash", 3, "job failed")])
def test_an_end_counts_once_even_if_no_retry_hears_the_stores_answer(site, proxy, script, attempts, end):
    node = site.start(*QUIET, environment=proxy.variables | {"AWS_MAX_ATTEMPTS": "1"})
    writes = itertools.count()
    # The record is added, started and ended. The answer to that is lost.
    proxy.meddle = lambda request: (
        request.command == "PUT" and request.path.endswith("/record") and next(writes) == 2 and "lose the answer"
    )
    assert node.api.wait(node.api.submit(script)).attempts == attempts
    wait_until(lambda: end in node.log_path.read_text())
    assert node.log_path.read_text().count(end) == 1


def test_a_server_finds_its_jobs_although_the_store_fails_at_its_start(site, proxy):
    node = site.start(*QUIET, environment=proxy.variables | {"AWS_MAX_ATTEMPTS": "1"})
    job_id = node.api.submit(site.held)
    node.api.worker_of(job_id)
    node.kill()
    failures = iter(["throttle"] * 2)
    proxy.meddle = lambda request: "listed" in request.path and next(failures, None)
    site.release.touch()
    node.start()
    assert node.api.wait(job_id).state == COMPLETED


def test_the_metrics_answer_while_the_store_hangs(site, proxy):
    node = site.start(*QUIET, environment=proxy.variables)
    released = threading.Event()
    proxy.meddle = lambda request: released.wait(PATIENCE) and None
    assert node.metric("quantd_store_errors_total") == 0  # So no request has even timed out.
    released.set()


def test_collection_leaves_nothing_of_quantds_and_all_of_anyone_elses(site):
    node = site.start("--retention", "2s", "--gc-grace", "2s", "--gc-interval", "1s")
    orphan = f"pieces/me/{'a' * 64}-5/{'b' * 32}-{'c' * 64}"
    theirs = ["blobs/me/notes.txt", "cache/run/a.pt", "jobs/me/thesis/record", "listed/me/a", f"{orphan}.old"]
    for key in (orphan, *theirs):
        site.store.request("PUT", f"{site.prefix}/{key}", b"bytes")
    node.api.quantize("model")
    node.api.upload(b"unfinished", end=3)
    wait_until(lambda: set(site.keys()) == {"format-version", "last-collection", "owner", *theirs})


def test_collection_spares_the_inputs_of_unfinished_jobs(site):
    flags = ["--retention", "2s", "--gc-grace", "2s", "--gc-interval", "1s"]
    node = site.start(*flags, "--lease-timeout", "2s")
    node.api.worker_of(node.api.submit(site.held))
    waiting = node.api.submit("waiting")
    node.api.upload(b"unused")
    wait_until(lambda: not site.keys(f"pieces/default/{digest(b'unused')['sha256']}"))
    node.kill()
    site.release.touch()
    assert site.start().api.wait(waiting).result.model.onnx.data == b"waiting"


def test_a_damaged_result_in_the_bucket_is_never_given_and_is_made_again(cluster):
    api = cluster.start("--role", "api").api
    cluster.start("--role", "worker")
    request = {"calibration": [{"inputs": {"x": {"content": {"data": b"+x"}}}}], "max_inline_bytes": 0}
    api.quantize("net", **request)
    (piece,) = cluster.keys(f"pieces/default/{digest(b'net+x')['sha256']}")
    cluster.store.request("PUT", f"{cluster.prefix}/{piece}", b"net+y")
    assert refusal(api.download, digest(b"net+x")).code() == Code.DATA_LOSS
    assert api.download(api.quantize("net", **request).model.onnx.digest) == b"net+x"


@pytest.mark.parametrize("queue", ["sqlite", "temporal"])
def test_a_folder_of_the_release_is_copied_into_a_bucket(site, quantctl, queue):
    with tarfile.open(RELEASED / f"{queue}.tar.xz") as archive:
        archive.extractall(site.folder, filter="data")
    jobs = json.loads((RELEASED / "jobs.json").read_text())
    command = [BIN / "quantd", "--data-dir", site.folder / "data", "--copy-to", site.url]
    for _ in range(2):  # It can be run again.
        said = subprocess.check_output(command, env=os.environ | site.store.variables, text=True, timeout=PATIENCE)
        assert said.startswith(f"copied {len(jobs)} jobs") and "0 damaged" in said

    node = site.start("--retention", "1000000h", program=BIN / "quantd")
    quantctl.server = node.address
    assert [job.request_id for job in node.api.ListJobs().jobs] == list(reversed(jobs))
    assert node.api.missing(b"unfinished") == 2
    quantctl.command("jobs", "fetch", jobs["completed"], "-o", "int8.onnx", "--save-plan", "plan.json")
    for name in ("int8.onnx", "plan.json", "plan.json.weights"):
        assert Path(name).read_bytes() == (RELEASED / name).read_bytes(), name
    for name in ("running", "queued", "queued-with-plan"):
        assert node.api.wait(jobs[name]).verdict.passed


def test_a_copy_keeps_the_cache_leaves_out_damage_and_refuses_a_folder_in_use(site):
    def copy(folder, expect):
        environment = os.environ | site.store.variables
        command = [SCRIPTED, "--data-dir", folder, "--copy-to", site.url]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == expect
        return result.stdout + result.stderr

    with Site(site.folder) as old:
        node = old.start()
        node.api.quantize("model")
        node.api.upload(b"goes bad")
        assert "in use" in copy(node.data, expect=1)
    assert "does not exist" in copy(site.folder / "misspelt", expect=1)
    damage(node.data, b"goes bad")
    assert "1 damaged" in copy(node.data, expect=0)
    api = site.start().api
    assert api.job(api.quantize("model").job_id).cached
    with pytest.raises(grpc.RpcError):
        api.download(digest(b"goes bad"))
