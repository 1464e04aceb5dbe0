"""Prints the tables of docs/measurements/accuracy.md. The work folder keeps results until the tool changes."""

import hashlib
import json
import pickle
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import rivals
from tasks import TASKS
from workspace import Workspace, argument_parser, print_header, print_row


def session_for(tool, model):
    if tool.startswith("qnn"):
        return runpy.run_path(Path(__file__).parents[1] / "e2e/htp.py")["htp_session"](model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if tool == "float8":
        # Higher levels fuse float8 wrongly.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run(task, session, batches):
    def output(batch):
        values = task.output(session.run(None, batch))
        # Padded tokens do not count.
        return values[batch["attention_mask"] > 0][None] if values.ndim == 3 and "attention_mask" in batch else values

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(output, batches))


def measure(task, expected, actual):
    before, after = task.answers(expected), task.answers(actual)
    everything = np.arange(len(before))
    resamples = np.random.default_rng(0).integers(len(before), size=(1000, len(before)))
    changes = [task.score(after[items], items) - task.score(before[items], items) for items in resamples]
    signal = sum(np.square(output, dtype=np.float64).sum() for output in expected)
    noise = sum(np.square(got - wanted, dtype=np.float64).sum() for wanted, got in zip(expected, actual, strict=True))
    return {
        "items": len(before),
        "float": task.score(before, everything),
        "change": task.score(after, everything) - task.score(before, everything),
        "interval": np.percentile(changes, [2.5, 97.5]).tolist(),
        "agreement": float(task.agreement(expected, actual)),
        "sqnr": 10 * np.log10(signal / noise),
    }


def results_for(name, arguments):
    task = TASKS[name](arguments.data)
    workspace = Workspace(name, task.calibration, arguments)
    batches = task.evaluation[: arguments.limit]
    kept = workspace.folder / f"float-{len(batches)}.pickle"
    if not kept.exists():
        kept.write_bytes(pickle.dumps(run(task, session_for("float", workspace.float_model), batches)))
    for tool in arguments.tools:
        program = Path(rivals.__file__) if tool in rivals.RIVALS else workspace.quantctl.with_name("quantd")
        version = hashlib.sha256(program.read_bytes()).hexdigest()[:8]
        result = workspace.folder / f"{tool}-{version}-{len(batches)}.json"
        if not result.exists():
            subprocess.run(workspace.command(tool), check=True, capture_output=True)
            actual = run(task, session_for(tool, workspace.output(tool)), batches)
            result.write_text(json.dumps(measure(task, pickle.loads(kept.read_bytes()), actual)))
        yield tool, json.loads(result.read_text())


def main():
    parser = argument_parser(
        __doc__,
        ["resnet18", "resnet50", "mobilenetv3", "vit", "distilbert", "minilm", "detr"],
        ["default", "nncf", "onnxruntime"],
    )
    parser.add_argument("data", type=Path, help="a folder with photos/, sst2/ and stsb/")
    parser.add_argument("--limit", type=int, help="evaluate on only so many samples")
    arguments = parser.parse_args()
    print_header("Model", "Tool", "Items", "Float", "Change", "95% interval", "Agreement", "SQNR, dB")
    for name in arguments.models:
        for tool, row in results_for(name, arguments):
            figures = "{items} | {float:.2f} | {change:+.2f} | {interval[0]:+.2f} to {interval[1]:+.2f}".format(**row)
            print_row(name, tool, figures, f"{row['agreement']:.4f}", f"{row['sqnr']:.1f}")


if __name__ == "__main__":
    main()
