"""What the search chooses by measuring: rungs, sizes, speed, and whom to blame."""

import re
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
    named,
    quantize,
    read_plan,
    read_report,
    refusal,
    save_batches,
    weights,
)

UNREFINED = ("--no-equalize", "--no-smooth", "--no-adaptive-rounding", "--no-bias-correction", "--no-range-search")


def branches(**constants):
    """Two like branches, of which the output takes a thirtieth as much from the faint one."""
    return build(
        "(float[N,S,128] x) => (float[N,S,128] y)",
        """loud = MatMul(x, wl)  loud_relu = Relu(loud)  loud_out = MatMul(loud_relu, vl)
           faint = MatMul(x, wf)  faint_relu = Relu(faint)  faint_out = MatMul(faint_relu, vf)
           scaled = Div(faint_out, thirty)  y = Add(loud_out, scaled)""",
        **(dict.fromkeys(("wl", "vl", "wf", "vf"), (128, 128)) | {"thirty": 30.0} | constants),
    )


def replays(quantctl, *flags):
    """Whether plan.json gives the bytes of int8.onnx."""
    quantctl.run("calibration", "--plan", "plan.json", *flags, output="again.onnx")
    return Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


def test_the_predicted_shares_of_the_error_are_those_that_are_measured(quantctl):
    model = build(
        "(float[N,8,12,12] x) => (float[N,8,6,6] y)",
        """a = Conv(x, wa)  b = HardSwish(a)  c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (b, wc)
           d = Tanh(c)  e = Conv(d, we)  f = Softmax <axis = 1> (e)  y = Conv(f, wy)""",
        wa=(16, 8, 1, 1),
        wc=(16, 16, 3, 3),
        we=(16, 16, 1, 1),
        wy=(8, 16, 1, 1),
    )
    flags = ("--precision", "weights_only", "--nbit-weight", "5", "--goal-sqnr", "0", *UNREFINED)
    onnx.save(model, "model.onnx")
    data = save_batches("calibration", draw(model, 24, 1))
    quantctl.run(data, *flags, "--sensitivity", "--min-sqnr", "90", "--report", "report.json", expect=3)

    rows = [named(read_report()["layers"], name) for name in "acey"]
    measured = np.array([10 ** (-row["sqnr_db_if_alone"] / 10) for row in rows])
    assert [row["error_share"] for row in rows] == pytest.approx(measured / measured.sum(), abs=0.15)


def test_a_failure_blames_the_layer_that_reaches_the_output_and_names_a_setting_that_passes(quantctl):
    # The faint branch has the worst layer of all, and next to no effect.
    spiky = weights(128, 128, seed=3)
    spiky[0] *= 40
    model = branches(wf=spiky)
    onnx.save(model, "model.onnx")
    data = save_batches("calibration", draw(model, 24, 1))
    flags = ("--preset", "fast", "--no-fallback", "--min-sqnr", "39", "--report", "report.json")
    quantctl.run(data, *flags, expect=3)

    report = read_report()
    worst = min((row for row in report["layers"] if "own_sqnr_db" in row), key=lambda row: row["own_sqnr_db"])
    assert worst["name"].startswith("faint")
    assert any(line.startswith("Leave 'loud") for line in report["verdict"]["advice"])
    (setting,) = report["verdict"]["suggestions"][0]["settings"]
    assert "was tried and passes" in report["verdict"]["advice"][0]
    flag = f"--{setting['option']}={setting['value']}"
    quantctl.run(data, *(word for word in flags if word != "--no-fallback" or setting["option"] != "fallback"), flag)


def test_no_setting_is_named_where_none_passes(quantctl):
    onnx.save(branches(), "model.onnx")
    data = save_batches("calibration", draw(branches(), 24, 1))
    quantctl.run(data, "--min-sqnr", "150", "--report", "report.json", expect=3)
    assert not any("was tried" in line for line in read_report()["verdict"]["advice"])


def test_the_default_preset_searches_for_the_default_requirement_and_fast_only_refuses(quantctl):
    """The classes differ by little beside a large offset, which the first layer's grid has to span."""
    model = build(
        "(float[N,8,4,4] x) => (float[N,10] logits)",
        "a = Conv(x, wa, offset)  p = Abs(a)  b = Sub(p, level)  f = Flatten(b)"
        "  h = MatMul(f, wh)  logits = MatMul(h, wy)",
        wa=(8, 8, 1, 1),
        offset=np.full(8, 600, np.float32),
        level=600.0,
        wh=weights(64, 128).T.copy(),
        wy=weights(10, 64).T * 6,
    )
    onnx.save(model, "model.onnx")
    data = save_batches("calibration", draw(model, 48, 1))
    quantctl.run(data, "--preset", "fast", "--report", "report.json", expect=3)
    assert read_report()["verdict"]["advice"][0].startswith("Use --preset default, which was tried and passes")

    quantctl.run(data, "--goal-sqnr", "0", "--report", "report.json")
    assert named(read_report()["layers"], "a")["reason"] == "it needed more precision to meet the requirements"


