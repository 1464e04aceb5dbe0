"""The image, built from nothing and started as deploy/docker-compose.yml starts it."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BIN, PATIENCE, children, classifier, infer, normal, sqnr_db, wait_until
from monitoring import running_prometheus
from test_deploy_manifests import compose

import engine

SERVICE = compose("docker-compose.yml")["quantd"]
PRIVILEGES = {"ALL": "--bounding-set=-all", "no-new-privileges:true": "--no-new-privs"}


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield engine.build(folder, cache=BIN.parent / "image-cache")
    shutil.rmtree(folder)  # It takes gigabytes.


@pytest.fixture
def image(stages):
    with engine.private_network():
        yield stages[""]


def as_composed(image, command, mounts=(), **popen):
    privileges = [PRIVILEGES[each] for each in SERVICE["cap_drop"] + SERVICE["security_opt"]]
    return image.start(command, SERVICE["environment"], mounts, privileges, **popen)


def is_healthy(image):
    return as_composed(image, image.health_check, stderr=subprocess.DEVNULL).wait(PATIENCE) == 0


@contextlib.contextmanager
def container(image, volume):
    """Gives quantd's process id, and stops it as Compose does."""
    (target,) = (mount["target"] for mount in SERVICE["volumes"])
    if not volume.exists():  # A new volume starts as the image's folder, with its owner.
        subprocess.run(["cp", "--archive", image.path(target), volume], check=True)
    with as_composed(image, image.entrypoint + (SERVICE.get("command") or []), [(volume, target)]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_healthy(image))
            (quantd,) = children(process.pid)
            yield quantd
            os.kill(quantd, signal.SIGTERM)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def quantctl(image, folder, *words):
    """The image's own, with the folder as /mnt."""
    folder.chmod(0o777)
    (port,) = SERVICE["ports"]
    command = ["quantctl", *words, "--server", f"127.0.0.1:{port['target']}"]
    process = as_composed(image, command, [(folder, "/mnt")], stdout=subprocess.PIPE, text=True)
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    return output


def test_the_build_had_no_tools_but_its_own(stages):
    present = {path.name for path in stages["build"].path("/usr/bin").iterdir()}
    assert present & {"sed", "cc", "gcc", "ar", "as", "ld", "make", "git", "pkg-config", "python3"} == {"sed"}


def test_the_demo_runs_there_too(stages):
    hub = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    process = stages["build"].start(["./dev", "demo"], hub, stdout=subprocess.PIPE, text=True)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "Passed" in output


def test_it_is_healthy_only_while_it_runs_without_privileges(image, tmp_path):
    assert not is_healthy(image)
    with container(image, tmp_path / "volume") as quantd:
        assert is_healthy(image)
        lines = Path(f"/proc/{quantd}/status").read_text().splitlines()
        status = {name: values for name, *values in map(str.split, lines)}
        assert (status["Uid:"], status["NSpid:"][-1]) == (["10001"] * 4, "1")
        assert (int(status["CapBnd:"][0], 16), status["NoNewPrivs:"]) == (0, ["1"])
    assert not is_healthy(image)


def test_without_the_compose_files_variables_it_refuses_to_serve(image):
    process = image.start(image.entrypoint, stderr=subprocess.PIPE, text=True)
    try:
        assert "insecure" in process.communicate(timeout=PATIENCE)[1].lower()
    finally:
        process.kill()
    assert process.returncode != 0


def test_a_job_runs_is_scraped_and_outlasts_the_container(image, tmp_path):
    onnx.save(classifier(), tmp_path / "float.onnx")
    np.savez(tmp_path / "samples.npz", x=normal(64, 3, 8, 8))
    metrics = image.variables["QUANTD_METRICS_LISTEN"].replace("0.0.0.0", "127.0.0.1")
    with container(image, tmp_path / "volume"), running_prometheus(tmp_path / "prometheus", metrics) as ask:
        quantctl(image, tmp_path, "quantize", "/mnt/float.onnx", "--calib", "/mnt/samples.npz", "-o", "/mnt/int8.onnx")
        wait_until(lambda: ask("query", query='sum(quantd_jobs_total{job="quantd"}) == 1')["result"])
    unseen = normal(16, 3, 8, 8, seed=1)
    assert 25 < sqnr_db(infer(tmp_path / "float.onnx", x=unseen), infer(tmp_path / "int8.onnx", x=unseen)) < 60
    with container(image, tmp_path / "volume"):
        assert "float.onnx" in quantctl(image, tmp_path, "jobs", "list")
