"""Values that make a careless choice of scales fail: masks, mixed ranges, faint channels and saturation."""

import numpy as np
import pytest
from graphs import FLOAT, HEALTHY_DB, INT8, WEIGHTS, build, draw, quantize, refusal, weights

pytestmark = pytest.mark.usefixtures("server")

MAPS = "(float[N,24,10,10] x) => (float[N,?,?,?] y)"
POINTWISE = (24, 24, 1, 1)
LOWEST = float(np.finfo(np.float32).min)


def attention(inputs, masking, length="T", sharpness=0.25, **constants):
    body = f"""q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  kt = Transpose<perm = [0, 2, 1]>(k)
               dots = MatMul(q, kt)  scores = Mul(dots, sharpness)  {masking}
               shares = Softmax(masked)  mixed = MatMul(shares, v)  y = MatMul(mixed, wo)"""
    projections = dict.fromkeys(("wq", "wk", "wv", "wo"), (32, 32))
    signature = f"(float[N,{length},32] x{inputs}) => (float[N,{length},32] y)"
    return build(signature, body, sharpness=sharpness, **projections, **constants)


def kept(random, shape):
    return np.arange(shape[-1]) < random.integers(3, shape[-1], (*shape[:-1], 1))


def assert_attention_is_integer(result):
    assert result.precisions("q", "k", "v", "dots", "y") == [INT8] * 5
    assert result.products[0] >= 5


@pytest.mark.parametrize("fill", [-30.0, -1e4, LOWEST, -np.inf])
def test_an_additive_mask_sets_no_range(quantctl, fill):
    model = attention(", float[N,1,T] mask", "masked = Add(scores, mask)")
    assert_attention_is_integer(quantize(quantctl, model, mask=lambda *given: np.where(kept(*given), 0, fill)))


@pytest.mark.parametrize("fill", [-1e4, LOWEST, -np.inf])
@pytest.mark.parametrize(
    ("kind", "masking"),
    [
        ("bool", "masked = Where(mask, scores, fill)"),
        ("int64", "on = Cast<to = 9>(mask)  offset = Where(on, zero, fill)  masked = Add(offset, scores)"),
    ],
    ids=["where", "where-then-add"],
)
def test_a_selecting_mask_sets_no_range(quantctl, kind, masking, fill):
    model = attention(f", {kind}[N,1,T] mask", masking, fill=fill, zero=0.0)
    assert_attention_is_integer(quantize(quantctl, model, mask=kept))


def test_a_mask_computed_from_integers_sets_no_range(quantctl):
    masking = "on = Cast<to = 1>(mask)  off = Sub(one, on)  offset = Mul(off, fill)  masked = Add(scores, offset)"
    model = attention(", int64[N,1,T] mask", masking, fill=LOWEST, one=1.0)
    assert_attention_is_integer(quantize(quantctl, model, mask=kept))


@pytest.mark.parametrize("fill", [-1e9, -np.inf])
def test_a_constant_causal_mask_sets_no_range(quantctl, fill):
    causal = np.triu(np.full((12, 12), fill, np.float32), 1)
    assert_attention_is_integer(quantize(quantctl, attention("", "masked = Add(scores, causal)", 12, causal=causal)))


