"""Equalization, smoothing, adaptive rounding, bias correction and budgets, each against its own absence."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import (
    FLOAT,
    INT8,
    WEIGHTS,
    build,
    draw,
    flat,
    named,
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
from graphs import PRODUCTS_OF_SMALL_RESNET as PRODUCTS
from harness import infer, running_server, sqnr_db

PLAIN = ("--preset", "fast", "--no-fallback", "--min-sqnr", "off")
UNEVEN = np.geomspace(1, 1 / 50, 8, dtype=np.float32)


def gain(quantctl, model, *flags, base=PLAIN, **keywords):
    """In dB, and the result with the flags."""
    before = quantize(quantctl, model, *base, floor=None, **keywords).sqnr()
    result = quantize(quantctl, model, *base, *flags, floor=None, **keywords)
    return result.sqnr() - before, result


def between_convolutions(body, channels=slice(None), **constants):
    """`a` has channels of very different sizes, which the weights that read `m` make equally important."""
    sizes = np.tile(UNEVEN, 2)[channels]
    return build(
        "(float[N,8,8,8] x) => (float[N,8,H,W] y)",
        f"a = Conv(x, wa) {body} y = Conv(m, wy)",
        wa=weights(8, 8, 1, 1) * UNEVEN.reshape(8, 1, 1, 1),
        wy=weights(8, len(sizes), 1, 1, seed=1) / sizes.reshape(1, -1, 1, 1),
        **constants,
    )


OTHER = {"wb": weights(8, 8, 1, 1, seed=2) * UNEVEN.reshape(8, 1, 1, 1)}
SAME = slice(8)
SHUFFLE = {"split": np.array([0, 2, 4, 8, 8]), "whole": np.array([0, 8, 8, 8])}
PASSABLE = {
    "relu": between_convolutions("m = Relu(a)", SAME),
    "relu6": between_convolutions("m = Clip(a, zero, top)", SAME, zero=0.0, top=2.0),
    "pool": between_convolutions("r = Relu(a) m = AveragePool <kernel_shape = [2, 2]> (r)", SAME),
    "concat": between_convolutions("b = Conv(x, wb) m = Concat <axis = 1> (a, b)", **OTHER),
    "residual": between_convolutions("b = Conv(x, wb) s = Add(a, b) m = Relu(s)", SAME, **OTHER),
    "gate": between_convolutions("b = Conv(x, wb) g = Sigmoid(b) m = Mul(g, a)", SAME, wb=(8, 8, 1, 1)),
    "shuffle": between_convolutions(
        "s = Reshape(a, split) t = Transpose <perm = [0, 2, 1, 3, 4]> (s) m = Reshape(t, whole)",
        [0, 4, 1, 5, 2, 6, 3, 7],
        **SHUFFLE,
    ),
}


@pytest.mark.parametrize("kind", PASSABLE)
def test_equalization_passes_through(quantctl, server, kind):
    won, result = gain(quantctl, PASSABLE[kind], "--equalize")
    assert won > 11
    assert result.products[1] == 0
    assert result.report["refinement"]["rescaled_nodes"] >= 2


@pytest.mark.parametrize(
    "model",
    [
        between_convolutions("m = Tanh(a)", SAME),
        between_convolutions("m = Add(a, x)", SAME),
        between_convolutions("m = Mul(a, a)", SAME),
        between_convolutions("m = Clip(a, low, top)", SAME, low=0.001, top=2.0),
        between_convolutions("m = Transpose <perm = [0, 2, 1, 3]> (a)", SAME),
        between_convolutions("r = Relu(a) s = Softmax <axis = 1> (r) m = Mul(r, s)", SAME),
    ],
)
def test_equalization_stops_where_factors_would_not_cancel(quantctl, server, model):
    result = quantize(quantctl, model, *PLAIN, "--equalize", floor=None)
    assert result.report["refinement"]["rescaled_nodes"] == 0


def test_equalization_stops_at_a_slice_that_the_data_places(quantctl, server):
    model = between_convolutions(
        "b = Conv(x, wb) c = Concat <axis = 1> (a, b) peak = ReduceMax <axes = [0, 1, 2, 3], keepdims = 0> (x) "
        "high = Greater(peak, limit) first = Where(high, eight, zero) end = Add(first, eight) "
        "m = Slice(c, first, end, one)",
        SAME,
        wb=(8, 8, 1, 1),
        limit=3.2,
        **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "eight": 8}.items()},
    )
    assert quantize(quantctl, model, *PLAIN, "--equalize", floor=None).report["refinement"]["rescaled_nodes"] == 0


def test_equalization_stays_out_of_a_clip_that_it_would_make_miss_the_aim(quantctl, server):
    sizes = np.geomspace(1, 1 / 30, 64, dtype=np.float32)
    model = build(
        "(float[N,32] x) => (float[N,8] y)",
        "a = Gemm <transB = 1> (x, wa) r = Clip(a, zero, top) y = Gemm <transB = 1> (r, wy)",
        wa=weights(64, 32) * sizes[:, None],
        wy=weights(8, 64, seed=1) / sizes,
        zero=0.0,
        top=1.0,
    )
    # Heavy tails keep bringing values that no earlier sample had.
    batches = [{"x": np.random.default_rng(seed).standard_t(1.5, (2, 32)).astype("f") / 50} for seed in range(40)]
    flags = (*PLAIN, "--equalize", "--save-plan", "plan.json")
    quantize(quantctl, model, *flags, calibration=batches, floor=None)
    plan = read_plan()
    for layer in plan["layers"]:
        layer["precision"] = FLOAT
    Path("plan.json").write_text(json.dumps(plan))
    unseen = [{"x": 3 * batch["x"]} for batch in batches]
    assert quantize(quantctl, model, "--plan", "plan.json", calibration=batches, unseen=unseen).sqnr() > 35


def test_shared_weights_stay_one_tensor(quantctl, server):
    uneven = weights(64, 64) * np.geomspace(1, 1 / 50, 64, dtype=np.float32)
    body = "a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) t = Tanh(b) y = MatMul(t, w)"
    model = build("(float[N,5,64] x) => (float[N,5,64] y)", body, w=uneven)
    result = quantize(quantctl, model, "--no-fallback", "--min-sqnr", "off", floor=None)
    assert sum(value.shape == (64, 64) for value in result.constants.values()) == 1


def test_equalization_leaves_outputs_and_excluded_weights_alone(quantctl, server):
    model = between_convolutions("m = Relu(a)", SAME)
    excluded = quantize(quantctl, model, *PLAIN, "--equalize", "--exclude", "a", floor=None)
    assert excluded.report["refinement"]["rescaled_nodes"] == 0
    model.graph.output.append(onnx.helper.make_tensor_value_info("m", onnx.TensorProto.FLOAT, ["N", 8, 8, 8]))
    assert quantize(quantctl, model, *PLAIN, "--equalize", floor=None).sqnr("m") > 30


def with_outliers(body):
    sizes = np.ones(32, np.float32)
    sizes[[3, 20]] = 60
    return build(
        "(float[N,12,32] x) => (float[N,12,32] y)", body, g=sizes, b=weights(32) / 9, w=weights(32, 32) / sizes[:, None]
    )


@pytest.mark.parametrize(
    ("body", "multiplications"),
    [
        ("n = LayerNormalization(x, g, b) y = MatMul(n, w)", 0),
        ("n = LayerNormalization(x, g, b) p = MatMul(n, w) t = Tanh(n) y = Sub(p, t)", 1),
    ],
)
def test_smoothing_folds_into_a_normalization_or_else_costs_a_mul(quantctl, server, body, multiplications):
    won, result = gain(quantctl, with_outliers(body), "--smooth")
    assert won > 15
    assert (result.ops["Mul"], result.products) == (multiplications, (1, 0))


def test_smoothing_adds_no_mul_for_even_channels_or_one_stray_value(quantctl, server):
    model = build("(float[N,12,32] x) => (float[N,12,32] y)", "y = MatMul(x, w)", w=(32, 32))
    calibration = draw(model, 24, 1)
    calibration[5]["x"][0, 0, 0] = 100
    flags = (*PLAIN, "--smooth", "--eval", "calibration")
    assert "Mul" not in quantize(quantctl, model, *flags, calibration=calibration, floor=15).ops


def correlated(random, shape):
    """Smooth along every axis but the first."""
    values = random.standard_normal(shape)
    for axis in range(1, len(shape)):
        values = np.cumsum(values, axis) / np.sqrt(shape[axis])
    return values


ONE_PRODUCT = {
    "conv": ("(float[N,8,12,12] x) => (float[N,16,H,W] y)", "y = Conv <pads = [1, 0, 1, 2]> (x, w)", (16, 8, 3, 3)),
    "grouped": (
        "(float[N,8,12,12] x) => (float[N,16,H,W] y)",
        "y = Conv <group = 2, strides = [2, 1], dilations = [1, 2]> (x, w)",
        (16, 4, 3, 3),
    ),
    "conv1d": ("(float[N,8,40] x) => (float[N,16,W] y)", "y = Conv(x, w)", (16, 8, 5)),
    "gemm": ("(float[64,48] x) => (float[64,16] y)", "y = Gemm <transB = 1> (x, w)", (16, 48)),
    "several blocks": ("(float[N,40,300] x) => (float[N,40,140] y)", "y = MatMul(x, w)", (300, 140)),
}


@pytest.mark.parametrize("kind", ONE_PRODUCT)
def test_adaptive_rounding_wins_back_about_a_bit(quantctl, server, kind):
    signature, body, shape = ONE_PRODUCT[kind]
    model, coarse = build(signature, body, w=shape), (*PLAIN, "--nbit-weight", "4")
    won, result = gain(quantctl, model, "--adaptive-rounding", base=coarse, x=correlated)
    assert won > 5
    assert result.products == (1, 0)


def test_adaptive_rounding_does_no_harm_with_too_few_rows_to_learn_from(quantctl, server):
    model = build("(float[1,512] x) => (float[1,64] y)", "y = Gemm(x, w)", w=(512, 64))
    flags, unseen = ("--adaptive-rounding", "--bias-correction"), draw(model, 40, 2)
    assert gain(quantctl, model, *flags, base=(*PLAIN, "--nbit-weight", "4"), unseen=unseen)[0] > -0.5


def test_bias_correction_removes_the_mean_error_of_a_whole_chain(quantctl, server):
    def mean_error(*flags):
        result = quantize(quantctl, small_resnet(), *PLAIN, "--nbit-weight", "3", *flags, floor=None)
        errors = np.concatenate(result.optimized["y"]) - np.concatenate(result.expected["y"])
        return np.linalg.norm(errors.mean(0))

    assert mean_error("--bias-correction") < mean_error() / 8


def test_range_search_keeps_rare_values_that_the_outputs_need(quantctl, server):
    def spiky(random, shape):
        return random.laplace(size=shape) ** 3

    body = "p = MatMul(x, w) y = ReduceMax <axes = [1], keepdims = 0> (p)"
    model = build("(float[N,512,16] x) => (float[N,16] y)", body, w=np.eye(16, dtype=np.float32))
    base = (*PLAIN, "--calibrate-mode", "percentile", "--percentile", "99.98")
    won, result = gain(quantctl, model, "--range-search", base=base, x=spiky)
    assert won > 1
    assert result.report["refinement"]["searched_ranges"] == 1


def chain(fragile=3, length=8):
    """One layer's output is a small signal on a large offset, which the next takes away."""
    body = " ".join(f"c{i} = Conv({f't{i - 1}' if i else 'x'}, w{i}, b{i}) t{i} = Neg(c{i})" for i in range(length))
    turn = np.linalg.qr(weights(8, 8))[0].astype(np.float32)
    constants = {f"w{i}": turn.reshape(8, 8, 1, 1) for i in range(length)}
    constants |= {f"b{i}": np.zeros(8, np.float32) for i in range(length)}
    offset = np.float32([60, -60] * 4)
    constants[f"b{fragile}"], constants[f"b{fragile + 1}"] = offset, turn @ offset
    return build("(float[N,8,6,6] x) => (float[N,8,6,6] y)", f"{body} y = Neg(t{length - 1})", **constants)


