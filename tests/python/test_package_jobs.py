"""Jobs and connections, with a real quantd that is made busy, restarted or secured."""

import contextlib
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
import quantd
from harness import BIN, PATIENCE, classifier, make_certificate, make_model, normal, running_server, wait_until
from package_fixtures import ENDLESS, slow_model
from quantd._rpc.connection import Attempt
from service import CANCELLED, RUNNING, Site, free_port

X = normal(16, 3, 8, 8)
FAST = {"preset": "fast", "repeat": 0}


@pytest.fixture
def start(tmp_path):
    """Starts a server that a test may kill."""
    with Site(tmp_path) as site:
        yield lambda *flags: site.start("--workers", "1", *flags, program=BIN / "quantd")


def running(client, **keywords):
    job = client.submit(slow_model(), X, **ENDLESS, **keywords)
    wait_until(lambda: job.status().state == RUNNING)
    return job


def held(release):
    yield X[:8]
    assert release.wait(PATIENCE)
    yield X[8:]


def test_submit_copies_the_model_and_returns_before_the_data_is_read(server):
    onnx.save(classifier(), "checkpoint.onnx", save_as_external_data=True, location="weights")
    release, proto = threading.Event(), classifier()
    with quantd.Client(server) as client:
        jobs = [client.submit(model, held(release), **FAST) for model in ("checkpoint.onnx", proto)]
        Path("weights").write_bytes(bytes(Path("weights").stat().st_size))
        proto.Clear()
        assert not jobs[0].done()
        with pytest.raises(TimeoutError):
            jobs[0].result(timeout=0)
        release.set()
    with pytest.raises(quantd.UnavailableError, match="the client is closed"):
        jobs[0].result()
    with quantd.Client(server) as client:  # Closing waited for the jobs to arrive.
        expected = client.quantize(classifier(), X, **FAST).model.to_bytes()
        assert [client.job(job.id).result().model.to_bytes() for job in jobs] == [expected] * 2
        assert client.job(jobs[0].id).result(timeout=0).job_id == jobs[0].id


def test_a_job_can_be_cancelled_while_it_runs_or_is_being_sent(server):
    with quantd.Client(server) as client:
        job = running(client)
        with pytest.raises(TimeoutError):
            job.result(timeout=0.05)
        with pytest.raises(quantd.ConflictError):
            job.delete()
        unsent = client.submit(classifier(), iter(lambda: {"x": X}, None))
        for each in job, unsent:
            each.cancel()
            with pytest.raises(quantd.CancelledError):
                each.result()
            assert each.done()
        assert next(client.jobs("cancelled")).id == job.id
        job.delete()
        assert job.id not in [each.id for each in client.jobs()]


def test_a_request_id_picks_the_same_job_up(server):
    with quantd.Client(server) as client, ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda _: client.quantize(classifier(), X, request_id="epoch-3", **FAST), range(2))
        assert len({result.job_id for result in results}) == 1
        with pytest.raises(quantd.ConflictError):
            client.quantize(classifier(), X[:8], request_id="epoch-3", **FAST)


@pytest.mark.parametrize("request_id", ["", "named"])
def test_ctrl_c_cancels_a_job_unless_it_is_named(server, request_id):
    def interrupt():
        wait_until(lambda: list(client.jobs("running")))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with quantd.Client(server) as client, contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            quantd.quantize(slow_model(), X, server=server, request_id=request_id, **ENDLESS)
        job = client.job(next(client.jobs()).id)
        stack.callback(job.cancel)
        assert job.status().state == (RUNNING if request_id else CANCELLED)


def test_ctrl_c_cancels_a_job_whose_id_had_not_arrived(server, monkeypatch):
    real_call = Attempt.call

    def call(self, method, *arguments):
        answer = real_call(self, method, *arguments)
        if method == "SubmitJob":
            monkeypatch.setattr(Attempt, "call", real_call)
            raise KeyboardInterrupt
        return answer

    monkeypatch.setattr(Attempt, "call", call)
    with quantd.Client(server) as client:
        before = len(list(client.jobs()))
        with pytest.raises(KeyboardInterrupt):
            client.quantize(slow_model(), X, **ENDLESS)
        jobs = list(client.jobs())
        assert (len(jobs), jobs[0].state) == (before + 1, CANCELLED)


def test_a_job_outlasts_a_restart_of_the_server(start, caplog):
    node = start()
    with quantd.Client(node.address) as client, ThreadPoolExecutor(1) as pool:
        job = client.submit(classifier(), X, preset="fast", repeat=5000)
        result = pool.submit(job.result)
        wait_until(lambda: job.status().state == RUNNING)
        node.restart()
        assert result.result().report.latency.runs == 5000
        assert [each.attempts for each in client.jobs()] == [2]
    assert "trying again" in caplog.text


def test_a_full_queue_is_waited_out(start, caplog):
    node = start("--max-queued-jobs", "1")
    with quantd.Client(node.address) as client, quantd.Client(node.address, retry_for=0) as impatient:
        first = running(client)
        assert client.submit(classifier(), X[:8], **FAST).id
        with pytest.raises(quantd.LimitError) as caught:
            impatient.quantize(classifier(), X[:9], **FAST)
        assert caught.value.reason == "QUEUE_FULL"
        last = client.submit(classifier(), X[:9], **FAST)
        wait_until(lambda: "trying again" in caplog.text)
        first.cancel()
        assert last.result().report.verdict.passed


