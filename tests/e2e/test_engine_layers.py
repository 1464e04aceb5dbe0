"""Convolutions and matrix products in all their forms, and what fuses around them."""

import itertools

import numpy as np
import pytest
from graphs import FLOAT, HEALTHY_DB, INT8, WEIGHTS, build, quantize, weights

pytestmark = pytest.mark.usefixtures("server")

MAPS = "(float[N,24,10,10] x) => (float[N,?,?,?] y)"
POINTWISE = (24, 24, 1, 1)


@pytest.mark.parametrize(
    ("sides", "kernel", "attributes"),
    [
        pytest.param("40", (20, 24, 5), "strides = [2], pads = [3, 1]", id="1d"),
        pytest.param("T", (20, 24, 2), "dilations = [3]", id="1d-ragged"),
        pytest.param("9,11", (20, 24, 3, 2), "strides = [2, 1], pads = [0, 1, 2, 0]", id="2d"),
        pytest.param("H,W", (20, 24, 2, 2), 'strides = [2, 2], auto_pad = "SAME_LOWER"', id="2d-ragged-same"),
        pytest.param("4,5,6", (20, 24, 2, 3, 3), "pads = [1, 0, 1, 0, 1, 1]", id="3d"),
        pytest.param("9,9", (18, 8, 3, 3), "group = 3", id="grouped"),
        pytest.param("9,9", (24, 1, 3, 3), "group = 24, pads = [1, 1, 1, 1]", id="depthwise"),
        pytest.param("30", (24, 1, 7), "group = 24", id="depthwise-1d"),
        pytest.param("9,9", (72, 1, 3, 3), "group = 24", id="depthwise-multiplier"),
    ],
)
def test_conv(quantctl, sides, kernel, attributes):
    signature = f"(float[N,24,{sides}] x) => (float[N{',?' * (len(kernel) - 1)}] y)"
    result = quantize(quantctl, build(signature, f"y = Conv<{attributes}>(x, k, b)", k=kernel, b=kernel[:1]))
    assert result.products == (1, 0)
    assert result.layer("y")["kernel"].startswith("onednn:int8:")
    assert result.layer("y")["sqnr_db"] > HEALTHY_DB


@pytest.mark.parametrize("groups", [1, 3, 24])
def test_conv_transpose_stores_int8_weights(quantctl, groups):
    body = f"""down = Conv(x, k)
               up = ConvTranspose<group = {groups}, strides = [2, 2], output_padding = [1, 0]>(down, t, b)
               y = Conv(up, last)"""
    model = build(MAPS, body, k=POINTWISE, t=(24, 48 // groups, 3, 3), b=(48,), last=(8, 48, 1, 1))
    result = quantize(quantctl, model)
    assert result.precisions("down", "up", "y") == [INT8, WEIGHTS, INT8]
    assert result.products == (2, 0)
    assert [value.dtype for value in result.constants.values() if value.shape[2:] == (3, 3)] == [np.int8]


@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product((0, 1), repeat=2)))
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (-3.0, 0.25)])
def test_gemm_transposes_and_factors(quantctl, trans_a, trans_b, alpha, beta):
    model = build(
        f"(float[{'40,12' if trans_a else '12,40'}] x) => (float[12,28] y)",
        f"y = Gemm<transA = {trans_a}, transB = {trans_b}, alpha = {alpha}, beta = {beta}>(x, k, b)",
        k=(28, 40) if trans_b else (40, 28),
        b=weights(28) * 6,
    )
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize("bias", [(), (1,), (1, 28), (12, 1), (12, 28)], ids=str)
def test_gemm_bias_of_any_shape(quantctl, bias):
    values = np.random.default_rng(0).uniform(1, 3, bias).astype(np.float32)
    model = build("(float[12,40] x) => (float[12,28] y)", "y = Gemm<beta = 2.0>(x, k, b)", k=(40, 28), b=values)
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize(
    ("inputs", "body", "constants"),
    [
        pytest.param("", "y = Gemm(x, k)", {"k": (40, 28)}, id="no-bias"),
        pytest.param("", "y = Gemm<beta = 0.0>(x, k, b)", {"k": (40, 28), "b": (28,)}, id="beta-0"),
        pytest.param("", "y = Gemm<transB = 1>(k, x, b)", {"k": (28, 40), "b": (12,)}, id="constant-on-the-left"),
        pytest.param(", float[12,28] c", "y = Gemm<beta = 0.5>(x, k, c)", {"k": (40, 28)}, id="bias-is-an-input"),
        pytest.param(", float[40,28] z", "y = Gemm<alpha = 0.5>(x, z, b)", {"b": (28,)}, id="no-constant"),
    ],
)
def test_gemm_operands(quantctl, inputs, body, constants):
    result = quantize(quantctl, build(f"(float[12,40] x{inputs}) => (float[?,?] y)", body, **constants))
    assert result.products == (1, 0)


