"""SeaweedFS as an S3 server on loopback, and a proxy that makes it misbehave."""

import contextlib
import http.client
import http.server
import json
import os
import re
import socket
import subprocess
import threading
import urllib.parse
from pathlib import Path

from harness import PATIENCE, wait_until

BUCKET = "quantd"
KEY, SECRET = "test-key", "test-secret"


def aws_variables(endpoint):
    """They keep the SDK from the user's own files and credentials, and from any metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def free_ports(count):
    """Below those that the kernel gives to connections, so that they are still free after a restart."""
    ports = []
    for port in range(12_000 + os.getpid() * 37 % 18_000, 32_000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError("no free ports")


class ObjectStore:
    """quantd must sign its requests. The tests' own need no signature."""

    def __init__(self, folder):
        self.folder, self.process = folder, None
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.address = f"127.0.0.1:{self.ports['s3.port']}"
        self.variables = aws_variables(f"http://{self.address}")
        actions = ["Admin", "Read", "Write", "List"]
        identities = [
            {"name": "quantd", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": actions},
            {"name": "anonymous", "actions": actions},
        ]
        (folder / "weed").mkdir()
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def start(self):
        flags = [f"-{name}={port}" for name, port in self.ports.items()]
        flags += ["-ip=127.0.0.1", "-dir=weed", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
        flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=100"]
        flags += ["-s3.localSocket=s3.socket", "-filer.localSocket=filer.socket"]
        with (self.folder / "weed.log").open("a") as log:
            environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"}
            command = ["weed", "-logtostderr", "server", "-s3", *flags]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, env=environment)
        wait_until(lambda: self.process.poll() is not None or self.takes_objects())
        assert self.process.poll() is None, (self.folder / "weed.log").read_text()[-3000:]

    def takes_objects(self):
        with contextlib.suppress(OSError):
            self.request("PUT", "")
            return self.request("PUT", "ready", b"x" * 10_000)[0] == 200
        return False

    def request(self, method, key, body=None):
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, f"/{BUCKET}/{key}".replace(" ", "%20"), body)
            response = connection.getresponse()
            return response.status, response.read()

    def keys(self, prefix):
        """The first thousand, without tombstones."""
        _, listing = self.request("GET", "?" + urllib.parse.urlencode({"list-type": 2, "prefix": prefix}))
        objects = re.findall("<Contents>(.*?)</Contents>", listing.decode())
        return [re.search("<Key>(.*?)</Key>", each)[1] for each in objects if "<Size>0<" not in each]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def running_object_store(folder):
    store = ObjectStore(folder)
    try:
        store.start()
        yield store
    finally:
        store.kill()
        for port in store.ports.values():  # No flag moves these.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on, and lists them in `requests`.

    `meddle(request)` may change its headers, or give "throttle" or "lose the answer". `edit` may change an answer.
    """

    def __init__(self, store, tls=None):
        super().__init__(("127.0.0.1", 0), Forward)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.store, self.requests, self.meddle = store, [], lambda request: None
        self.edit = lambda answer: answer
        self.variables = aws_variables(f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.server_port}")
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Forward(http.server.BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, urllib.parse.unquote(self.path)))
        fault = self.server.meddle(self)
        status, headers, answer = 503, {}, b"<Error><Code>SlowDown</Code><Message>Slow down.</Message></Error>"
        if fault != "throttle":
            del self.headers["Authorization"]  # It covers the headers that `meddle` may have changed.
            with contextlib.closing(http.client.HTTPConnection(self.server.store.address)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                status, headers, answer = response.status, response.headers, self.server.edit(response.read())
        if fault == "lose the answer":
            return
        self.send_response(status)
        for name in {"ETag", "Last-Modified"}:
            if name in headers:
                self.send_header(name, headers[name])
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass
