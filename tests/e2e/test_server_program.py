"""quantd as a process: flags, output, logs, signals, and the services around the Quantizer."""

import re
import signal
import subprocess

import pytest
from harness import PATIENCE, REPOSITORY, is_running, wait_until
from service import FAILED, NOT_SERVING, SCRIPTED, SERVING, Api, Code, model

MANUAL = (REPOSITORY / "docs/reference/server.md").read_text().splitlines()


def test_a_private_server_prints_one_line_and_ignores_the_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTD_TOKENS_FILE", "absent")
    address = f"unix:{tmp_path}/s"
    command = [SCRIPTED, "--private", "--listen", address, "--metrics-listen", "", "--data-dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"listening on {address}\n"
            assert Api(address).quantize("the model").model.onnx.data == b"the model"
        finally:
            process.terminate()
        assert process.stdout.read() == ""


def test_a_private_server_refuses_a_folder_that_holds_data(tmp_path):
    (tmp_path / "kept").touch()
    command = [SCRIPTED, "--private", "--listen", "127.0.0.1:0", "--metrics-listen", "", "--data-dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 2
    assert "empty --data-dir" in result.stderr


def test_health_and_metrics_answer_while_every_worker_is_busy(site):
    node = site.start()
    node.api.worker_of(node.api.submit("hang"))
    for api in (node.api, Api(node.health_address)):
        assert api.health() == api.health("quantd.v1.Quantizer") == SERVING
    assert node.metric("quantd_workers") == node.metric("quantd_busy_workers") == 1


def test_the_manual_lists_exactly_the_metrics(site):
    node = site.start()
    node.api.quantize("model")
    assert node.metric('quantd_rpcs_total{code="OK",method="QuantizeModel"}') == 1
    assert node.metric('quantd_stage_duration_seconds_sum{stage="calibrate"}') == 2
    served = {line.split()[2] for line in node.scrape() if line.startswith("# TYPE quantd_")}
    assert served == {line.split("`")[1] for line in MANUAL if line.startswith("| `quantd_")}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_the_quantizer(site, version):
    reflect = site.start().api.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    )
    list_services, find_symbol = b"\x3a\x00", b"\x22\x13quantd.v1.Quantizer"
    services, descriptors = reflect(iter([list_services, find_symbol]), timeout=PATIENCE)
    assert b"quantd.v1.Quantizer" in services
    assert b"QuantizeModelRequest" in descriptors


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_cuts_the_drain_short(site, stop):
    node = site.start("--workers", "2", "--drain-timeout", "1h")
    call = node.api.start("QuantizeModel", model=model("hang"))
    wait_until(lambda: node.metric("quantd_busy_workers") == 1)
    wait_until(lambda: len(node.workers()) == 4)  # Three launchers and a worker.
    workers = node.workers()
    health = Api(node.health_address).channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
    assert next(health) == SERVING

    node.process.send_signal(stop)
    assert next(health) == NOT_SERVING
    node.process.send_signal(stop)
    assert call.code() == Code.UNAVAILABLE
    assert node.process.wait(PATIENCE) == 0
    assert not any(map(is_running, workers))


def test_a_job_under_which_the_server_keeps_dying_is_given_up(site):
    node = site.start()
    job_id = node.api.submit("hang")
    for attempt in range(1, 11):
        node.api.worker_of(job_id, attempt)
        node.restart()
    job = node.api.wait(job_id)
    assert (job.state, job.attempts) == (FAILED, 10)


def test_variables_set_what_flags_do_not(site):
    assert site.start(environment={"QUANTD_WORKERS": "2", "QUANTD_DISK_BUDGET": "2GiB"}).metric("quantd_workers") == 2
    (node,) = site.nodes
    node.restart("--workers", "3")
    assert (node.metric("quantd_workers"), node.metric("quantd_store_budget_bytes")) == (3, 2 << 30)
    assert "--workers" in site.fail_to_start(expect=2, environment={"QUANTD_WORKERS": "many"})


def test_each_line_of_the_log_is_one_entry(site):
    node = site.start()
    job_id = node.api.wait(node.api.submit("invalid")).id
    wait_until(lambda: "job failed" in node.log_path.read_text())
    failure = node.log()[-1]
    assert (failure["level"], failure["tenant"], failure["job_id"]) == ("warning", "default", job_id)
    assert re.fullmatch(r"[\d-]{10}T[\d:.]{12}Z", failure["time"])
    node.restart("--log-format", "text")
    job_id = node.api.submit("hang")
    assert f" info tenant=default job_id={job_id} job queued\n" in node.log_path.read_text()


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen", "--health-listen"])
def test_a_taken_port_is_an_error(site, flag):
    taken = site.start().address
    message = site.fail_to_start("--data-dir", site.folder / "second", flag, taken, expect=1).splitlines()[-1]
    assert taken in message and "taken" in message


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--listen", "127.0.0.1"),
        ("--metrics-listen", "127.0.0.1:70000"),
        ("--workers", "0"),
        ("--wrokers", "1"),
        ("--retention", "7"),
        ("--gc-grace", "0"),
        ("--memory-budget", "lots"),
        ("--disk-budget", "-1"),
        ("--role", "worker"),
    ],
)
def test_bad_usage_names_the_flag(site, flag, value):
    assert flag in site.fail_to_start(flag, value, expect=2)
