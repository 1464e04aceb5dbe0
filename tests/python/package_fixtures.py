"""The fixtures that the package's tests share, with or without a framework."""

import os

import numpy as np
import pytest
from harness import BIN, make_model, normal, running_server

ENDLESS = {"preset": "fast", "repeat": 100_000}


def slow_model():
    """It takes 3x8x8 images. With the options ENDLESS, its job runs until it is stopped."""
    signature, body = "(float[N,3,8,8] x) => (float[N,32,H,W] y)", "t = Tile(x, times)  y = Conv(t, w)"
    return make_model(signature, body, times=np.array([1, 1, 16, 16]), w=normal(32, 3, 5, 5))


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