def test_a_plan_that_missed_its_tasks_default_does_not_pass_without_data(quantctl):
    """An offset that all classes share gives a high SQNR, and leaves the grid few steps for their differences."""
    model = build(
        "(float[N,8,1,1] x) => (float[N,10] logits)",
        "a = Conv(x, w, offset)  p = Abs(a)  logits = Flatten(p)",
        w=weights(10, 8, 1, 1) * 3,
        offset=np.full(10, 2000, np.float32),
    )
    onnx.save(model, "model.onnx")
    data = save_batches("calibration", draw(model, 48, 1))
    quantctl.run(data, "--preset", "fast", "--save-plan", "plan.json", expect=3)
    assert read_plan()["checked"]["sqnr_db"] > 30
    assert "missed the default kl<=" in quantctl.run(None, "--plan", "plan.json", expect=3).stdout
    quantctl.run(None, "--plan", "plan.json", "--min-sqnr", "30")


def test_a_clip_may_have_a_computed_bound(quantctl):
    model = build(
        "(float[1,8,16,16] x) => (float[1,8,16,16] y)",
        "a = Conv(x, w)  top = ReduceMax<keepdims = 0>(a)  low = Sub(top, span)  c = Clip(a, low)  y = Conv(c, v)",
        w=(8, 8, 1, 1),
        v=(8, 8, 1, 1),
        span=5.0,
    )
    assert quantize(quantctl, model).sqnr() > 25


def test_a_four_bit_layer_can_rise_to_eight_bits(quantctl):
    result = quantize(quantctl, branches(), "--nbit-weight", "4", "--fallback", "--min-sqnr", "28")
    assert result.precisions("loud", "loud_out", "faint", "faint_out") == [INT8] * 4
    bits = [result.layer(name)["weight_bits"] for name in ("loud", "loud_out", "faint", "faint_out")]
    assert bits == [7, 7, 4, 4]


def test_a_dynamic_range_is_taken_where_samples_differ_in_size(quantctl):
    """A normalization makes the faint samples count as much as the loud ones."""
    model = build(
        "(float[1,8,64] x) => (float[1,8,64] y)",
        "a = MatMul(x, wa)  n = LayerNormalization <epsilon = 1e-12> (a, gain)  y = MatMul(n, wy)",
        wa=(64, 64),
        wy=(64, 64),
        gain=np.ones(64, np.float32),
    )
    sizes = {"x": lambda random, shape: random.standard_normal(shape) * random.choice([1, 0.2, 0.2, 0.2])}
    result = quantize(quantctl, model, "--min-sqnr", "31", "--save-plan", "plan.json", **sizes)
    assert result.precisions("a", "y") == [INT8, INT8]
    assert [bool(layer.get("dynamic_range")) for layer in read_plan()["layers"]] == [True, False, False]
    assert replays(quantctl)

    assert quantize(quantctl, model, "--min-sqnr", "31").ops["DynamicQuantizeLinear"] == 0


@pytest.mark.parametrize("flags", [("--max-size", "22%"), ("--require", "size_ratio<=0.22"), ("--max-size", "57.8kB")])
def test_max_size_narrows_the_layers_that_matter_least(quantctl, flags):
    result = quantize(quantctl, branches(), *flags, "--save-plan", "plan.json", floor=30)
    assert Path("int8.onnx").stat().st_size <= 0.22 * Path("model.onnx").stat().st_size
    bits = [result.layer(name)["weight_bits"] for name in ("loud", "loud_out", "faint", "faint_out")]
    assert bits == [7, 7, 4, 4]
    assert result.products == (4, 0)
    assert read_plan()["format_version"] == 2
    assert replays(quantctl)


def test_a_size_that_is_met_anyway_narrows_nothing_and_one_out_of_reach_fails(quantctl):
    assert quantize(quantctl, branches(), "--max-size", "40%").report["refinement"]["narrowed_layers"] == 0
    printed = quantctl.run("calibration", "--max-size", "5%", expect=3).stdout
    assert re.match(r"FAILED +The model has \d+ bytes, which exceeds the max_size", printed)
    assert "--exclude" not in printed
    quantctl.run("calibration", "--max-size", re.search(r"give --max-size (\d+%)", printed)[1])
    assert "max_size is '12 parsecs'" in refusal(quantctl, branches(), "--max-size", "12 parsecs")


def test_block_multipliers_beat_one_scale_for_a_channel_on_integer_kernels(quantctl):
    uneven = np.repeat(np.float32([1, 0.15, 0.15, 0.15]), 32).reshape(1, 128, 1, 1)
    model = build("(float[N,128,4,4] x) => (float[N,256,4,4] y)", "y = Conv(x, w)", w=weights(256, 128, 1, 1) * uneven)
    plain = quantize(quantctl, model, "--nbit-weight", "4", "--weight-scale", "mse", floor=None)
    result = quantize(quantctl, model, "--max-size", "17%", floor=None)
    assert result.sqnr() > plain.sqnr() + 4
    assert result.products == (1, 0)


