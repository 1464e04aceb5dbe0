"""Jobs that are interrupted, and workers and servers that die."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import PATIENCE, children, classifier, is_running, make_model, normal, wait_until
from service import with_file_size_limit


@pytest.fixture
def start_long_job(quantctl):
    """Starts a job that would take minutes, and returns its quantctl once it calibrates."""
    body = "t0 = Expand(x, shape) " + " ".join(f"t{i + 1} = Conv<pads = [2, 2, 2, 2]>(t{i}, w)" for i in range(8))
    weights = {"shape": np.int64([1, 64, 96, 96]), "w": normal(64, 64, 5, 5) / 40}
    onnx.save(make_model("(float[1,64,1,1] x) => (float[1,64,96,96] t8)", body, **weights), "slow.onnx")
    np.save("slow.npy", normal(5000, 64, 1, 1))
    started = []

    def start():
        started.append(quantctl.start("slow.npy", model="slow.onnx", start_new_session=True))
        assert "calibrate\n" in iter(started[-1].stderr.readline, "")
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def run_small_job(quantctl, *flags, expect=0):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(16, 3, 8, 8))
    quantctl.run("x.npy", *flags, expect=expect)


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]) / os.sysconf("SC_CLK_TCK")


def jobs(server, outcome):
    return server.metric(f'quantd_jobs_total{{outcome="{outcome}"}}')


def test_ctrl_c_cancels_the_job(quantctl, own_server, start_long_job):
    process = start_long_job()
    assert own_server.metric("quantd_busy_workers") == 1
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert not Path("int8.onnx").exists()
    wait_until(lambda: jobs(own_server, "cancelled") == 1 and own_server.metric("quantd_busy_workers") == 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_the_private_server(quantctl, start_long_job, number):
    process = start_long_job()
    (server,) = children(process.pid)
    workers = children(server)
    os.killpg(process.pid, number)  # As a terminal does it.
    assert process.wait(PATIENCE) == -number
    assert "cancelled job" in process.stderr.read()
    assert not any(map(is_running, [server, *workers]))
    assert not list(quantctl.temporary.iterdir())
    assert {path.name for path in Path().iterdir()} == {"slow.onnx", "slow.npy"}


def test_the_private_server_dies_with_its_parent(start_long_job):
    process = start_long_job()
    (server,) = children(process.pid)
    family = [server, *children(server)]
    assert all(map(is_running, family))
    process.kill()
    wait_until(lambda: not any(map(is_running, family)))


def test_a_worker_killed_three_times_fails_one_job(quantctl, own_server, start_long_job):
    process = start_long_job()
    for retries in range(3):
        wait_until(lambda retries=retries: own_server.metric("quantd_job_retries_total") == retries)
        # The light worker is idle, and this one has had time to take the job.
        wait_until(lambda: any(cpu_seconds(pid) > 1 for pid in children(own_server.process.pid)))
        os.kill(max(children(own_server.process.pid), key=cpu_seconds), signal.SIGKILL)
    assert process.wait(PATIENCE) == 1
    assert "SIGKILL" in process.stderr.read()
    assert not Path("int8.onnx").exists()

    run_small_job(quantctl)
    assert (jobs(own_server, "failed"), jobs(own_server, "succeeded")) == (1, 1)


def test_a_killed_server_fails_the_client(own_server, start_long_job, monkeypatch):
    monkeypatch.setenv("QUANTCTL_RETRY_FOR", "1s")
    process = start_long_job()
    own_server.process.kill()
    assert process.wait(PATIENCE) == 1
    assert f"the server at {own_server.address} is unavailable" in process.stderr.read()


def test_a_limit_on_file_sizes_fails_quantctl_and_leaves_nothing(quantctl, server):
    onnx.save(classifier(), "model.onnx")
    assert "cannot write int8.onnx" in quantctl.error("random", wrapper=with_file_size_limit(10_000), expect=1)
    quantctl.server = ""
    assert "File too large" in quantctl.error("random", wrapper=with_file_size_limit(60_000), expect=1)
    quantctl.run("random", wrapper=with_file_size_limit(1 << 20))


def test_metrics_count_outcomes_and_stages(quantctl, own_server):
    run_small_job(quantctl)
    run_small_job(quantctl, "--min-sqnr", "150", expect=3)
    run_small_job(quantctl, "--exclude", "nobody", expect=2)
    outcomes = ("succeeded", "requirement_missed", "invalid", "failed")
    assert [jobs(own_server, outcome) for outcome in outcomes] == [1, 1, 1, 0]
    assert own_server.metric('quantd_stage_duration_seconds_count{stage="calibrate"}') == 2
    assert own_server.metric("quantd_queue_depth") == 0
