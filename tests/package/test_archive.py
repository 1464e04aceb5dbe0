"""The archive of quantd and quantctl, which the image holds too."""

import re
import tarfile
from pathlib import Path

import pytest
from harness import BIN, ENVIRONMENT, REPOSITORY, make_certificate
from outside import DIST, VERSION, assert_quantized, run, running_quantd

GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|mvec)\.so\.\d+|.*ld-linux.*")
FOR_TESTS = {"gtest", "benchmark"}


@pytest.mark.parametrize("program", ["quantd", "quantctl"])
def test_a_link_to_a_program_gives_the_version(unpacked, tmp_path, program):
    (tmp_path / program).symlink_to(unpacked / "bin" / program)
    assert run(tmp_path / program, "--version") == f"{program} {VERSION}\n"


@pytest.mark.parametrize("program", ["quantd", "quantctl"])
def test_only_glibc_comes_from_the_host(unpacked, program):
    libraries = dict(re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", run("ldd", unpacked / "bin" / program), re.M))
    assert any(name.startswith("libgrpc") for name in libraries)
    outside = [name for name, path in libraries.items() if not Path(path).resolve().is_relative_to(unpacked)]
    assert [name for name in outside if not GLIBC.fullmatch(name)] == []


def test_of_onnx_runtime_it_holds_no_provider_but_the_cpus(unpacked):
    names = {path.name.partition(".")[0] for path in (unpacked / "lib").iterdir()}
    assert {name for name in names if re.search("onnxruntime|^libcu(?!rl)|^libnv", name)} == {"libonnxruntime"}


def test_no_file_names_the_environment(unpacked):
    files = [path for path in unpacked.rglob("*") if path.is_file()]
    assert [file.name for file in files if bytes(ENVIRONMENT) in file.read_bytes()] == []


def test_nothing_needs_a_newer_glibc_than_the_docs_say(unpacked):
    documented = int(re.search(r"glibc 2\.(\d+)", (REPOSITORY / "docs/reference/install.md").read_text())[1])
    readelf = ENVIRONMENT / "bin" / "readelf"
    versions = run(readelf, "--version-info", *unpacked.glob("bin/*"), *unpacked.glob("lib/*"))
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions))) <= documented


def test_it_quantizes_on_a_private_server(unpacked, workplace):
    run(unpacked / "bin" / "quantctl", "quantize", "float.onnx", "--calib", "samples.npz", "-o", "int8.onnx")
    assert_quantized("int8.onnx")


def test_its_openssl_serves_and_checks_a_certificate(unpacked, workplace):
    make_certificate("localhost")
    with running_quantd(unpacked, "--tls-cert", "localhost.crt", "--tls-key", "localhost.key") as address:
        jobs = [unpacked / "bin" / "quantctl", "jobs", "list", "--server", address.replace("127.0.0.1", "localhost")]
        run(*jobs, "--tls-ca", "localhost.crt")
        assert "certificate" in run(*jobs, "--tls", expect=1).lower()


def test_any_user_can_read_it_and_only_its_owner_can_write():
    with tarfile.open(next(DIST.glob("*.tar.gz"))) as archive:
        assert {(member.uid, member.mode) for member in archive} == {(0, 0o644), (0, 0o755)}


def test_it_has_the_licence_of_every_library(unpacked):
    assert (unpacked / "LICENSE").read_text() == (REPOSITORY / "LICENSE").read_text()
    notices = (unpacked / "NOTICES.md").read_text()
    listed = set(re.findall(r"^\| ([a-z_]\S+) \|", notices, re.M))
    libraries = re.search(r"# Libraries\n(.*?) # ", (REPOSITORY / "environment.yml").read_text(), re.S)[1]
    direct = {{"re2": "libre2-11"}.get(name, name) for name in re.findall(r"- ([\w-]+)=", libraries)}
    assert "libgrpc" in direct
    assert listed >= (direct - FOR_TESTS) | {"libstdcxx", "libgomp", "libzlib", "c-ares"}
    for name in listed - {"libsqlite"}:
        texts = [
            file.read_text(errors="replace") for file in (unpacked / "licenses" / name).rglob("*") if file.is_file()
        ]
        assert any("copyright" in text.lower() for text in texts), name


def test_the_dockerfile_unpacks_it_where_its_path_points(tmp_path, monkeypatch):
    dockerfile = (REPOSITORY / "Dockerfile").read_text().replace("/opt/quantd", str(tmp_path / "quantd"))
    steps = re.search(r"^RUN \./dev archive &&(.*)", dockerfile.replace("\\\n    ", ""), re.M)[1]
    monkeypatch.chdir(tmp_path)
    Path("build").symlink_to(BIN.parent)
    run("sh", "-c", steps)
    path = re.search(r"^ENV PATH=(.*):\$PATH", dockerfile, re.M)[1]
    assert run("quantd", "--version", PATH=path) == f"quantd {VERSION}\n"
