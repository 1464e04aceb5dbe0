"""Figures that could flatter a model: answers that changed, dynamic ranges and the samples of a search."""

import numpy as np
import onnx
import pytest
from graphs import build, draw, flat, quantize, read_report, save_batches
from harness import infer, normal, sqnr_db

pytestmark = pytest.mark.usefixtures("server")

COARSE = ("--nbit-weight", "4", "--preset", "fast")
SHAPES = {"w": (5, 16, 1, 1), "k": normal(8, 5), "gain": (8,)}


@pytest.mark.parametrize(
    ("result", "body", "axis"),
    [
        ("N,5,8,8", "y = Conv(x, w)", 1),
        ("N,8,8,5", "a = Conv(x, w)  s = Softmax<axis = 1>(a)  y = Transpose<perm = [0, 2, 3, 1]>(s)", 3),
        ("N,16,8,5", "y = MatMul(x, k)", 3),
        ("N,128,5", "a = MatMul(x, k)  y = Reshape(a, tokens)", 2),
        ("N,1,8,8,5", "a = Conv(x, w)  b = Unsqueeze(a, one)  y = Transpose<perm = [0, 1, 3, 4, 2]>(b)", 4),
        ("N,8,5", "a = Conv(x, tall)  b = Squeeze(a, two)  y = Transpose<perm = [0, 2, 1]>(b)", 2),
        ("N,128,5", "a = MatMul(x, k)  b = Softmax<axis = 3>(a)  y = Reshape(b, tokens)", 2),
        ("N,16,8,5", "a = MatMul(x, k)  low = Less(a, floor)  y = Where(low, floor, a)", 3),
        ("N,16,5,8", "y = MatMul(left, x)", 2),
        ("N,5,8,8", "a = Conv(x, w)  y = LayerNormalization(a, gain)", None),
        ("N,5,64", "a = Conv(x, w)  y = Reshape(a, anchors)", None),
    ],
)
def test_answers_are_read_along_the_axis_that_counts_classes(quantctl, result, body, axis):
    shapes = {"tokens": np.int64([0, 128, 5]), "anchors": np.int64([0, 5, 64]), "floor": np.float32(-100)}
    shapes |= {"one": np.int64([1]), "two": np.int64([2]), "tall": (5, 16, 8, 1), "left": (5, 8)}
    model = build(f"(float[N,16,8,8] x) => (float[{result}] y)", body, **SHAPES, **shapes)
    unseen = draw(model, 4, 2)
    done = quantize(quantctl, model, *COARSE, "--eval", save_batches("unseen", unseen), unseen=unseen, floor=None)
    (output,) = done.report["outputs"]
    if axis is None:
        assert "top1_agreement" not in output
        quantctl.run("calibration", "--max-drop", "99", "--report", "report.json", expect=3)
        assert "no output has class scores" in read_report()["verdict"]["summary"]
    else:
        before, after = (np.concatenate(run["y"]).argmax(axis) for run in (done.expected, done.optimized))
        assert output["top1_agreement"] == pytest.approx(np.mean(before == after))


@pytest.fixture
def answers(quantctl):
    """The float model's own, for the samples in x.npy."""
    onnx.save(build("(float[N,32] x) => (float[N,10] y)", "y = MatMul(x, w)", w=normal(32, 10)), "model.onnx")
    np.save("x.npy", normal(400, 32, seed=1))
    return infer("model.onnx", x=np.load("x.npy")).argmax(1)


def limit_drop(quantctl, labels, points, expect):
    np.save("labels.npy", labels)
    flags = ["--labels", "labels.npy", "--max-drop", points, "--report", "report.json", "--min-sqnr", "off"]
    return quantctl.run("x.npy", "--nbit-weight", "3", *flags, expect=expect)


def test_max_drop_refuses_labels_past_the_last_class(quantctl, answers):
    assert "not among the model's 10 classes" in limit_drop(quantctl, answers + 1, "50", expect=2).stderr
    limit_drop(quantctl, answers, "50", expect=0)
    assert "accuracy is down" in read_report()["verdict"]["summary"]


def test_labels_that_fit_no_output_cannot_hide_a_drop(quantctl, answers):
    limit_drop(quantctl, (answers + 3) % 10, "2", expect=3)
    report = read_report()
    assert "agreement is down" in report["verdict"]["summary"]
    assert "no better than chance" in str(report["warnings"])


@pytest.mark.parametrize("rows", [1, 16])
def test_a_dynamic_range_is_judged_on_batches_like_those_given(quantctl, rows):
    """A huge input in one row takes the range from the other rows of its batch."""
    w = normal(32, 32) * (np.arange(32) > 0)[:, None]
    model = build("(float[N,32] x) => (float[N,32] y)", "y = MatMul(x, w)", w=np.float32(w))
    x = normal(64, 32)
    x[::4, 0] = 100
    unseen = [{"x": batch} for batch in np.split(x, 64 // rows)]
    flags = ("--dynamic-range", "--preset", "fast", "--no-fallback", "--eval", save_batches("unseen", unseen))
    result = quantize(quantctl, model, *flags, unseen=unseen, floor=None)
    figure = sqnr_db(flat(result.expected["y"]), flat(result.optimized["y"]))
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(figure, abs=0.5)
    assert f"ran in {64 // rows} batch(es)" in str(result.report["warnings"])


@pytest.mark.parametrize(("batches", "searched"), [(10, 4), (32, 14)])
def test_a_search_says_how_many_samples_it_had(quantctl, batches, searched):
    """Each sample's output takes 4 MiB, so only four can be kept."""
    body = "a = MatMul(x, w)  b = MatMul(a, v)  y = Tile(b, copies)"
    shapes = {"w": (32, 32), "v": (32, 32), "copies": np.int64([1, 1 << 15])}
    model = build("(float[N,32] x) => (float[N,?] y)", body, **shapes)
    onnx.save(model, "model.onnx")
    flags = ("--min-sqnr", "60", "--report", "report.json", "--repeat", "0")
    quantctl.run(save_batches("data", draw(model, batches, 1)), *flags, expect=3)
    report = read_report()
    assert report["refinement"]["search_samples"] == searched
    assert ("may have chosen by chance" in str(report.get("warnings"))) == (searched < 8)