def floated(result):
    return [row["name"] for row in result.report["layers"] if row["op_type"] == "Conv" and row["precision"] != INT8]


def test_the_default_preset_raises_the_harmful_layers_and_at_most_a_quarter(quantctl, server):
    assert quantize(quantctl, chain(), "--goal-sqnr", "0", floor=None).sqnr() < 18
    result = quantize(quantctl, chain(), floor=20)
    assert floated(result) == ["c3", "c4"]
    assert result.report["refinement"]["raised_layers"] > 0
    assert len(floated(quantize(quantctl, chain(), "--goal-sqnr", "60", floor=20))) == 2
    assert floated(quantize(quantctl, small_resnet())) == []


def test_a_budget_is_met_on_unseen_samples_with_few_layers(quantctl, server):
    counts = []
    for budget in (22, 31):
        result = quantize(quantctl, chain(), "--goal-sqnr", "0", "--min-sqnr", str(budget), floor=budget)
        assert {"c3", "c4"} <= set(floated(result))
        assert result.report["refinement"]["raised_layers"] > 0
        counts.append(len(floated(result)))
    assert counts[0] == 2 < counts[1] < 8


def test_a_budget_out_of_reach_gives_the_report_and_no_model(quantctl, server):
    onnx.save(chain(), "model.onnx")
    quantctl.run(save_batches("data", draw(chain(), 16, 1)), "--min-sqnr", "70", "--report", "report.json", expect=3)
    assert [row["precision"] for row in read_report()["layers"]].count(INT8) == 1
    assert not Path("int8.onnx").exists()


