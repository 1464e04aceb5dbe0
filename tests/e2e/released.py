"""Finds and judges the fixtures that tests/released/make.py made."""

import numpy as np
import onnx
import onnxruntime
from harness import REPOSITORY, normal

RELEASED = REPOSITORY / "tests" / "released" / "cfd9766"


def outputs(path):
    """By the specification's arithmetic, which no release of ONNX Runtime and no CPU changes."""
    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 1  # The release left this rounding of an input to the runtime's fusions.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": normal(256, 3, 4, 4, seed=1)})[0]


def is_equivalent(path):
    """Whether a model is within 70 dB of the one that the release made from its plan."""
    expected = outputs(RELEASED / "int8.onnx")
    return np.square(outputs(path) - expected).sum() < 1e-7 * np.square(expected).sum()


def as_released(now, then):
    """Some JSON without the keys that the release did not write."""
    if isinstance(then, dict):
        return {key: as_released(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(then, list):
        return [as_released(*pair) for pair in zip(now, then, strict=True)]
    if isinstance(then, float):  # Printers differ in the digits that they give a float32.
        return then if np.float32(now) == np.float32(then) else now
    return now
