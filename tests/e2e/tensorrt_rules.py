"""TensorRT's documented rules for a model with Q and DQ. No test can run TensorRT itself."""

import onnx
from onnx import TensorProto, numpy_helper

INT8, FLOAT8, INT4 = TensorProto.INT8, TensorProto.FLOAT8E4M3FN, TensorProto.INT4
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def attribute(node, name, default=0):
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def output_axis(product):
    return {"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(product, "transB"), "MatMul": 1}[product.op_type]


def broken_rules(model):
    """Each as a sentence. Only the main graph is looked at."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    types = {port.name: port.type.tensor_type.elem_type for port in (*graph.input, *graph.value_info, *graph.output)}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    kinds, broken = set(), []
    for node in graph.node:
        readers = [reader for reader in graph.node if node.output[0] in reader.input]
        rules = {
            "has no integer operators": not (
                node.op_type.startswith(("QLinear", "Dynamic")) or "Integer" in node.op_type
            )
        }
        if node.op_type in PRODUCTS:
            rules["takes operands and a bias of one float type"] = (
                len({types[name] for name in node.input if name}) == 1
            )
        if node.op_type == "QuantizeLinear":
            rules["needs one DQ after a Q, with its scale"] = [(each.op_type, each.input[1]) for each in readers] == [
                ("DequantizeLinear", node.input[1])
            ]
        if node.op_type == "DequantizeLinear":
            kinds.add(types[node.input[0]])
            rules |= dequantizer_rules(node, readers, types[node.input[0]], constants)
        broken += [f"{node.name}: TensorRT {rule}" for rule, holds in rules.items() if not holds]
    return broken + ["TensorRT does not mix int8 and float8"] * ({INT8, FLOAT8} <= kinds)


def dequantizer_rules(node, readers, kind, constants):
    scales = numpy_helper.to_array(constants[node.input[1]])
    weights, block = constants.get(node.input[0]), attribute(node, "block_size")
    rules = {
        "takes int8, float8 or int4": kind in (INT8, FLOAT8, INT4),
        "needs scales above 0": (scales > 0).all(),
        "has no zero points": not any(
            numpy_helper.to_array(constants[name]).astype(float).any() for name in node.input[2:]
        ),
        "fuses a DQ only into a product or an Add": {each.op_type for each in readers} <= {*PRODUCTS, "Add"},
        "has blocks just for int4 weights": (kind == INT4) == bool(block and weights),
    }
    if weights is None:
        return rules | {"has one scale for an activation": scales.ndim == 0}
    product, axis = readers[0], attribute(node, "axis", 1)
    if block:
        return rules | {
            "has blocks of 64 or 128 along a matrix's inputs": block in (64, 128)
            and product.op_type in ("Gemm", "MatMul")
            and axis == 1 - output_axis(product)
            and weights.dims[axis] % block == 0
        }
    if kind == FLOAT8 and product.op_type.startswith("Conv"):
        rules["has float8 convolutions only of one group, with channels in multiples of 16"] = (
            product.op_type == "Conv"
            and attribute(product, "group", 1) == 1
            and not any(size % 16 for size in weights.dims[:2])
        )
    return rules | {"has weights' scales along the output channels": scales.ndim == 0 or axis == output_axis(product)}
