"""How quantctl retries and proves who it is, against a server that fails as it is told."""

import signal
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
from harness import classifier, make_certificate, normal

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE
EXHAUSTED = grpc.StatusCode.RESOURCE_EXHAUSTED
TOKEN = "a-token-of-some-length"


@pytest.fixture(autouse=True)
def files(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(1000, 3, 8, 8))


def test_every_call_is_retried_and_transfers_resume(quantctl, recorder):
    quantctl.run("x.npy")
    whole, recorder.uploaded_bytes = recorder.uploaded_bytes, 0
    recorder.blobs.clear()
    recorder.store(b"the result")
    recorder.calls.clear()
    for method in ("FindMissingBlobs", "SubmitJob", "WatchJob", "DownloadBlob"):
        recorder.fail(method, UNAVAILABLE)
    recorder.fail("UploadBlob", grpc.StatusCode.CANCELLED)
    recorder.fail("UploadBlob", UNAVAILABLE)

    assert "note: trying again" in quantctl.run("x.npy", output="again.onnx").stderr
    assert not any(recorder.faults.values())
    assert recorder.uploaded_bytes == whole
    assert Path("again.onnx").read_text() == "the result"
    assert [call.request.offset for call in recorder.calls["DownloadBlob"]] == [0, 4]
    first, second = (call.request.request.request_id for call in recorder.calls["SubmitJob"])
    assert first == second != ""

    quantctl.run("x.npy")
    assert recorder.request.request_id != first


def test_a_retry_waits_as_long_as_the_server_asks(quantctl, recorder):
    recorder.fail("SubmitJob", EXHAUSTED, {"grpc-retry-pushback-ms": "700"})
    quantctl.run(None)
    first, second = recorder.calls["SubmitJob"]
    assert second.time - first.time >= 0.7


@pytest.mark.parametrize(
    ("code", "trailers"),
    [(EXHAUSTED, {}), (EXHAUSTED, {"grpc-retry-pushback-ms": "600000"}), (grpc.StatusCode.INTERNAL, {})],
)
def test_what_would_not_help_is_not_retried(quantctl, recorder, code, trailers):
    recorder.fail("SubmitJob", code, trailers)
    assert quantctl.error(None, expect=1) == "quantctl: as told"
    assert len(recorder.calls["SubmitJob"]) == 1


def test_patience_ends_and_the_message_says_how_to_go_on(quantctl, recorder):
    recorder.updates = []
    for _ in range(20):
        recorder.fail("WatchJob", UNAVAILABLE)
    assert "quantctl jobs fetch job " in quantctl.error(None, "--retry-for", "0.5s", expect=1)


def test_a_blob_that_the_server_dropped_is_looked_for_again_but_not_for_ever(quantctl, recorder):
    missing = ("SubmitJob", grpc.StatusCode.FAILED_PRECONDITION, {"quantd-reason": "BLOB_MISSING"})
    recorder.fail(*missing)
    quantctl.run(None)
    assert len(recorder.calls["FindMissingBlobs"]) == 2
    for _ in range(3):
        recorder.fail(*missing)
    quantctl.run(None, expect=1)


def test_a_signal_ends_the_wait_for_a_retry(quantctl, recorder):
    recorder.fail("SubmitJob", EXHAUSTED, {"grpc-retry-pushback-ms": "3600000"})
    process = quantctl.start(None, "--retry-for", "2h")
    assert any("trying again" in line for line in process.stderr)
    process.terminate()
    quantctl.finish(process, expect=-signal.SIGTERM)


def test_the_token_goes_with_every_call_and_into_no_message(quantctl, recorder, monkeypatch):
    monkeypatch.setenv("QUANTCTL_TOKEN", "another")
    Path("token").write_text(TOKEN + "\r\n\r\n", "utf-16")
    quantctl.run(None, "--token-file", "token")
    assert {call.metadata["authorization"] for calls in recorder.calls.values() for call in calls} == {
        "Bearer " + TOKEN
    }
    quantctl.run(None)
    assert recorder.calls["SubmitJob"][-1].metadata["authorization"] == "Bearer another"

    Path("token").write_text("tenant " + TOKEN)
    for flags in (["--token", TOKEN], [f"--token={TOKEN}"], ["--token-file", TOKEN], ["--token-file", "token"]):
        message = quantctl.run(None, *flags, expect=2).stderr
        assert "token" in message
        assert TOKEN not in message


def test_a_token_is_not_sent_in_the_clear_to_what_may_be_another_machine(quantctl, recorder, monkeypatch):
    monkeypatch.setenv("QUANTCTL_TOKEN", TOKEN)
    quantctl.server = "ipv4:" + recorder.address  # The same server, in a form that quantctl does not see through.
    assert "unencrypted" in quantctl.error(None)
    assert not recorder.calls
    quantctl.run(None, "--insecure")


def test_mutual_tls(quantctl, recorder, monkeypatch):
    ours, theirs = make_certificate("client"), make_certificate("server")
    quantctl.server = recorder.listen(grpc.ssl_server_credentials([theirs], ours[1], require_client_auth=True))
    trust = ["--tls-ca", "server.crt"]
    name = ["--tls-server-name", "server"]
    identity = ["--tls-cert", "client.crt", "--tls-key", "client.key"]
    assert "give --tls" in quantctl.error(None, "--retry-for", "0", expect=1)
    for lacking, cause in (
        (trust + name, "unavailable"),
        (trust + identity, "--tls-server-name"),
        (name + identity, "--tls-ca"),
    ):
        message = quantctl.error(None, *lacking, "--retry-for", "0", expect=1)
        assert "unavailable" in message
        assert cause in message
    assert not recorder.calls

    assert "needs both" in quantctl.error(None, *identity[:2])
    assert "does not belong" in quantctl.error(None, *identity[:3], "server.key")
    assert "not a certificate" in quantctl.error(None, "--tls-ca", "server.key")
    monkeypatch.setenv("QUANTCTL_TLS_CA", "server.crt")
    quantctl.run(None, *name, *identity)
