import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import REPOSITORY, Quantctl, running_server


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