def test_max_drop_counts_changed_answers_or_lost_accuracy(quantctl, server):
    model = chain()
    onnx.save(model, "model.onnx")
    data, flags = save_batches("data", draw(model, 48, 1)), ("--goal-sqnr", "0", "--report", "report.json")
    quantctl.run(data, *flags, "--no-fallback", "--max-drop", "8", expect=3)
    assert "agreement is down" in read_report()["verdict"]["summary"]
    quantctl.run(data, *flags, "--max-drop", "8")
    assert read_report()["outputs"][0]["top1_agreement"] >= 0.92

    onnx.save(small_resnet(), "model.onnx")
    batches = draw(small_resnet(), 48, 1)
    np.save("labels.npy", np.concatenate([infer("model.onnx", **batch).argmax(1) for batch in batches]))
    quantctl.run(save_batches("data", batches), *flags, "--labels", "labels.npy", "--max-drop", "10")
    assert "accuracy is down" in read_report()["verdict"]["summary"]


def test_refined_bytes_do_not_depend_on_the_threads(quantctl, tmp_path_factory):
    onnx.save(chain(), "model.onnx")
    data, models = save_batches("data", draw(chain(), 24, 1)), set()
    for threads in ("1", "3"):
        with running_server(tmp_path_factory.mktemp("server"), "--threads-per-worker", threads) as server:
            quantctl.run(data, "--preset", "best", "--server", server.address)
        models.add(Path("int8.onnx").read_bytes())
    assert len(models) == 1


