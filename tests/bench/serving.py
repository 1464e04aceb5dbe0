"""What a second worker gains, and what a running server adds to a tiny job."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from workspace import print_header, print_row

JOBS = 8
CLIENTS = 4
TINY_JOBS = 30
TINY_MODEL = """<ir_version: 8, opset_import: ["": 17]>
tiny (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, -3, 4}> { y = MatMul(x, w) }"""


@contextlib.contextmanager
def server(workspace, workers):
    """Gives the flags that reach it."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--listen 127.0.0.1:0 --workers {workers} --threads-per-worker 1 --no-cache".split()
        command = [workspace.quantctl.with_name("quantd"), *flags, "--metrics-listen", "", "--data-dir", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            try:
                yield ["--server", process.stdout.readline().split()[-1]]
            finally:
                process.terminate()


def seconds_of(command, times=1):
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda _: subprocess.run(command, check=True, capture_output=True), range(times)))
    return time.perf_counter() - start


def jobs_a_minute(workspace, workers):
    with server(workspace, workers) as flags:
        command = [*workspace.command("fast"), *flags]
        seconds_of(command, workers)  # The blobs are then there, and the workers warm.
        return 60 * JOBS / seconds_of(command, JOBS)


def milliseconds_over_compute(workspace):
    model, samples, report = (workspace.folder / f"tiny.{suffix}" for suffix in ("onnx", "npy", "json"))
    onnx.save(onnx.parser.parse_model(TINY_MODEL), model)
    files = [model, "--calib", samples, "-o", workspace.output("tiny-int8"), "--report", report]
    added = []
    with server(workspace, 1) as flags:
        for seed in range(TINY_JOBS):
            np.save(samples, np.random.default_rng(seed).normal(size=(16, 2)).astype(np.float32))
            seconds = seconds_of([workspace.quantctl, "quantize", *files, *flags])
            added.append(seconds - sum(stage["seconds"] for stage in json.loads(report.read_bytes())["stages"]))
    return 1e3 * statistics.median(added)


def measure(workspace):
    one, two = (jobs_a_minute(workspace, workers) for workers in (1, 2))
    print_header("Jobs a minute, one worker", "Two workers", "Ratio", "A tiny job, ms over its compute")
    print_row(f"{one:.1f}", f"{two:.1f}", f"{two / one:.2f}", f"{milliseconds_over_compute(workspace):.0f}")
