"""Models as exporters write them: names, opsets, types, functions, other domains and external data."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, PREQUANTIZED, build, quantize, refusal, weights
from onnx import helper, numpy_helper

pytestmark = pytest.mark.usefixtures("server")

MAPS = "(float[N,16,8,8] x) => (float[N,?,?,?] y)"
ROWS = "(float[N,32] x) => (float[N,32] y)"
POINTWISE = (16, 16, 1, 1)
SQUARE = (32, 32)


def chain(**keywords):
    body = "a = Conv(x, k, b)  r = Relu(a)  c = Conv(r, k2, b)  y = Conv(c, k)"
    return build(MAPS, body, k=POINTWISE, k2=POINTWISE, b=(16,), **keywords)


@pytest.mark.parametrize("names", [["", "", "", ""], ["same"] * 4, ["", "Conv_a", "Conv_y", ""]], ids=str)
def test_missing_and_repeated_node_names(quantctl, names):
    model = chain()
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    onnx.save(model, "named.onnx")
    result = quantize(quantctl, chain(), sent="named.onnx")
    assert result.products == (3, 0)
    assert len({node.name for node in result.model.graph.node} - {""}) == len(result.model.graph.node)
    assert len({layer["name"] for layer in result.report["layers"]}) == 3


def test_tensors_with_the_names_that_quantizing_would_give(quantctl):
    body = """x_quantized = Conv(x, k, b)  b_quantized = Relu(x_quantized)  k_scale = Conv(b_quantized, x_scale, b)
              y_exact = Conv(k_scale, k_quantized, x_zero_point)  y = Conv(y_exact, k)"""
    kernels = dict.fromkeys(("k", "x_scale", "k_quantized"), POINTWISE)
    assert quantize(quantctl, build(MAPS, body, b=(16,), x_zero_point=(16,), **kernels)).products == (4, 0)


def test_unsorted_nodes(quantctl):
    model = chain()
    model.graph.node.reverse()
    assert quantize(quantctl, model).products == (3, 0)


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 8), (8, 17)])
def test_weights_listed_as_inputs(quantctl, ir_version, opset):
    model = chain(opset=opset)
    model.ir_version = ir_version
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    assert quantize(quantctl, model).products == (3, 0)


@pytest.mark.parametrize("opset", [9, 17])
def test_metadata_and_unused_inputs_come_back(quantctl, opset):
    signature = "(float[batch,32] x, int32[3] unused) => (float[batch,32] y, float[batch,32] hidden)"
    model = build(signature, "hidden = MatMul(x, k)  t = Tanh(hidden)  y = MatMul(t, k)", opset=opset, k=SQUARE)
    model.doc_string, model.graph.doc_string, model.domain, model.model_version = "Über", "Two layers", "org.test", 7
    model.graph.input[0].doc_string, model.graph.output[1].doc_string = "Features", "Before the head"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_model_props(model, {"names": "{0: 'cat'}", "stride": "32"})
    assert quantize(quantctl, model).products == (2, 0)


def test_outputs_that_are_inputs_constants_or_copies(quantctl):
    signature = "(float[N,32] x) => (float[N,32] y, float[N,32] copy, float[N,32] x, float[32,32] k)"
    result = quantize(quantctl, build(signature, "y = MatMul(x, k)  copy = Identity(y)", k=SQUARE))
    assert result.products == (1, 0)
    assert result.sqnr("x") == result.sqnr("k") == np.inf


def test_weights_in_constant_nodes(quantctl):
    model = chain()
    nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in model.graph.initializer]
    model.graph.node.extend(nodes)
    del model.graph.initializer[:]
    assert quantize(quantctl, model).products == (3, 0)


@pytest.mark.parametrize("opset", range(7, 26))
def test_every_opset(quantctl, opset):
    body = """a = Conv(x, k)  n = BatchNormalization(a, gain, b, b, gain)  r = Relu(n)  d = Dropout(r)
              p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)  f = Flatten(p)
              y = Gemm<transB = 1>(f, head, b)"""
    constants = {"k": POINTWISE, "b": (16,), "gain": 2 + weights(16), "head": (16, 256)}
    model = build("(float[N,16,8,8] x) => (float[N,16] y)", body, opset=opset, **constants)
    result = quantize(quantctl, model)
    assert result.products == (2, 0)
    assert result.ops["BatchNormalization"] == result.ops["Dropout"] == 0


OLD_FORMS = {
    "upsample-7": (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(a)"),
    "upsample-7-linear": (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 2.0]>(a)'),
    "upsample-9": (9, "y = Upsample(a, grow)"),
    "upsample-9-linear": (9, 'y = Upsample<mode = "linear">(a, grow)'),
    "resize-10": (10, "y = Resize(a, grow)"),
    "resize-10-linear": (10, 'y = Resize<mode = "linear">(a, grow)'),
    "resize-10-shrinking": (10, "y = Resize(a, shrink)"),
    "resize-11": (11, "y = Resize(a, nothing, grow)"),
    "resize-11-tf": (11, 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(a, nothing, grow)'),
    "softmax-default-axis": (8, "y = Softmax(a)"),
    "softmax-inner-axis": (12, "y = Softmax<axis = 2>(a)"),
    "softmax-last-axis": (11, "y = Softmax<axis = -1>(a)"),
    "log-softmax": (9, "y = LogSoftmax<axis = 2>(a)"),
    "hardmax": (11, "h = Hardmax<axis = 2>(x)  y = Add(a, h)"),
    "squeeze": (9, "u = Unsqueeze<axes = [1, 5]>(a)  y = Squeeze<axes = [1, 5]>(u)"),
    "pad-value": (9, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 1.5>(a)"),
    "pad-reflect": (7, 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(a)'),
    "clip": (10, "y = Clip<min = -0.5, max = 1.0>(a)"),
    "clip-one-side": (7, "y = Clip<max = 1.0>(a)"),
    "slice": (9, "y = Slice<starts = [1, -5], ends = [9, 1000], axes = [1, 3]>(a)"),
    "split": (11, "p, y = Split<axis = 1, split = [5, 11]>(a)"),
    "reduce-sum": (11, "y = ReduceSum<axes = [1]>(a)"),
    "top-k": (9, "y, places = TopK<k = 3>(a)"),
    "batch-norm-spatial": (7, "t = Tanh(a)  y = BatchNormalization<spatial = 1>(t, gain, b, b, gain)"),
    "batch-norm-per-element": (7, "y = BatchNormalization<spatial = 0>(a, each, each, each, each)"),
}


@pytest.mark.parametrize("form", OLD_FORMS)
def test_an_old_operator_keeps_its_meaning(quantctl, form):
    opset, tail = OLD_FORMS[form]
    scales = {"grow": np.float32([1, 1, 1.5, 2.5]), "shrink": np.float32([1, 1, 0.7, 0.4]), "nothing": np.float32([])}
    norms = {"gain": 2 + weights(16), "b": (16,), "each": 1 + weights(16, 8, 8)}
    model = build(MAPS, f"a = Conv(x, k)  {tail}", opset=opset, k=POINTWISE, **scales, **norms)
    assert quantize(quantctl, model).products == (1, 0)


def test_shape_arithmetic_and_omitted_inputs(quantctl):
    body = """a = Conv(x, k)  p = Pad(a, pads, "")  q = Pad(p, pads, "")  top = Clip(q, "", high)
              size = Shape(top)  lead = Gather(size, front)  twice = Mul(lead, ones)
              target = Concat<axis = 0>(twice, rest)  rows = Reshape(top, target)
              turned = Transpose<perm = [0, 2, 1]>(rows)  y = MatMul(turned, head)"""
    integers = {"pads": [0, 0, 1, 0, 0, 0, 0, 1], "front": [0, 1], "ones": [1, 1], "rest": [-1]}
    constants = {name: np.int64(value) for name, value in integers.items()}
    model = build("(float[N,16,H,W] x) => (float[N,?,16] y)", body, k=POINTWISE, head=(16, 16), high=2.0, **constants)
    assert quantize(quantctl, model).products == (2, 0)


def test_inputs_of_many_types(quantctl):
    kinds = ("uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool", "float16", "double")
    kinds += ("string",)
    inputs = ", ".join(f"{kind}[N,32] as_{kind}" for kind in kinds)
    casts = " ".join(f"from_{kind} = Cast<to = 1>(as_{kind})" for kind in kinds)
    body = f"{casts}  s = Sum({', '.join(f'from_{kind}' for kind in kinds)})  m = Mul(s, gain)  y = MatMul(m, k)"
    model = build(f"({inputs}, float gain) => (float[N,32] y)", body, k=SQUARE)
    makers = {f"as_{kind}": lambda random, shape: random.integers(0, 4, shape) for kind in kinds}
    assert quantize(quantctl, model, gain=lambda random, _: random.uniform(1, 1.1), **makers).products == (1, 0)


@pytest.mark.parametrize("kind", ["double", "int32"])
def test_a_product_of_another_type_is_left_alone(quantctl, kind):
    kernel = (weights(*SQUARE) * 30).astype(kind)
    model = build(f"({kind}[N,32] x) => ({kind}[N,32] y)", "y = MatMul(x, k)", k=kernel)
    result = quantize(quantctl, model, floor=100, x=lambda random, shape: random.normal(0, 9, shape))
    assert any("Nothing was quantized" in warning for warning in result.report["warnings"])


@pytest.mark.parametrize("opset", [11, 17, 21])
def test_half_precision(quantctl, opset):
    half = {
        name: weights(*shape).astype(np.float16) for name, shape in {"k": POINTWISE, "b": (16,), "m": (8, 8)}.items()
    }
    body = "a = Conv(x, k, b)  r = Relu(a)  y = MatMul(r, m)"
    model = build("(float16[N,16,8,8] x) => (float16[N,16,8,8] y)", body, opset=opset, **half)
    assert quantize(quantctl, model).products == (2, 0)


def test_half_precision_weights_behind_a_cast(quantctl):
    model = build(MAPS, "k = Cast<to = 1>(half)  y = Conv(x, k)", half=weights(*POINTWISE).astype(np.float16))
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize("opset", [11, 17])
def test_nested_local_functions(quantctl, opset):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]>'
    functions = f"""{header} Dense<slope>(v, m) => (o) {{ a = MatMul(v, m)  o = LeakyRelu<alpha: float = @slope>(a) }}
        {header} Block(v, m) => (o) {{ a = local.Dense<slope = 0.5>(v, m)  o = local.Dense<slope = 0.1>(a, m) }}"""
    body = "a = local.Block(x, k)  y = local.Dense<slope = 0.9>(a, k2)"
    model = build(ROWS, body, opset=opset, domains={"local": 1}, functions=functions, k=SQUARE, k2=SQUARE)
    assert quantize(quantctl, model).products == (3, 0)
    assert quantize(quantctl, model, "--exclude", "a").products == (1, 2)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("domain", "op", "call"),
    [
        ("com.microsoft", "BiasGelu", "(a, b)"),
        ("com.microsoft", "SkipLayerNormalization", "(a, x, b, b)"),
        ("ai.onnx.ml", "Scaler", "<offset = [0.5], scale = [2.0]>(a)"),
        ("ai.onnx.ml", "Normalizer", '<norm = "L2">(a)'),
    ],
)
def test_operators_of_other_domains_pass_through(quantctl, domain, op, call, opset):
    body = f"a = MatMul(x, k)  other = {domain}.{op}{call}  y = MatMul(other, k)"
    shape = "N,32" if domain == "ai.onnx.ml" else "N,5,32"
    model = build(
        f"(float[{shape}] x) => (float[{shape}] y)", body, opset=opset, domains={domain: 1}, k=SQUARE, b=(32,)
    )
    result = quantize(quantctl, model)
    assert (result.products, result.ops[op]) == ((2, 0), 1)


def test_a_zip_map_output(quantctl):
    body = 'a = MatMul(x, k)  p = Softmax(a)  y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b", "c"]>(p)'
    model = build(
        "(float[N,32] x) => (seq(map(string, float)) y)", body, domains={"ai.onnx.ml": 1}, k=weights(32, 3) / 3
    )
    result = quantize(quantctl, model)
    assert result.products == (1, 0)
    assert 25 < result.report["outputs"][0]["sqnr_db"] < 70


@pytest.mark.parametrize("domain", ["com.example", "com.microsoft", ""])
def test_an_unknown_operator_is_refused_by_name_and_domain(quantctl, domain):
    model = build(ROWS, "a = MatMul(x, k)  y = Relu(a)", domains={domain: 1} if domain else {}, k=SQUARE)
    model.graph.node[1].op_type, model.graph.node[1].domain = "Frobnicate", domain
    message = refusal(quantctl, model)
    assert "Frobnicate" in message
    assert domain in message


def test_a_partly_quantized_model_keeps_its_grids(quantctl):
    body = """q = QuantizeLinear(x, step, middle)  d = DequantizeLinear(q, step, middle)
              m = DequantizeLinear(given, fine)  theirs = MatMul(d, m)  t = Tanh(theirs)  y = MatMul(t, k)"""
    given = {"step": 0.037, "middle": np.uint8(120), "fine": 0.005, "given": (weights(*SQUARE) * 200).astype(np.int8)}
    result = quantize(quantctl, build(ROWS, body, k=SQUARE, **given))
    assert result.precisions("theirs", "y") == [PREQUANTIZED, INT8]
    assert result.products == (2, 0)
    for name, value in given.items():
        np.testing.assert_array_equal(result.constants[name], np.asarray(value, result.constants[name].dtype))


def test_quantizing_a_result_again_changes_nothing(quantctl):
    body = """a = Conv(x, k, b)  r = Relu(a)  c = Conv(r, k)  s = Add(c, r)  up = ConvTranspose(s, k)
              m = MatMul(up, rows)  y = Add(m, shift)"""
    first = quantize(quantctl, build(MAPS, body, k=POINTWISE, b=(16,), rows=(8, 8), shift=(8,)))
    second = quantize(quantctl, first.model, floor=60)
    assert second.products == first.products == (3, 0)
    assert second.ops["QuantizeLinear"] == first.ops["QuantizeLinear"]
    assert INT8 not in {layer["precision"] for layer in second.report["layers"]}
    assert second.size_ratio < 1.1


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_a_wholly_quantized_model_gives_the_same_values(quantctl, opset):
    body = """q = QuantizeLinear(x, step, middle)  a = QLinearConv(q, step, middle, given, fine, zero, step, middle)
              d = DequantizeLinear(a, step, middle)  k = DequantizeLinear(given, fine, zero)  c = Conv(d, k)
              r = QuantizeLinear(c, step, middle)  y = DequantizeLinear(r, step, middle)"""
    given = {"step": 0.04, "middle": np.uint8(128), "fine": 0.008, "zero": np.int8(0)}
    model = build(MAPS, body, opset=opset, given=(weights(*POINTWISE) * 120).astype(np.int8), **given)
    result = quantize(quantctl, model, floor=50)
    assert (result.products, result.precisions("c")) == ((2, 0), [PREQUANTIZED])
    assert result.ops == Counter(node.op_type for node in model.graph.node)


def test_integer_operators_pass_through(quantctl):
    body = """q, step, middle = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, given, middle)  f = Cast<to = 1>(sums)
              a = Mul(f, step)  y = MatMul(a, k)"""
    result = quantize(quantctl, build(ROWS, body, given=(weights(*SQUARE) * 200).astype(np.int8), k=SQUARE))
    assert result.ops["MatMulInteger"] == 1
    assert result.layer("y")["precision"] == INT8


def test_an_excluded_name_may_be_shared(quantctl):
    model = chain()
    model.graph.node[0].name = model.graph.node[3].name = "twin"
    onnx.save(model, "named.onnx")
    result = quantize(quantctl, chain(), "--exclude", "twin", sent="named.onnx")
    assert [layer["precision"] for layer in result.report["layers"]] == [FLOAT, INT8, FLOAT]


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_in_subgraphs_and_attributes(quantctl, one_file):
    body = """a = MatMul(x, k)  y = If<then_branch = yes () => (float[N,32] t) { t = MatMul(a, inner) },
                                       else_branch = no () => (float[N,32] e) { e = MatMul(a, held) }>(flag)"""
    model = build("(float[N,32] x, bool flag) => (float[N,32] y)", body, k=SQUARE)
    branching = model.graph.node[1]
    branching.attribute[0].g.initializer.append(numpy_helper.from_array(weights(*SQUARE, seed=1), "inner"))
    held = numpy_helper.from_array(weights(*SQUARE, seed=2), "held")
    model.graph.node.insert(0, helper.make_node("Constant", [], ["held"], value=held))
    Path("apart").mkdir()
    layout = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    copy = onnx.load_from_string(model.SerializeToString())
    onnx.save(copy, "apart/model.onnx", save_as_external_data=True, **layout)
    assert Path("apart/model.onnx").stat().st_size < 4096

    result = quantize(quantctl, model, sent="apart/model.onnx", flag=lambda random, _: random.random() < 0.5)
    assert result.products == (3, 0)
    assert result.report["sizes"]["float_bytes"] == sum(path.stat().st_size for path in Path("apart").iterdir())
