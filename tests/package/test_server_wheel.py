"""`pip install quantd[server]`, in a fresh environment with no compiler on its PATH."""

import re
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ENVIRONMENT, REPOSITORY
from outside import DIST, VERSION, assert_quantized, pip, run

WHEEL = DIST / f"quantd_server-{VERSION}-py3-none-manylinux_2_34_x86_64.whl"
# What every manylinux host has, but for its C++ runtime.
FROM_THE_HOST = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|mvec|z)\.so\.\d+|.*ld-linux.*")
BESIDE_OTHERS = """
import grpc, numpy, onnxruntime, quantd
samples = numpy.load("samples.npz")["x"]
session = onnxruntime.InferenceSession("float.onnx")
with grpc.insecure_channel("unix:unused"):
    result = quantd.quantize("float.onnx", calib=samples)
result.save("int8.onnx")
onnxruntime.InferenceSession(result.model.to_bytes()).run(None, {"x": samples})
assert "quantd_server" not in open("/proc/self/maps").read()
"""


@pytest.fixture(scope="module")
def programs(away):
    run(sys.executable, "-m", "venv", "--without-pip", away / "with server")
    programs = away / "with server" / "bin"
    flags = ["--no-compile", "--only-binary", ":all:", "--find-links", DIST]
    pip(programs / "python", "install", *flags, "quantd[server]", "onnxruntime")
    return programs


@pytest.fixture(scope="module")
def packages(programs):
    return next(programs.parent.glob("lib/python*/site-packages"))


def test_python_quantizes_with_no_address_and_nothing_on_the_path(programs, workplace, tmp_path):
    run(programs / "python", "-c", BESIDE_OTHERS, PATH=str(tmp_path))
    assert_quantized("int8.onnx")


def test_both_programs_are_on_the_path(programs, workplace):
    assert run("quantd", "--version", PATH=str(programs)) == f"quantd {VERSION}\n"
    command = ["quantctl", "quantize", "float.onnx", "--calib", "samples.npz", "-o", "int8.onnx"]
    run(*command, PATH=str(programs))
    assert_quantized("int8.onnx")
    run(*command, "--nbit-weight", "many", PATH=str(programs), expect=2)


@pytest.mark.parametrize("program", ["quantd", "quantctl"])
def test_its_libraries_are_its_own_even_with_others_on_the_library_path(packages, program):
    listing = run("ldd", packages / "quantd_server" / "bin" / program, LD_LIBRARY_PATH=str(ENVIRONMENT / "lib"))
    libraries = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", listing, re.M))
    assert any("stdc++" in name for name in libraries)
    outside = [name for name, path in libraries.items() if not Path(path).resolve().is_relative_to(packages)]
    assert [name for name in outside if not FROM_THE_HOST.fullmatch(name)] == []


def test_nothing_needs_a_newer_glibc_than_the_tag_says(packages):
    files = [*packages.glob("quantd_server/bin/*"), *packages.glob("quantd_server.libs/*")]
    versions = run(ENVIRONMENT / "bin" / "readelf", "--version-info", *files)
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions))) == 34


def test_it_fits_pypi_has_the_licences_and_names_no_path_of_the_build():
    assert WHEEL.stat().st_size < 100_000_000
    with zipfile.ZipFile(WHEEL) as files:
        licences = f"quantd_server-{VERSION}.dist-info/licenses/"
        assert files.read(licences + "LICENSE") == (REPOSITORY / "LICENSE").read_bytes()
        assert any(name.startswith(licences + "licenses/libgrpc/") for name in files.namelist())
        assert [name for name in files.namelist() if bytes(ENVIRONMENT) in files.read(name)] == []
