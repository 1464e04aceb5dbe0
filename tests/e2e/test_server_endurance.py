"""The real engine under load and faults. With -s, each test prints the figures that the docs give."""

import collections
import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from harness import BIN, PATIENCE, infer, make_model, normal, sqnr_db, unsanitized, wait_until
from object_store import running_object_store
from service import COMPLETED, RUNNING, Api, Code, Site, model, refusal, running_temporal

REAL = {"program": BIN / "quantd"}
SAMPLES = normal(8, 16)


def float_model(seed):
    return make_model("(float[N,16] x) => (float[N,16] y)", "y = MatMul(x, w)", w=normal(16, 16, seed=seed))


QUICK = {"repeat": 0, "preset": "PRESET_FAST"}


def request(seed):
    """Each seed gives another result."""
    tensor = {"type": onnx.TensorProto.FLOAT, "shape": SAMPLES.shape, "content": {"data": SAMPLES.tobytes()}}
    onnx_bytes = float_model(seed).SerializeToString()
    return {"model": model(onnx_bytes), "calibration": [{"inputs": {"x": tensor}}], "options": QUICK}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The models that an undisturbed server gives for the seeds 0 to 199."""
    with Site(tmp_path_factory.mktemp("expected")) as site:
        api = site.start("--private", **REAL).api
        models = [api.QuantizeModel(**request(seed)).model.onnx.data for seed in range(200)]
    assert len(set(models)) == 200
    assert sqnr_db(SAMPLES @ normal(16, 16, seed=7), infer(models[7], x=SAMPLES)) > 25
    return models


def persist(call, apis):
    """Tries the servers in turn until one is available."""
    deadline = time.monotonic() + PATIENCE
    while True:
        for api in apis:
            try:
                return call(api)
            except grpc.RpcError as error:
                if error.code() != Code.UNAVAILABLE or time.monotonic() > deadline:
                    raise
        time.sleep(0.05)


def run_clients(addresses, clients, count, disturb):
    """Runs `count` jobs, and meanwhile `disturb(jobs so far ended)`. Gives the jobs by seed."""
    ended = {}

    def client(first):
        apis = [Api(address) for address in addresses]
        for seed in range(first, count, clients):
            apis.reverse()
            fields = {**request(seed), "request_id": str(seed)}
            job_id = persist(lambda api, fields=fields: api.SubmitJob(request=fields), apis).job.id
            # Once accepted it is never sent again, so a lost job would be NOT_FOUND.
            ended[seed] = persist(lambda api, job_id=job_id: api.wait(job_id), apis)

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(client, first) for first in range(clients)]
        disturb(ended)
        for each in running:
            each.result()
    return [ended[seed] for seed in range(count)]


def assert_each_ended_once(site, api, jobs, expected):
    assert [job.state for job in jobs] == [COMPLETED] * len(jobs)
    assert [job.result.model.onnx.data for job in jobs] == expected[: len(jobs)]
    listed = api.ListJobs(page_size=1000).jobs
    assert {job.id: job.end_time for job in listed} == {job.id: job.end_time for job in jobs}
    lines = [line for node in site.nodes for line in node.log() if line["message"].startswith("job completed")]
    assert max(collections.Counter(line["job_id"] for line in lines).values()) == 1
    print(f"\n{len(jobs)} jobs; by attempts: {dict(collections.Counter(job.attempts for job in jobs))}")


def completions(node):
    return node.log_path.read_text().count("job completed")


def test_200_jobs_survive_killed_servers_and_workers(site, expected):
    node = site.start("--workers", 2, **REAL)
    chance = random.Random(6)

    def kill_at_random(ended):
        for kill in range(20):
            # Some jobs end between two kills, or one job might use up its attempts.
            goal = max(9 * kill, completions(node) + 4)
            wait_until(lambda goal=goal: completions(node) >= goal or len(ended) == 200)
            time.sleep(chance.uniform(0, 0.03))
            if kill % 2:
                node.restart()
                continue
            for worker in node.workers():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)

    jobs = run_clients([node.address], 32, 200, kill_at_random)
    assert_each_ended_once(site, node.api, jobs, expected)
    assert any(job.attempts > 1 for job in jobs)


@pytest.fixture
def cluster(tmp_path):
    """With a Temporal that the test may kill."""
    with running_temporal(tmp_path) as temporal, Site(tmp_path, temporal) as site:
        yield site


def freeze_if_busy(node, api):
    node.process.send_signal(signal.SIGSTOP)
    os.waitpid(node.process.pid, os.WUNTRACED)
    last = node.log()[-1]
    # A job's end is recorded before it is logged.
    if last["message"] == "job running" and api.job(last["job_id"]).state == RUNNING:
        return True
    node.process.send_signal(signal.SIGCONT)
    return False


@pytest.mark.parametrize(("place", "count"), [("folder", 100), ("bucket", 200)])
def test_a_cluster_loses_no_job_when_each_part_is_killed(cluster, expected, place, count, request):
    if place == "bucket":
        stack = contextlib.ExitStack()
        request.addfinalizer(stack.close)
        cluster.store = stack.enter_context(running_object_store(cluster.folder))
    flags = ["--lease-timeout", "3s", "--gc-interval", "2s"]
    apis = [cluster.start("--role", "api", *flags, **REAL) for _ in range(2)]
    workers = [cluster.start("--role", "worker", *flags, **REAL) for _ in range(2)]
    step = count // 5

    def kill_in_turn(ended):
        for turn, part in enumerate(filter(None, [workers[0], apis[0], cluster.temporal, cluster.store]), start=1):
            wait_until(lambda turn=turn: len(ended) >= step * turn)
            if part is workers[0]:
                wait_until(lambda: freeze_if_busy(workers[0], apis[1].api) or len(ended) == count)
            assert len(ended) < count
            part.kill()
            if part in cluster.nodes:  # The others carry on without it.
                wait_until(lambda turn=turn: len(ended) >= step * turn + 5)
                if cluster.store:
                    shutil.rmtree(part.data)
            part.start()

    jobs = run_clients([node.address for node in apis], 16, count, kill_in_turn)
    assert_each_ended_once(cluster, apis[0].api, jobs, expected)
    assert any(job.attempts > 1 for job in jobs)
    assert apis[0].api.ListJobs() == apis[1].api.ListJobs()


def test_an_api_server_drains_its_open_calls(cluster):
    front = cluster.start("--role", "api", "--drain-timeout", "1h")
    back = cluster.start("--role", "worker")
    call = front.api.start("QuantizeModel", model=model(cluster.held))
    wait_until(lambda: back.metric("quantd_busy_workers") == 1)
    front.process.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        front.process.wait(1)
    cluster.release.touch()
    assert call.result().model.onnx.data == cluster.held.encode()
    assert front.process.wait() == 0


def test_jobs_outlast_temporals_data_and_frozen_workers(cluster):
    flags = ["--lease-timeout", "2s", "--gc-interval", "1s"]
    front = cluster.start("--role", "api", *flags)
    api = front.api
    job_id = api.submit(cluster.held)
    assert len(front.workers()) == 1  # Only the launcher for checks.
    assert "belongs to a cluster" in cluster.fail_to_start(expect=1)

    cluster.temporal.kill()
    assert refusal(api.submit, "refused while Temporal is down").code() == Code.UNAVAILABLE
    assert [job.id for job in api.ListJobs().jobs] == [job_id]
    assert front.metric("quantd_queue_errors_total") > 0
    cluster.temporal.start(database="empty.db")
    frozen = cluster.start("--role", "worker", *flags)
    assert frozen.address is None
    api.worker_of(job_id)

    frozen.process.send_signal(signal.SIGSTOP)
    cluster.start("--role", "worker", *flags)
    wait_until(lambda: (job := api.job(job_id)).attempts > 1 and job.state == RUNNING)
    cluster.release.touch()
    job = api.wait(job_id)
    frozen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: frozen.metric("quantd_busy_workers") == 0)
    assert job.state == COMPLETED and api.job(job_id) == job
    wait_until(lambda: cluster.temporal.statuses(job_id) == ["COMPLETED"])
    assert "COMPLETED" in cluster.temporal.statuses(f"{cluster.task_queue}-collect-garbage")


@unsanitized
def test_1000_jobs_leave_memory_descriptors_and_disk_level(site):
    node = site.start("--retention", "4s", "--gc-grace", "4s", "--gc-interval", "1s", **REAL)

    def levels_after(seeds):
        for seed in seeds:
            assert node.api.QuantizeModel(**request(seed)).report.verdict.passed
        wait_until(lambda: not node.api.ListJobs().jobs and not any(node.data.glob("[bc]*/*/**/*" + "?" * 64)))
        processes = [Path("/proc", str(pid)) for pid in (node.process.pid, *sorted(node.workers()))]
        memory = [int(re.search(r"RssAnon:\s*(\d+)", (each / "status").read_text())[1]) for each in processes]
        # The least of a few looks leaves out what a garbage collection has open.
        descriptors = min(sum(len(list((each / "fd").iterdir())) for each in processes) for _ in range(20))
        disk = sum(path.stat().st_size for path in node.data.rglob("*") if path.is_file()) >> 10
        print(f"\nafter {seeds.stop} jobs: {memory} KiB of memory, {descriptors} descriptors, {disk} KiB of files")
        return np.array(memory), descriptors, disk

    early, late = levels_after(range(300)), levels_after(range(300, 1000))
    assert all(late[0] < early[0] + 2048)
    assert late[1] == early[1]
    assert late[2] < early[2] + 512
