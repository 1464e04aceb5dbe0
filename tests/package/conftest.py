import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import classifier, normal
from outside import DIST, run


@pytest.fixture(scope="session")
def away():
    """A folder outside the checkout, with a space in its path."""
    with tempfile.TemporaryDirectory(prefix="quantd packages ") as folder:
        yield Path(folder).resolve()


@pytest.fixture(scope="session")
def unpacked(away):
    """The archive's folder, moved after it was unpacked."""
    (archive,) = DIST.glob("*.tar.gz")
    run("tar", "-xf", archive, "-C", away)
    return (away / archive.name.removesuffix(".tar.gz")).rename(away / "moved here")


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """Runs the test in a folder with float.onnx and samples.npz."""
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "float.onnx")
    np.savez("samples.npz", x=normal(64, 3, 8, 8))