@pytest.mark.parametrize(
    ("shape", "operands", "constant", "rank"),
    [
        ("48", "x, k", (48, 20), 1),
        ("9,48", "x, k", (48,), 1),
        ("N,T,48", "x, k", (48, 20), 3),
        ("N,3,5,48", "x, k", (48, 20), 4),
        ("3,9,48", "x, k", (3, 48, 20), 3),
        ("9,48", "x, k", (3, 48, 20), 3),
        ("N,3,9,48", "x, k", (1, 3, 48, 20), 4),
        ("48,9", "k, x", (20, 48), 2),
        ("N,48,T", "k, x", (20, 48), 3),
        ("3,48,9", "k, x", (3, 20, 48), 3),
        ("48", "k, x", (20, 48), 1),
    ],
    ids=str,
)
def test_matmul_with_a_constant(quantctl, shape, operands, constant, rank):
    model = build(f"(float[{shape}] x) => (float[{','.join('?' * rank)}] y)", f"y = MatMul({operands})", k=constant)
    result = quantize(quantctl, model)
    assert result.products == (1, 0)
    assert result.layer("y")["sqnr_db"] > HEALTHY_DB


@pytest.mark.parametrize("leading", ["12", "N", "2,7", "N,T"])
@pytest.mark.parametrize("bias", [(48,), (1, 48), (1,)], ids=str)
def test_matmul_and_bias_stay_integer(quantctl, leading, bias):
    body = "m = MatMul(x, k)  h = Add(b, m)  r = Relu(h)  n = MatMul(r, last)  y = Add(n, b)"
    model = build(f"(float[{leading},48] x) => (float[{leading},48] y)", body, k=(48, 48), last=(48, 48), b=bias)
    assert quantize(quantctl, model).products == (2, 0)


@pytest.mark.parametrize("shape", ["20,20", "N,3,20,20"])
@pytest.mark.parametrize("operands", ["x, z", "x, x"])
def test_matmul_of_two_activations(quantctl, shape, operands):
    model = build(f"(float[{shape}] x, float[{shape}] z) => (float[{shape}] y)", f"y = MatMul({operands})")
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize("reader", ["z = Identity(a)", "z = Tanh(a)"], ids=["output", "float-layer"])
@pytest.mark.parametrize("shape", ["N,32", "N,T,32"])
@pytest.mark.parametrize("layer", ["a = MatMul(x, k)", "m = MatMul(x, k)  a = Add(m, b)"], ids=["bare", "bias"])
def test_a_product_with_two_kinds_of_reader_still_fuses(quantctl, layer, shape, reader):
    signature = f"(float[{shape}] x) => (float[{shape}] y, float[{shape}] z)"
    model = build(signature, f"{layer}  {reader}  y = MatMul(a, k)", k=(32, 32), b=(32,))
    assert quantize(quantctl, model).products == (2, 0)


@pytest.mark.parametrize("clamp", ["Relu(a)", "Clip(a, low, high)"], ids=["relu", "clip"])
@pytest.mark.parametrize("tail", ["y = Identity(c)", "t = Tanh(c)  y = MatMul(t, k)", "y = MatMul(c, k)"])
@pytest.mark.parametrize("shape", ["N,32", "N,T,32"])
def test_a_product_and_a_clamp_fuse_whatever_reads_them(quantctl, shape, tail, clamp):
    body = f"a = MatMul(x, k)  c = {clamp}  {tail}"
    model = build(f"(float[{shape}] x) => (float[{shape}] y)", body, k=(32, 32), low=0.5, high=2.0)
    assert quantize(quantctl, model).products == (body.count("MatMul"), 0)


