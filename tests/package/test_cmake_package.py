"""The installed C++ client, as another project sees it."""

import re
import shutil
from pathlib import Path

import pytest
from harness import BIN, ENVIRONMENT, REPOSITORY
from outside import assert_quantized, run, running_quantd

TOOLS = ENVIRONMENT / "bin"


@pytest.fixture(scope="module")
def prefix(away):
    """Moved after it was installed."""
    run(TOOLS / "cmake", "--install", BIN.parent, "--prefix", away / "installed")
    return (away / "installed").rename(away / "moved prefix")


@pytest.fixture(scope="module")
def example(prefix, away):
    """A debug build, since the libraries are built with NDEBUG and a user's code need not be."""
    source = shutil.copytree(REPOSITORY / "examples" / "cpp", away / "example")
    tools = [f"-DCMAKE_CXX_COMPILER={TOOLS / 'g++'}", "-GNinja", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}"]
    run(TOOLS / "cmake", "-S", source, "-B", source / "build", *tools, f"-DCMAKE_PREFIX_PATH={prefix};{ENVIRONMENT}")
    run(TOOLS / "cmake", "--build", source / "build")
    return source / "build" / "quantize"


def test_the_example_quantizes_on_a_server(example, unpacked, workplace):
    with running_quantd(unpacked) as server:
        assert "SQNR" in run(example, server, "float.onnx", "samples.npz", "int8.onnx")
    assert_quantized("int8.onnx")


def test_the_example_names_a_missing_file(example, workplace):
    assert "absent.npz" in run(example, "unix:unused", "float.onnx", "absent.npz", "int8.onnx", expect=1)
    assert not Path("int8.onnx").exists()


def test_the_package_names_no_path_of_the_build(prefix):
    package = "".join(file.read_text() for file in prefix.rglob("*.cmake"))
    assert "quantd::client" in package
    assert [path for path in (REPOSITORY, BIN.parent, ENVIRONMENT) if str(path) in package] == []


def test_the_headers_include_only_what_is_installed(prefix):
    assert [path.name for path in (prefix / "include").iterdir()] == ["quantd"]
    included = {name for file in prefix.rglob("*.h") for name in re.findall(r'#include "(.+)"', file.read_text())}
    own = {name for name in included if not name.startswith(("absl/", "google/protobuf/"))}
    assert "quantd/v1/service.pb.h" in own
    assert [name for name in own if not (prefix / "include" / name).is_file()] == []