def test_a_plan_needs_its_own_weights_file_unless_the_weights_are_new(quantctl, server):
    quantize(quantctl, small_resnet(), "--save-plan", "plan.json")
    refined = Path("plan.json.weights").read_bytes()
    Path("plan.json.weights").write_bytes(refined[:-1])
    assert "belongs to another plan" in refusal(quantctl, small_resnet(), "--plan", "plan.json")
    Path("plan.json.weights").unlink()
    assert "weights file is missing" in refusal(quantctl, small_resnet(), "--plan", "plan.json")
    result = quantize(quantctl, small_resnet(wf=weights(10, 16, seed=4)), "--plan", "plan.json")
    assert any("refined weights and biases were dropped" in warning for warning in result.report["warnings"])
    assert result.report["refinement"]["corrected_biases"] == 0

    Path("plan.json.weights").write_bytes(refined)
    plan = read_plan()
    named(plan["layers"], "block_a")["precision"] = FLOAT
    Path("plan.json").write_text(json.dumps(plan))
    edited = quantize(quantctl, small_resnet(), "--plan", "plan.json")
    assert edited.report["refinement"]["corrected_biases"] == len(PRODUCTS) - 1


def test_rescalings_alone_keep_what_the_model_computes(quantctl, server):
    model = PASSABLE["shuffle"]
    quantize(quantctl, model, "--save-plan", "plan.json")
    plan = read_plan()
    for layer in plan["layers"]:
        layer["precision"] = FLOAT
    Path("plan.json").write_text(json.dumps(plan))
    assert quantize(quantctl, model, "--plan", "plan.json").sqnr() > 100
    plan["rescalings"][0]["outputs"].pop()
    Path("plan.json").write_text(json.dumps(plan))
    assert "the rescaling of 'a': it needs 8 factors" in refusal(quantctl, model, "--plan", "plan.json")


