"""Tokens, tenants and TLS."""

import signal
import subprocess
from pathlib import Path

import grpc
import pytest
from harness import wait_until
from service import RUNNING, SERVING, Api, Code, digest, methods, model, refusal

TOKEN = "0123456789abcdef"


def every_call(job_id, blob):
    """One call of each RPC, about a job and a blob."""
    named = {"onnx": {"digest": digest(blob)}}
    calls = {
        "QuantizeModel": lambda api: api.QuantizeModel(model=named, request_id="id"),
        "SubmitJob": lambda api: api.SubmitJob(request={"model": named, "request_id": "id"}),
        "GetJob": lambda api: api.GetJob(job_id=job_id),
        "WatchJob": lambda api: next(api.WatchJob(job_id=job_id)),
        "CancelJob": lambda api: api.CancelJob(job_id=job_id),
        "ListJobs": lambda api: api.ListJobs(),
        "DeleteJob": lambda api: api.DeleteJob(job_id=job_id),
        "InspectModel": lambda api: api.InspectModel(model=named),
        "CompareModels": lambda api: api.CompareModels(reference=named, candidate=named),
        "SplitModel": lambda api: api.SplitModel(model=named),
        "FindMissingBlobs": lambda api: api.missing(blob),
        "UploadBlob": lambda api: api.upload(blob, start=2, end=3),
        "DownloadBlob": lambda api: api.download(digest(blob)),
    }
    assert set(calls) == set(methods())
    return calls.values()


def answer(call, api):
    try:
        return Code.OK, call(api)
    except grpc.RpcError as error:
        return error.code(), error.details(), error.trailing_metadata()


def test_no_rpc_gives_anything_away(any_site):
    """Outsiders get the very answers that they would if the owner's things did not exist."""
    node, ada, bob = any_site.start_with_tenants()
    token = ada.metadata[0][1].split()[1]
    wrong = [None, "wrong" * 8, token[:-1], token + "0", token.upper(), "ada"]
    outsiders = [bob, *(Api(node.address, each) for each in wrong)]

    done = ada.quantize("secret", request_id="id").job_id
    ada.upload(b"half-sent", end=4)
    running = ada.submit("hang")
    ada.worker_of(running)
    calls = [*every_call(done, b"secret"), *every_call(running, b"half-sent")]
    with_them = [[answer(call, api) for call in calls] for api in outsiders]
    assert {codes[0] for answers in with_them[1:] for codes in answers} == {Code.UNAUTHENTICATED}
    assert (ada.job(done).result.model.onnx.data, ada.job(running).state) == (b"secret", RUNNING)
    assert ada.missing(b"half-sent") == 4
    ada.CancelJob(job_id=running)
    own = bob.job(bob.quantize("secret", request_id="id").job_id)
    assert own.id != done and not own.cached
    assert not any(word in "\n".join(node.scrape()) for word in ('"ada"', done))
    assert token[4:-1] not in node.log_path.read_text()

    node.restart("--data-dir", any_site.folder / "empty", *["--store", f"{any_site.url}-empty"] * bool(any_site.store))
    for api in outsiders:
        wait_until(lambda api=api: answer(Api.health, api) == (Code.OK, SERVING))
    assert with_them == [[answer(call, api) for call in calls] for api in outsiders]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_tokens_file_as_editors_save_it(site, encoding):
    tokens = site.folder / "tokens"
    tokens.write_bytes(f"ada\t{TOKEN} \r\n# José's\r\nada {TOKEN}2\r\n\r\n".encode(encoding))
    address = site.start("--tokens-file", tokens).address
    job_id = Api(address, TOKEN).submit("model")
    assert Api(address, TOKEN + "2").job(job_id).id == job_id


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nobody\n", "no tokens"),
        (f"\n{TOKEN}\n", "line 2: expected TENANT TOKEN"),
        (f"{TOKEN} ada\n", "at least 16"),
        (f"../ada {TOKEN}\n", "tenant's name"),
        (f"ada {TOKEN}\nbob {TOKEN}\n", "same token"),
    ],
)
def test_a_faulty_tokens_file_stops_the_start_and_is_not_quoted(site, text, cause):
    (site.folder / "tokens").write_text(text)
    message = site.fail_to_start("--tokens-file", site.folder / "tokens", expect=2)
    assert cause in message and TOKEN not in message


