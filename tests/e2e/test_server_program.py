"""quantd as a process: flags, output, signals, and the services around the Quantizer.

It runs with the engine of tests/server/scripted_quantd.cc. The few messages
are written as bytes, which spares generating the health and reflection stubs.
"""

import os
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
import pytest

ROOT = Path(__file__).resolve().parents[2]
QUANTD = Path(os.environ.get("QUANTD_BUILD_DIR", ROOT / "build")).resolve() / "tests" / "scripted_quantd"
TIMEOUT = 60
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


def field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def command(folder: Path, *flags: str) -> list[str]:
    return [str(QUANTD), "--listen", "127.0.0.1:0", "--metrics-listen", "", "--data-dir", str(folder), *flags]


def run(folder: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command(folder, *flags), capture_output=True, text=True, timeout=TIMEOUT)


def wait_until(condition: Callable[[], bool]) -> None:
    limit = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < limit
        time.sleep(0.01)


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.address = self.read_line("listening on ")
        self.channel = grpc.insecure_channel(self.address)

    def read_line(self, prefix: str) -> str:
        line = self.process.stdout.readline()
        assert line.startswith(prefix)
        return line.removeprefix(prefix).strip()

    def quantize(self, script: bytes) -> grpc.Future:
        call = self.channel.unary_unary("/quantd.v1.Quantizer/QuantizeModel")
        return call.future(field(2, field(1, field(1, script))), timeout=TIMEOUT)

    def workers(self) -> list[int]:
        threads = Path(f"/proc/{self.process.pid}/task").iterdir()
        return [int(pid) for thread in threads for pid in (thread / "children").read_text().split()]

    def occupy_a_worker(self) -> grpc.Future:
        """Starts a job that never ends. Needs metrics."""
        self.metrics_address = self.read_line("metrics on ")
        call = self.quantize(b"hang")
        wait_until(lambda: "quantd_busy_workers 1\n" in self.scrape())
        return call

    def scrape(self) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics", timeout=TIMEOUT) as response:
            return response.read().decode()


Start = Callable[..., Server]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    processes = []

    def start_server(*flags: str) -> Server:
        processes.append(subprocess.Popen(command(tmp_path, *flags), stdout=subprocess.PIPE, text=True))
        return Server(processes[-1])

    yield start_server
    for process in processes:
        process.kill()
        process.communicate()


def test_prints_one_line_and_serves_a_unix_socket(start: Start, tmp_path: Path) -> None:
    server = start("--listen", f"unix:{tmp_path}/s")
    assert server.address == f"unix:{tmp_path}/s"
    assert b"the model" in server.quantize(b"the model").result()
    server.process.terminate()
    assert server.process.stdout.read() == ""


def test_health_and_metrics_answer_while_every_worker_is_busy(start: Start) -> None:
    server = start("--metrics-listen", "127.0.0.1:0")
    call = server.occupy_a_worker()
    check = server.channel.unary_unary("/grpc.health.v1.Health/Check")
    assert check(b"") == SERVING
    assert check(field(1, b"quantd.v1.Quantizer")) == SERVING
    assert "quantd_workers 1\n" in server.scrape()
    assert not call.done()


def test_the_manual_lists_exactly_the_metrics_served(start: Start) -> None:
    server = start("--metrics-listen", "127.0.0.1:0")
    server.occupy_a_worker().cancel()
    wait_until(lambda: "quantd_rpcs_total{" in server.scrape())
    served = {line.split()[2] for line in server.scrape().splitlines() if line.startswith("# TYPE quantd_")}
    manual = (ROOT / "docs" / "operations.md").read_text().splitlines()
    assert served == {line.split("`")[1] for line in manual if line.startswith("| `quantd_")}


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_the_quantizer(start: Start, version: str) -> None:
    reflect = start().channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    services, descriptors = reflect(iter([field(7, b""), field(4, b"quantd.v1.Quantizer")]), timeout=TIMEOUT)
    assert b"quantd.v1.Quantizer" in services
    assert b"QuantizeModelRequest" in descriptors


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(start: Start, stop: signal.Signals) -> None:
    server = start("--workers", "2", "--metrics-listen", "127.0.0.1:0")
    call = server.occupy_a_worker()
    workers = server.workers()
    assert len(workers) == 2
    health = server.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=TIMEOUT)
    assert next(health) == SERVING

    server.process.send_signal(stop)
    assert next(health) == NOT_SERVING
    assert call.code() == grpc.StatusCode.UNAVAILABLE
    assert server.process.wait(TIMEOUT) == 0
    assert not any(map(is_running, workers))


def test_workers_do_not_outlive_a_killed_server(start: Start) -> None:
    server = start("--workers", "2", "--metrics-listen", "127.0.0.1:0")
    call = server.occupy_a_worker()
    workers = server.workers()
    assert len(workers) == 2
    server.process.kill()
    wait_until(lambda: not any(map(is_running, workers)))
    assert call.code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_taken_port_is_an_error(start: Start, tmp_path: Path, flag: str) -> None:
    taken = start().address
    second = run(tmp_path / "second", flag, taken)
    assert (second.returncode, second.stdout) == (1, "")
    assert taken in second.stderr.splitlines()[-1]
    assert "taken" in second.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--listen", "127.0.0.1"), ("--metrics-listen", "127.0.0.1:70000"), ("--workers", "0"), ("--wrokers", "1")],
)
def test_bad_usage_names_the_flag(tmp_path: Path, flag: str, value: str) -> None:
    result = run(tmp_path, flag, value)
    assert result.returncode == 2
    assert flag in result.stderr


def test_a_newer_data_folder_is_refused(tmp_path: Path) -> None:
    (tmp_path / "format-version").write_text("99\n")
    result = run(tmp_path)
    assert result.returncode == 1
    assert "format 99" in result.stderr