def dense(op):
    if op == "Gemm":
        return build("(float[N,200] x) => (float[N,96] y)", "y = Gemm <transB = 1> (x, w, b)", w=(96, 200), b=(96,))
    body = "p = MatMul(x, w) y = Add(p, b)"
    return build("(float[N,5,200] x) => (float[N,5,96] y)", body, w=weights(96, 200).T.copy(), b=(96,))


def test_four_bit_weights_take_half_a_byte_and_keep_their_integer_kernels(quantctl, server):
    for model in (dense("Gemm"), dense("MatMul"), build(*ONE_PRODUCT["conv"][:2], w=(16, 8, 7, 7))):
        result = quantize(quantctl, model, "--nbit-weight", "4", "--weight-scale", "mse", floor=18)
        assert result.products == (1, 0)
        assert result.size_ratio < 0.18


def test_weights_in_branches_get_no_blocks_since_the_runtime_would_not_load_them(quantctl, server):
    model = build(
        "(float[N,64] x) => (float[N,64] y)",
        """sum = ReduceSum <keepdims = 0> (x) positive = Greater(sum, zero)
        y = If(positive) <then_branch = g1 () => (float[N,64] p) { p = MatMul(x, w) },
                          else_branch = g2 () => (float[N,64] q) { n = Neg(x) q = MatMul(n, w) }>""",
        w=(64, 64),
        zero=0.0,
    )
    result = quantize(quantctl, model, "--precision", "weights_only", "--weight-block-size", "32")
    assert result.precisions("p", "q") == [WEIGHTS, WEIGHTS]


@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
def test_blocks_follow_weights_that_vary_along_a_sum(quantctl, server, op):
    model, sizes = dense(op), np.repeat(np.float32([1, 0.05, 0.3, 0.02, 1, 0.1, 0.5]), 32)[:200]
    w = weights(96, 200) * sizes
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(w if op == "Gemm" else w.T.copy(), "w"))
    stored = (*PLAIN, "--precision", "weights_only", "--nbit-weight", "4")
    result = quantize(quantctl, model, *stored, "--weight-block-size", "32", floor=None)
    blocks = np.pad(w, [(0, 0), (0, 24)]).reshape(96, 7, 32)
    steps = np.abs(blocks).max(2, keepdims=True) / 7
    rounded = (np.round(blocks / steps) * steps).reshape(96, -1)[:, :200]
    x = draw(model, 6, 2)[0]["x"]
    expected = x @ rounded.T + result.constants[result.model.graph.node[-1].input[-1]]
    assert sqnr_db(expected, result.literal["y"][0]) > 40  # The kernel rounds its input.
    assert result.report["layers"][0]["precision"] == WEIGHTS
    assert result.kernels["MatMulNBits"] == 1
    assert (
        quantize(quantctl, model, *stored, "--weight-block-size", "32", "--adaptive-rounding").sqnr()
        > result.sqnr() - 1
    )


