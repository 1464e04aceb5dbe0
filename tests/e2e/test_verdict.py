"""What decides the verdict, and how outputs are lined up under any task."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import build, draw, nodes_in, read_report, save_batches
from pairs import FAILED, PASSED, compare, noise, nudged, replay, scene

pytestmark = pytest.mark.usefixtures("server")

LOGITS = 3 * noise(16, 10)
SHIFTED = LOGITS + 50  # The same probabilities, at a hopeless SQNR.
BLURRED = nudged(LOGITS, 1.5)  # The reverse, once both have a large offset.


@pytest.mark.parametrize(
    ("expected", "actual", "flags", "held", "code"),
    [
        (LOGITS, SHIFTED, ["--task", "classification"], {"kl"}, PASSED),
        (LOGITS, SHIFTED, [], {"kl", "sqnr_db"}, FAILED),  # Each might go through a sigmoid.
        (LOGITS, SHIFTED, ["--task", "tensor"], {"sqnr_db"}, FAILED),
        (LOGITS, SHIFTED, ["--min-sqnr", "5"], {"sqnr_db"}, FAILED),
        (LOGITS, SHIFTED, ["--max-drop", "1"], {"sqnr_db"}, FAILED),
        (LOGITS, SHIFTED, ["--require", "kl<=0.01", "--require", "sqnr_db>=5"], {"kl", "sqnr_db"}, FAILED),
        (SHIFTED, BLURRED + 50, [], {"kl", "sqnr_db"}, FAILED),
        (SHIFTED, BLURRED + 50, ["--min-sqnr", "20"], {"sqnr_db"}, PASSED),
        (SHIFTED, BLURRED + 50, ["--max-drop", "90"], {"sqnr_db"}, PASSED),
        (SHIFTED, BLURRED + 50, ["--require", "top1_agreement>=0.2"], {"top1_agreement"}, PASSED),
        (SHIFTED, BLURRED + 50, ["--require", "size_ratio<=2"], {"kl", "size_ratio", "sqnr_db"}, FAILED),
        (LOGITS, -LOGITS, ["--min-sqnr", "off"], set(), PASSED),
        (LOGITS, LOGITS, ["--require", "top1_drop<=1"], {"sqnr_db"}, FAILED),  # It has no labels.
    ],
)
def test_a_users_bound_on_accuracy_replaces_the_default(quantctl, expected, actual, flags, held, code):
    assert replay(quantctl, {"logits": expected}, {"logits": actual}, *flags, expect=code).held == held


def test_a_bound_on_a_narrow_metric_keeps_the_other_default(quantctl):
    boxes, scores = scene()
    expected, moved = ({"y": np.dstack([boxes + np.array([shift, 0, 0, 0]), scores])} for shift in (0, 40))
    found = replay(quantctl, expected, moved, "--require", "score_error<=1", expect=FAILED)
    assert found.held == {"box_map", "score_error"}
    assert replay(quantctl, expected, moved, "--require", "box_map>=0").held == {"box_map"}


def test_a_nan_misses_a_bound_whose_metric_does_not_see_it(quantctl):
    broken = LOGITS.copy()
    broken[0, 0] = np.nan
    flags = ["--min-sqnr", "off", "--require", "top1_agreement>=0.5"]
    assert replay(quantctl, {"logits": LOGITS}, {"logits": broken}, *flags, expect=FAILED)["top1_agreement"] > 0.9


@pytest.mark.parametrize(
    ("bound", "code", "is_settled"), [(0.2, 0, True), (0.7, 0, False), (0.8, 3, False), (1, 3, True)]
)
def test_the_estimate_decides_and_the_interval_settles(quantctl, bound, code, is_settled):
    actual = np.vstack([-LOGITS[:4], LOGITS[4:]])
    found = replay(
        quantctl, {"logits": LOGITS}, {"logits": actual}, "--require", f"top1_agreement>={bound}", expect=code
    )
    assert (int(found.verdict.get("samples_to_settle", 0)) > 16) != is_settled
    assert ("not settled" in found.verdict["summary"]) != is_settled


def test_a_pass_on_random_inputs_is_unverified(quantctl):
    onnx.save(build("(float[1,64] x) => (float[1,64] logits)", "logits = MatMul(x, w)", w=(64, 64)), "model.onnx")
    for flags, code, heading in [
        ([], PASSED, "Unverified"),
        (["--min-sqnr", "150", "--no-fallback"], FAILED, "FAILED"),
    ]:
        quantctl.run(None, "--precision", "weights_only", "--report", "report.json", *flags, expect=code)
        assert (read_report()["task"], read_report()["verdict"]["heading"]) == ("tensor", heading)


@pytest.mark.parametrize("objects", [0, 2])
def test_a_default_with_too_few_items_gives_way_to_the_sqnr(quantctl, objects):
    boxes, scores = scene(images=2, objects=objects)
    expected = {"boxes": boxes, "scores": scores}
    found = replay(quantctl, expected, expected)
    assert found.task == "detection" and "sqnr_db" in found.held and "box_map" not in found.held
    assert any("too little to judge by box_map" in warning for warning in found.report["warnings"])
    replay(quantctl, expected, expected | {"boxes": 2 * boxes}, expect=FAILED)


def test_the_parts_of_a_joined_output_are_judged_apart(quantctl):
    expected = {"p": 1000 * noise(8, 4, 6), "q": noise(8, 2, 6)}
    ending = "float[1,6,6] y", "joined = Concat<axis = 1>(p, q)  y = Transpose<perm = [0, 2, 1]>(joined)"
    found = replay(quantctl, expected, expected | {"q": 0 * expected["q"]}, ending=ending, expect=FAILED)
    assert {part["part"]: part["value"] for part in found.metrics("sqnr_db")} == {
        "0:4 of axis 2": 200,
        "4:6 of axis 2": 0,
    }
    assert found.report["outputs"][0]["sqnr_db"] == 0


def test_matching_rows_forgives_near_ties_but_not_another_order(quantctl):
    ending = "int64[1,20] y", "values, y = TopK(s, k)"
    scores = np.random.default_rng(0).permuted(np.tile(np.arange(20.0), (8, 1)), axis=1)
    assert replay(quantctl, {"s": scores}, {"s": nudged(scores, 0.7)}, ending=ending, k=[20])["sqnr_db"] == 200
    replay(quantctl, {"s": scores}, {"s": noise(8, 20)}, ending=ending, k=[20], expect=FAILED)
    replay(quantctl, {"s": scores}, {"s": nudged(scores, 0.7)}, "--max-drop", "5", ending=ending, k=[20], expect=FAILED)


def test_scores_that_a_selection_only_filters_are_not_matched(quantctl):
    nodes = "best, places = TopK(s, k)  least = ReduceMin<axes = [1]>(best)  y = Max(s, least)"
    keywords = {"ending": ("float[1,200] y", nodes), "k": [150]}
    replay(quantctl, {"s": noise(8, 200)}, {"s": noise(8, 200, seed=1)}, expect=FAILED, **keywords)


@pytest.mark.parametrize(
    ("name", "order", "code"), [("attention_mask", -1, PASSED), ("mask", 1, PASSED), ("mask", -1, FAILED)]
)
def test_padding_is_left_out_unless_the_mask_may_mark_the_opposite(quantctl, name, order, code):
    mask = np.int64(np.arange(6) < np.arange(8)[:, None] % 4 + 2)[:, ::order]
    expected, kept = {"y": noise(8, 6, 4)}, mask[..., None]
    found = replay(quantctl, expected, {"y": expected["y"] + 9 * (1 - kept)}, inputs={name: mask}, expect=code)
    assert (found["sqnr_db"] == 200) == (code == PASSED)
    replay(quantctl, expected, {"y": expected["y"] + 9 * kept}, inputs={name: mask}, expect=FAILED)


@pytest.mark.parametrize(
    ("update", "flags", "is_state", "code"),
    [("Neg", [], True, PASSED), ("Log", [], True, FAILED), ("Neg", ["--task-outputs", "kept"], False, FAILED)],
)
def test_state_is_not_judged_unless_it_is_named_or_not_finite(quantctl, update, flags, is_state, code):
    signature = "(float[1,1,8] x, float[1,P,8] old) => (float[1,1,8] y, float[1,Q,8] kept)"
    body = "y = Relu(x)  new = {}(x)  kept = Concat<axis = 1>(old, new)"
    first, second = (build(signature, body.format(op)) for op in ("Identity", update))
    found = compare(quantctl, first, second, draw(first, 8, seed=0), *flags, expect=code)
    assert [output.get("is_state", False) for output in found.report["outputs"]] == [False, is_state]
    assert found.report["outputs"][1]["sqnr_db"] < 0


DRAWS = {
    "RandomNormalLike": "n = RandomNormalLike(h)",
    "RandomUniform": "n = RandomUniform<shape = [1, 16], low = -2.0, high = 2.0>()",
    "Bernoulli": "p = Sigmoid(x)  n = Bernoulli(p)",
    "If": """top = ReduceMax<keepdims = 0>(x)  c = Greater(top, least)
             n = If(c) <then_branch = a () => (float[1,16] t) { t = RandomNormalLike(h) },
                        else_branch = b () => (float[1,16] e) { e = RandomUniformLike(h) }>""",
    "function": "n = local.Jitter(h)",
}
JITTER = '<domain: "local", opset_import: ["": 17]> Jitter (v) => (r) { d = RandomNormalLike(v)  r = Add(v, d) }'


def random_nodes(model):
    return [node.op_type for node in nodes_in(model) if node.op_type.startswith(("Random", "Bernoulli"))]


@pytest.mark.parametrize("kind", DRAWS)
def test_both_models_get_the_same_draws_and_the_result_keeps_its_own(quantctl, kind):
    body = f"h = MatMul(x, w)  {DRAWS[kind]}  s = Add(h, n)  y = MatMul(s, v)"
    local = {"domains": {"local": 1}, "functions": JITTER} if kind == "function" else {}
    model = build("(float[1,16] x) => (float[1,16] y)", body, w=(16, 16), v=(16, 16), least=1.7, **local)
    assert compare(quantctl, model, model, draw(model, 8, seed=0))["sqnr_db"] == 200
    samples = save_batches("samples", draw(model, 48, seed=1))
    for output in ("once.onnx", "twice.onnx"):
        quantctl.run(samples, "--report", "report.json", "--repeat", "0", model="first.onnx", output=output)
    assert 25 < read_report()["outputs"][0]["sqnr_db"] < 100
    assert Path("once.onnx").read_bytes() == Path("twice.onnx").read_bytes()
    result = onnx.load("once.onnx")
    assert sorted(random_nodes(result)) == sorted(random_nodes(model) or ["RandomNormalLike"])
    assert "quantd" not in {opset.domain for opset in result.opset_import}


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 3.0, scale = 2.0>", 3, 2),
        ("RandomUniformLike<low = 1.0, high = 7.0>", 4, np.sqrt(3)),
        ("Bernoulli", 0.2, 0.4),
    ],
)
def test_shared_draws_have_their_nodes_distribution(quantctl, node, mean, deviation):
    signature = "(float[1,4096] x) => (float[1,4096] y)"
    steady, drawn = (
        build(signature, "y = Identity(c)", c=np.full((1, 4096), mean, np.float32)),
        build(signature, f"y = {node}(x)"),
    )
    found = compare(quantctl, steady, drawn, [{"x": np.full((1, 4096), 0.2, np.float32)}], "--min-sqnr", "off")
    assert found["sqnr_db"] == pytest.approx(20 * np.log10(mean / deviation), abs=0.3)