class Relay:
    """Passes connections on to a server. It cuts one off when so many bytes have gone up, and one when down."""

    def __init__(self, address, cut_after):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self.cut_after, self.bytes, self.cuts = cut_after, {"up": 0, "down": 0}, []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.target)
                threading.Thread(target=self.copy, args=(near, far, "up"), daemon=True).start()
                threading.Thread(target=self.copy, args=(far, near, "down"), daemon=True).start()

    def copy(self, source, sink, way):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                self.bytes[way] += len(data)
                if self.bytes[way] > self.cut_after and way not in self.cuts:
                    self.cuts.append(way)
                    break
            sink.shutdown(socket.SHUT_RDWR)


def test_an_upload_and_a_download_resume_where_they_were_cut(server):
    weights = normal(8, 1 << 20)
    model = make_model("(float[1,8] x) => (float[1,M] y)", "r = Relu(x) y = MatMul(r, w)", w=weights)
    relay = Relay(server, cut_after=weights.nbytes * 3 // 4)
    with relay.listener, quantd.Client(relay.address) as client:
        _, last = client.split(model, "relu:0")
    assert last.to_onnx().graph.initializer[0].raw_data == weights.tobytes()
    assert relay.cuts == ["up", "down"]
    assert max(relay.bytes.values()) < 1.6 * weights.nbytes  # Starting again would take 1.75.


def test_blobs_that_the_server_loses_are_sent_again(start, monkeypatch):
    node, real_call, lost = start(), Attempt.call, []

    def call(self, method, *arguments):
        if method == "SubmitJob" and not lost:
            lost.extend(path for path in (node.data / "blobs").rglob("*") if path.is_file())
            for path in lost:
                path.unlink()
        return real_call(self, method, *arguments)

    monkeypatch.setattr(Attempt, "call", call)
    assert quantd.quantize(classifier(), X, server=node.address, **FAST).report.verdict.passed
    assert len(lost) == 2


def test_an_absent_server_shows_before_the_data_is_read():
    address, data = f"127.0.0.1:{free_port()}", iter([X])
    with quantd.Client(address, retry_for=0.2) as client, pytest.raises(quantd.UnavailableError, match=address):
        client.quantize(classifier(), data)
    assert next(data) is X


def test_mutual_tls_and_tokens(tmp_path, monkeypatch):
    for name in "server", "client":
        make_certificate(name)
    token = "0123456789abcdef" * 2
    Path("tokens").write_text(f"ada {token}\n")
    Path("token").write_text(f"{token}\n")
    flags = ["--tls-cert", "server.crt", "--tls-key", "server.key", "--tls-client-ca", "client.crt"]
    tls = {"tls_ca": "server.crt", "tls_server_name": "server", "tls_cert": "client.crt", "tls_key": "client.key"}
    with running_server(tmp_path / "data", *flags, "--tokens-file", "tokens") as server:

        def quantize(**settings):
            with quantd.Client(server.address, retry_for=0, **settings) as client:
                return client.quantize(classifier(), X, **FAST)

        assert quantize(token=token, **tls).report.verdict.passed
        for wrong in None, token[::-1]:
            with pytest.raises(quantd.AuthenticationError):
                quantize(token=wrong, **tls)
        for change in {"tls_ca": "client.crt"}, {"tls_server_name": "other"}, {"tls_cert": None, "tls_key": None}:
            with pytest.raises(quantd.UnavailableError):
                quantize(token=token, **tls | change)
        with pytest.raises(quantd.UnavailableError):
            quantize(token=token)

        monkeypatch.setenv("QUANTD_SERVER", server.address)
        for name, value in (tls | {"token_file": "token"}).items():
            monkeypatch.setenv(f"QUANTCTL_{name.upper()}", value)
        assert quantd.quantize(classifier(), X, **FAST).report.verdict.passed


def test_bad_credentials_are_refused_without_connecting_or_showing_them():
    make_certificate("one")
    make_certificate("two")
    for settings, message in [
        ({"token": "secret"}, "would travel to server.invalid:1 unencrypted"),
        ({"token": "ada secret"}, "one word"),
        ({"token_file": "secret"}, "token_file: No such file"),
        ({"tls_ca": "one.key"}, "tls_ca is not a certificate"),
        ({"tls_cert": "one.crt"}, "needs both"),
        ({"tls_cert": "one.crt", "tls_key": "two.key"}, "not a certificate and its key"),
        ({"tls": False, "tls_ca": "one.crt"}, "contradicts"),
    ]:
        with pytest.raises(quantd.InvalidInputError, match=message) as caught:
            quantd.Client("server.invalid:1", **settings)
        assert "secret" not in str(caught.value)
    for settings in {"insecure": True}, {"tls": True}:
        quantd.Client("server.invalid:1", token="secret", **settings).close()  # It connects only at a call.
