"""Times whole commands in turns, and prints the tables of docs/measurements/performance.md."""

import contextlib
import itertools
import statistics
import time
from pathlib import Path

import chains
import exports
import numpy as np
import onnxruntime
import psutil
import serving
import tasks
from workspace import Workspace, argument_parser, print_header, print_row

MEMORY_INTERVAL = 0.05  # Seconds.
LATENCY_RUNS = 30


def generated_samples(name):
    if name in ("distilbert", "minilm"):
        lines = (Path(__file__).parents[2] / "examples/demo/calibration.txt").read_text(encoding="utf-8").splitlines()
        return map(tasks.encoder(name), map(" ".join, itertools.permutations(lines, 2)))

    side = exports.DETR_SIDE if name == "detr" else 224

    def picture(seed):
        """Noise whose amplitude falls with the frequency, as a photo's does."""
        frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)) + 1 / side
        pixels = np.fft.ifft2(np.fft.fft2(np.random.default_rng(seed).normal(size=(1, 3, side, side))) / frequency).real
        return {"x": (pixels / pixels.std()).astype(np.float32)}

    return map(picture, itertools.count())


def samples_for(name, arguments):
    source = tasks.TASKS[name](arguments.data).calibration if arguments.data else generated_samples(name)
    count = min(arguments.samples, tasks.DETECTOR_SAMPLES) if name == "detr" else arguments.samples
    samples = list(itertools.islice(source, count))
    if len(samples) < count:
        raise SystemExit(f"--samples: there are only {len(samples)} for {name}")
    return samples


def memory_of(process):
    """With its descendants, counting a shared page once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            total += member.memory_full_info().pss
    return total


@contextlib.contextmanager
def running(workspace, tool):
    """Each `quantctl` starts a server of its own, so no cache answers."""
    log = workspace.folder / f"{tool}.log"
    with log.open("w") as output, psutil.Popen(workspace.command(tool), stdout=output, stderr=output) as process:
        yield process
    if process.returncode:
        raise SystemExit(f"A command failed; see {log}")


def seconds_of(workspace, tool):
    start = time.perf_counter()
    with running(workspace, tool):
        pass
    return time.perf_counter() - start


def peak_mebibytes(workspace, tool):
    """In a run of its own, since watching a process slows it."""
    peak = 0
    with running(workspace, tool) as process:
        while process.poll() is None:
            peak = max(peak, memory_of(process))
            time.sleep(MEMORY_INTERVAL)
    return peak / 2**20


def latencies(models, sample):
    """Median milliseconds on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    sessions = {tool: onnxruntime.InferenceSession(model, options) for tool, model in models.items()}
    times = {tool: [] for tool in sessions}
    for _ in range(LATENCY_RUNS):
        for tool, session in sessions.items():
            start = time.thread_time()
            session.run(None, sample)
            times[tool].append(1e3 * (time.thread_time() - start))
    return {tool: statistics.median(values) for tool, values in times.items()}


def compare(name, arguments):
    samples = samples_for(name, arguments)
    workspace = Workspace(name, samples, arguments)
    memory = {tool: peak_mebibytes(workspace, tool) for tool in arguments.tools}
    rounds = [{tool: seconds_of(workspace, tool) for tool in arguments.tools} for _ in range(arguments.rounds)]
    results = {tool: workspace.float_model if tool == "floor" else workspace.output(tool) for tool in arguments.tools}
    milliseconds = latencies(results, samples[0])
    for tool in arguments.tools:
        seconds = statistics.median(turn[tool] for turn in rounds)
        ratio = statistics.median(turn[tool] / turn[arguments.tools[0]] for turn in rounds)
        print_row(name, tool, f"{seconds:.2f}", f"{ratio:.2f}", f"{memory[tool]:.0f}", f"{milliseconds[tool]:.2f}")


def main():
    parser = argument_parser(
        __doc__, ["resnet50", "mobilenetv2", "distilbert", "detr"], ["floor", "fast", "onnxruntime", "default", "nncf"]
    )
    parser.add_argument("--data", type=Path, help="real samples, as for `./dev accuracy`; otherwise they are generated")
    parser.add_argument("--samples", type=int, default=tasks.CALIBRATION_SAMPLES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serving", action="store_true", help="instead, time a running server on the first model")
    parser.add_argument("--layers", type=int, nargs="+", help="instead, time chains of so many dense layers")
    arguments = parser.parse_args()
    if arguments.layers:
        return chains.measure(arguments)
    if arguments.serving:
        name = arguments.models[0]
        return serving.measure(Workspace(name, samples_for(name, arguments), arguments))
    print_header("Model", "Tool", "Seconds", f"Ratio to {arguments.tools[0]}", "Peak MiB", "Its model, ms")
    for name in arguments.models:
        compare(name, arguments)


if __name__ == "__main__":
    main()