def test_conv_with_computed_weights_stays_float(quantctl):
    model = build("(float[1,8,9,9] x, float[4,8,3,3] k) => (float[1,4,7,7] y)", "y = Conv(x, k)")
    layer = quantize(quantctl, model, floor=100).layer("y")
    assert (layer["precision"], layer["reason"]) == (FLOAT, "its weights are computed at run time")


def test_a_bias_shared_by_inputs_of_different_ranges(quantctl):
    model = build(
        "(float[N,24,8,8] x, float[N,24,8,8] faint) => (float[N,24,8,8] y, float[N,24,8,8] z)",
        "y = Conv(x, k, b)  z = Conv(faint, k, b)",
        k=POINTWISE,
        b=(24,),
    )
    result = quantize(quantctl, model, faint=lambda random, shape: random.normal(0, 0.004, shape))
    assert result.products == (2, 0)


def test_tied_weights_get_scales_along_each_readers_axis(quantctl):
    tied = weights(40, 40) * np.geomspace(0.02, 1, 40, dtype=np.float32)
    signature = "(float[N,40] x) => (float[N,40] y, float[N,40] z, float[N,40] t)"
    body = "y = MatMul(x, k)  z = Gemm<transB = 1>(x, k)  turned = Transpose(k)  t = MatMul(x, turned)"
    result = quantize(quantctl, build(signature, body, k=tied))
    assert result.products == (3, 0)
    assert result.sqnr("y", np.s_[:, :4]) > HEALTHY_DB


def test_a_weight_that_a_float_node_reads_stays_exact_there(quantctl):
    signature = "(float[32,32] x) => (float[32,32] y, float[32,32] z)"
    result = quantize(quantctl, build(signature, "y = MatMul(x, k)  z = Sub(x, k)", k=(32, 32)))
    assert result.products == (1, 0)
    assert result.sqnr("z") == np.inf


@pytest.mark.parametrize("join", ["Add(second, x)", "Sum(second, x)"])
def test_a_residual_network_is_integer_throughout(quantctl, join):
    body = f"""first = Conv<pads = [1, 1, 1, 1]>(x, k1, b)  r = Relu(first)  second = Conv(r, k2)
               joined = {join}  s = Relu(joined)
               small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)  third = Conv(small, k3)
               smooth = AveragePool<kernel_shape = [2, 2]>(third)  fourth = Conv(smooth, k2, b)
               pooled = GlobalAveragePool(fourth)  row = Flatten(pooled)  y = Gemm(row, head)"""
    constants = {"k1": (24, 24, 3, 3), "k2": POINTWISE, "k3": POINTWISE, "b": (24,), "head": (24, 10)}
    result = quantize(quantctl, build("(float[N,24,10,10] x) => (float[N,10] y)", body, **constants))
    assert result.products == (5, 0)
    assert [result.kernels[f"QLinear{op}"] for op in ("Add", "AveragePool", "GlobalAveragePool")] == [1, 1, 1]
    assert (result.kernels["QuantizeLinear"], result.kernels["DequantizeLinear"]) == (1, 0)


@pytest.mark.parametrize(
    ("middle", "kernel"),
    [
        ("m = LeakyRelu<alpha = 0.2>(a)", "QLinearLeakyRelu"),
        ("g = Sigmoid(a)  m = Mul(a, g)", "QLinearSigmoid"),
        ("p = GlobalAveragePool(a)  e = Conv(p, k)  g = Sigmoid(e)  m = Mul(g, a)", "QLinearMul"),
        ("m = Concat<axis = 2>(a, x)", "QLinearConcat"),
        ("m = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)", "QLinearAveragePool"),
        ("m = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(a)", "QLinearAveragePool"),
        ("m = Transpose<perm = [0, 1, 3, 2]>(a)", "QLinearConv"),
        ("top, bottom = Split<axis = 2>(a)  m = Add(top, bottom)", "QLinearAdd"),
    ],
    ids=["leaky", "swish", "gate", "concat", "pool", "pool-counting-pads", "transpose", "split"],
)
def test_operators_between_convolutions_fuse(quantctl, middle, kernel):
    result = quantize(
        quantctl, build(MAPS, f"a = Conv(x, k)  {middle}  y = Conv(m, last)", k=POINTWISE, last=POINTWISE)
    )
    assert result.kernels[kernel] > 0
    assert (result.kernels["QuantizeLinear"], result.kernels["DequantizeLinear"]) == (1, 1)


