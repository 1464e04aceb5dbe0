"""The integer format, in stock ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, build, draw, named, quantize, read_plan, refusal, run, session, small_resnet, weights
from integer_reference import Reference

pytestmark = pytest.mark.usefixtures("server")

INTEGER = ("--format", "integer", "--repeat", "0")
TVM = ("--preset", "tvm", "--skip-conv-layers", "", "--no-skip-dense-layer", "--no-stop-after-global-pool")
WIDE = ("--nbit-input", "16", "--nbit-weight", "16")
PARTS = ("quantize_inputs", "quantized_main", "dequantize_outputs")


def ints(*values):
    return np.int64(values)


def every_operator():
    return build(
        "(float[N,3,9,9] x) => (float[N,6] y, float[N,8,8] z)",
        """
        a = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
        six = Clip(a, low, high)
        peak = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (six)
        b = Conv <group = 8, pads = [1, 1, 1, 1]> (peak, w1)
        lone = Relu(b)
        sum = Add(b, peak)
        mean = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (sum)
        scaled = Mul(mean, gain)
        gated = Mul(scaled, lone)
        joined = Concat <axis = 1> (gated, sum, peak)
        spread = DepthToSpace <blocksize = 2> (joined)
        large = Resize(spread, , twice)
        left, right = Split <axis = 3> (large)
        c = Conv <strides = [2, 2]> (right, w2)
        both = Concat <axis = 2> (left, right)
        whole = GlobalAveragePool(both)
        flat = Flatten(whole)
        y = Gemm <transB = 1> (flat, wf, bf)
        rows = Reshape(c, shape)
        mixed = MatMul(wl, rows)
        columns = Transpose <perm = [0, 2, 1]> (mixed)
        z = MatMul(mixed, columns)
        """,
        **{"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (8, 6, 1, 1), "wf": (6, 6), "wl": (8, 8), "gain": (8, 1, 1)},
        **{"b0": weights(8) / 4, "bf": weights(6) / 4, "low": -0.5, "high": 1.5},
        twice=np.float32([1, 1, 2, 2]),
        shape=ints(0, 8, -1),
    )


def assert_follows_the_rules(quantctl, model, *flags, floor=15):
    unseen = draw(model, 1, 2)
    unseen.append({name: 4 * values for name, values in unseen[0].items()})  # Saturates.
    flags = ("--no-equalize", "--no-adaptive-rounding", "--no-bias-correction", *flags)  # The reference has none.
    flags = (*INTEGER, "--partition-conversions", "fully_integral", "--save-plan", "plan.json", *flags)
    result = quantize(quantctl, model, *flags, "--min-sqnr", "off", unseen=unseen, floor=None)
    reference = Reference(model, read_plan())
    for index, batch in enumerate(unseen):
        for name, expected in reference.run(batch).items():
            np.testing.assert_array_equal(result.literal[name][index], expected)
            np.testing.assert_array_equal(result.optimized[name][index], expected)
    for name, (expected, _) in result.expected.items():
        error = result.literal[name][0] - expected
        assert 10 * np.log10(np.square(expected).sum() / np.square(error).sum()) > floor
    return result


@pytest.mark.parametrize(
    ("flags", "floor"),
    [
        ((), 20),
        (("--rounding", "tonearest", "--no-per-channel", "--dtype-input", "int32"), 20),
        (TVM, 5),
        ((*TVM, "--no-round-for-shift"), 0),
        ((*TVM, "--calibrate-mode", "percentile", "--weight-scale", "max"), 15),
        ((*WIDE, "--rounding", "tonearest", "--calibrate-mode", "minmax"), 35),
        (("--nbit-input", "12", "--nbit-weight", "5"), 10),
    ],
)
def test_every_operator_follows_the_rules_bit_for_bit(quantctl, flags, floor):
    result = assert_follows_the_rules(quantctl, every_operator(), *flags, floor=floor)
    assert not {"Conv", "Gemm", "MatMul", "AveragePool", "QuantizeLinear"} & result.ops.keys()
    assert result.layer("a")["kernel"].startswith("onednn:int8")


def test_sums_in_int16(quantctl):
    flags = ("--nbit-input", "6", "--nbit-weight", "5", "--dtype-activation", "int16")
    result = assert_follows_the_rules(quantctl, small_resnet(), *flags, floor=10)
    assert result.constants["b0_integers"].dtype == np.int16


@pytest.mark.parametrize("flags", [(), WIDE])
def test_pools_of_any_geometry_on_dynamic_sizes(quantctl, flags):
    pools = [
        "MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>",
        "MaxPool <kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 0, 0, 1]>",
        'MaxPool <kernel_shape = [2, 3], strides = [1, 2], auto_pad = "SAME_LOWER">',
        'AveragePool <kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_UPPER">',
        "AveragePool <kernel_shape = [3, 3], pads = [1, 0, 1, 2], count_include_pad = 1>",
    ]
    body = "".join(f"p{i} = {pool} (a) y{i} = Conv(p{i}, v) " for i, pool in enumerate(pools))
    outputs = ", ".join(f"float[N,4,?,?] y{i}" for i in range(len(pools)))
    model = build(f"(float[N,3,H,W] x) => ({outputs})", f"a = Conv(x, w) {body}", w=(4, 3, 1, 1), v=(4, 4, 1, 1))
    assert_follows_the_rules(quantctl, model, *flags)


def test_a_mean_over_a_dynamic_size_and_a_computed_shape(quantctl):
    body = """a = Conv(x, w, b)  r = Relu(a)  mean = GlobalAveragePool(r)
              size = Shape <end = 2> (mean)  flat = Reshape(mean, size)  y = Gemm(flat, v)"""
    model = build("(float[N,3,H,W] x) => (float[N,8] y)", body, w=(8, 3, 3, 3), b=(8,), v=(8, 8))
    quantize(quantctl, model, *INTEGER, "--partition-conversions", "fully_integral")


@pytest.mark.parametrize("shift", [0.0, 0.3])
def test_a_batch_norm_after_a_relu(quantctl, shift):
    body = """a = Conv <pads = [1, 1, 1, 1]> (x, w)  r = Relu(a)  n = BatchNormalization(r, one, beta, zero, one)
              y = Conv <pads = [1, 1, 1, 1]> (n, v)"""
    norm = {"one": np.ones(8, np.float32), "zero": np.zeros(8, np.float32), "beta": np.full(8, shift, np.float32)}
    model = build("(float[N,3,8,8] x) => (float[N,8,8,8] y)", body, w=(8, 3, 3, 3), v=(8, 8, 3, 3), **norm)
    flags = ("--weight-scale", "max", "--calibrate-mode", "percentile", "--partition-conversions", "fully_integral")
    quantize(quantctl, model, *INTEGER, *TVM, *flags)


@pytest.mark.parametrize(
    ("addend", "adds"), [(np.zeros((4, 1, 1)), 0), (np.zeros((4, 1, 6)), 1), (np.full((4, 1, 1), 0.01), 1)]
)
def test_an_addend_is_dropped_only_if_it_changes_nothing(quantctl, addend, adds):
    signature = f"(float[N,3,6,1] x) => (float[N,4,6,{addend.shape[-1]}] y)"
    body = "a = Conv(x, w)  r = Relu(a)  sum = Add(r, c)  y = Conv(sum, v)"
    result = quantize(quantctl, build(signature, body, w=(4, 3, 1, 1), v=(4, 4, 1, 1), c=np.float32(addend)), *INTEGER)
    assert result.precisions("sum") == [INT8]
    assert sum("c_integers" in node.input for node in result.model.graph.node) == adds


@pytest.mark.parametrize("operands", ["large, small", "small, large", "small, large, faint"])
def test_a_concat_neither_wraps_nor_overflows(quantctl, operands):
    body = f"large = Conv(x, w)  small = Conv(x, v)  faint = Conv(x, u)  y = Concat <axis = 1> ({operands})"
    w = weights(4, 3, 1, 1)
    model = build("(float[N,3,6,6] x) => (float[N,C,6,6] y)", body, w=100 * w, v=w / 7, u=w / 1e9)
    # One grid loses the small parts, which the verdict would refuse.
    assert quantize(quantctl, model, *INTEGER, "--no-fallback", "--min-sqnr", "off").precisions("y") == [INT8]


def test_float_islands_and_subgraphs(quantctl):
    body = """
        h = MatMul(x, w)  biased = Add(h, b)  soft = Tanh(biased)  g = MatMul(soft, v)  e = Erf(g)
        y = If(flag) <then_branch = yes () => (float[N,4,16] p) { p = MatMul(e, w) },
                      else_branch = no () => (float[N,4,16] q) { q = MatMul(x, v) }>"""
    model = build("(float[N,4,16] x, bool flag) => (float[N,4,16] y)", body, w=(16, 16), v=(16, 16), b=weights(16) / 4)
    flags = (*INTEGER, "--partition-conversions", "enabled")
    result = quantize(quantctl, model, *flags, flag=lambda random, shape: random.random() < 0.5)
    assert result.precisions("h", "g", "e", "p", "q") == [INT8, INT8, FLOAT, INT8, INT8]
    assert (result.ops["MatMulInteger"], result.ops["Tanh"]) == (4, 1)


def run_parts(batch):
    for part in PARTS:
        onnx.checker.check_model(f"int8.{part}.onnx", full_check=True)
        batch = {name: values for name, (values,) in run(session(f"int8.{part}.onnx"), [batch]).items()}
    return batch


def test_the_core_takes_and_gives_integers(quantctl):
    body = "first = Transpose <perm = [0, 3, 1, 2]> (x)  a = Conv(first, w)  r = Relu(a)  y = Flatten(r)"
    model = build("(float[N,6,6,3] x) => (float[N,64] y)", body, w=(4, 3, 3, 3))
    result = quantize(quantctl, model, *INTEGER, "--partition-conversions", "fully_integral")
    core = onnx.shape_inference.infer_shapes(onnx.load("int8.quantized_main.onnx")).graph
    assert {port.type.tensor_type.elem_type for port in (*core.input, *core.output)} == {onnx.TensorProto.INT8}
    assert onnx.TensorProto.FLOAT not in {value.type.tensor_type.elem_type for value in core.value_info}
    assert core.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    np.testing.assert_array_equal(run_parts(draw(model, 1, 2)[0])["y"], result.literal["y"][0])


def test_a_float_layer_stays_in_the_core_or_is_named(quantctl):
    model, flags = small_resnet(), (*INTEGER, "--exclude", "stem", "--partition-conversions")
    message = refusal(quantctl, model, *flags, "fully_integral")
    assert "node 'stem' (Conv) computes in float: " in message
    result = quantize(quantctl, model, *flags, "enabled")
    np.testing.assert_allclose(run_parts(draw(model, 1, 2)[0])["y"], result.optimized["y"][0], atol=0.01)


def test_a_ratio_that_is_not_finite_names_the_node(quantctl):
    quantize(quantctl, small_resnet(), *INTEGER, "--save-plan", "plan.json")
    plan = read_plan()
    named(plan["activations"], "x")["scales"] = [1e30]
    named(plan["activations"], "stem_relu")["scales"] = [1e-18]
    Path("plan.json").write_text(json.dumps(plan))
    message = quantctl.error("calibration", "--plan", "plan.json")
    assert "node 'stem' (Conv)" in message and "finite and positive" in message
