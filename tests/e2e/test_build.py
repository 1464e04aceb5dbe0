"""The build takes its tools, headers and libraries from the environment. See also tests/image."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BIN, ENVIRONMENT, REPOSITORY

BUILD = BIN.parent


def from_the_host(text):
    """The files that the text names by an absolute path, outside the environment and the project."""
    paths = {Path(os.path.normpath(path)) for path in re.findall(r"(?:^|[\s=,:]|-[IL])(/[^\s:,;]+)", text)}
    assert paths
    ours = (ENVIRONMENT, REPOSITORY, BUILD)
    return {str(path) for path in paths if path.exists() and not any(map(path.resolve().is_relative_to, ours))}


def ninja(*tool):
    return subprocess.check_output(["ninja", "-C", BUILD, "-t", *tool], text=True)


def test_the_hosts_files_are_told_from_ours():
    assert from_the_host(f"/usr/bin/env {ENVIRONMENT}/bin/ar -I/usr/lib {REPOSITORY}") == {"/usr/bin/env", "/usr/lib"}


def test_cmake_found_nothing_on_the_host():
    cache = (BUILD / "CMakeCache.txt").read_text()
    found = re.findall(r"^\w+(?::FILEPATH|_DIR:PATH)=.*", cache, re.M)
    assert any(line.startswith("CMAKE_AR:") for line in found)
    assert from_the_host("\n".join(found)) == set()


def test_no_command_names_a_file_of_the_hosts():
    assert from_the_host(ninja("commands", "quantd", "quantctl")) == set()


def test_no_header_came_from_the_host():
    assert from_the_host(ninja("deps")) == set()


@pytest.mark.parametrize("question", ["prog-name=as", "prog-name=ld", "file-name=crt1.o", "file-name=libc.so"])
def test_the_compiler_brings_its_own(question):
    answer = subprocess.check_output([ENVIRONMENT / "bin" / "g++", f"-print-{question}"], env={}, text=True)
    assert from_the_host(answer) == set()
