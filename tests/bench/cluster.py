"""Measures a cluster on a bucket, all on loopback, and prints the figures of docs/cluster.md."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "e2e"))

from harness import BIN, infer, make_model, normal, sqnr_db
from object_store import running_object_store
from service import Site, running_temporal

REAL = {"program": BIN / "quantd"}


def quantize(address, model, samples, output, *flags):
    start = time.perf_counter()
    command = [BIN / "quantctl", "quantize", model, "--calib", samples, "-o", output, "--server", address, *flags]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def peak_mib(node):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[1]) >> 10


def save_chain(folder, layers, side=4096):
    """64 MiB for each layer, in one side file."""
    body = "  ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(layers))
    model = make_model(f"(float[N,{side}] h0) => (float[N,{side}] h{layers})", body)
    with (folder / "weights").open("wb") as file:
        for i in range(layers):
            weight = model.graph.initializer.add(name=f"w{i}", dims=[side, side], data_type=onnx.TensorProto.FLOAT)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", 4 * side * side)):
                weight.external_data.add(key=key, value=str(value))
            file.write((normal(side, side, seed=layers + i) / np.float32(side**0.5)).tobytes())
    onnx.save(model, folder / "chain.onnx")
    np.save(folder / "x.npy", normal(16, side))
    return folder / "chain.onnx", folder / "x.npy"


def measure_memory(work, temporal, store):
    print("| Model | Seconds | API server's peak, MiB | Worker node's peak, MiB | SQNR, dB |")
    for layers in (4, 36):
        with tempfile.TemporaryDirectory(dir=work) as name, Site(Path(name), temporal, store) as site:
            model, samples = save_chain(site.folder, layers)
            front, back = (site.start("--role", role, **REAL) for role in ("api", "worker"))
            result = site.folder / "int8.onnx"
            seconds = quantize(front.address, model, samples, result, "--preset", "fast", "--repeat", "0")
            unseen = normal(4, 4096, seed=1)
            figure = sqnr_db(infer(model, h0=unseen), infer(result, h0=unseen))
            print(f"| {layers / 16} GiB | {seconds:.0f} | {peak_mib(front)} | {peak_mib(back)} | {figure:.1f} |")


def measure_time(work, temporal, store, arguments):
    (work / "one").mkdir()
    with Site(work / "one") as single, Site(work, temporal, store) as cluster:
        cluster.start("--role", "worker", "--no-cache", **REAL)
        nodes = [single.start("--no-cache", **REAL), cluster.start("--role", "api", "--no-cache", **REAL)]
        seconds = [[], []]
        for _ in range(arguments.rounds + 1):  # The first round fills the caches.
            for node, times in zip(nodes, seconds, strict=True):
                job = [arguments.model, arguments.samples, work / "int8.onnx", "--preset", arguments.preset]
                times.append(quantize(node.address, *job))
    ratios = [ours / theirs for theirs, ours in zip(*seconds, strict=True)]
    one, warm = (statistics.median(times[1:]) for times in seconds)
    print(f"one node {one:.1f} s, cluster {warm:.1f} s, median ratio {statistics.median(ratios[1:]):.2f}")
    print("each round's ratio, the cold one first:", *(f"{ratio:.2f}" for ratio in ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="to time against one node; without it, memory is measured")
    parser.add_argument("samples", nargs="?")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BIN.parent) as name:
        work = Path(name)
        with running_temporal(work) as temporal, running_object_store(work) as store:
            if arguments.model:
                measure_time(work, temporal, store, arguments)
            else:
                measure_memory(work, temporal, store)


if __name__ == "__main__":
    main()
