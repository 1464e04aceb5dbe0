"""Runs quantd and Temporal as processes on loopback, and calls them with stock gRPC.

Unless told otherwise, quantd has the engine of tests/server/scripted_quantd.cc, which explains the scripts that stand
in for models.
"""

import contextlib
import functools
import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from harness import BIN, PATIENCE, REPOSITORY, Server, children, is_running, wait_until
from object_store import BUCKET, free_ports

SCRIPTED = BIN.parent / "tests" / "scripted_quantd"
QUEUED, RUNNING, COMPLETED, FAILED, CANCELLED = range(1, 6)
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"
Code = grpc.StatusCode


@functools.cache
def methods():
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-I{REPOSITORY / 'proto'}", "--include_imports", f"--descriptor_set_out={folder}/set"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, "quantd/v1/service.proto"], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "set").read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool.FindServiceByName("quantd.v1.Quantizer").methods_by_name


def digest(data):
    return {"sha256": hashlib.sha256(data).hexdigest(), "size_bytes": len(data)}


def blob_path(data_folder, sha256, tenant="default"):
    return data_folder / "blobs" / tenant / sha256[:2] / sha256


def damage(data_folder, content):
    """Changes one bit in the stored copy of `content`."""
    changed = bytearray(content)
    changed[len(changed) // 2] ^= 0x80
    with blob_path(data_folder, digest(content)["sha256"]).open("r+b") as file:
        file.write(changed)


def with_own_mounts(script, *arguments):
    """A wrapper that runs a shell script, and then its command, in a new mount namespace."""
    if subprocess.run(["unshare", "-Urm", "true"]).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    return ["unshare", "-Urm", "sh", "-ec", f'{script}; shift {len(arguments)}; exec "$@"', "sh", *arguments]


def with_file_size_limit(size):
    """A wrapper for a command. Python ignores SIGXFSZ, and would pass that on."""
    script = f"""import os, resource, signal, sys
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])"""
    return [sys.executable, "-S", "-c", script]


def model(script, name=""):
    return {"onnx": {"data": os.fsencode(script)}, "name": name}


def refusal(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return caught.value


def trailers(error):
    return dict(error.trailing_metadata())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Api:
    """`api.GetJob(job_id=...)` makes that call. `api.start("GetJob", ...)` gives its future."""

    def __init__(self, address, token=None, credentials=None):
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def bind(self, name):
        method = methods()[name]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        shape = "_".join("stream" if flag else "unary" for flag in (method.client_streaming, method.server_streaming))
        path = f"/quantd.v1.Quantizer/{name}"
        return request, getattr(self.channel, shape)(path, request.SerializeToString, response.FromString)

    def call(self, name, timeout=PATIENCE, **fields):
        request, rpc = self.bind(name)
        return rpc(request(**fields), timeout=timeout, metadata=self.metadata)

    def __getattr__(self, name):
        return functools.partial(self.call, name)

    def start(self, name, **fields):
        request, rpc = self.bind(name)
        return rpc.future(request(**fields), timeout=PATIENCE, metadata=self.metadata)

    def start_upload(self, messages):
        request, rpc = self.bind("UploadBlob")
        return rpc.future((request(**fields) for fields in messages), timeout=PATIENCE, metadata=self.metadata)

    def upload(self, data, start=0, end=None):
        """Sends data[start:end], and gives the bytes committed."""
        message = {"digest": digest(data), "offset": start, "data": data[start:end]}
        return self.start_upload([message]).result().committed_bytes

    def download(self, named, offset=0):
        return b"".join(chunk.data for chunk in self.DownloadBlob(digest=named, offset=offset))

    def missing(self, data):
        """Where the upload would resume, or None if the server has the blob."""
        found = self.FindMissingBlobs(digests=[digest(data)]).missing
        return found[0].committed_bytes if found else None

    def quantize(self, script, name="", **fields):
        return self.QuantizeModel(model=model(script, name), **fields)

    def submit(self, script, name="", **fields):
        return self.SubmitJob(request={"model": model(script, name), **fields}).job.id

    def job(self, job_id):
        return self.GetJob(job_id=job_id).job

    def wait(self, job_id):
        return list(self.WatchJob(job_id=job_id))[-1].job

    def worker_of(self, job_id, attempt=1):
        """The process in which a "hang" or "await" script has come to rest."""
        wait_until(lambda: (job := self.job(job_id)).attempts >= attempt and job.progress.done)
        return self.job(job_id).progress.done

    def health(self, service=""):
        request = b"\x0a" + bytes([len(service)]) + service.encode()
        return self.channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=PATIENCE)


class Node(Server):
    """One quantd. It can be killed, and started again on the same folder and address."""

    def __init__(self, data, log, flags, program=SCRIPTED, environment=None, wrapper=()):
        self.data, self.log_path = data, log
        self.environment = {**os.environ, **(environment or {})}
        addresses = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--health-listen", "127.0.0.1:0"]
        self.command = [*wrapper, program, *addresses, "--data-dir", data, *map(str, flags)]
        self.address = None
        self.start()

    def start(self, *flags):
        same_address = ["--listen", self.address] if self.address else []
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, *same_address, *flags], stdout=subprocess.PIPE, stderr=log, env=self.environment
            )
        announced = {}
        with self.process.stdout as lines:
            while "health" not in announced:
                line = lines.readline().decode()
                assert line, self.log_path.read_text()
                announced[line.split()[0]] = line.split()[-1]
        self.address, self.health_address = announced.get("listening"), announced["health"]
        self.metrics_address = announced["metrics"]
        self.api = self.address and Api(self.address)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def restart(self, *flags):
        self.kill()
        self.start(*flags)

    def workers(self):
        """Also their launchers."""
        return [pid for pid in children(self.process.pid) if is_running(pid)]

    def log(self):
        return [json.loads(line) for line in self.log_path.read_text().split("\n")[:-1]]

    def stored(self, data, tenant="default"):
        """Unlike an RPC, this does not count as a use of the blob."""
        return blob_path(self.data, digest(data)["sha256"], tenant).exists()

    def await_collection(self):
        """Waits until a whole garbage collection has run that began over a second from now."""
        now = time.time()
        for _ in range(2):
            wait_until(lambda now=now: self.metric("quantd_gc_last_success_timestamp_seconds") > now + 1)
            now = self.metric("quantd_gc_last_success_timestamp_seconds") - 1


