"""The Python package, installed in fresh environments with only what it declares."""

import json
import sys
import zipfile

import pytest
from harness import REPOSITORY
from outside import DIST, SYSTEM_PATH, VERSION, assert_quantized, pip, run

THREE_LINES = """
import numpy, quantd
result = quantd.quantize("float.onnx", calib=numpy.split(numpy.load("samples.npz")["x"], 8))
result.save("int8.onnx")
print(result.report._repr_html_(), file=open("report.html", "w"))
"""


def wheel():
    return DIST / f"quantd-{VERSION}-py3-none-any.whl"


@pytest.fixture(scope="module", params=["wheel", "git"])
def python(request, away):
    requirement = wheel() if request.param == "wheel" else f"git+{REPOSITORY.as_uri()}#subdirectory=client/python"
    run(sys.executable, "-m", "venv", "--without-pip", away / request.param)
    python = away / request.param / "bin" / "python"
    pip(python, "install", "--no-compile", requirement)
    return python


def test_it_quantizes_with_the_quantd_on_the_path(python, unpacked, workplace, tmp_path):
    run(python, "-c", THREE_LINES, PATH=f"{unpacked / 'bin'}:{SYSTEM_PATH}")
    assert_quantized("int8.onnx")
    assert "SQNR" in (tmp_path / "report.html").read_text()


def test_without_a_quantd_it_says_how_to_get_one(python, workplace, tmp_path):
    assert "quantd[server]" in run(python, "-c", THREE_LINES, PATH=str(tmp_path), expect=1).splitlines()[-1]


def test_it_brings_only_a_few_packages(python):
    listing = "import json, importlib.metadata as m; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    installed = json.loads(run(python, "-I", "-c", listing))
    assert installed["quantd"] == VERSION
    # typing_extensions is grpcio's.
    assert set(installed) <= {"quantd", "grpcio", "protobuf", "numpy", "tqdm", "typing_extensions"}


def test_the_wheel_is_typed_and_has_the_licence():
    with zipfile.ZipFile(wheel()) as files:
        assert {"quantd/py.typed", "quantd/v1/options_pb2.pyi"} <= set(files.namelist())
        assert files.read(f"quantd-{VERSION}.dist-info/licenses/LICENSE") == (REPOSITORY / "LICENSE").read_bytes()
