"""The fixtures that the package's tests share, with or without a framework."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import BIN, running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The address of a real quantd that tests share."""
    with running_server(tmp_path_factory.mktemp("server")) as running:
        yield running.address


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """An empty folder to work in, quantd on PATH, and none of the user's servers or credentials."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name == "QUANTD_SERVER" or name.startswith("QUANTCTL_")]:
        monkeypatch.delenv(name)