def test_sighup_rereads_the_tokens(site):
    node, ada, _ = site.start_with_tenants()
    for text, logged in (("broken", "keeping the old tokens"), (f"ada {TOKEN}", "reloaded the tokens")):
        ada.ListJobs()
        site.tokens.write_text(text)
        node.process.send_signal(signal.SIGHUP)
        wait_until(lambda logged=logged: logged in node.log_path.read_text())
    assert refusal(ada.ListJobs).code() == Code.UNAUTHENTICATED
    Api(node.address, TOKEN).ListJobs()


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "128.0.0.1", "127.0.0.1.invalid"])
def test_an_open_address_needs_authentication_or_insecure(site, host):
    """With a folder that cannot be used, the start fails before anything is bound."""
    (site.folder / "data").touch()
    listen = ["--listen", f"{host}:0"]
    assert "--insecure" in site.fail_to_start(*listen, expect=2)
    assert "--insecure" in site.fail_to_start(*listen, expect=2, environment={"QUANTD_INSECURE": "false"})
    for flags in (["--insecure"], ["--tokens-file", "tokens"]):
        assert "cannot use" in site.fail_to_start(*listen, *flags, expect=1)


def test_workers_get_no_secrets(site):
    (site.folder / "tokens").write_text(f"ada {TOKEN}")
    variables = {"QUANTD_TOKENS_FILE": str(site.folder / "tokens"), "CLOUD_KEY": "key", "OMP_WAIT_POLICY": "passive"}
    node = site.start(environment=variables)
    api = Api(node.address, TOKEN)
    process = Path("/proc", str(api.worker_of(api.submit("hang"))))
    names = {entry.partition("=")[0] for entry in (process / "environ").read_text().split("\0")}
    assert names & set(variables) == {"OMP_WAIT_POLICY"}
    assert (process / "cmdline").read_text() == "quantd\0worker\0"
    assert sorted(fd.name for fd in (process / "fd").iterdir()) == ["0", "1", "2", "3"]


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Self-signed certificates and their keys."""
    folder = tmp_path_factory.mktemp("pem")
    for name in ("server", "client", "stranger"):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        command = ["openssl", "req", "-x509", *key, *subject, "-out", f"{name}.crt"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(site, pem, mutual):
    flags = ["--tls-cert", pem / "server.crt", "--tls-key", pem / "server.key"]
    node = site.start(*flags, *(["--tls-client-ca", pem / "client.crt"] if mutual else []))

    def code_for(*files):
        credentials = grpc.ssl_channel_credentials(*((pem / name).read_bytes() for name in files))
        return answer(lambda api: api.QuantizeModel(model=model("m")), Api(node.address, credentials=credentials))[0]

    assert code_for("server.crt", "client.key", "client.crt") == Code.OK
    without_right = Code.UNAVAILABLE if mutual else Code.OK
    assert code_for("server.crt") == code_for("server.crt", "stranger.key", "stranger.crt") == without_right
    assert refusal(node.api.ListJobs).code() == Code.UNAVAILABLE
    plain = Api(node.health_address)
    assert plain.health() == SERVING
    assert refusal(plain.ListJobs).code() == Code.UNIMPLEMENTED


@pytest.mark.parametrize(
    ("files", "flag"),
    [
        (["server.crt"], "--tls-key"),
        (["server.key", "server.key"], "--tls-cert"),
        (["server.crt", "client.key"], "--tls-key"),
        (["server.crt", "server.key", "absent"], "--tls-client-ca"),
    ],
)
def test_faulty_tls_files_are_named(site, pem, files, flag):
    flags = zip(["--tls-cert", "--tls-key", "--tls-client-ca"], (pem / name for name in files), strict=False)
    assert flag in site.fail_to_start(*(word for pair in flags for word in pair), expect=2)
