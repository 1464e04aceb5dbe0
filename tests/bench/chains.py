"""Times the default job on chains of dense layers, to show how it grows with a model's depth."""

import subprocess
import time

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from workspace import print_header, print_row

WIDTH = 64


def chain(layers):
    """Each layer amplifies a little, so that the chain is noisy enough to be searched."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        rotation = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0]
        weights.append(numpy_helper.from_array(np.float32(1.05 * rotation), f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"m{i}"]))
        nodes.append(helper.make_node("Tanh", [f"m{i}"], [f"h{i + 1}"]))
    first, last = (helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, ["N", WIDTH]) for i in (0, layers))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def measure(arguments):
    folder = arguments.work / "chain"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "rows.npy", np.random.default_rng(1).normal(size=(arguments.samples, WIDTH)).astype(np.float32))
    print_header("Layers", "Seconds", "ms for each layer")
    for layers in arguments.layers:
        onnx.save(chain(layers), folder / "float.onnx")
        flags = ["--calib", "rows.npy", "-o", "out.onnx", "--report", "report.json", "--min-sqnr", "off"]
        start = time.perf_counter()
        subprocess.run(
            [arguments.quantctl, "quantize", "float.onnx", *flags], cwd=folder, check=True, capture_output=True
        )
        seconds = time.perf_counter() - start
        print_row(f"{layers:,}", f"{seconds:.1f}", f"{1e3 * seconds / layers:.1f}")
