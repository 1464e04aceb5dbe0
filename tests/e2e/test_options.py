"""The options that choose layers and grids, and the simulated format."""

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
    flat,
    grid_of,
    named,
    quantize,
    read_plan,
    read_report,
    refusal,
    run,
    session,
    small_resnet,
    weights,
)
from graphs import PRODUCTS_OF_SMALL_RESNET as PRODUCTS
from harness import sqnr_db

SAVE = ("--save-plan", "plan.json")
EVERY_LAYER = ("--skip-conv-layers", "", "--no-skip-dense-layer", "--no-stop-after-global-pool")


def fake(values, threshold, bits):
    """TVM's simulated_quantize."""
    scale, limit = np.float32(threshold / 2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return np.clip(np.round(values / scale), -limit, limit) * scale


def test_the_tvm_preset_has_tvms_defaults_and_needs_no_data(quantctl):
    onnx.save(small_resnet(), "model.onnx")
    quantctl.run(None, "--preset", "tvm", "--report", "report.json", *SAVE)
    plan, report = read_plan(), read_report()
    assert [named(plan["layers"], name)["precision"] for name in PRODUCTS] == [FLOAT, INT8, INT8, FLOAT]
    assert {grid["scales"][0] for grid in plan["activations"]} == {1 / 16}
    (grid,) = named(plan["layers"], "block_a")["weights"]
    assert grid["scales"] == [0.25 / 128]  # Its largest weight is 0.144.
    assert grid["max"] - grid["min"] == 254
    assert report["samples"]["evaluation_source"] == "EVALUATION_SOURCE_RANDOM"
    assert any("random" in warning for warning in report["warnings"])


def test_tvms_grids_fuse_in_onnx_runtime_without_saturating(quantctl):
    result = quantize(quantctl, small_resnet(), "--preset", "tvm", "--calibrate-mode", "minmax", *EVERY_LAYER)
    assert result.products == (4, 0)
    assert sqnr_db(flat(result.literal["y"]), flat(result.optimized["y"])) > 40


def test_a_symmetric_grid_keeps_its_relu(quantctl):
    model = build("(float[N,4,6,6] x) => (float[N,8,4,4] y)", "c = Conv(x, w) y = Relu(c)", w=(8, 4, 3, 3))
    result = quantize(quantctl, model, "--symmetric")
    assert result.products == (1, 0)
    assert flat(result.optimized["y"]).min() == 0


@pytest.mark.parametrize(("input_bits", "weight_bits"), [(2, 2), (3, 8), (8, 4), (11, 5), (16, 16)])
@pytest.mark.parametrize("weight_scale", ["power2", "max"])
def test_the_simulated_format_equals_tvms_formula(quantctl, input_bits, weight_bits, weight_scale):
    w = weights(32, 8) * 0.7
    model = build("(float[N,32] x) => (float[N,8] y)", "y = MatMul(x, w)", w=w)
    flags = ["--nbit-input", str(input_bits), "--nbit-weight", str(weight_bits), "--weight-scale", weight_scale]
    unseen = [{"x": weights(50, 32) * 12}]
    flags += ["--preset", "tvm", "--do-simulation", "--global-scale", "3", *EVERY_LAYER]
    result = quantize(quantctl, model, *flags, floor=None, unseen=unseen)
    largest = np.abs(w).max()
    threshold = largest if weight_scale == "max" else 2 ** np.ceil(np.log2(largest))
    expected = fake(unseen[0]["x"], 3, input_bits) @ fake(w, threshold, weight_bits)
    np.testing.assert_allclose(result.literal["y"][0], expected, atol=1e-5)
    assert set(result.ops) == {"Div", "Round", "Clip", "Mul", "Gemm"}


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--nbit-input", "4"],
        ["--nbit-weight", "3", "--no-per-channel"],
        ["--nbit-input", "12", "--nbit-weight", "12"],
        ["--dtype-input", "int16", "--symmetric"],
        ["--dtype-input", "int8"],
        ["--dtype-weight", "uint8"],
        ["--precision", "weights_only", "--nbit-weight", "4"],
        ["--target", "tensorrt", "--nbit-input", "6"],
    ],
    ids=" ".join,
)
def test_qdq_computes_what_its_simulation_does(quantctl, flags):
    flags = [*flags, "--preset", "fast"]  # Refinement would follow each format's last bits.
    qdq = quantize(quantctl, small_resnet(), *flags, floor=5)
    simulated = quantize(quantctl, small_resnet(), *flags, "--format", "simulated", floor=5)
    assert "QuantizeLinear" not in simulated.ops
    np.testing.assert_allclose(flat(simulated.literal["y"]), flat(qdq.literal["y"]), atol=1e-4)


