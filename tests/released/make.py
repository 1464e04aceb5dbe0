"""Makes the fixtures of one release with that release's programs. They are never made again or edited.

    PYTHONPATH=tests/e2e python tests/released/make.py RELEASE/bin tests/released/NAME

`cfd9766` came from the programs of that commit, linked with ONNX Runtime 1.26.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import make_model, normal, wait_until
from service import RUNNING, Site, running_temporal

WEIGHTS_ONLY = "precision=weights_only"
BLOCKED = f"{WEIGHTS_ONLY},nbit_weight=4,weight_block_size=16"
OVERRIDES = {"MatMul_m": WEIGHTS_ONLY, "Gemm_n": WEIGHTS_ONLY, "MatMul_p": BLOCKED, "Gemm_y": BLOCKED}
FLAGS = ["--preset", "best", "--repeat", "0", *(word for pair in OVERRIDES.items() for word in ("--override", *pair))]


def save_inputs():
    """Integer layers, and then each kind of product with weights only."""
    body = """a = Conv(x, w, b)  r = Relu(a)  f = Flatten(r)  g = Gemm<transB = 1>(f, u, c)  h = Relu(g)
              one = Constant<value_ints = [1]>()  tokens = Unsqueeze(h, one)
              m = MatMul(tokens, v)  i = Tanh(m)  p = MatMul(i, q)  j = Tanh(p)  rows = Flatten(j)
              n = Gemm<transB = 1>(rows, s, c)  k = Tanh(n)  y = Gemm<transB = 1>(k, t, b)"""
    shapes = {"w": (8, 3, 3, 3), "b": (8,), "c": (32,), "t": (8, 32)} | dict.fromkeys("uvsq", (32, 32))
    weights = {name: normal(*shape, seed=ord(name)) / 6 for name, shape in shapes.items()}
    onnx.save(make_model("(float[N,3,4,4] x) => (float[N,8] y)", body, **weights), "model.onnx")
    np.save("x.npy", normal(48, 3, 4, 4))


def fill(site, programs):
    """Leaves a job in each state, each named by its request id, and kills the server. Gives their ids."""
    node = site.start(program=programs / "quantd")
    (worker,) = node.workers()
    np.save("nan.npy", np.full((4, 3, 4, 4), np.nan, np.float32))

    def submit(name, *flags, calib="x.npy"):
        words = ["quantize", "model.onnx", "--calib", calib, "--detach", "--request-id", name, *flags]
        return subprocess.check_output([programs / "quantctl", *words, "--server", node.address], text=True).strip()

    jobs = {
        "completed": submit("completed", *FLAGS),
        "missed": submit("missed", "--preset", "fast", "--fallback=false", "--min-sqnr", "99", "--repeat", "0"),
        "failed": submit("failed", calib="nan.npy"),
    }
    Path("nan.npy").unlink()
    for job_id in jobs.values():
        node.api.wait(job_id)
    if not Path("plan.json").exists():
        files = ["-o", "int8.onnx", "--report", "report.json", "--save-plan", "plan.json", "--server", node.address]
        subprocess.run([programs / "quantctl", "jobs", "fetch", jobs["completed"], *files], check=True)

    os.kill(worker, signal.SIGSTOP)
    try:
        jobs["running"] = submit("running", "--preset", "fast")
        wait_until(lambda: node.api.job(jobs["running"]).state == RUNNING)
        jobs["queued"] = submit("queued")
        jobs["queued-with-plan"] = submit("queued-with-plan", "--plan", "plan.json")
        jobs["cancelled"] = submit("cancelled", "--repeat", "1")
        node.api.CancelJob(job_id=jobs["cancelled"])
        node.api.upload(b"unfinished", end=2)
        node.kill()
    finally:
        os.kill(worker, signal.SIGKILL)
    return jobs


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(programs, output):
    output.mkdir()
    os.chdir(output)
    save_inputs()
    for name in ("sqlite", "temporal"):
        folder = Path(tempfile.mkdtemp())
        with running_temporal(folder) as temporal, Site(folder, temporal if name == "temporal" else None) as site:
            jobs = fill(site, programs)
        with tarfile.open(f"{name}.tar.xz", "w:xz") as archive:
            archive.add(folder / "data", "data", filter=anonymous)
        shutil.rmtree(folder)
    Path("jobs.json").write_text(json.dumps(jobs, indent=1) + "\n")  # Request ids give both queues the same.


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
