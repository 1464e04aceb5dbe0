"""Runs things as a user would who has no checkout and no environment."""

import contextlib
import os
import re
import subprocess
import sys

import onnx
from harness import BIN, REPOSITORY, infer, normal, sqnr_db

DIST = BIN.parent / "dist"
VERSION = re.search(r"project\(quantd VERSION (\S+)", (REPOSITORY / "CMakeLists.txt").read_text())[1]
SYSTEM_PATH = "/usr/bin:/bin"


def run(*command, expect=0, **variables):
    """Gives what the command printed. It has only the variables given."""
    result = subprocess.run(
        command,
        env={"PATH": SYSTEM_PATH, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert result.returncode == expect, result.stdout
    return result.stdout


def pip(python, *arguments):
    """Keeps the variables, which may say how to reach the index, but for those that would add packages."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return run(sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments, **variables)


@contextlib.contextmanager
def running_quantd(unpacked, *more_flags):
    """Gives the address of the archive's server."""
    flags = ["--listen", "127.0.0.1:0", "--metrics-listen", "", "--data-dir", "data", "--workers", "1", *more_flags]
    with subprocess.Popen([unpacked / "bin" / "quantd", *flags], env={}, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def assert_quantized(path):
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(path).graph.node}
    unseen = normal(16, 3, 8, 8, seed=1)
    assert sqnr_db(infer("float.onnx", x=unseen), infer(path, x=unseen)) > 25
