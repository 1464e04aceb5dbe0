"""Builds small models, has them quantized, and judges the result in stock ONNX Runtime."""

import json
import shutil
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import sqnr_db
from onnx import numpy_helper
from tensorrt_rules import broken_rules

INT8, WEIGHTS, FLOAT, PREQUANTIZED = (
    f"PRECISION_{name}" for name in ("INTEGER", "WEIGHTS_ONLY", "FLOAT", "PREQUANTIZED")
)
INTEGER_PRODUCTS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat")
FLOAT_PRODUCTS = ("Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul")
HEALTHY_DB = 25  # A few healthy layers give 30 to 40 dB, and the faults looked for give under 15.


def weights(*shape, seed=0):
    """Keeps a signal's size through a Conv or a square matrix."""
    values = np.random.default_rng([seed, *shape]).uniform(-1, 1, shape)
    return (values * np.sqrt(3 / np.prod(shape[1:]))).astype(np.float32)


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def nodes_in(model):
    return [node for graph in graphs_in(model.graph) for node in graph.node]


def build(signature, body, *, opset=17, domains=(), functions="", **constants):
    """Each node is named after its output. A tuple stands for random weights of that shape."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **dict(domains)}.items())
    version = max(8, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True))
    model = onnx.parser.parse_model(
        f"<ir_version: {version}, opset_import: [{imports}]> main {signature} {{ {body} }} {functions}"
    )
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = weights(*value, seed=zlib.crc32(name.encode()))
        array = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    for node in nodes_in(model):
        node.name = next(filter(None, node.output))
    return model


def draw(model, count, seed, **makers):
    """Normal batches for the model's inputs, with N = 2 and other named axes of varying length.

    A maker, `lambda random, shape: array`, replaces the values of the input that it is named after.
    """
    random = np.random.default_rng(seed)
    batches = []
    for _ in range(count):
        sizes, batch = {"N": 2}, {}
        for port in inputs_of(model):
            tensor = port.type.tensor_type
            shape = [
                axis.dim_value or sizes.setdefault(axis.dim_param, random.integers(5, 14)) for axis in tensor.shape.dim
            ]
            values = makers[port.name](random, shape) if port.name in makers else random.standard_normal(shape)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            batch[port.name] = np.asarray(values, str if dtype.kind == "O" else dtype)
        batches.append(batch)
    return batches


def inputs_of(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in constants]


def save_batches(folder, batches):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for index, batch in enumerate(batches):
        np.savez(f"{folder}/{index:03}.npz", **batch)
    return folder


def session(path, optimize=True, save_as=""):
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = {
        True: levels.ORT_ENABLE_ALL,
        "basic": levels.ORT_ENABLE_BASIC,
        False: levels.ORT_DISABLE_ALL,
    }[optimize]
    options.optimized_model_filepath = save_as
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run(runtime, batches):
    """For each output by name, its values on each batch."""
    results = [runtime.run(None, batch) for batch in batches]
    return {port.name: [result[i] for result in results] for i, port in enumerate(runtime.get_outputs())}


def flat(values, part=...):
    rows = [[list(row.values()) for row in value] if isinstance(value, list) else value for value in values]
    return np.concatenate([np.asarray(value, np.float64)[part].ravel() for value in rows])


@dataclass
class Result:
    model: onnx.ModelProto
    report: dict
    kernels: Counter  # The operators of the graph that ONNX Runtime runs.
    expected: dict
    optimized: dict
    literal: dict  # With Q and DQ run as written.

    def sqnr(self, output="y", part=...):
        """The worse of the optimized and the literal run."""
        expected = flat(self.expected[output], part)
        with np.errstate(divide="ignore"):
            return np.min([sqnr_db(expected, flat(actual[output], part)) for actual in (self.optimized, self.literal)])

    @property
    def products(self):
        """How many convolutions and matrix products run in integers, and how many in float."""
        return tuple(sum(self.kernels[op] for op in ops) for ops in (INTEGER_PRODUCTS, FLOAT_PRODUCTS))

    @property
    def ops(self):
        return Counter(node.op_type for node in nodes_in(self.model))

    @property
    def constants(self):
        graphs = graphs_in(self.model.graph)
        return {tensor.name: numpy_helper.to_array(tensor) for graph in graphs for tensor in graph.initializer}

    @property
    def size_ratio(self):
        return self.report["sizes"]["quantized_bytes"] / self.report["sizes"]["float_bytes"]

    def layer(self, name):
        (layer,) = [layer for layer in self.report["layers"] if layer["name"] == name]
        return layer

    def precisions(self, *names):
        return [self.layer(name)["precision"] for name in names]


def read_report():
    return json.loads(Path("report.json").read_text())


def assert_same_interface(before, after):
    assert inputs_of(before) == list(after.graph.input), "the inputs changed"
    assert before.graph.output == after.graph.output, "the outputs changed"
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(before, field) == getattr(after, field), f"{field} changed"
    assert (before.graph.name, before.graph.doc_string) == (after.graph.name, after.graph.doc_string)


def quantize(quantctl, model, *flags, floor=HEALTHY_DB, calibration=None, unseen=None, sent="model.onnx", **makers):
    """Checks what must hold of every result. `sent` names another file of the same model to send instead."""
    onnx.save(model, "model.onnx")
    unseen = unseen or draw(model, 6, 2, **makers)
    expected = run(session("model.onnx", optimize=False), unseen)
    data = save_batches("calibration", calibration or draw(model, 24, 1, **makers))
    quantctl.run(data, "--report", "report.json", *flags, model=sent)

    delivered = onnx.load("int8.onnx")
    onnx.checker.check_model(delivered, full_check=True)
    assert_same_interface(model, delivered)
    if "tensorrt" in flags and "simulated" not in flags:
        assert broken_rules(delivered) == []
    # Above the basic level, the runtime fuses float8 wrongly.
    optimize = "basic" if "float8e4m3fn" in flags else True
    optimized = run(session("int8.onnx", optimize, save_as="optimized.onnx"), unseen)
    literal = run(session("int8.onnx", optimize=False), unseen)
    kernels = Counter(node.op_type for node in nodes_in(onnx.load("optimized.onnx")))
    result = Result(delivered, read_report(), kernels, expected, optimized, literal)
    for output, values in expected.items():
        assert list(map(np.shape, values)) == list(map(np.shape, optimized[output])), f"{output} changed its shape"
        assert floor is None or result.sqnr(output) >= floor, f"{output} has {result.sqnr(output):.1f} dB"
    return result


def refusal(quantctl, model, *flags, calibration=None):
    """The message of a run that must end with exit code 2."""
    onnx.save(model, "model.onnx")
    return quantctl.error(save_batches("calibration", calibration or draw(model, 8, 1)), *flags)


def read_plan(path="plan.json"):
    return json.loads(Path(path).read_text())


def named(entries, name):
    (entry,) = [entry for entry in entries if entry["name"] == name]
    return entry


@dataclass
class Grid:
    scale: np.float32
    low: float
    high: float
    type: str


def grid_of(plan, tensor):
    grid = named(plan["activations"], tensor)
    (scale,) = np.float32(grid["scales"])
    low, high = ((grid.get(end, 0) - grid.get("zero_point", 0)) * scale for end in ("min", "max"))
    return Grid(scale, low, high, grid["type"].removeprefix("DATA_TYPE_").lower())


def small_resnet(**constants):
    """Three convolutions with a skip, two pools and a classifier."""
    shapes = {"w0": (16, 3, 3, 3), "w1": (16, 16, 3, 3), "w2": (16, 16, 3, 3), "wf": (10, 16)}
    biases = {f"b{name[1]}": weights(shape[0], seed=7) / 8 for name, shape in shapes.items()}
    return build(
        "(float[N,3,16,16] x) => (float[N,10] y)",
        """
        stem = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
        stem_relu = Relu(stem)
        pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (stem_relu)
        block_a = Conv <pads = [1, 1, 1, 1]> (pool, w1, b1)
        block_relu = Relu(block_a)
        block_b = Conv <pads = [1, 1, 1, 1]> (block_relu, w2, b2)
        sum = Add(block_b, pool)
        sum_relu = Relu(sum)
        mean = GlobalAveragePool(sum_relu)
        flat = Flatten(mean)
        y = Gemm <transB = 1> (flat, wf, bf)
        """,
        **(shapes | biases | constants),
    )


PRODUCTS_OF_SMALL_RESNET = ("stem", "block_a", "block_b", "y")