@pytest.mark.parametrize("op", ["Gemm", "MatMul"])
def test_a_dynamic_range_follows_inputs_that_calibration_never_saw(quantctl, server, op):
    model = dense(op)
    unseen = [{"x": batch["x"] * 30} for batch in draw(model, 4, 2)]
    won, result = gain(quantctl, model, "--dynamic-range", "--save-plan", "plan.json", unseen=unseen)
    assert won > 25
    assert result.kernels["DynamicQuantizeMatMul"] == 1
    assert result.report["layers"][0]["runtime_fused"]
    quantctl.run(None, "--plan", "plan.json", "--format", "simulated")
    assert sqnr_db(flat(result.literal["y"]), flat(run(session("int8.onnx", optimize=False), unseen)["y"])) > 80


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--weight-block-size 32", "needs precision weights_only"),
        ("--weight-block-size 24 --precision weights_only", "expected 16, 32"),
        ("--dynamic-range --target tensorrt", "needs a target of ONNX Runtime"),
        ("--dynamic-range --nbit-input 6", "inputs of 8 bits"),
        ("--goal-sqnr -3", "goal_sqnr is -3"),
        ("--max-drop -1", "max_drop is -1"),
    ],
)
def test_settings_that_make_no_sense_are_refused(quantctl, server, flags, cause):
    assert cause in refusal(quantctl, small_resnet(), *flags.split())


@pytest.mark.parametrize(
    ("strides", "tail", "precision"),
    [(4, "y = Tanh(a)", WEIGHTS), (3, "y = Tanh(a)", INT8), (4, "y = Conv(a, wy)", INT8)],
    ids=["patches", "overlapping", "read_as_integers"],
)
def test_a_patch_embedding_must_be_more_exact_than_other_convolutions(quantctl, server, strides, tail, precision):
    # One weight outweighs the others, and its input is always zero.
    kernel = weights(8, 3, 4, 4)
    kernel[:, 0, 0, 0] = 2
    model = build(
        "(float[N,3,16,16] x) => (float[N,8,H,W] y)",
        f"m = Mul(x, mask) a = Conv <strides = [{strides}, {strides}]> (m, wa) {tail}",
        mask=np.float32([0, 1, 1]).reshape(3, 1, 1) * np.ones((3, 16, 16), np.float32),
        wa=kernel,
        wy=(8, 8, 1, 1),
    )
    layer = quantize(quantctl, model, "--preset", "fast", floor=15).layer("a")
    assert layer["precision"] == precision
    assert precision != INT8 or layer["own_sqnr_db"] < 30


@pytest.mark.parametrize(
    ("width", "flags", "smooths"), [(2100, [], True), (2100, ["--no-smooth"], False), (64, [], False)]
)
def test_the_fast_preset_smooths_only_a_large_dense_model(quantctl, width, flags, smooths):
    gains = np.float32(np.where(np.arange(width) % 100 == 0, 50, 1))
    model = build(
        f"(float[N,4,{width}] x) => (float[N,4,{width}] y)",
        "normal = LayerNormalization(x, gains) y = MatMul(normal, w)",
        gains=gains, w=weights(width, width) / gains[:, None],
    )  # fmt: skip
    result = quantize(quantctl, model, "--preset", "fast", *flags, floor=None)
    assert result.report["options"]["smooth"] == smooths
    assert (result.layer("y")["precision"] == INT8) == smooths
    assert sqnr_db(flat(result.expected["y"]), flat(result.literal["y"])) > 25