class Temporal:
    """Temporal's development server."""

    def __init__(self, folder):
        self.folder, (self.port,) = folder, free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self.environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(folder)}
        self.process = None

    def start(self, database="temporal.db"):
        flags = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "-f", self.folder / database]
        flags += ["--dynamic-config-value", "matching.enableFairness=true"]
        with (self.folder / "temporal.log").open("a") as log:
            self.process = subprocess.Popen(
                ["temporal", "server", "start-dev", *flags], stdout=log, stderr=log, env=self.environment
            )
        wait_until(lambda: self.process.poll() is not None or self.run("activity", "count").returncode == 0)
        assert self.process.poll() is None, (self.folder / "temporal.log").read_text()

    def run(self, *words):
        command = ["temporal", *words, "--address", self.address, "--output", "json"]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment, timeout=PATIENCE)

    def statuses(self, name):
        """Of the activities that have `name` in their ids."""
        activities = json.loads(self.run("activity", "list").stdout or "[]")
        return [each["status"].rpartition("_")[2] for each in activities if name in each["activityId"]]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def running_temporal(folder):
    temporal = Temporal(folder)
    try:
        temporal.start()
        yield temporal
    finally:
        temporal.kill()


class Site:
    """The nodes of one test. They share a data folder or else a bucket's prefix, and any Temporal's task queue."""

    def __init__(self, folder, temporal=None, store=None):
        self.folder, self.temporal, self.store, self.nodes = folder, temporal, store, []
        self.prefix = f"{uuid.uuid4().hex}/some place"
        self.url = f"s3://{BUCKET}/{self.prefix}"
        self.task_queue = uuid.uuid4().hex
        self.release = folder / "release"
        self.held = f"await {self.release}"  # A script that runs until `release` is touched.

    def start(self, *flags, **keywords):
        if self.temporal:
            cluster = ["--temporal", self.temporal.address, "--temporal-task-queue", self.task_queue]
            flags = [*cluster, *flags]
        data = self.folder / "data"
        if self.store:
            data, flags = self.folder / f"cache-{len(self.nodes)}", ["--store", self.url, *flags]
            keywords["environment"] = self.store.variables | keywords.get("environment", {})
        self.nodes.append(Node(data, self.folder / f"log-{len(self.nodes)}", flags, **keywords))
        return self.nodes[-1]

    def keys(self, folder=""):
        """What the bucket has under the site's prefix."""
        return [key.removeprefix(f"{self.prefix}/") for key in self.store.keys(f"{self.prefix}/{folder}")]

    def fail_to_start(self, *flags, expect, environment=None):
        """Gives what it says."""
        command = [SCRIPTED, "--listen", "127.0.0.1:0", "--metrics-listen", "", "--data-dir", self.folder / "data"]
        environment = {**os.environ, **(environment or {})}
        result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=PATIENCE, env=environment)
        assert (result.returncode, result.stdout) == (expect, ""), result.stderr
        return result.stderr

    def start_with_tenants(self, *flags):
        """A node, and the clients of its tenants "ada" and "bob"."""
        tokens = {name: f"{name}-{uuid.uuid4().hex}" for name in ("ada", "bob")}
        self.tokens = self.folder / "tokens"
        self.tokens.write_text("".join(f"{name} {token}\n" for name, token in tokens.items()))
        node = self.start("--tokens-file", self.tokens, *flags)
        return node, *(Api(node.address, token) for token in tokens.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