def test_each_two_bits_give_about_twelve_decibels(quantctl):
    def score(bits):
        flags = ["--nbit-input", bits, "--nbit-weight", bits, "--calibrate-mode", "minmax"]
        return quantize(quantctl, small_resnet(), *flags, "--format", "simulated", floor=None).sqnr()

    assert 8 < score("6") - score("4") < 18
    assert score("16") > 55


def test_narrow_activations_still_run_on_integer_kernels(quantctl):
    assert quantize(quantctl, small_resnet(), "--nbit-input", "5", floor=15).products == (4, 0)


def test_a_narrow_accumulator_cannot_overflow(quantctl):
    model = build("(float[N,16] x) => (float[N,4] y)", "y = MatMul(x, w)", w=np.abs(weights(16, 4)))
    result = quantize(quantctl, model, "--symmetric", "--dtype-input", "int8", "--dtype-activation", "int16", floor=10)
    (integers,) = [array for array in result.constants.values() if array.shape == (16, 4)]
    assert 127 * np.abs(integers.astype(int)).sum(0).max() < 2**15
    assert any("16 bits" in warning for warning in result.report["warnings"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--skip-conv-layers", "0,2"], [FLOAT, INT8, FLOAT, INT8]),
        (["--skip-dense-layer"], [INT8, INT8, INT8, FLOAT]),
        (["--stop-after-global-pool"], [INT8, INT8, INT8, FLOAT]),
        (["--debug-enabled-ops", "nn.dense"], [FLOAT, FLOAT, FLOAT, INT8]),
        (["--debug-enabled-ops", "conv2d,Sigmoid"], [INT8, INT8, INT8, FLOAT]),
        (["--debug-enabled-ops", ""], [FLOAT] * 4),
        (["--exclude", "block_?"], [INT8, FLOAT, FLOAT, INT8]),
        (["--exclude", "stem_relu"], [FLOAT, INT8, INT8, INT8]),
        (["--precision", "weights_only"], [WEIGHTS] * 4),
        (["--override", "block_*", "precision=float", "--override", "*_b", "precision=weights_only"],
         [INT8, FLOAT, WEIGHTS, INT8]),
        (["--preset", "tvm", "--override", "stem", "precision=integer"], [INT8, INT8, INT8, FLOAT]),
        (["--calibrate-chunk-by", "4"], [INT8] * 4),
    ],
)  # fmt: skip
def test_options_choose_the_layers(quantctl, flags, expected):
    result = quantize(quantctl, small_resnet(), *flags, floor=15)
    assert result.precisions(*PRODUCTS) == expected
    assert result.products == (expected.count(INT8), 4 - expected.count(INT8))


def test_a_nodes_own_name_is_never_a_glob(quantctl):
    model = small_resnet()
    model.graph.node[0].name = "block_[ab]"
    result = quantize(quantctl, model, "--exclude", "block_[ab]")
    assert result.precisions("block_[ab]", "block_a", "block_b") == [FLOAT, INT8, INT8]


