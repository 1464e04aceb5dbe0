"""Times the job of a large decoder against one float pass, and prints the table of docs/measurements/performance.md."""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto

sys.path.append(str(Path(__file__).parents[1] / "e2e"))
import decoders
from harness import children

SMOLLM2_1_7B = {"vocabulary": 49152, "hidden": 2048, "inner": 8192, "heads": 32, "context": 8192}
JOBS = {
    "float32-8": (TensorProto.FLOAT, []),
    "float32-4": (TensorProto.FLOAT, ["--nbit-weight", "4"]),
    "float16-8": (TensorProto.FLOAT16, []),
    "float16-4": (TensorProto.FLOAT16, ["--nbit-weight", "4"]),
}
MEMORY_INTERVAL = 0.05  # Seconds.


def model_folder(arguments, element):
    folder = arguments.work / f"{TensorProto.DataType.Name(element).lower()}-{arguments.layers}"
    if not (folder / "model.onnx").exists():
        shutil.rmtree(folder, ignore_errors=True)
        decoders.genai(folder, decoders.Config(**SMOLLM2_1_7B, layers=arguments.layers, element=element))
    return folder


def float_pass_seconds(folder, windows):
    """In ONNX Runtime on all the cores, without the time to load."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    empty = np.zeros((1, SMOLLM2_1_7B["heads"], 0, SMOLLM2_1_7B["hidden"] // SMOLLM2_1_7B["heads"]), np.float32)
    caches = {port.name: empty for port in session.get_inputs() if port.name.startswith("past")}
    start = time.perf_counter()
    for ids in windows[:, None]:
        session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches})
    return time.perf_counter() - start


def largest_unmapped(pid):
    """The most bytes that the process or one of its descendants holds, without mapped files."""
    with contextlib.suppress(OSError):
        fields = re.findall(r"(?:RssAnon|RssShmem):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        return max([1024 * sum(map(int, fields)), *map(largest_unmapped, children(pid))])
    return 0


def run_job(arguments, folder, flags):
    work = arguments.work
    files = ["--calib", work / "tokens.npy", "-o", work / "out", "--report", work / "report.json"]
    start, peak = time.perf_counter(), 0
    command = [arguments.quantctl, "quantize", folder, *files, *flags]
    with subprocess.Popen(command, stdout=sys.stderr, env=os.environ | {"QUANTD_SERVER": ""}) as process:
        while process.poll() is None:
            peak = max(peak, largest_unmapped(process.pid))
            time.sleep(MEMORY_INTERVAL)
    if process.returncode:
        raise SystemExit("The job failed.")
    stages = json.loads((work / "report.json").read_text())["stages"]
    return time.perf_counter() - start, sum(stage["seconds"] for stage in stages), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantctl", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--layers", type=int, default=24)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    windows = np.random.default_rng(0).integers(0, SMOLLM2_1_7B["vocabulary"], (16, 512))
    np.save(arguments.work / "tokens.npy", windows)
    one_pass = float_pass_seconds(model_folder(arguments, TensorProto.FLOAT), windows)
    print(f"One float pass: {one_pass:.0f} s\n")
    print("| Job | Command | On the worker | Passes | Memory |\n|---|---|---|---|---|")
    for name in arguments.jobs:
        element, flags = JOBS[name]
        whole, worker, peak = run_job(arguments, model_folder(arguments, element), flags)
        print(
            f"| {name} | {whole:.0f} s | {worker:.0f} s | {whole / one_pass:.1f} | {peak / 2**30:.2f} GiB |", flush=True
        )


if __name__ == "__main__":
    main()
