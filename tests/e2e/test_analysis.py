"""The report's figures for layers, the checks on outputs, stage dumps and `compare`."""

import json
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
    grid_of,
    named,
    quantize,
    read_plan,
    read_report,
    run,
    save_batches,
    session,
    small_resnet,
    weights,
)
from graphs import PRODUCTS_OF_SMALL_RESNET as PRODUCTS
from harness import sqnr_db
from onnxruntime import quantization

OFF = ("--min-sqnr", "off")


def ranked(report, field):
    return [
        row["name"] for row in sorted((row for row in report["layers"] if field in row), key=lambda row: row[field])
    ]


@pytest.mark.parametrize("fmt", ["qdq", "simulated", "integer"])
@pytest.mark.parametrize("victim", PRODUCTS)
def test_a_layer_damaged_on_purpose_ranks_first(quantctl, server, victim, fmt):
    damage = ("--override", victim, "nbit_weight=2")
    report = quantize(quantctl, small_resnet(), *damage, "--format", fmt, "--sensitivity", *OFF, floor=None).report
    assert ranked(report, "own_sqnr_db")[0] == victim
    assert ranked(report, "sqnr_db_if_alone")[0] == victim
    assert ranked(report, "sqnr_db_if_float")[-1] == victim
    assert any(f"Leave '{victim}' in float" in advice for advice in report["verdict"]["advice"])


def test_the_figures_of_a_layer_agree_with_onnx_runtime(quantctl):
    """The second of two layers, against models that are quantized in part."""
    model = build(
        "(float[1,8,8,8] x) => (float[1,8,8,8] y)",
        "a = Conv(x, v) b = Tanh(a) y = Conv(b, w)",
        v=(8, 8, 1, 1),
        w=(8, 8, 1, 1),
    )
    unseen = draw(model, 4, 2)  # As many as `fast` analyses.
    flags = ["--preset", "fast", "--eval", save_batches("unseen", unseen), "--override", "a", "nbit_weight=4"]
    both = quantize(quantctl, model, *flags, "--sensitivity", "--no-fallback", unseen=unseen, floor=None)
    alone = quantize(quantctl, model, *flags, "--exclude", "a", unseen=unseen, floor=None).sqnr()
    without = quantize(quantctl, model, *flags, "--exclude", "y", unseen=unseen, floor=None).sqnr()
    row = both.layer("y")
    figures = [row[field] for field in ("sqnr_db", "own_sqnr_db", "sqnr_db_if_alone", "sqnr_db_if_float")]
    assert figures == pytest.approx([both.sqnr(), alone, alone, without], abs=0.1)
    assert alone > both.sqnr() + 10


def test_ranges_count_what_is_clipped(quantctl):
    model = build("(float[1,64,32] x) => (float[1,64,8] y)", "y = MatMul(x, w)", w=(32, 8))
    unseen = [{"x": np.maximum(batch["x"], 0) * 3} for batch in draw(model, 4, 2)]
    flags = ["--eval", save_batches("unseen", unseen), "--save-plan", "plan.json", *OFF]
    report = quantize(quantctl, model, *flags, floor=None).report
    values, grid = np.concatenate([batch["x"].ravel() for batch in unseen]), grid_of(read_plan(), "x")
    (seen,) = report["ranges"]
    assert (seen["low"], seen["high"], seen["seen_max"]) == pytest.approx((grid.low, grid.high, values.max()))
    assert seen["clipped_share"] == pytest.approx(np.mean(values > grid.high + grid.scale / 2))
    assert seen["clipped_share"] == report["layers"][0]["clipped_share"] > 0.05
    assert seen["zero_share"] == pytest.approx(np.mean(values == 0))
    assert seen["histogram"] == pytest.approx(np.histogram(values[values > 0], 64, (0, values.max()))[0], abs=12)
    assert any("Widen the range of 'x'" in advice for advice in report["verdict"]["advice"])


def test_rows_name_their_composites(quantctl):
    result = quantize(quantctl, small_resnet())
    assert [result.layer(name)["composite"] for name in ("block_a", "sum", "y")] == [
        "conv_add_activate",
        "add",
        "dense_add",
    ]


def test_the_report_names_the_layers_that_onnx_runtime_did_not_fuse(quantctl):
    result = quantize(quantctl, small_resnet(), "--override", "block_b", "nbit_weight=12")
    assert [result.layer(name)["runtime_fused"] for name in PRODUCTS] == [True, True, False, True]
    assert result.products == (3, 1)
    assert any("no integer kernel for 1 " in advice for advice in result.report["verdict"]["advice"])


def test_latency_follows_repeat_and_says_which_is_slower(quantctl):
    report = quantize(quantctl, small_resnet(), "--repeat", "7", "--warm-up", "1").report
    latency = report["latency"]
    assert latency["runs"] == 7
    assert ("SLOWER" in latency["summary"]) == (latency["quantized_ms"] > latency["float_ms"])
    assert report["environment"]["cpu_name"] in latency["summary"]
    assert f": {report['environment']['cpu_name']}" in Path("/proc/cpuinfo").read_text()
    assert "latency" not in quantize(quantctl, small_resnet(), "--repeat", "0").report


