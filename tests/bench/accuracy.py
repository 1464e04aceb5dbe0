"""Prints the tables of docs/accuracy.md. Results are kept in the work folder; delete one to measure it again."""

import argparse
import json
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from rivals import RIVALS
from tasks import TASKS

SWITCHES = ("equalize", "smooth", "adaptive-rounding", "bias-correction")
SETTINGS = {
    "default": "",
    "fast": "--preset fast",
    "best": "--preset best",
    "4-bit": "--preset best --nbit-weight 4 --weight-scale mse",
    **{f"no-{switch}": f"--no-{switch}" for switch in SWITCHES},
}


def run(model, batches):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda batch: session.run(None, batch)[0], batches))


def quantize(tool, task, folder, quantctl):
    output = folder / f"{tool}.onnx"
    if tool in RIVALS:
        RIVALS[tool](folder / "float.onnx", task, output)
        return output
    (folder / "calibration").mkdir(exist_ok=True)
    for index, batch in enumerate(task.calibration):
        np.savez(folder / "calibration" / f"{index:04}.npz", **batch)
    words = f"quantize float.onnx --calib calibration --min-sqnr off -o {output.name} --report {tool}.report.json"
    subprocess.run([quantctl, *words.split(), *SETTINGS[tool].split()], cwd=folder, check=True, capture_output=True)
    return output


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
    folder = arguments.work / name
    folder.mkdir(parents=True, exist_ok=True)
    task = TASKS[name](arguments.data)
    batches = task.evaluation[: arguments.limit]
    if not (folder / "float.onnx").exists():
        subprocess.run(
            [sys.executable, Path(__file__).with_name("exports.py"), name, folder / "float.onnx"], check=True
        )
    kept = folder / f"float-{len(batches)}.pickle"
    if not kept.exists():
        kept.write_bytes(pickle.dumps(run(folder / "float.onnx", batches)))
    for tool in arguments.tools:
        result = folder / f"{tool}-{len(batches)}.json"
        if not result.exists():
            start = time.perf_counter()
            model = quantize(tool, task, folder, arguments.quantctl.resolve())
            seconds = time.perf_counter() - start
            figures = measure(task, pickle.loads(kept.read_bytes()), run(model, batches))
            result.write_text(json.dumps({**figures, "seconds": seconds}))
        yield tool, json.loads(result.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with photos/, sst2/ and stsb/")
    parser.add_argument("--quantctl", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tools", nargs="+", choices=[*SETTINGS, *RIVALS], default=[*SETTINGS, *RIVALS])
    parser.add_argument("--limit", type=int, help="evaluate on only so many samples")
    arguments = parser.parse_args()
    print(
        "| Model | Tool | Items | Float | Change | 95% interval | Agreement | SQNR, dB | Seconds |\n" + "|---" * 9 + "|"
    )
    for name in arguments.models:
        for tool, row in results_for(name, arguments):
            low, high = row["interval"]
            print(
                f"| {name} | {tool} | {row['items']} | {row['float']:.2f} | {row['change']:+.2f} "
                f"| {low:+.2f} to {high:+.2f} | {row['agreement']:.4f} | {row['sqnr']:.1f} | {row['seconds']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
