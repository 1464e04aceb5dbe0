"""`Result.verify`, in OpenVINO, on the QNN provider's HTP backend, and in functions."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import quantd
from harness import classifier, infer, make_model, normal

X = normal(40, 3, 8, 8)


def quantized(server, calib=X, **options):
    onnx.save(classifier(), "model.onnx")
    return quantd.quantize("model.onnx", calib, server=server, preset="fast", repeat=0, **options)


def in_onnxruntime(result, seen=None):
    session = onnxruntime.InferenceSession(result.model.to_bytes())

    def on_the_cpu(inputs):
        if seen is not None:
            seen.extend(inputs["x"])
        return session.run(None, inputs)

    return on_the_cpu


@pytest.mark.parametrize(("target", "words"), [("openvino", "OpenVINO 20"), ("qnn", "wholly on its HTP backend")])
def test_a_result_runs_in_its_targets_runtime(server, monkeypatch, target, words):
    monkeypatch.setenv("CI", "true")  # Turns OpenVINO's telemetry off.
    result = quantized(server, target=target, require=["kl<=0.1", "size_ratio<=0.9"])
    assert "was not run" in result.report.exact_evaluation
    held_out, given = result.verify(), result.verify(eval=X[:8])
    assert held_out.sqnr_db == pytest.approx(result.report.sqnr_db, abs=3) and given.sqnr_db > 20
    for report in held_out, given:
        assert words in report.runtime and words in repr(report) and not report.exact_evaluation
        assert ["kl<=0.1"] in [metric.requirements for metric in report.metrics]


@pytest.mark.parametrize("is_private", [False, True])
def test_the_same_outputs_get_the_jobs_own_figures_on_its_held_out_samples(server, is_private):
    onnx.save(classifier(), "model.onnx")
    labels = infer("model.onnx", x=X).argmax(1)
    result, seen = (
        quantized("" if is_private else server, [(np.float64(X[:24]), labels[:24]), (X[24:], labels[24:])]),
        [],
    )
    report = result.verify(in_onnxruntime(result, seen))
    assert (report.runtime, len(seen), report.samples.evaluation) == ("the function on_the_cpu", 5, 5)
    assert report.sqnr_db == pytest.approx(result.report.sqnr_db, abs=0.01)
    assert report.accuracy == result.report.accuracy and report.accuracy.float_top1 == 1


def test_a_submitted_job_keeps_its_samples_and_another_process_gives_them(server):
    onnx.save(classifier(), "model.onnx")
    with quantd.Client(server) as client:
        job = client.submit("model.onnx", X, eval=X[:3] + 1, preset="fast")
        result, fetched = job.result(), client.job(job.id).result()
    seen = []
    result.verify(in_onnxruntime(result, seen))
    assert sorted(map(np.sum, seen)) == sorted(map(np.sum, X[:3] + 1))
    with pytest.raises(quantd.InvalidInputError, match="give the float model"):
        fetched.verify(in_onnxruntime(fetched))
    with pytest.raises(quantd.InvalidInputError, match="eval: none of the job's samples"):
        fetched.verify(in_onnxruntime(fetched), reference="model.onnx")
    assert fetched.verify(in_onnxruntime(fetched), reference="model.onnx", eval=X).sqnr_db > 25


def test_text_and_shared_inputs_reach_the_runtime_as_they_were_given(server):
    signature = "(float[N,8] x, float[8] shift, string[2] words) => (float[N,8] y, string[2] same)"
    model = make_model(signature, "a = MatMul(x, w) y = Add(a, shift) same = Identity(words)", w=normal(8, 8))
    calib = {"x": normal(16, 8), "shift": normal(8), "words": np.array(["größe", ""])}
    result = quantd.quantize(model, calib, server=server, preset="fast")
    assert result.verify(in_onnxruntime(result)).sqnr_db == pytest.approx(result.report.sqnr_db, abs=0.01)


@pytest.mark.parametrize("spoil", [np.negative, lambda y: y * np.nan], ids=["wrong", "nan"])
def test_a_runtime_that_spoils_the_outputs_fails(server, spoil):
    result = quantized(server)
    with pytest.raises(quantd.AccuracyError) as failure:
        result.verify(lambda inputs: {"y": spoil(infer("model.onnx", **inputs))})
    assert not failure.value.report.verdict.passed


@pytest.mark.parametrize(
    ("runtime", "words"),
    [
        (None, "cannot load a model in 'x86'"),
        ("openvino", "pip install openvino"),
        (lambda inputs: {"z": X}, "no output 'y'"),
        (lambda inputs: [X, X], "1 output"),
        (lambda inputs: np.zeros((2, 5), np.float32), r"but is float32\[2, 5\]"),
        (lambda inputs: np.zeros((1, 10), int), "output 'y' should be float32"),
    ],
)
def test_mistakes_are_named(server, monkeypatch, runtime, words):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(quantd.InvalidInputError, match=words):
        quantized(server).verify(runtime)


def test_a_runtime_that_refuses_the_model_is_named(server):
    model = make_model("(float[4,8] x) => (float[4,8] y)", "a = MatMul(x, w) y = Sinh(a)", w=normal(8, 8) / 4)
    result = quantd.quantize(model, normal(64, 8), server=server, target="qnn")
    assert "partly" in result.verify().runtime
    result.report.message.ClearField("cpu_fallbacks")
    with pytest.raises(quantd.QuantdError, match="does not run in qnn"):
        result.verify()
