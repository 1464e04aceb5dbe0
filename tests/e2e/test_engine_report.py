"""The report's claims, each against a computation of our own, and the repeatability of results."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, build, draw, flat, quantize, read_report, save_batches, weights
from harness import BIN, classifier, infer, normal, sqnr_db

pytestmark = pytest.mark.usefixtures("server")

SQUARE = (32, 32)


def dense():
    return build("(float[N,32] x) => (float[N,32] y)", "y = MatMul(x, k)", k=SQUARE)


def test_the_figures_of_each_output(quantctl):
    signature = "(float[N,32] x) => (float[N,32] hidden, float[N,32] y)"
    body = "a = Gemm(x, k)  hidden = Tanh(a)  y = Gemm(hidden, other)"
    model = build(signature, body, k=SQUARE, other=SQUARE)
    unseen = [{"x": normal(rows, 32, seed=rows)} for rows in (1, 99, 200)]
    result = quantize(quantctl, model, "--eval", save_batches("unseen", unseen), unseen=unseen)
    assert result.report["samples"] == {
        "calibration": 48,
        "evaluation": 300,
        "evaluation_source": "EVALUATION_SOURCE_PROVIDED",
        "calibration_tokens": 0,
        "evaluation_tokens": 0,
    }
    assert [output["name"] for output in result.report["outputs"]] == ["hidden", "y"]
    for output in result.report["outputs"]:
        before, after = (flat(run[output["name"]]) for run in (result.expected, result.optimized))
        agreement = np.mean(before.reshape(-1, 32).argmax(1) == after.reshape(-1, 32).argmax(1))
        cosine = before @ after / np.linalg.norm(before) / np.linalg.norm(after)
        assert output["sqnr_db"] == pytest.approx(sqnr_db(before, after), abs=0.01)
        assert 1 - output["cosine"] == pytest.approx(1 - cosine, rel=0.01)
        assert output["max_abs_error"] == pytest.approx(np.abs(after - before).max(), rel=0.01)
        assert output["top1_agreement"] == pytest.approx(agreement)
        assert agreement < 1


def test_top1_is_read_from_the_output_that_holds_the_scores(quantctl):
    signature = "(float[N,32] x) => (float[N,32] features, float[N,32] y)"
    model = build(signature, "features = Gemm(x, k)  y = Gemm(features, other)", k=SQUARE, other=SQUARE)
    samples = normal(400, 32)
    first = quantize(quantctl, model, unseen=[{"x": samples}])
    labels = first.expected["y"][0].argmax(1)
    labels[::5] = (labels[::5] + 1) % 32
    np.save("unseen.npy", samples)
    np.save("labels.npy", labels)
    result = quantize(quantctl, model, "--eval", "unseen.npy", "--labels", "labels.npy", unseen=[{"x": samples}])
    accuracy = result.report["accuracy"]
    assert (accuracy["output"], accuracy["labelled_samples"], accuracy["float_top1"]) == ("y", 400, 0.8)
    assert accuracy["quantized_top1"] == pytest.approx(np.mean(result.optimized["y"][0].argmax(1) == labels))
    assert accuracy["quantized_top1"] != 0.8


def test_labels_follow_the_samples_that_are_held_out(quantctl):
    onnx.save(dense(), "model.onnx")
    np.save("x.npy", normal(80, 32))
    np.save("labels.npy", infer("model.onnx", x=normal(80, 32)).argmax(1))
    quantctl.run("x.npy", "--labels", "labels.npy", "--report", "report.json")
    accuracy = read_report()["accuracy"]
    assert (accuracy["labelled_samples"], accuracy["float_top1"]) == (10, 1)


def test_each_layers_row(quantctl):
    body = """a = Conv(x, k)  n = BatchNormalization(a, gain, b, b, gain)  r = Relu(n)  t = Tanh(r)
              f = Flatten(t)  m = MatMul(f, head)  y = Add(m, b)"""
    constants = {"k": (16, 16, 3, 3), "gain": 2 + weights(16), "b": (16,), "head": (256, 16)}
    model = build("(float[N,16,6,6] x) => (float[N,16] y)", body, **constants)
    unseen = draw(model, 2, 3)
    result = quantize(quantctl, model, "--eval", save_batches("unseen", unseen), unseen=unseen)
    conv, tanh, matmul = result.report["layers"]
    assert (conv["name"], conv["op_type"], conv["precision"], conv["reason"]) == ("a", "Conv", INT8, "")
    assert (conv["fused_nodes"], matmul["fused_nodes"]) == (["n", "r"], ["y"])
    assert (tanh["precision"], tanh["kernel"]) == (FLOAT, "onnxruntime")
    assert "no integer kernel" in tanh["reason"]
    for layer in (conv, matmul):
        assert layer["kernel"].startswith("onednn:int8:")
        assert "ref" not in layer["kernel"]
    assert conv["sqnr_db"] == pytest.approx(conv["own_sqnr_db"], abs=3)
    assert matmul["sqnr_db"] == pytest.approx(result.sqnr(), abs=0.5)
    assert matmul["sqnr_db"] < matmul["own_sqnr_db"]


def test_sizes_stages_and_options(quantctl):
    report = quantize(quantctl, dense()).report
    assert list(report["sizes"].values()) == [Path(name).stat().st_size for name in ("model.onnx", "int8.onnx")]
    stages = "import prepare partition annotate calibrate refine realize evaluate".upper().split()
    assert [stage["stage"].removeprefix("STAGE_") for stage in report["stages"]] == stages
    assert (report["options"]["min_sqnr"], report["options"]["calibrate_mode"]) == (10, "CALIBRATE_MODE_MSE")
    assert report["warnings"] == []


@pytest.mark.parametrize(
    ("distinct", "copies", "counts", "source"),
    [
        (7, 1, (7, 7), "CALIBRATION"),
        (8, 1, (7, 1), "HELD_OUT"),
        (50, 1, (44, 6), "HELD_OUT"),
        (1, 40, (1, 1), "CALIBRATION"),  # Equal rows stay one batch.
        (4, 10, (30, 10), "HELD_OUT"),
    ],
)
def test_an_eighth_is_held_out(quantctl, distinct, copies, counts, source):
    batch = {"x": np.tile(normal(distinct, 32), (copies, 1))}
    report = quantize(quantctl, dense(), calibration=[batch], floor=None).report
    assert (report["samples"]["calibration"], report["samples"]["evaluation"]) == counts
    assert report["samples"]["evaluation_source"] == f"EVALUATION_SOURCE_{source}"
    assert any("too few" in warning for warning in report["warnings"]) == (source == "CALIBRATION")


def test_evaluating_on_the_calibration_data_is_pointed_out(quantctl):
    (warning,) = quantize(quantctl, dense(), "--eval", "calibration").report["warnings"]
    assert warning.startswith("48 evaluation samples are calibration samples too")


@pytest.mark.parametrize(("factor", "is_suspect"), [(255, True), (1 / 255, True), (4, False)])
def test_samples_on_another_scale_than_the_calibration_are_pointed_out(quantctl, factor, is_suspect):
    np.save("other.npy", normal(16, 32, seed=9) * np.float32(factor))
    report = quantize(quantctl, dense(), "--eval", "other.npy", "--min-sqnr", "off", floor=None).report
    assert any("preprocessed alike" in warning for warning in report["warnings"]) == is_suspect


@pytest.mark.parametrize(
    ("mixing", "samples"),
    [
        ("y = Softmax<axis = 1>(a)", 16 * 6),
        ("y = Softmax<axis = 0>(a)", 16),
        ("y = CumSum(a, zero)", 16),
        ("y = ReduceMax<axes = [0]>(a)", 16),
    ],
    ids=["independent", "normalized", "causal", "pooled"],
)
def test_a_first_axis_is_cut_only_if_it_counts_samples(quantctl, mixing, samples):
    model = build("(float[T,32] x) => (float[?,32] y)", f"a = MatMul(x, k)  {mixing}", k=SQUARE, zero=np.int64(0))
    batches = [{"x": normal(6, 32, seed=seed)} for seed in range(16)]
    counts = quantize(quantctl, model, calibration=batches).report["samples"]
    assert counts["calibration"] + counts["evaluation"] == samples


@pytest.mark.parametrize("lead", [0, 1e-6], ids=["silent", "faint"])
@pytest.mark.parametrize(("mixing", "samples"), [("Identity(x)", 16 * 12), ("CumSum(x, zero)", 16)])
def test_rows_that_say_nothing_do_not_decide_the_cut(quantctl, lead, mixing, samples):
    body = f"a = {mixing}  b = MatMul(a, k)  y = Add(b, c)"
    model = build("(float[T,32] x) => (float[T,32] y)", body, k=SQUARE, c=(32,), zero=np.int64(0))
    batches = [{"x": normal(12, 32, seed=seed)} for seed in range(16)]
    for batch in batches:
        batch["x"][:4] *= lead
    counts = quantize(quantctl, model, calibration=batches, floor=None).report["samples"]
    assert counts["calibration"] + counts["evaluation"] == samples


def test_an_integer_output_is_scored_by_equal_elements(quantctl):
    model = build(
        "(float[N,32] x) => (int64[N] y)", "a = MatMul(x, k)  y = ArgMax<axis = 1, keepdims = 0>(a)", k=SQUARE
    )
    unseen = [{"x": normal(500, 32)}]
    result = quantize(quantctl, model, "--eval", save_batches("unseen", unseen), unseen=unseen, floor=None)
    agreement = np.mean(result.expected["y"][0] == result.optimized["y"][0])
    (output,) = result.report["outputs"]
    assert 0.9 < agreement < 1
    assert output["top1_agreement"] == pytest.approx(agreement)
    assert output["sqnr_db"] == pytest.approx(-10 * np.log10(1 - agreement))


def test_one_ruined_output_fails_the_job_unless_the_gate_is_off(quantctl):
    signature = "(float[N,32] x) => (float[N,32] y, float[N,32] ripple)"
    model = build(signature, "y = MatMul(x, k)  fast = Mul(y, gain)  ripple = Sin(fast)", k=SQUARE, gain=1000.0)
    result = quantize(quantctl, model, "--min-sqnr", "off", floor=None)
    assert result.report["verdict"]["passed"]
    assert result.sqnr("ripple") < 0 < 30 < result.sqnr("y")

    quantctl.run("calibration", "--report", "report.json", output="gated.onnx", expect=3)
    verdict = read_report()["verdict"]
    assert not verdict["passed"]
    assert "'ripple'" in verdict["summary"]
    assert not Path("gated.onnx").exists()


def test_the_gate_is_exactly_the_reported_figure(quantctl):
    figure = quantize(quantctl, dense()).report["outputs"][0]["sqnr_db"]
    quantctl.run("calibration", "--min-sqnr", str(figure - 0.001))
    quantctl.run("calibration", "--min-sqnr", str(figure + 0.001), expect=3)


def test_evaluation_data_outside_the_calibrated_range_fails_the_job(quantctl):
    onnx.save(dense(), "model.onnx")
    np.save("x.npy", normal(32, 32))
    np.save("loud.npy", normal(8, 32, seed=1) * 255)
    quantctl.run("x.npy", "--eval", "loud.npy", expect=3)


GROWING = normal(24, 3, 8, 8) * np.geomspace(0.1, 10, 24, dtype=np.float32)[:, None, None, None]


@pytest.mark.parametrize("mode", ["minmax", "mse"])
def test_batching_and_order_do_not_change_the_model(quantctl, mode):
    onnx.save(classifier(), "model.onnx")
    shuffled = np.random.default_rng(0).permutation(GROWING)
    results = set()
    for samples, size in ((GROWING, 1), (GROWING, 3), (GROWING, 6), (shuffled, 1), (shuffled, 5)):
        batches = [{"x": samples[start : start + size]} for start in range(0, len(samples), size)]
        quantctl.run(save_batches("calibration", batches), "--calibrate-mode", mode)
        results.add(Path("int8.onnx").read_bytes())
    assert len(results) == 1
    quantctl.run(save_batches("calibration", [{"x": GROWING[:12]}]), "--calibrate-mode", mode)
    assert Path("int8.onnx").read_bytes() not in results


def test_threads_change_neither_the_model_nor_the_figures(quantctl, tmp_path):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", GROWING)
    results = []
    for threads in ("1", "2", "5"):
        flags = ["--listen", "127.0.0.1:0", "--metrics-listen", "", "--data-dir", tmp_path / threads, "--workers", "1"]
        command = [BIN / "quantd", *flags, "--threads-per-worker", threads]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                quantctl.server = process.stdout.readline().split()[-1]
                quantctl.run("x.npy", "--report", "report.json")
            finally:
                process.terminate()
        results.append((Path("int8.onnx").read_bytes(), read_report()["outputs"], read_report()["layers"]))
    assert results[0] == results[1] == results[2]