def with_outlier(factor):
    """One output channel has a huge weight, from an input that is nearly always silent."""
    matrix = weights(128, 128)
    matrix[5, 7] *= factor
    matrix[:5, 7] *= 8
    return build(
        "(float[N,S,128] x) => (float[N,S,128] y)", "m = MatMul(x, w)  y = Add(m, b)", w=matrix, b=weights(128) / 8
    )


def test_an_output_channel_with_huge_weights_is_computed_in_float(quantctl):
    quiet = {"x": lambda random, shape: random.standard_normal(shape) * (np.arange(128) != 5)}
    result = quantize(quantctl, with_outlier(1000), "--save-plan", "plan.json", **quiet)
    assert [entry["float_outputs"] for entry in read_plan()["rescalings"]] == [[7]]
    assert result.products == (1, 2)
    assert result.sqnr(part=(..., 7)) > 60
    assert replays(quantctl)

    assert (
        quantize(quantctl, with_outlier(1000), "--no-smooth", "--no-fallback", floor=None, **quiet).sqnr(part=(..., 7))
        < 25
    )
    assert quantize(quantctl, branches()).products == (4, 0)


def on_waveform(after):
    return build(
        "(float[N,1,1024] x) => (float[N,16,T] y)",
        f"bank = Conv <strides = [16]> (x, filters)  {after}  y = Conv(bands, w)",
        filters=(16, 1, 32),
        w=(16, 16, 1),
        one=np.ones(16, np.float32),
        floor=1.0,
    )


@pytest.mark.parametrize(
    ("after", "precision"),
    [
        ("p = Mul(bank, bank)  e = Add(p, floor)  bands = Log(e)", FLOAT),
        ("bands = InstanceNormalization(bank, one, one)", FLOAT),
        ("r = Relu(bank)  bands = InstanceNormalization(r, one, one)", INT8),
        ("bands = Tanh(bank)", INT8),
    ],
)
def test_a_waveforms_front_end_stays_exact(quantctl, after, precision):
    assert quantize(quantctl, on_waveform(after)).precisions("bank", "y") == [precision, INT8]


def convolutions(channels, group, between, side=64):
    body = "".join(
        f"c{i} = Conv <pads = [1, 1, 1, 1], group = {group}> (x{i}, w{i})  x{i + 1} = {between}(c{i}) "
        for i in range(4)
    )
    kernels = {f"w{i}": (channels, channels // group, 3, 3) for i in range(4)}
    shape = f"float[1,{channels},{side},{side}]"
    return build(f"({shape} x0) => ({shape} x4)", body, **kernels)


@pytest.mark.parametrize(
    ("model", "precision"),
    [
        (convolutions(64, 64, "HardSwish", side=96), WEIGHTS),
        (convolutions(64, 1, "Relu", side=32), INT8),
        (convolutions(8, 8, "HardSwish", side=16), INT8),
    ],
    ids=["conversions cost more than integers gain", "integers gain", "too small to matter"],
)
def test_a_model_that_would_be_slower_in_integers_computes_in_float(quantctl, model, precision):
    result = quantize(quantctl, model, floor=20, calibration=draw(model, 9, 1), unseen=draw(model, 1, 2))
    assert result.precisions("c0", "c1", "c2", "c3") == [precision] * 4


def test_a_budget_keeps_the_integer_layers_that_it_can_however_little_they_gain(quantctl):
    chain = "".join(f"c{i} = Conv <pads = [1, 1, 1, 1]> (x{i}, w{i})  x{i + 1} = Relu(c{i}) " for i in range(9))
    shape = "float[1,64,16,16]"
    model = build(
        f"({shape} x0, {shape} z) => ({shape} y)",
        chain + "side = Conv <pads = [1, 1, 1, 1]> (z, ws)  faint = Div(side, thousand)  y = Add(x9, faint)",
        **{name: (64, 64, 3, 3) for name in ("ws", *(f"w{i}" for i in range(9)))},
        thousand=1000.0,
    )
    result = quantize(quantctl, model, "--min-sqnr", "45", floor=45, calibration=draw(model, 40, 1))
    assert result.precisions("side") == [INT8]
    assert INT8 not in result.precisions(*(f"c{i}" for i in range(9)))


def test_a_pool_after_a_float_convolution_stays_float_in_the_runtime(quantctl):
    model = build(
        "(float[N,3,16,16] x) => (float[N,16,8,8] y)",
        "a = Conv(x, wa)  p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a)  y = Conv(p, wy)",
        wa=(16, 3, 1, 1),
        wy=(16, 16, 1, 1),
    )
    quantize(quantctl, model, "--exclude", "a")
    graph = onnx.load("optimized.onnx").graph
    (pool,) = [node for node in graph.node if node.op_type.endswith("MaxPool")]
    assert all(node.op_type != "QuantizeLinear" for node in graph.node if pool.input[0] in node.output)