@pytest.mark.parametrize(("low", "high"), [(0.0, 6.0), (0.0, 0.7), (-1.0, 1.0), (-0.3, 2.0), (0.5, 2.0), (-2.0, -0.5)])
def test_a_clamp_holds_and_its_conv_fuses(quantctl, low, high):
    model = build(MAPS, "a = Conv(x, k)  y = Clip(a, low, high)", k=POINTWISE, low=low, high=high)
    result = quantize(quantctl, model)
    assert result.products == (1, 0)
    values = np.array([result.optimized["y"], result.literal["y"]])
    assert low - 1e-6 <= values.min() < values.max() <= high + 1e-6


def test_a_relu_leaves_nothing_negative_but_spares_other_readers(quantctl):
    signature = "(float[N,24,8,8] x) => (float[N,24,8,8] y, float[N,24,8,8] raw, float[N,24,8,8] z)"
    body = "a = Conv(x, k)  y = Relu(a)  raw = Conv(x, other)  z = Relu(raw)"
    result = quantize(quantctl, build(signature, body, k=POINTWISE, other=POINTWISE))
    assert result.products == (2, 0)
    assert np.min(result.optimized["y"]) == np.min(result.optimized["z"]) == 0
    assert np.min(result.optimized["raw"]) < -1


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_with_an_empty_roi_keeps_its_scales(quantctl, mode):
    body = f'a = Conv(x, k)  big = Resize<mode = "{mode}">(a, roi, scales)  y = Conv(big, k)'
    scales = np.float32([1, 1, 1.7, 2.3])
    result = quantize(quantctl, build(MAPS, body, k=POINTWISE, roi=np.float32([]), scales=scales))
    assert result.kernels["QuantizeLinear"] == (1 if mode == "nearest" else 2)
    assert result.products == (2, 0)
    np.testing.assert_array_equal(result.constants["scales"], scales)


def test_a_channels_last_graph(quantctl):
    body = """t = Transpose<perm = [0, 3, 1, 2]>(x)  a = Conv(t, k)  u = Transpose<perm = [0, 2, 3, 1]>(a)
              s = Add(u, b)  r = Relu(s)  v = Transpose<perm = [0, 3, 1, 2]>(r)  c = Conv(v, last)
              y = Transpose<perm = [0, 2, 3, 1]>(c)"""
    model = build("(float[N,9,9,3] x) => (float[N,7,7,24] y)", body, k=(24, 3, 3, 3), b=(24,), last=POINTWISE)
    assert quantize(quantctl, model).products == (2, 0)


@pytest.mark.parametrize("excluded", ["", "middle", "r"])
@pytest.mark.parametrize(
    ("op", "shape", "kernel", "bias"),
    [("Conv", "N,24,8,8", POINTWISE, ", b"), ("Gemm", "16,24", (24, 24), ", b"), ("MatMul", "N,T,24", (24, 24), "")],
    ids=["conv", "gemm", "matmul"],
)
def test_an_excluded_layer_runs_in_float_between_integer_ones(quantctl, op, shape, kernel, bias, excluded):
    body = f"a = {op}(x, k1)  middle = {op}(a, k2{bias})  r = Relu(middle)  y = {op}(r, k3)"
    model = build(f"(float[{shape}] x) => (float[{shape}] y)", body, k1=kernel, k2=kernel, k3=kernel, b=(24,))
    result = quantize(quantctl, model, *(["--exclude", excluded] if excluded else []))
    assert result.products == ((2, 1) if excluded else (3, 0))
    if excluded:
        assert (result.layer("middle")["precision"], result.layer("middle")["reason"]) == (FLOAT, "it was excluded")
        assert result.constants["k2"].dtype == np.float32


def test_excluding_a_folded_node_keeps_its_layer_float(quantctl):
    body = "a = Conv(x, k)  norm = BatchNormalization(a, one, b, b, one)  y = Conv(norm, k)"
    model = build(MAPS, body, k=POINTWISE, b=(24,), one=np.ones(24, np.float32))
    assert quantize(quantctl, model).products == (2, 0)
    assert quantize(quantctl, model, "--exclude", "norm").products == (1, 1)
