import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import REPOSITORY, Quantctl, running_server
from object_store import running_object_store
from service import Site, running_temporal


@pytest.fixture(scope="session")
def stubs(tmp_path_factory):
    """A folder with the Python stubs of the API."""
    folder = tmp_path_factory.mktemp("stubs")
    protos = sorted((REPOSITORY / "proto").rglob("*.proto"))
    flags = [f"-I{REPOSITORY / 'proto'}", f"--python_out={folder}", f"--grpc_python_out={folder}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *protos], check=True)
    return folder


@pytest.fixture
def quantctl(tmp_path, monkeypatch):
    """Uses a private server, unless the test also asks for `server`, `own_server` or `recorder`."""
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory() as temporary:
        yield Quantctl(tmp_path, Path(temporary))


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def server(shared_server, quantctl):
    """A real quantd that tests share."""
    quantctl.server = shared_server.address
    return shared_server


@pytest.fixture
def own_server(tmp_path_factory, quantctl):
    """A real quantd for a test that counts its jobs or harms it."""
    with running_server(tmp_path_factory.mktemp("server")) as server:
        quantctl.server = server.address
        yield server


@pytest.fixture
def recorder(stubs, quantctl, monkeypatch):
    monkeypatch.syspath_prepend(stubs)
    from recorder import Recorder

    recorder = Recorder()
    quantctl.server = recorder.address
    yield recorder
    recorder.server.stop(None).wait()


@pytest.fixture
def site(tmp_path):
    """Starts servers with the embedded queue."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with running_temporal(tmp_path_factory.mktemp("temporal")) as temporal:
        yield temporal


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    with running_object_store(tmp_path_factory.mktemp("store")) as store:
        yield store


def site_of_kind(request):
    temporal = request.getfixturevalue("temporal") if "temporal" in request.param else None
    store = request.getfixturevalue("object_store") if "bucket" in request.param else None
    return Site(request.getfixturevalue("tmp_path"), temporal, store)


@pytest.fixture(params=["sqlite", "temporal"])
def folder_site(request):
    """Runs a test against both queues on a folder."""
    with site_of_kind(request) as site:
        yield site


@pytest.fixture(params=["sqlite", "temporal", "bucket", "bucket-and-temporal"])
def any_site(request):
    with site_of_kind(request) as site:
        yield site
