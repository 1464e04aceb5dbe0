"""A result must mean the same in every runtime, and what the report says must hold in each."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, build, draw, flat, quantize, read_plan, read_report, save_batches, weights
from harness import infer, normal, sqnr_db

pytestmark = pytest.mark.usefixtures("server")

# `./dev` installs the oldest supported ONNX Runtime here.
OLDEST_RUNTIME = Path(sys.prefix) / "oldest-onnxruntime"
TOKENS = "(float[N,T,64] x) => (float[N,T,64] y)"
ROWS = "(float[N,64] x) => (float[N,64] y)"
BLOCKS = ("--precision", "weights_only", "--weight-block-size", "32", "--nbit-weight")
# Every 32nd input is huge and unused, so rounding the input to 8 bits ruins the others.
GAINS = np.where(np.arange(64) % 32, 1, 100).astype(np.float32)
DEAF = weights(64, 64) * (GAINS == 1)[:, None]


def outliers(random, shape):
    return random.standard_normal(shape) * GAINS


def in_oldest_runtime(x, model="int8.onnx"):
    np.save("x.npy", x)
    script = """import numpy, onnxruntime, sys
assert onnxruntime.__version__.startswith("1.24.")
numpy.save("y.npy", onnxruntime.InferenceSession(sys.argv[1]).run(None, {"x": numpy.load("x.npy")})[0])"""
    subprocess.run(
        [sys.executable, "-c", script, model], env=os.environ | {"PYTHONPATH": str(OLDEST_RUNTIME)}, check=True
    )
    return np.load("y.npy")


def assert_same_everywhere(quantctl, model, *flags, **makers):
    """In the linked runtime, which made the report, in the oldest, and in the newest with and without fusions."""
    unseen = draw(model, 1, 2, **makers)
    result = quantize(quantctl, model, *flags, floor=None, unseen=unseen, **makers)
    expected = flat(result.expected["y"])
    runs = [result.optimized["y"], result.literal["y"], [in_oldest_runtime(unseen[0]["x"])]]
    figures = [sqnr_db(expected, flat(run)) for run in runs]
    assert np.ptp(figures) < 0.2, figures
    assert figures[0] > result.report["outputs"][0]["sqnr_db"] - 2
    return result


@pytest.mark.parametrize(
    ("flags", "floor"),
    [
        (("--nbit-input", "16"), 35),
        (("--precision", "weights_only"), 35),
        ((*BLOCKS, "8"), 35),
        ((*BLOCKS, "4"), 18),
    ],
    ids=["wide inputs", "stored", "8-bit blocks", "4-bit blocks"],
)
@pytest.mark.parametrize("signature", [TOKENS, ROWS], ids=["matmul", "gemm"])
def test_no_runtime_rounds_an_input_that_the_plan_spares(quantctl, signature, flags, floor):
    model = build(signature, "a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v)", w=DEAF, v=(64, 64))
    assert assert_same_everywhere(quantctl, model, "--preset", "fast", *flags, x=outliers).sqnr() > floor


def test_nor_one_under_a_models_own_integer_weights(quantctl):
    body = "w = DequantizeLinear<axis = 1>(integers, steps, middle)  y = MatMul(x, w)"
    constants = {"steps": np.full(64, 0.002, np.float32), "middle": np.full(64, 128, np.uint8)}
    model = build(TOKENS, body, integers=np.uint8(np.rint(DEAF / 0.002) + 128), **constants)
    result = quantize(quantctl, model, floor=90, x=outliers)
    assert result.constants["integers"].dtype == np.uint8


@pytest.mark.parametrize("target", ["x86", "openvino"])
def test_openvino_has_no_integer_weights_to_round_an_input_for(quantctl, target):
    import openvino

    model = build(TOKENS, "y = MatMul(x, w)", w=DEAF)
    result = quantize(quantctl, model, "--precision", "weights_only", "--target", target, x=outliers)
    compiled = openvino.compile_model("int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert sqnr_db(result.optimized["y"][0], compiled(draw(model, 1, 2, x=outliers)[0])[0]) > 90
    types = {node.get_output_element_type(0).get_type_name() for node in compiled.get_runtime_model().get_ops()}
    assert not types & {"i8", "u8"}


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm<transB = 1>(x, w, b)",
        "y = MatMul(x, w)",
        "m = MatMul(x, w)  y = Add(m, b)",
        """s = ReduceMax<keepdims = 0>(x)  first = Greater(s, zero)  y = If(first) <
           then_branch = one () => (float[N,72] y1) { y1 = MatMul(x, w) },
           else_branch = other () => (float[N,72] y2) { y2 = Neg(x) }>""",
    ],
    ids=["transposed", "plain", "biased", "in a branch"],
)
def test_blocks_of_four_bits_run_on_their_kernel(quantctl, body):
    model = build("(float[N,72] x) => (float[N,72] y)", body, w=(72, 72), b=(72,), zero=0.0)
    result = assert_same_everywhere(quantctl, model, "--preset", "fast", *BLOCKS, "4")
    assert (result.kernels["MatMulNBits"], result.kernels["DequantizeLinear"], result.products) == (1, 0, (0, 0))
    assert result.sqnr() > 20


@pytest.mark.parametrize(("inputs", "level"), [({}, 4), ({"x": outliers}, 1)], ids=["even", "outliers"])
def test_the_kernel_for_blocks_rounds_its_input_only_where_that_is_harmless(quantctl, inputs, level):
    model = build(TOKENS, "y = MatMul(x, w)", w=DEAF)
    result = quantize(quantctl, model, *BLOCKS, "4", "--save-plan", "plan.json", floor=20, **inputs)
    (node,) = result.model.graph.node
    assert onnx.helper.get_node_attr_value(node, "accuracy_level") == level
    assert result.layer("y").get("input_bits", 0) == (8 if level == 4 else 0)
    assert read_plan()["format_version"] == (1 if level == 4 else 2)
    quantctl.run("calibration", "--plan", "plan.json", output="again.onnx")
    assert onnx.load("again.onnx") == result.model


def images(channels, body, opset=17, **constants):
    signature = f"(float[N,{channels},12,12] x) => (float[N,{channels},?,?] y)"
    return build(signature, body, opset=opset, w=(channels, channels, 1, 1), v=(channels, channels, 1, 1), **constants)


@pytest.mark.parametrize(("channels", "opset"), [(16, 11), (6, 17), (16, 19)])
@pytest.mark.parametrize("flags", [(), ("--nbit-input", "16")], ids=["same opset", "raised opset"])
@pytest.mark.parametrize(
    "window",
    ["kernel_shape = [5, 5], strides = [5, 5]", "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"],
    ids=["unpadded", "padded"],
)
def test_an_average_never_counts_what_hangs_over_under_ceil_mode(quantctl, window, flags, channels, opset):
    pool = f"AveragePool<ceil_mode = 1, count_include_pad = 1, {window}>"
    body = f"a = Conv(x, w)  r = Relu(a)  p = {pool}(r)  y = Conv(p, v)"
    assert assert_same_everywhere(quantctl, images(channels, body, opset), *flags).sqnr() > 28


def test_a_dropped_last_window_does_not_count_in_an_integer_mean(quantctl):
    body = """a = Conv(x, w)  p = MaxPool<ceil_mode = 1, kernel_shape = [2, 2], strides = [4, 4]>(a)
              m = GlobalAveragePool(p)  y = Conv(m, v)"""
    assert quantize(quantctl, images(16, body), "--format", "integer").precisions("m") == [INT8]


@pytest.mark.parametrize("layout", ["qdq", "integer"])
@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
def test_same_padding_under_a_stride_past_the_kernel(quantctl, side, layout):
    """Only the positions that the runtime reads are loud, so ranges from any others would clip."""
    model = images(16, f'a = Conv<auto_pad = "SAME_{side}", strides = [6, 6]>(x, w)  y = Conv(a, v)')
    onnx.save(model, "model.onnx")
    ones = np.eye(12, dtype=np.float32)[:, None, :, None] * np.ones((1, 16, 1, 12), np.float32)
    read = np.abs(infer("model.onnx", x=ones)).max((1, 2, 3)) > 0
    assert read.sum() == 2

    def loud(random, shape):
        return random.standard_normal(shape) * np.where(read, 1, 0.01)[:, None]

    many = draw(model, 200, 1, x=loud)  # Each sample has only four positions.
    assert quantize(quantctl, model, "--format", layout, calibration=many, x=loud).precisions("a") == [INT8]


@pytest.mark.parametrize("layout", ["qdq", "integer"])
@pytest.mark.parametrize(("stride", "precision"), [(3, INT8), (6, FLOAT)])
def test_a_pool_under_such_a_stride_stays_float(quantctl, stride, precision, layout):
    pool = f'AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [2, 2], strides = [{stride}, {stride}]>'
    model = images(16, f"a = Conv(x, w)  p = {pool}(a)  y = Conv(p, v)")
    onnx.save(model, "model.onnx")  # The newest runtime refuses such a pool, so the oldest judges.
    quantctl.run(save_batches("data", draw(model, 24, 1)), "--format", layout, "--report", "report.json")
    assert [row["precision"] for row in read_report()["layers"] if row["name"] == "p"] == [precision]
    x = draw(model, 1, 2)[0]["x"]
    assert sqnr_db(in_oldest_runtime(x, "model.onnx"), in_oldest_runtime(x)) > 25


@pytest.mark.parametrize(("opset", "values"), [(18, 4), (21, 16)])
@pytest.mark.parametrize("flags", [(), ("--nbit-input", "16")], ids=["same opset", "raised opset"])
def test_group_normalization_keeps_its_meaning(quantctl, opset, values, flags):
    """ONNX's checker refuses the older operator, so the result is judged without it."""
    body = "a = Conv(x, w)  n = GroupNormalization<num_groups = 4>(a, gain, shift)  y = Conv(n, v)"
    model = images(16, body, opset, gain=normal(values), shift=normal(values, seed=1))
    onnx.save(model, "model.onnx")
    quantctl.run(save_batches("data", draw(model, 16, 1)), *flags)
    x = normal(2, 16, 12, 12)
    assert sqnr_db(infer("model.onnx", x=x), infer("int8.onnx", x=x)) > 28


def test_a_models_own_weights_behind_a_transpose_round_no_input(quantctl):
    body = """q = QuantizeLinear<axis = 0>(w, steps, zeros)  d = DequantizeLinear<axis = 0>(q, steps, zeros)
              t = Transpose(d)  y = MatMul(x, t)"""
    model = build(TOKENS, body, w=DEAF.T.copy(), steps=np.abs(DEAF).max(0) / 127, zeros=np.zeros(64, np.int8))
    assert quantize(quantctl, model, floor=80, x=outliers).size_ratio < 0.4


@pytest.mark.parametrize(("stride", "warns"), [(3, True), (2, False)])
def test_an_average_on_which_runtimes_still_differ_is_named(quantctl, stride, warns):
    window = f"kernel_shape = [3, 3], strides = [{stride}, {stride}], pads = [1, 1, 1, 1]"
    model = images(16, f"a = Conv(x, w)  y = AveragePool<ceil_mode = 1, count_include_pad = 1, {window}>(a)")
    assert ("last windows of 'y'" in str(quantize(quantctl, model, floor=None).report.get("warnings"))) == warns
