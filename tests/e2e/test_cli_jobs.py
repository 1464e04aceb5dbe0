"""`quantctl jobs`, and clients that outlive their server or are outlived by their job."""

import json
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BIN, classifier, make_model, normal, wait_until


@pytest.fixture
def node(site, quantctl):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(16, 3, 8, 8))
    node = site.start("--max-queued-jobs", 2, "--threads-per-worker", 1, program=BIN / "quantd")
    quantctl.server = node.address
    return node


def detach(quantctl, *flags):
    return quantctl.command("quantize", "model.onnx", "--calib", "x.npy", "--detach", *flags).stdout.removesuffix("\n")


def listed(quantctl, *flags):
    return json.loads(quantctl.command("jobs", "list", "--json", "-", *flags).stdout)


def ids(page):
    return [job["id"] for job in page["jobs"]]


def occupy_the_worker(quantctl, node):
    """Gives a job that runs until it is cancelled."""
    weights = {"shape": np.int64([1, 64, 64, 64]), "w": normal(64, 64, 3, 3)}
    onnx.save(
        make_model("(float[1,64,1,1] x) => (float[1,64,62,62] y)", "t = Expand(x, shape) y = Conv(t, w)", **weights),
        "slow.onnx",
    )
    job = quantctl.command(
        "quantize", "slow.onnx", "--calib", "random", "--repeat", "100000", "--detach"
    ).stdout.strip()
    wait_until(lambda: node.api.job(job).attempts)
    return job


def await_line(process, text):
    assert any(text in line for line in process.stderr)


def test_a_detached_job_is_fetched_shown_and_deleted(quantctl, node):
    job = detach(quantctl, "--request-id", "nightly", "--dump-stages", "later")
    assert not Path("later").exists()
    files = ["--report", "report.json", "--html", "report.html", "--save-plan", "plan.json", "--dump-stages", "stages"]
    summary = quantctl.command("jobs", "fetch", job, "-o", "fetched.onnx", *files).stdout
    assert all(Path(name).exists() for name in [*files[1::2], "stages/1-import.onnx"])
    quantctl.run("x.npy", "--plan", "plan.json")
    assert Path("fetched.onnx").read_bytes() == Path("int8.onnx").read_bytes()

    assert quantctl.command("jobs", "watch", job).stdout == summary
    shown = quantctl.command("jobs", "get", job, "--json", "job.json").stdout
    assert "State         completed: passed\nModel         model.onnx\nRequest id    nightly\n" in shown
    assert shown.endswith(summary)
    assert json.loads(Path("job.json").read_text())["result"]["report"] == json.loads(Path("report.json").read_text())

    assert quantctl.command("jobs", "cancel", job).stdout == f"{job} completed\n"
    quantctl.command("jobs", "delete", job)
    assert job in quantctl.command("jobs", "get", job, expect=1).stderr


def test_a_missed_requirement_is_exit_3_however_it_is_waited_for(quantctl, node):
    job = detach(quantctl, "--min-sqnr", "150")
    quantctl.command("jobs", "watch", job, expect=3)
    quantctl.command("jobs", "fetch", job, "-o", "int8.onnx", "--report", "report.json", expect=3)
    assert (Path("int8.onnx").exists(), Path("report.json").exists()) == (False, True)
    assert "no stages" in quantctl.command("jobs", "fetch", job, "-o", "a", "--dump-stages", "b", expect=2).stderr
    assert quantctl.command("jobs", "list").stdout.splitlines()[1].endswith("model.onnx  missed a requirement")


def test_lists_come_in_pages(quantctl, node):
    first = detach(quantctl)
    quantctl.command("jobs", "watch", first)
    newest_first = [*reversed([detach(quantctl) for _ in range(4)]), first]
    assert ids(listed(quantctl)) == ids(listed(quantctl, "--all", "--state", "completed")) == newest_first
    page = listed(quantctl, "--limit", "3")
    rest = listed(quantctl, "--page-token", page["next_page_token"])
    assert (ids(page), ids(rest), rest["next_page_token"]) == (newest_first[:3], newest_first[3:], "")
    assert page["next_page_token"] in quantctl.command("jobs", "list", "--limit", "3").stderr
    assert ids(listed(quantctl, "--state", "failed")) == []


def test_a_list_joins_the_pages_of_the_server(quantctl, recorder):
    recorder.job_ids = [str(number) for number in range(2500)]
    assert ids(listed(quantctl, "--all")) == recorder.job_ids
    assert ids(listed(quantctl, "--limit", "1001")) == recorder.job_ids[:1001]


def test_a_client_carries_on_through_a_restart_and_a_full_queue(quantctl, node):
    blocker = occupy_the_worker(quantctl, node)
    other = detach(quantctl, "--min-sqnr", "1")
    waiting = quantctl.start("x.npy")
    await_line(waiting, "queued")
    refused = quantctl.start("x.npy", "--min-sqnr", "2", output="second.onnx")
    await_line(refused, "trying again")
    node.restart()
    await_line(waiting, "trying again")
    assert "has not ended" in quantctl.command("jobs", "delete", blocker, expect=1).stderr
    for job in (other, blocker):
        quantctl.command("jobs", "cancel", job)
    quantctl.finish(waiting)
    quantctl.finish(refused)
    assert Path("int8.onnx").read_bytes() == Path("second.onnx").read_bytes()
    assert len(ids(listed(quantctl))) == 4
    assert "cancelled" in quantctl.command("jobs", "watch", blocker, expect=1).stderr


def test_a_named_job_outlives_its_client_and_is_picked_up(quantctl, node):
    blocker = occupy_the_worker(quantctl, node)
    preempted = quantctl.start("x.npy", "--request-id", "mine")
    await_line(preempted, "queued")
    preempted.terminate()
    message = quantctl.finish(preempted, expect=-signal.SIGTERM).stderr
    (job,) = ids(listed(quantctl, "--state", "queued"))
    assert f"jobs fetch {job}" in message

    quantctl.command("jobs", "cancel", blocker)
    quantctl.run("x.npy", "--request-id", "mine")
    assert ids(listed(quantctl)) == [job, blocker]
    assert "mine" in quantctl.run("x.npy", "--request-id", "mine", "--min-sqnr", "3", expect=1).stderr


@pytest.mark.parametrize("words", [["jobs", "list"], ["quantize", "model.onnx", "--detach"]])
def test_jobs_need_a_server_that_stays(quantctl, words):
    assert "--server" in quantctl.command(*words, expect=2).stderr