def test_tolerances_count_tensors_as_numpy_does(quantctl, server):
    model, unseen = small_resnet(), [{"x": batch["x"][:1]} for batch in draw(small_resnet(), 20, 2)]
    data = ("--eval", save_batches("unseen", unseen))
    result = quantize(quantctl, model, *data, unseen=unseen)
    pairs = list(zip(result.expected["y"], result.optimized["y"], strict=True))
    slack = sorted(np.max(np.abs(golden - ours) - 0.001 * np.abs(ours)) for golden, ours in pairs)
    limits = ("--atol", str((slack[14] + slack[15]) / 2), "--rtol", "0.001", "--report", "report.json")
    for err_rate, exit_code in ((None, 3), ("0.24", 3), ("0.25", 0), ("-1", 0)):
        quantctl.run("calibration", *data, *limits, *(["--err-rate", err_rate] if err_rate else []), expect=exit_code)
        assert (read_report()["tolerance"]["passed_tensors"], read_report()["tolerance"]["tensors"]) == (15, 20)


@pytest.mark.parametrize("fmt", ["qdq", "integer"])
def test_every_stage_is_dumped_as_onnx_that_runs(quantctl, fmt):
    model = small_resnet()
    result = quantize(quantctl, model, "--dump-stages", "stages", "--exclude", "stem", "--format", fmt, floor=20)
    names = ["1-import", "2-prepare", "3-partition", "4-annotate", "5-calibrate", "6-refine", "7-realize"]
    assert sorted(path.stem for path in Path("stages").iterdir()) == names
    for name in names:
        onnx.checker.check_model(f"stages/{name}.onnx", full_check=True)
        actual = run(session(f"stages/{name}.onnx", optimize=False), draw(model, 6, 2))["y"]
        with np.errstate(divide="ignore"):
            score = sqnr_db(flat(result.expected["y"]), flat(actual))
        assert score > 100 if name < "5" else 20 < score < 70
    assert "float, since it was excluded" in onnx.load("stages/3-partition.onnx").graph.node[0].doc_string
    assert Path("stages/7-realize.onnx").read_bytes() == Path("int8.onnx").read_bytes()


def compare(quantctl, *flags, expect=0):
    quantctl.command("compare", "model.onnx", "other.onnx", "--report", "report.json", *flags, expect=expect)
    return read_report()


@pytest.mark.parametrize("layout", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_compare_explains_another_tools_model(quantctl, layout):
    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    batches, unseen = iter(draw(small_resnet(), 8, 1)), draw(small_resnet(), 4, 2)
    onnx.save(small_resnet(), "model.onnx")
    settings = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True, "nodes_to_exclude": ["y"]}
    quantization.quantize_static("model.onnx", "other.onnx", Reader(), quant_format=layout, **settings)
    report = compare(quantctl, "--eval", save_batches("unseen", unseen))
    expected, actual = (flat(run(session(path), unseen)["y"]) for path in ("model.onnx", "other.onnx"))
    assert report["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(expected, actual), abs=0.5)
    convs = [row for row in report["layers"] if row["op_type"].endswith("Conv")]
    assert [(row["precision"], row["runtime_fused"]) for row in convs] == [(INT8, True)] * 3
    # QOperator keeps no float tensor between its layers to compare.
    assert [20 < row.get("sqnr_db", 0) < 60 for row in convs] == [layout == quantization.QuantFormat.QDQ] * 3
    assert named(report["layers"], "y")["precision"] == FLOAT
    assert report["sizes"]["quantized_bytes"] == Path("other.onnx").stat().st_size


def two_by_two(signature, w=(4, 4)):
    return build(signature, "p = MatMul(a, w) q = Sub(b, a)", w=w)


def test_compare_pairs_ports_by_name_and_fails_a_different_model(quantctl, server):
    onnx.save(two_by_two("(float[N,4] a, float[N,4] b) => (float[N,4] p, float[N,4] q)"), "model.onnx")
    swapped = "(float[N,4] b, float[N,4] a) => (float[N,4] q, float[N,4] p)"
    onnx.save(two_by_two(swapped), "other.onnx")
    report = compare(quantctl, "--eval", "random", "--atol", "0")
    assert [row["sqnr_db"] for row in (*report["outputs"], *report["layers"])] == [200] * 3
    onnx.save(two_by_two(swapped, w=weights(4, 4, seed=9)), "other.onnx")
    assert "'p'" in compare(quantctl, "--eval", "random", expect=3)["verdict"]["summary"]


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("(float[N,4] a, float[N,4] b) => (float[N,4] p)", "the second model has no output 'q'"),
        ("(float[N,4] a, float[N,4] b, float c) => (float[N,4] p, float[N,4] q)", "the first model has no input 'c'"),
        ("(float[N,4] a, float[N,1] b) => (float[N,4] p, float[N,4] q)", "input 'b' is float32[?, 4]"),
    ],
)
def test_compare_refuses_another_interface(quantctl, server, signature, cause):
    onnx.save(two_by_two("(float[N,4] a, float[N,4] b) => (float[N,4] p, float[N,4] q)"), "model.onnx")
    onnx.save(two_by_two(signature), "other.onnx")
    assert cause in quantctl.command("compare", "model.onnx", "other.onnx", "--eval", "random", expect=2).stderr


def test_compare_takes_no_quantization_options(quantctl, server):
    onnx.save(small_resnet(), "model.onnx")
    Path("options.json").write_text(json.dumps({"nbit_input": 4}))
    words = ("compare", "model.onnx", "model.onnx", "--eval", "random", "--config", "options.json")
    assert "nbit_input" in quantctl.command(*words, expect=2).stderr
