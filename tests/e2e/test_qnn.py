"""The target qnn, on the provider's own HTP backend with its fallback to the CPU turned off."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import (
    FLOAT,
    INT8,
    build,
    draw,
    flat,
    nodes_in,
    quantize,
    read_plan,
    read_report,
    refusal,
    run,
    save_batches,
    session,
    small_resnet,
    weights,
)
from harness import REPOSITORY, sqnr_db
from htp import htp_session
from onnx import numpy_helper

QNN = ("--target", "qnn")
ROUNDING = ("QuantizeLinear", "DequantizeLinear")
ints = np.int64


def for_npu(quantctl, model, *flags, falls_back=False, **makers):
    """Gives the report, the SQNR of each output on the NPU, and the model."""
    onnx.save(model, "model.onnx")
    quantctl.run(save_batches("calibration", draw(model, 32, 1, **makers)), *QNN, "--report", "report.json", *flags)
    onnx.checker.check_model("int8.onnx", full_check=True)
    assert bool(read_report().get("cpu_fallbacks")) == falls_back
    return read_report(), npu_db("int8.onnx", draw(model, 3, 2, **makers), falls_back), onnx.load("int8.onnx")


def npu_db(path, batches, falls_back=False):
    expected, actual = run(session("model.onnx"), batches), run(htp_session(path, falls_back), batches)
    with np.errstate(divide="ignore"):
        return {name: sqnr_db(flat(values), flat(actual[name])) for name, values in expected.items()}


def bare_operators(model):
    nodes = nodes_in(model)
    fed = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    rounded = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    return [
        node.op_type
        for node in nodes
        if node.op_type not in ROUNDING and not (fed & {*node.input} and node.output[0] in rounded)
    ]


def grid_after(model, op_type):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    (maker,) = [node for node in nodes_in(model) if node.op_type == op_type]
    (node,) = [node for node in nodes_in(model) if node.input[0] == maker.output[0]]
    return constants[node.input[1]].item(), constants[node.input[2]].item()


def with_outputs(expressions, inputs="float[1,8,6,6] x, float[1,8,6,6] z, float[1,8,6,6] p", **constants):
    """One output for each, named after its operator."""
    names = [f"{text.split()[0].split('(')[0].lower()}{index}" for index, text in enumerate(expressions)]
    body = "\n".join(f"{name} = {text}" for name, text in zip(names, expressions, strict=True))
    model = build(f"({inputs}) => ()", body, opset=20, **constants)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    model.graph.output.extend(port for port in inferred if port.name in names)
    return model


def positive(random, shape):
    return random.uniform(0.5, 2, shape)


def fixed(model):
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    return model


@pytest.mark.parametrize(("bits", "least_db"), [(8, 24), (16, 36)])
def test_each_rounded_operator_is_right_on_the_npu(quantctl, bits, least_db):
    unary = """Abs Atan Cos Elu Flatten Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish LeakyRelu LogSoftmax
               LpNormalization Mish Neg Relu Selu Sigmoid Sin Softmax Softplus Tanh Transpose"""
    model = with_outputs(
        [
            *(f"{op}(x)" for op in unary.split()),
            *(f"{op}(x, z)" for op in ("Add", "Sub", "Mul", "Max", "Min", "MatMul")),
            *("Exp(p)", "Reciprocal(p)", "Sqrt(p)", "Div(x, p)", "Pow(p, two)", "Div(x, two)"),
            *("Add(x, channels)", "Sub(two, x)", "Pad(x, pads)", "LayerNormalization(x, row)"),
            *("PRelu(x, channels)", "Clip(x, low, two)", "Where(even, x, z)", "Concat <axis = 1> (x, z)"),
            *("AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", "MaxPool <kernel_shape = [2, 2]> (x)"),
            *(f"Reduce{kind}(x, last)" for kind in ("Mean", "Sum", "Max", "Min", "L2")),
            *("LayerNormalization(x, row, row)", "InstanceNormalization(x, gains, gains)"),
            *("Resize(x, , scales)", 'Resize <mode = "linear"> (x, , scales)', "Gather <axis = 1> (x, some)"),
            *("DepthToSpace <blocksize = 2> (x)", "SpaceToDepth <blocksize = 2> (x)", "Tile(x, times)"),
            *("Slice(x, one, last, one)", "Unsqueeze(x, one)", "Reshape(x, last)", "Expand(x, twice)"),
            *("Conv(x, w, gains)", "Conv <group = 8> (x, depthwise)", "ConvTranspose <strides = [2, 2]> (x, w, gains)"),
            *("MatMul(x, matrix)", "MatMul(matrix, x)"),
        ],
        two=2.0, low=-1.0, channels=weights(8, 1, 1), even=np.arange(6) % 2 == 0, pads=ints([0, 0, 1, 1] * 2),
        last=ints([-1]), one=ints([1]), row=weights(6), gains=weights(8), scales=np.float32([1, 1, 2, 2]),
        some=ints([5, 1]), times=ints([1, 1, 2, 1]), twice=ints([2, 8, 6, 6]), w=(8, 8, 2, 2), depthwise=(8, 1, 3, 3),
        matrix=(6, 6),
    )  # fmt: skip
    flags = ["--nbit-input", str(bits), "--no-fallback", "--preset", "fast", "--min-sqnr", "off"]
    _, figures, delivered = for_npu(quantctl, model, *flags, p=positive)
    assert {name: figure for name, figure in figures.items() if not figure > least_db} == {}
    assert bare_operators(delivered) == []
    assert grid_after(delivered, "Sigmoid") == grid_after(delivered, "Softmax") == (2**-bits, 0)
    assert grid_after(delivered, "Tanh") == (2 ** (1 - bits), 2 ** (bits - 1))


def test_other_operators_of_the_provider_stay_on_the_npu_as_floats(quantctl):
    expressions = [f"{op}(p)" for op in ("Ceil", "Floor", "Log", "Round", "Sign", "ThresholdedRelu")]
    expressions += [
        "LRN <size = 3> (x)",
        "Mean(x, z)",
        "CumSum(x, axis)",
        "BatchNormalization(x, gains, gains, gains, gains)",
    ]
    model = with_outputs(expressions, gains=np.abs(weights(8)), axis=ints(1))
    report, figures, _ = for_npu(quantctl, model, "--min-sqnr", "off", p=positive)
    assert {row["precision"] for row in report["layers"]} == {FLOAT}
    assert min(figures.values()) > 20, figures
    assert any("stay float" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("body", "nodes"),
    [
        ("odd = Sinh(a) y = MatMul(odd, w)", {"odd": "not known to run"}),
        (
            """y = Loop(two, , a) <body = g (int64 i, bool go, float[4,8] h) => (bool more, float[4,8] next) {
                   more = Identity(go) next = MatMul(h, w) }>""",
            {"y": "control flow"},
        ),
        (
            "deep = Reshape(a, six) turned = Transpose(deep) y = Reshape(turned, flat)",
            dict.fromkeys(["deep", "turned", "y"], "5 axes"),
        ),
    ],
    ids=["operator", "loop", "axes"],
)
def test_the_report_names_the_nodes_that_fall_back_to_the_cpu(quantctl, body, nodes):
    constants = {"w": (8, 8), "two": ints(2), "six": ints([2, 2, 2, 2, 2, 1]), "flat": ints([4, 8])}
    model = build("(float[4,8] x) => (float[4,8] y)", f"a = MatMul(x, w) {body}", **constants)
    report, figures, _ = for_npu(quantctl, model, falls_back=True)
    named = {entry["node"]: entry["reason"] for entry in report["cpu_fallbacks"]}
    assert named.keys() == nodes.keys() and all(nodes[name] in named[name] for name in nodes)
    assert figures["y"] > 20
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        htp_session("int8.onnx")


def test_a_network_has_less_error_than_by_the_providers_own_recipe(quantctl):
    model = fixed(small_resnet())
    report, figures, delivered = for_npu(quantctl, model, "--no-fallback")
    assert {row["input_bits"] for row in report["layers"]} == {8}
    assert bare_operators(delivered) == []
    assert "The QNN provider was not run" in report["exact_evaluation"]

    recipe = [REPOSITORY / "tests/bench/rivals.py", "qnn-recipe-8", "model.onnx", "calibration", "recipe.onnx"]
    subprocess.run([sys.executable, *recipe], check=True)
    assert figures["y"] > npu_db("recipe.onnx", draw(model, 3, 2))["y"]


def encoder():
    return build(
        "(int64[N,L] ids, int64[N,L] keep) => (float[N,L,32] y)",
        """
        words = Gather(table, ids)  h = LayerNormalization(words, gains, shifts)
        kept = Cast <to = 1> (keep)  hidden = Sub(one, kept)  row = Unsqueeze(hidden, middle)  bias = Mul(row, mask)
        q = MatMul(h, wq)  biased = Add(q, shifts)  k = MatMul(h, wk)  turned = Transpose <perm = [0, 2, 1]> (k)
        scores = MatMul(biased, turned)  masked = Add(scores, bias)  shares = Softmax(masked)  mixed = MatMul(shares, h)
        sizes = Shape(words)  same = Reshape(mixed, sizes)  out = MatMul(same, wy)
        shifted = Add(out, shifts)  y = Relu(shifted)
        """,
        table=(200, 32), gains=np.ones(32, np.float32), shifts=weights(32) / 8, one=1.0, middle=ints([1]),
        mask=-3.4e38, wq=weights(32, 32) / 4, wk=(32, 32), wy=(32, 32),
    )  # fmt: skip


SENTENCES = {
    "ids": lambda random, shape: random.integers(200, size=(1, 12)),
    "keep": lambda random, shape: np.arange(12)[None] < random.integers(4, 12),
}


def test_a_transformer_gets_fixed_shapes_a_limited_mask_and_16_bits_where_they_pay(quantctl):
    report, figures, delivered = for_npu(
        quantctl, encoder(), "--min-sqnr", "28", "--save-plan", "plan.json", **SENTENCES
    )
    assert figures["y"] > 26
    bits = {row["name"]: row.get("input_bits") for row in report["layers"] if row["precision"] == INT8}
    assert bits["shares"] == 16 and 8 in bits.values()
    assert bare_operators(delivered) == ["Cast"]
    assert [node.op_type for node in nodes_in(delivered)].count("Gemm") == 2  # Those with a bias.
    ports = (*delivered.graph.input, *delivered.graph.output)
    assert [[axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in ports] == [
        [1, 12],
        [1, 12],
        [1, 12, 32],
    ]
    assert any("now takes only [1, 12]" in warning for warning in report["warnings"])
    assert read_plan()["format_version"] == 4
    quantctl.run(None, "--plan", "plan.json", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


def test_a_large_factor_of_the_scores_is_no_mask(quantctl):
    model = build(
        "(float[4,16] x) => (float[4,16] y)",
        "s = MatMul(x, w) hot = Mul(s, factor) y = Softmax(hot)",
        w=weights(16, 16) / 1e5,
        factor=1e5,
    )
    assert quantize(quantctl, model, *QNN, "--exclude", "hot", floor=20).sqnr() > 20


def test_rows_of_a_batch_become_a_batch_of_one(quantctl):
    onnx.save(small_resnet(), "model.onnx")
    np.save("all.npy", np.concatenate([batch["x"] for batch in draw(small_resnet(), 16, 1)]))
    quantctl.run("all.npy", *QNN, "--preset", "fast")
    assert npu_db("int8.onnx", draw(fixed(small_resnet()), 2, 2))["y"] > 25


def test_samples_of_several_sizes_and_widths_that_the_npu_lacks_are_refused(quantctl):
    makers = {"ids": lambda random, shape: np.ones(shape), "keep": lambda random, shape: np.ones(shape)}
    assert "Pad all samples to one size" in refusal(
        quantctl, encoder(), *QNN, calibration=draw(encoder(), 8, 1, **makers)
    )
    assert "needs zero points" in refusal(quantctl, small_resnet(), *QNN, "--symmetric")
    assert "takes 8 or 16" in refusal(quantctl, small_resnet(), *QNN, "--nbit-input", "6")
    assert "takes uint8 or uint16" in refusal(quantctl, small_resnet(), *QNN, "--dtype-input", "int8")


@pytest.mark.parametrize("bits", ["8", "16"])
@pytest.mark.parametrize(
    ("tail", "side", "operators"),
    [
        ("Clip(a, small, six)", 7, ["Max", "Min"]),
        ("Max(low, small)", 7, ["Max", "Min"]),
        ("Clip(a, , negative)", 7, ["Min"]),
        ("Clip(a, negative, six)", 7, []),
        ("AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (a)", 4, ["AveragePool"]),
        ("Pad(a, pads, six)", 9, ["Pad"]),
    ],
)
def test_forms_that_the_npu_gets_wrong_are_avoided(quantctl, bits, tail, side, operators):
    constants = {"w": (8, 8, 1, 1), "small": 0.6, "negative": -0.6, "six": 6.0, "pads": ints([0, 0, 1, 1] * 2)}
    model = build(
        f"(float[1,8,7,7] x) => (float[1,8,{side},{side}] y)",
        f"a = Conv(x, w) low = Min(a, six) y = {tail}",
        **constants,
    )
    _, figures, delivered = for_npu(quantctl, model, "--nbit-input", bits)
    assert figures["y"] > 20
    assert [node.op_type for node in nodes_in(delivered) if node.op_type not in ROUNDING] == ["Conv", *operators]


def test_a_wide_layer_with_a_narrow_output_needs_no_clip(quantctl):
    body = "a = Conv(x, w) r = Clip(a, zero, six) y = Conv(r, w)"
    model = build("(float[1,8,4,4] x) => (float[1,8,4,4] y)", body, w=4 * weights(8, 8, 1, 1), zero=0.0, six=6.0)
    report, figures, delivered = for_npu(quantctl, model, "--override", "a", "nbit_input=16")
    assert [row["input_bits"] for row in report["layers"]] == [16, 8]
    assert figures["y"] > 28 and bare_operators(delivered) == []


def test_a_float_layer_that_float16_ruins_fails_the_check(quantctl):
    onnx.save(build("(float[4,8] p) => (float[4,8] y)", "large = Mul(p, gain) y = Log(large)", gain=1e6), "model.onnx")
    calibration = save_batches("calibration", draw(onnx.load("model.onnx"), 16, 1, p=positive))
    quantctl.run(calibration, *QNN, expect=3)


def test_a_branch_that_the_shapes_decide_is_taken(quantctl):
    model = build(
        "(float[1,L,8] x) => (float[1,L,8] y)",
        """length = Shape <start = 1, end = 2> (x) is_long = Greater(length, four)
           y = If(is_long) <then_branch = long () => (float[1,L,8] a) { a = MatMul(x, w) },
                            else_branch = short () => (float[1,L,8] b) { b = Neg(x) }>""",
        w=(8, 8), four=ints([4]),
    )  # fmt: skip
    assert for_npu(quantctl, model, x=lambda random, shape: random.standard_normal((1, 6, 8)))[1]["y"] > 28