def test_an_override_reaches_its_layer_through_a_pool_and_no_other(quantctl):
    changes = "nbit_input=6,nbit_weight=4,calibrate_mode=global_scale,global_scale=2"
    result = quantize(quantctl, small_resnet(), "--override", "block_a", changes, *SAVE, floor=None)
    assert [(result.layer(name)["input_bits"], result.layer(name)["weight_bits"]) for name in PRODUCTS] == [
        (8, 7), (6, 4), (8, 7), (8, 7),
    ]  # fmt: skip
    plan = read_plan()
    assert grid_of(plan, "pool") == grid_of(plan, "stem_relu")
    assert grid_of(plan, "pool").high == pytest.approx(2)
    assert grid_of(plan, "x").high > 3


def test_the_reports_options_make_the_same_model_again(quantctl):
    flags = ["--preset", "tvm", "--calibrate-mode", "percentile", "--override", "block_b", "nbit_weight=6"]
    first = quantize(quantctl, small_resnet(), *flags, floor=None)
    Path("options.json").write_text(json.dumps(first.report["options"]))
    second = quantize(quantctl, small_resnet(), "--config", "options.json", floor=None)
    assert (second.model, second.report["options"]) == (first.model, first.report["options"])


def test_a_whole_tvm_qconfig_is_accepted(quantctl):
    qconfig = {
        "nbit_input": 8, "nbit_weight": 8, "nbit_activation": 32, "dtype_input": "int8", "dtype_weight": "int8",
        "dtype_activation": "int32", "calibrate_mode": "kl_divergence", "global_scale": 8.0, "weight_scale": "max",
        "skip_dense_layer": True, "skip_conv_layers": [0], "do_simulation": True, "round_for_shift": True,
        "rounding": "UPWARD", "calibrate_chunk_by": -1, "partition_conversions": "disabled",
    }  # fmt: skip
    Path("qconfig.json").write_text(json.dumps(qconfig))
    result = quantize(quantctl, small_resnet(), "--preset", "tvm", "--config", "qconfig.json", floor=15)
    assert result.report["options"]["calibrate_mode"] == "CALIBRATE_MODE_KL_DIVERGENCE"
    assert result.precisions("stem", "block_a") == [FLOAT, INT8]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--exclude block_[x-z]", "no such node"),
        ("--override blocks* nbit_weight=4", "'blocks*', but the model has no such node"),
        ("--override stem target=arm64", "target is not an option of one layer"),
        ("--override stem nbit_weight=1", "'stem': nbit_weight is 1"),
        ("--override s* dtype_input=uint8 --override stem nbit_input=12", "node 'stem'"),
        ("--skip-conv-layers 3", "has 3 two-dimensional convolutions"),
        ("--debug-enabled-ops conv2", "'conv2'"),
        ("--nbit-input 17", "nbit_input is 17"),
        ("--nbit-input 9 --dtype-input int8", "cannot hold"),
        ("--dtype-weight float32", "dtype_weight is float32"),
        ("--dtype-input int32", "format qdq"),
        ("--nbit-weight 8 --dtype-weight int8", "saturate"),
        ("--nbit-activation 12", "one product has 16 bits"),
        ("--nbit-activation 32 --dtype-activation int16", "holds 16"),
        ("--percentile 99", "needs calibrate_mode percentile"),
        ("--calibrate-mode percentile --percentile 0.999", "such as 99.99"),
        ("--global-scale 4", "needs calibrate_mode global_scale"),
        ("--preset tvm --global-scale 0", "above 0"),
        ("--do-simulation --format qdq", "contradict"),
        ("--format qdq --rounding tonearest", "rounding applies to format integer"),
        ("--format simulated --partition-conversions enabled", "format integer"),
        ("--format integer --target tensorrt", "not integer"),
        ("--format integer --no-symmetric", "no zero points"),
        ("--format integer --dtype-input uint8", "signed"),
        ("--target tensorrt --nbit-input 16", "takes int8 or float8e4m3fn"),
        ("--target tensorrt --precision weights_only", "weights_only"),
        ("--calibrate-chunk-by 0", "calibrate_chunk_by is 0"),
        ("--random-batches 3", "has all the data"),
        ("--atol -1", "atol is -1"),
        ("--err-rate 5", "err_rate is 5"),
        ("--warm-up 3", "needs a repeat"),
    ],
)
def test_options_that_make_no_sense_are_refused(quantctl, server, flags, cause):
    assert cause in refusal(quantctl, small_resnet(), *flags.split())


