"""Compares two models whose outputs a test dictates, so that any damage can be staged."""

from dataclasses import dataclass

import numpy as np
import onnx
from graphs import build, read_report, save_batches

PASSED, REFUSED, FAILED = 0, 2, 3
NAN = 1e30  # Stands for it in samples, which must be finite.


@dataclass
class Outcome:
    report: dict

    @property
    def task(self):
        return self.report["task"]

    @property
    def verdict(self):
        return self.report["verdict"]

    def metrics(self, name):
        return [metric for metric in self.report["metrics"] if metric["name"] == name]

    def __getitem__(self, name):
        (metric,) = self.metrics(name)
        return metric["value"]

    def interval(self, name):
        (metric,) = self.metrics(name)
        return metric["low"], metric["high"]

    @property
    def held(self):
        """The names of the metrics that a requirement was held against."""
        return {metric["name"] for metric in self.report["metrics"] if metric.get("requirements")}


def compare(quantctl, first, second, batches, *flags, expect=PASSED):
    """Gives the last line of a refusal, and else the report."""
    onnx.save(first, "first.onnx")
    onnx.save(second, "second.onnx")
    data = ["--eval", save_batches("unseen", batches)]
    words = ["compare", "first.onnx", "second.onnx", *data, "--report", "report.json", "--repeat", "0", *flags]
    result = quantctl.command(*words, expect=expect)
    return result.stderr.splitlines()[-1] if expect == REFUSED else Outcome(read_report())


def port(name, samples):
    """The text of a port that takes each of the arrays."""
    sizes = zip(*(sample.shape for sample in samples), strict=True)
    shape = ",".join(str(axis[0]) if len(set(axis)) == 1 else "?" for axis in sizes)
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(samples[0].dtype)).lower()
    return f"{element}[{shape}] {name}"


def as_samples(values):
    """A list has an array for each sample. An array has a row for each."""
    samples = values if isinstance(values, list) else [row[None] for row in values]
    return [np.float32(np.nan_to_num(sample, nan=NAN)) if sample.dtype == np.float64 else sample for sample in samples]


def replay(quantctl, expected, actual, *flags, ending=None, inputs=None, expect=PASSED, **constants):
    """Each of the two maps names to values, which its model takes as inputs and hands on.

    `ending` is a pair of output ports and the nodes that make them from those values. Without it they are the outputs.
    """
    feeds = {name: as_samples(values) for name, values in (inputs or {}).items()}
    ports = []
    for number, name in enumerate(expected):
        feeds[f"a{number}"], feeds[f"b{number}"] = as_samples(expected[name]), as_samples(actual[name])
        ports.append(port(name, feeds[f"a{number}"] + feeds[f"b{number}"]))
    outputs, nodes = ending or (", ".join(ports), "")
    signature = f"({', '.join(port(name, samples) for name, samples in feeds.items())}) => ({outputs})"

    def hand_on(feed, name):
        if not any(np.any(sample == np.float32(NAN)) for sample in feeds[feed]):
            return f"{name} = Identity({feed})"
        constants.update(stand_in=NAN, undefined=np.nan)
        return f"is_{feed} = Equal({feed}, stand_in)  {name} = Where(is_{feed}, undefined, {feed})"

    copies = [" ".join(hand_on(f"{side}{n}", name) for n, name in enumerate(expected)) for side in "ab"]
    first, second = (build(signature, f"{copy} {nodes}", **constants) for copy in copies)
    batches = [dict(zip(feeds, sample, strict=True)) for sample in zip(*feeds.values(), strict=True)]
    return compare(quantctl, first, second, batches, *flags, expect=expect)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def nudged(values, size=0.01):
    return values + size * noise(*values.shape, seed=99)


def scene(images=8, rows=40, classes=3, objects=4, seed=0):
    """Boxes as centres and sizes, and class scores that are low but for the first few rows."""
    random = np.random.default_rng(seed)
    boxes = np.concatenate([random.uniform(20, 300, (images, rows, 2)), random.uniform(20, 80, (images, rows, 2))], -1)
    scores = random.uniform(0, 0.02, (images, rows, classes))
    labels = random.integers(classes, size=(images, objects, 1))
    np.put_along_axis(scores[:, :objects], labels, random.uniform(0.5, 0.95, labels.shape), -1)
    return boxes, scores


def corners(boxes):
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def voice(length, seed=0, pace=1.0):
    """A gliding note with overtones and a little breath."""
    time = np.arange(round(length / pace))
    phase = 2 * np.pi * np.cumsum(140 + 20 * seed + 60 * time * pace / length) / 22050
    return sum(np.sin(k * phase) / k for k in range(1, 12)) / 4 + 0.01 * noise(len(time), seed=seed)
