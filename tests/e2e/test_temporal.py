"""What a production Temporal asks for, and what it does with tenants."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from harness import make_certificate, wait_until
from service import Code, Site, refusal


class Gateway(grpc.GenericRpcHandler):
    """Stands before the development server, which has neither TLS nor keys."""

    def __init__(self, temporal):
        self.channel = grpc.insecure_channel(temporal.address, [("grpc.enable_http_proxy", 0)])
        self.key = None

    def service(self, call):
        return grpc.unary_unary_rpc_method_handler(lambda request, context: self.forward(call.method, request, context))

    def forward(self, method, request, context):
        headers = dict(context.invocation_metadata())
        expected = (self.key and f"Bearer {self.key}", "default")
        if (headers.get("authorization"), headers["temporal-namespace"]) != expected:
            context.abort(Code.UNAUTHENTICATED, "a wrong key")
        answer = self.channel.unary_unary(method).future(request, timeout=context.time_remaining())
        context.add_callback(answer.cancel)
        if answer.exception():
            context.abort(answer.code(), answer.details())
        return answer.result()


@contextlib.contextmanager
def running_gateway(temporal, client_authority=None):
    gateway = Gateway(temporal)
    server = grpc.server(ThreadPoolExecutor(8), [gateway])
    tls = grpc.ssl_server_credentials([make_certificate("temporal")], client_authority, bool(client_authority))
    port = server.add_secure_port("127.0.0.1:0", tls)
    gateway.flags = ["--temporal", f"127.0.0.1:{port}", "--temporal-tls-server-name", "temporal"]
    server.start()
    try:
        yield gateway
    finally:
        server.stop(None).wait()


@pytest.fixture
def cluster(tmp_path, temporal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Site(tmp_path, temporal) as site:
        yield site


def test_a_client_certificate_admits_a_node(cluster):
    trust, identity = (
        ["--temporal-tls-ca", "temporal.crt"],
        ["--temporal-tls-cert", "node.crt", "--temporal-tls-key", "node.key"],
    )
    with running_gateway(cluster.temporal, make_certificate("node")[1]) as gateway:
        for flags in (trust, identity):
            node = cluster.start("--role", "api", *gateway.flags, *flags)
            assert refusal(node.api.submit, "model").code() == Code.UNAVAILABLE
        node = cluster.start(*gateway.flags, *trust, *identity)
        assert node.api.quantize("model").model.onnx.data == b"model"


def test_an_api_key_admits_a_node_and_can_be_rotated(cluster):
    Path("key").write_text("first-secret\r\n")
    with running_gateway(cluster.temporal) as gateway:
        gateway.key = "first-secret"
        node = cluster.start(*gateway.flags, "--temporal-tls-ca", "temporal.crt", "--temporal-api-key-file", "key")
        node.api.quantize("first")
        gateway.key = "second-secret"
        assert "a wrong key" in refusal(node.api.submit, "second").details()
        Path("key").write_text(gateway.key)
        assert node.api.quantize("second").model.onnx.data == b"second"
    assert "-secret" not in node.log_path.read_text()


@pytest.mark.parametrize("flag", ["--temporal-api-key-file", "--temporal-tls-ca"])
def test_a_faulty_credential_stops_the_start(cluster, flag):
    Path("faulty").write_text("two words")
    assert flag in cluster.fail_to_start("--temporal", cluster.temporal.address, flag, "faulty", expect=2)


def test_one_tenants_backlog_does_not_hold_up_anothers_job(cluster):
    front, ada, bob = cluster.start_with_tenants("--role", "api")
    backlog = [ada.submit(f"ada {number}") for number in range(40)]
    late = bob.submit("bob")
    assert front.metric("quantd_unfinished_jobs") == front.metric("quantd_queue_depth") == 41
    wait_until(lambda: len(cluster.temporal.statuses(late)) == 1)
    cluster.start("--role", "worker")
    start = bob.wait(late).start_time.ToNanoseconds()
    assert sum(ada.wait(job).start_time.ToNanoseconds() < start for job in backlog) < 20
    wait_until(lambda: front.metric("quantd_unfinished_jobs") == 0)