@pytest.mark.parametrize("fill", [-1e4, -1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("layer", ["m = MatMul(x, k)  masked = Add(m, mask)", "masked = Gemm(x, k, mask)"])
def test_a_constant_mask_that_looks_like_a_bias(quantctl, layer, fill):
    mask = np.float32([0, 0, 0, fill] * 6)
    model = build("(float[16,24] x) => (float[16,24] y)", f"{layer}  y = Softmax(masked)", k=(24, 24), mask=mask)
    assert not np.any(np.array(quantize(quantctl, model).optimized["y"])[..., 3::4])


def test_a_mask_that_calibration_saw_only_as_zeros_still_masks(quantctl):
    model = attention(", float[N,1,T] mask", "masked = Add(scores, mask)")
    unpadded = draw(model, 24, 1, mask=lambda _, shape: np.zeros(shape))
    quantize(quantctl, model, calibration=unpadded, floor=20, mask=lambda *given: np.where(kept(*given), 0, -1e4))


def test_minus_infinity_is_refused_where_it_is_no_mask(quantctl):
    model = build("(float[4,24] x, float[4,24] z) => (float[4,24] y)", "s = Add(x, z)  y = MatMul(s, k)", k=(24, 24))
    batches = draw(model, 8, 1)
    batches[5]["z"][1, 1] = -np.inf
    message = refusal(quantctl, model, calibration=batches)
    assert all(word in message for word in ("005.npz", "'z'", "infinity"))


@pytest.mark.parametrize(("length", "precision"), [(8, INT8), (1024, FLOAT)], ids=["short", "long"])
def test_flat_attention_stays_float(quantctl, length, precision):
    def one_sharp_row(random, shape):
        scores = random.normal(0, 0.5, shape)
        scores[:, 0, 0] = 20
        return scores

    signature = f"(float[1,64,{length}] scores, float[1,{length},16] v) => (float[1,64,16] y)"
    result = quantize(quantctl, build(signature, "p = Softmax(scores)  y = MatMul(p, v)"), scores=one_sharp_row)
    assert result.layer("y")["precision"] == precision
    assert result.sqnr("y", np.s_[:, 1:]) > HEALTHY_DB


def test_boxes_and_scores_in_one_output(quantctl):
    body = """a = Conv(x, k)  boxes = Conv(a, wide)  logits = Conv(a, narrow)  scores = Sigmoid(logits)
              y = Concat<axis = 1>(scores, boxes)"""
    model = build(MAPS, body, k=POINTWISE, wide=weights(4, 24, 1, 1) * 300, narrow=(6, 24, 1, 1))
    result = quantize(quantctl, model)
    assert result.products == (3, 0)
    assert result.sqnr("y", np.s_[:, :6]) > HEALTHY_DB


@pytest.mark.parametrize("ratio", [2, 40, 1000])
def test_mixed_ranges_joined_into_a_conv(quantctl, ratio):
    last = weights(24, 48, 1, 1)
    last[:, :24] /= ratio
    body = "large = Conv(x, loud)  small = Conv(x, k)  both = Concat<axis = 1>(large, small)  y = Conv(both, last)"
    model = build(MAPS, body, loud=weights(*POINTWISE) * ratio, k=POINTWISE, last=last)
    assert quantize(quantctl, model, "--no-equalize").kernels["QLinearConcat"] == (ratio == 2)
    assert quantize(quantctl, model).kernels["QLinearConcat"] == 1


@pytest.mark.parametrize("tail", ["y = Identity(a)", "y = Relu(a)"], ids=["bare", "relu"])
@pytest.mark.parametrize("ratio", [1, 1000])
def test_a_conv_whose_channels_differ_in_range(quantctl, ratio, tail):
    kernel = weights(*POINTWISE)
    kernel[:4] *= ratio
    result = quantize(quantctl, build(MAPS, f"a = Conv(x, k, b)  {tail}", k=kernel, b=(24,)))
    assert result.products == (1, 0)
    assert result.sqnr("y", np.s_[:, 4:]) > HEALTHY_DB
    assert result.ops["Mul"] == (ratio > 1)


@pytest.mark.parametrize(("op", "shape", "ones"), [("Conv", "N,24,8,8", (1, 1)), ("Gemm<transB = 1>", "32,24", ())])
def test_an_outlier_channel_between_two_layers(quantctl, op, shape, ones):
    first, second = weights(24, 24, *ones), weights(24, 24, *ones, seed=1)
    first[0] *= 1000
    second[:, 0] /= 1000
    body = f"a = {op}(x, first)  y = {op}(a, second)"
    quantize(quantctl, build(f"(float[{shape}] x) => (float[{shape}] y)", body, first=first, second=second))


@pytest.mark.parametrize("size", [0, 1e-9, 1e-30])
@pytest.mark.parametrize(("op", "shape", "ones"), [("Conv", "N,24,8,8", (1, 1)), ("Gemm<transB = 1>", "32,24", ())])
def test_a_faint_or_dead_channel_keeps_its_bias(quantctl, op, shape, ones, size):
    kernel, bias = weights(24, 24, *ones), weights(24)
    kernel[[5, 6]] *= size
    bias[[5, 6]] = -3, 0
    model = build(f"(float[{shape}] x) => (float[{shape}] y)", f"y = {op}(x, k, b)", k=kernel, b=bias)
    result = quantize(quantctl, model)
    assert result.products == (1, 0)
    assert result.sqnr("y", np.s_[:, 5]) > 35
    scales = [result.constants[node.input[1]] for node in result.model.graph.node if node.op_type.endswith("Linear")]
    assert all(np.all(scale >= np.finfo(np.float32).tiny) for scale in scales)


def test_a_depthwise_channel_switched_off_by_batch_norm(quantctl):
    gain = np.ones(24, np.float32)
    gain[2] = 1e-8
    body = "a = Conv<group = 24>(x, k)  n = BatchNormalization(a, gain, shift, mean, variance)  y = Relu(n)"
    constants = {"gain": gain, "shift": np.full(24, 1.5, np.float32), "variance": np.full(24, 0.8, np.float32)}
    result = quantize(quantctl, build(MAPS, body, k=(24, 1, 3, 3), mean=(24,), **constants))
    assert (result.products, result.ops["BatchNormalization"]) == ((1, 0), 0)
    assert result.sqnr("y", np.s_[:, 2]) > 35


def test_filters_of_one_sign_share_a_zero_point(quantctl):
    kernel = weights(*POINTWISE)
    kernel[0], kernel[1] = np.abs(kernel[0]), -np.abs(kernel[1])
    assert quantize(quantctl, build(MAPS, "y = Conv(x, k)", k=kernel)).products == (1, 0)


@pytest.mark.parametrize(
    ("body", "shape", "kernel", "limit"),
    [
        ("y = Conv(x, k)", "1,24,8,8", POINTWISE, 64),
        ("y = Conv<group = 24, pads = [1, 1, 1, 1]>(x, k)", "1,24,8,8", (24, 1, 3, 3), 127),
        ("y = Conv<group = 24>(x, k)", "1,?,?,?", (48, 1, 3, 3), 64),
        ("y = MatMul(x, k)", "1,24,8,8", (8, 8), 64),
        ("y = MatMul(k, x)", "1,24,8,8", (8, 8), 255),
    ],
    ids=["conv", "depthwise", "depthwise-multiplier", "matmul", "matmul-left"],
)
def test_products_of_large_values_do_not_saturate(quantctl, body, shape, kernel, limit):
    model = build(f"(float[1,24,8,8] x) => (float[{shape}] y)", body, k=1 + weights(*kernel) / 50)
    result = quantize(quantctl, model, floor=35, x=lambda random, shape: random.uniform(9, 10, shape))
    assert result.products == (1, 0)
    assert result.layer("y")["sqnr_db"] > 35
    # A CPU with VNNI would hide the saturation, so the weights are checked too.
    assert [value.max() for value in result.constants.values() if value.shape == kernel] == [limit]


@pytest.mark.parametrize("mode", ["minmax", "mse"])
def test_both_tails_of_a_lopsided_range_survive(quantctl, mode):
    model = build("(float[32,24] x) => (float[32,24] y)", "y = MatMul(x, k)", k=np.eye(24, dtype=np.float32))
    result = quantize(
        quantctl, model, "--calibrate-mode", mode, x=lambda random, shape: random.uniform(-12, 0.8, shape)
    )
    np.testing.assert_allclose(result.optimized["y"], result.expected["y"], atol=0.06)


def test_mse_clips_a_long_tail_and_minmax_does_not(quantctl):
    model = build("(float[1,2048,16] x) => (float[1,2048,16] y)", "y = MatMul(x, k)", k=(16, 16))
    batches = draw(model, 7, 1)
    batches[0]["x"][0, 0, 0] = 30
    steps = {}
    for mode in ("minmax", "mse"):
        result = quantize(quantctl, model, "--calibrate-mode", mode, calibration=batches)
        (node,) = [node for node in result.model.graph.node if node.op_type == "QuantizeLinear"]
        steps[mode] = result.constants[node.input[1]]
    assert steps["minmax"] == pytest.approx(np.ptp([batch["x"] for batch in batches]) / 255)
    assert steps["mse"] < 0.95 * steps["minmax"]


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_values_of_any_magnitude(quantctl, size):
    model = build(MAPS, "a = Conv(x, k)  r = Relu(a)  y = Conv(r, k)", k=POINTWISE)
    assert quantize(quantctl, model, x=lambda random, shape: random.normal(0, size, shape)).products == (2, 0)


def test_nan_inside_the_model_sets_no_scale(quantctl):
    body = "root = Sqrt(x)  a = Conv(root, k)  bad = IsNaN(a)  clean = Where(bad, zero, a)  y = Conv(clean, k)"
    model = build(MAPS, body, k=POINTWISE, zero=0.0)
    result = quantize(quantctl, model, x=lambda random, shape: random.uniform(-0.02, 2, shape))
    assert result.precisions("a", "y") == [WEIGHTS, INT8]
    assert "NaN" in result.layer("a")["reason"]


def test_an_input_that_calibration_saw_only_as_zeros(quantctl):
    signature = "(float[16,24] x, float[16,24] state) => (float[16,24] y)"
    model = build(signature, "a = MatMul(x, k)  c = MatMul(state, k)  y = Add(a, c)", k=(24, 24))
    result = quantize(quantctl, model, calibration=draw(model, 16, 1, state=lambda _, shape: np.zeros(shape)))
    assert result.precisions("a", "c") == [INT8, WEIGHTS]
    assert "zeros" in result.layer("c")["reason"]
