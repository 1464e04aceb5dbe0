"""The rules of docs/reference/integer-format.md in plain NumPy, on Python's unbounded integers."""

import math
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

F32 = np.float32


@dataclass
class Fixed:
    integers: np.ndarray
    scale: np.ndarray  # float32, broadcast against the integers.

    def real(self):
        return self.integers.astype(np.int64).astype(F32) * self.scale


def exact(values):
    return np.asarray(values).astype(np.int64).astype(object)


def rescale_one(x, ratio, options):
    fraction, shift = math.frexp(ratio)
    if fraction == 0.5:
        k = 1 - shift
        return x << -k if k <= 0 else (x + (2 ** (k - 1) if options["round_for_shift"] else 0)) >> k
    product, n = (x << max(shift, 0)) * round(fraction * 2**31), 31 + max(-shift, 0)
    return (product + 2 ** (n - 1) - (product < 0 and options["rounding"] == "ROUNDING_TONEAREST")) >> n


def in_float(node, *inputs):
    """One node in ONNX Runtime, whose float32 holds the integers of any grid."""
    feeds = dict(zip(filter(None, node.input), inputs, strict=True))
    ports = [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None) for k, v in feeds.items()]
    graph = helper.make_graph([node], "node", ports, [onnx.ValueInfoProto(name=name) for name in node.output])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


class Reference:
    """Runs a float model, all of whose layers the plan makes integer, and which no rewrite changes."""

    def __init__(self, model, plan):
        self.graph, self.options = model.graph, plan["options"]
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.grids = {grid["name"]: grid for grid in plan["activations"]}
        self.weights = {grid["name"]: grid for layer in plan["layers"] for grid in layer.get("weights", [])}
        self.rounded = {name for layer in plan["layers"] for name in layer.get("outputs", [])}

    def run(self, batch):
        values = {}
        for name, x in batch.items():
            scale, limit = F32(self.grids[name]["scales"][0]), self.grids[name]["max"]
            values[name] = Fixed(exact(np.rint(x * (F32(1) / scale)).clip(-limit, limit)), scale)
        for node in self.graph.node:
            operands = [values[name] if name in values else self.constant(name) for name in node.input if name]
            for name, value in zip(node.output, self.compute(node, *operands), strict=True):
                if name in self.rounded:
                    scale, limit = F32(self.grids[name]["scales"][0]), self.grids[name]["max"]
                    value = Fixed(self.rescale(value, scale).clip(-limit, limit), scale)
                values[name] = value
        return {port.name: values[port.name].real() for port in self.graph.output}

    def constant(self, name):
        floats, grid = self.constants[name], self.weights.get(name)
        if not grid:
            return floats
        scales = F32(grid["scales"])
        shaped = scales.reshape([-1 if axis == grid.get("axis") else 1 for axis in range(floats.ndim)])
        return Fixed(exact(np.rint(floats / shaped).clip(-grid["max"], grid["max"])), scales)

    def rescale(self, x, scale):
        return np.frompyfunc(lambda q, r: rescale_one(q, r, self.options), 2, 1)(x.integers, x.scale / scale)

    def compute(self, node, x, *others):
        op = node.op_type
        if op in ("Conv", "Gemm", "MatMul"):
            w, *bias = others
            bare = helper.make_node(op, ["x", "w"], ["y"])
            bare.attribute.extend(node.attribute)
            feeds = {"x": x.integers.astype(np.float64), "w": w.integers.astype(np.float64)}
            sums = exact(ReferenceEvaluator(bare).run(None, feeds)[0])
            channels = (-1,) + (1,) * (sums.ndim - 2 if op == "Conv" else 0)
            scale = np.reshape(x.scale * w.scale, channels)
            addend = exact(np.rint(bias[0].astype(np.float64).reshape(channels) / scale)) if bias else 0
            return [Fixed(sums + addend, scale)]
        if op in ("Add", "Concat"):
            scale = min(operand.scale for operand in (x, *others))
            parts = [self.rescale(operand, scale) for operand in (x, *others)]
            return [Fixed(sum(parts) if op == "Add" else np.concatenate(parts, node.attribute[0].i), scale)]
        if op == "Mul":
            return [Fixed(x.integers * others[0].integers, x.scale * others[0].scale)]
        if op == "Relu":
            return [Fixed(np.maximum(x.integers, 0), x.scale)]
        if op == "Clip":
            low, high = (exact(np.float64(bound) / x.scale) for bound in others)
            return [Fixed(np.minimum(np.maximum(x.integers, low), high), x.scale)]
        if op == "GlobalAveragePool":
            return [Fixed(x.integers.sum((2, 3), keepdims=True), x.scale / F32(x.integers[0, 0].size))]
        results = in_float(node, x.integers.astype(F32), *others)
        if op != "AveragePool":
            return [Fixed(exact(result), x.scale) for result in results]
        # Any count within a 3x3 window divides this, so it undoes float32's error in the mean.
        multiple = 36
        means = np.rint(results[0].astype(np.float64) * multiple)
        finer = 1 if F32(self.grids[node.output[0]]["scales"][0]) == x.scale else 256
        return [Fixed(exact(means * finer / multiple), x.scale / F32(finer))]