def test_random_calibration_is_repeatable_and_owns_up(quantctl):
    model = build(
        "(float[N,4,H,W] x, int64[N] i) => (float[N,8,A,B] y, float[N,4] z)",
        "y = Conv(x, w) z = Gather(t, i)",
        w=(8, 4, 3, 3),
        t=(1, 4),
    )
    onnx.save(model, "model.onnx")
    assert "no calibration data" in quantctl.error(None)
    quantctl.run("random", output="first.onnx")
    quantctl.run("random", "--report", "report.json", *SAVE)
    assert Path("first.onnx").read_bytes() == Path("int8.onnx").read_bytes()
    assert (grid_of(read_plan(), "x").low, grid_of(read_plan(), "x").high) == pytest.approx((0, 1), abs=0.01)
    assert read_report()["samples"]["calibration"] == 5
    assert any("calibrate on real data" in warning for warning in read_report()["warnings"])
    assert run(session("int8.onnx"), [{"x": np.ones((1, 4, 5, 5), np.float32), "i": np.array([0])}])


def test_stored_weights_lose_no_zero_point(quantctl):
    result = quantize(quantctl, small_resnet(), "--precision", "weights_only", "--dtype-weight", "uint8", floor=35)
    assert result.constants["w1_quantized"].dtype == np.int8


def test_stored_weights_need_no_data(quantctl):
    onnx.save(small_resnet(), "model.onnx")
    quantctl.run(None, "--precision", "weights_only", "--report", "report.json")
    assert {row["precision"] for row in read_report()["layers"]} == {WEIGHTS, FLOAT}


def test_a_large_bias_survives_sixteen_bits(quantctl):
    bias = np.full(8, 40, np.float32)
    model = build("(float[N,4,6,6] x) => (float[N,8,4,4] y)", "y = Conv(x, w, b)", w=(8, 4, 3, 3), b=bias)
    result = quantize(quantctl, model, "--nbit-input", "16", "--nbit-weight", "16", floor=70)
    assert (result.layer("y")["precision"], result.layer("y")["weight_bits"]) == (INT8, 16)


def test_a_models_own_quantizer_is_not_merged_with_ours(quantctl):
    body = """
        a = Conv(x, w) q = QuantizeLinear(a, step, middle) d = DequantizeLinear(q, step, middle)
        b = Conv(x, w) s = Add(d, b) y = Conv(s, w)
    """
    signature = "(float[N,8,6,6] x) => (float[N,8,6,6] y)"
    result = quantize(quantctl, build(signature, body, w=(8, 8, 1, 1), step=0.04, middle=np.uint8(128)))
    assert result.precisions("b", "y") == [INT8, INT8]
    (own,) = [node for node in result.model.graph.node if node.name == "q"]
    assert [result.constants[name] for name in own.input[1:]] == [np.float32(0.04), 128]


def test_the_integer_format_keeps_a_mask_float_on_its_whole_way_to_a_softmax(quantctl):
    model = build(
        "(float[N,8,16] x, float[N,8,8] mask) => (float[N,8,8] y)",
        "p = MatMul(x, w) masked = Add(p, mask) turned = Transpose <perm = [0, 2, 1]> (masked) y = Softmax(turned)",
        w=(16, 8),
    )
    result = quantize(
        quantctl, model, "--format", "integer", mask=lambda random, shape: -1e4 * (random.random(shape) < 0.2)
    )
    assert result.precisions("p", "masked") == [INT8, FLOAT]
