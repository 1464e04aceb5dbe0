"""Runs the built programs, and makes the small models that the tests give them."""

import contextlib
import os
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("QUANTD_BUILD_DIR", REPOSITORY / "build")).resolve() / "bin"
ENVIRONMENT = Path(os.environ.get("QUANTD_ENV_DIR", REPOSITORY / ".env")).resolve()
unsanitized = pytest.mark.unsanitized
PATIENCE = 120  # Seconds after which something is taken to hang.


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def children(pid):
    """The processes that `pid` started."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@dataclass
class Server:
    process: subprocess.Popen
    address: str
    metrics_address: str

    def scrape(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.metrics_address}/metrics", timeout=PATIENCE) as page:
            return page.read().decode().splitlines()

    def metric(self, series):
        """The value of one series, such as 'quantd_jobs_total{outcome="failed"}'."""
        (value,) = [line.split()[-1] for line in self.scrape() if line.startswith(series + " ")]
        return float(value)


@contextlib.contextmanager
def running_server(folder, *more_flags):
    """A real quantd with one worker, on loopback. It has no cache, so that a repeated job runs again."""
    flags = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--data-dir", folder, "--workers", "1"]
    flags += ["--no-cache", "--drain-timeout", "0", "--log-format", "text", *more_flags]
    with subprocess.Popen([BIN / "quantd", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), line
            yield Server(process, line.split()[-1], process.stdout.readline().split()[-1])
        finally:
            process.terminate()


@dataclass
class Quantctl:
    """Runs `quantctl quantize` in a folder, by default from model.onnx into int8.onnx."""

    folder: Path
    temporary: Path
    server: str = ""

    def launch(self, *words, wrapper=(), **popen):
        environment = {**os.environ, "TMPDIR": str(self.temporary), "QUANTD_SERVER": self.server}
        popen = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **popen}
        return subprocess.Popen([*wrapper, BIN / "quantctl", *words], cwd=self.folder, env=environment, **popen)

    def start(self, calib, *flags, model="model.onnx", output="int8.onnx", **keywords):
        return self.launch("quantize", model, *(["--calib", calib] if calib else []), "-o", output, *flags, **keywords)

    def command(self, *words, expect=0):
        """Runs any subcommand."""
        return self.finish(self.launch(*words), expect)

    def run(self, calib, *flags, expect=0, **keywords):
        return self.finish(self.start(calib, *flags, **keywords), expect)

    @staticmethod
    def finish(process, expect=0):
        with process:
            try:
                stdout, stderr = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == expect, f"exit {process.returncode}: {stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def error(self, calib, *flags, expect=2, **keywords):
        """The last line of a run that must fail and leave nothing behind."""
        before = sorted(self.folder.rglob("*"))
        result = self.run(calib, *flags, expect=expect, **keywords)
        assert sorted(self.folder.rglob("*")) == before
        assert not list(self.temporary.iterdir())
        assert result.stdout == ""
        return result.stderr.splitlines()[-1]


def make_certificate(name):
    """Writes NAME.key and the self-signed NAME.crt, and gives their contents."""
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*request, *names, "-keyout", f"{name}.key", "-out", f"{name}.crt"], check=True, capture_output=True)
    return Path(f"{name}.key").read_bytes(), Path(f"{name}.crt").read_bytes()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def make_model(signature, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def save_inputs_only(inputs, path="model.onnx"):
    """A model for tests in which only the inputs matter. One must be called x."""
    onnx.save(make_model(f"({inputs}) => (float[] y)", "y = Identity(x)"), path)


def classifier(batch="N"):
    """Ten scores from 3x8x8 images."""
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(a)  c = Conv(r, v)  s = Relu(c)
              f = Flatten(s)  y = Gemm<transB = 1>(f, u)"""
    weights = {
        "w": normal(32, 3, 3, 3) / 5,
        "b": normal(32),
        "v": normal(32, 32, 3, 3) / 17,
        "u": normal(10, 1152) / 34,
    }
    model = make_model(f"(float[{batch},3,8,8] x) => (float[{batch},10] y)", body, **weights)
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    return model


def infer(path, **inputs):
    """The first output, in stock ONNX Runtime."""
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def sqnr_db(expected, actual):
    return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())
