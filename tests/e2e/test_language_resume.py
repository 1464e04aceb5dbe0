"""A folder's job on the server: its progress, its scratch files, and what outlasts a crash."""

import os
import signal
import time
from pathlib import Path

import decoders
import numpy as np
import pytest
from decoders import Config
from generation import contents, tokens
from graphs import read_report
from harness import BIN, children, running_server, wait_until
from service import Site

LAYERS = 24


@pytest.fixture
def data(quantctl, tmp_path_factory):
    """The data folder of a server with one thread, beside a decoder that takes it some seconds."""
    decoders.genai("float", Config(layers=LAYERS))
    np.save("tokens.npy", tokens(48, 128))
    folder = tmp_path_factory.mktemp("data")
    with running_server(folder, "--threads-per-worker", "1", "--gc-interval", "1s") as server:
        quantctl.server, quantctl.pid = server.address, server.process.pid
        yield folder


def start(quantctl, output):
    return quantctl.start("tokens.npy", "--report", "report.json", model="float", output=output)


def finished_blocks(data):
    return len(list(data.glob("scratch/*/*-site-*[0-9]"))) // 4


def stop_midway(quantctl, data, blocks=2):
    """Freezes the workers once so many blocks are fitted, and gives them."""
    wait_until(lambda: any(data.glob(f"scratch/*/*-site-{4 * blocks}")))
    workers = children(quantctl.pid)
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    return workers


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_job_goes_on_from_its_last_block_and_gives_the_same_bytes(quantctl, data, is_torn):
    process = start(quantctl, "resumed")
    workers = stop_midway(quantctl, data)
    finished = finished_blocks(data)
    if is_torn:
        (file,) = data.glob("scratch/*/*-site-5")
        file.write_bytes(file.read_bytes()[:-99] + bytes(99))
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    quantctl.finish(process)
    assert read_report()["refinement"]["resumed_blocks"] == pytest.approx(1 if is_torn else finished, abs=not is_torn)
    wait_until(lambda: not any(data.glob("scratch/*")))

    quantctl.server = ""  # A private one has more threads.
    quantctl.finish(start(quantctl, "whole"))
    assert read_report()["refinement"]["resumed_blocks"] == 0
    assert contents("resumed") == contents("whole")


def test_progress_counts_blocks_and_a_cancelled_job_leaves_no_files(quantctl, data):
    job = quantctl.command("quantize", "float", "--calib", "tokens.npy", "--detach").stdout.strip()
    workers = stop_midway(quantctl, data)
    time.sleep(0.1)  # A worker tells its progress no more often, and two blocks may take less.
    for pid in workers:
        os.kill(pid, signal.SIGCONT)
    stop_midway(quantctl, data, blocks=finished_blocks(data) + 3)
    # The head is a block of its own.
    wait_until(lambda: f"/{LAYERS + 1}: fit blocks" in quantctl.command("jobs", "get", job).stdout)
    stranger = Path(data, "scratch", "not-a-job")
    stranger.mkdir()
    quantctl.command("jobs", "cancel", job)
    wait_until(lambda: list(data.glob("scratch/*")) == [stranger])


def test_finished_blocks_outlast_the_node_that_fitted_them(quantctl, tmp_path, temporal, object_store):
    decoders.genai("float", Config(layers=LAYERS))
    np.save("tokens.npy", tokens(48, 128))
    with Site(tmp_path, temporal, object_store) as site:
        flags = {"program": BIN / "quantd", "environment": {"QUANTD_LEASE_TIMEOUT": "3s"}}
        quantctl.server = site.start("--role", "api", **flags).address
        first = site.start("--role", "worker", "--threads-per-worker", "1", **flags)
        process = start(quantctl, "resumed")
        wait_until(lambda: any(first.data.glob("scratch/*/*-site-24")))
        first.kill()
        site.start("--role", "worker", **flags)
        quantctl.finish(process)
    assert read_report()["refinement"]["resumed_blocks"] > 0
    quantctl.server = ""
    quantctl.finish(start(quantctl, "whole"))
    assert contents("resumed") == contents("whole")
