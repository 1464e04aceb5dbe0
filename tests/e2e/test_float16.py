"""Float16 models, judged by ONNX's reference evaluator, which rounds every tensor as a GPU does."""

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
    named,
    quantize,
    read_plan,
    read_report,
    refusal,
    small_resnet,
    weights,
)
from harness import sqnr_db
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

HALF = "PRECISION_FLOAT16"
TO_HALF = ("--precision", "float16")
ROWS = "(float[N,64] x) => (float[N,64] y)"


def true_half_db(model, result):
    with np.errstate(all="ignore"):
        actual = [ReferenceEvaluator(result.model).run(None, batch)[0] for batch in draw(model, 6, 2)]
    return sqnr_db(flat(result.expected["y"]), flat(actual))


def types_inside(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    return {port.type.tensor_type.elem_type for port in graph.value_info}


def detour(gain):
    """The middle two products meet values `gain` times as large as the others do."""
    body = "a = MatMul(x, u) b = MatMul(a, up) r = Relu(b) c = MatMul(r, down) y = MatMul(c, v)"
    return build(ROWS, body, u=(64, 64), up=weights(64, 64) * gain, down=weights(64, 64, seed=1) / gain, v=(64, 64))


def test_a_network_becomes_float16_between_two_casts(quantctl):
    model = small_resnet()
    result = quantize(quantctl, model, *TO_HALF, "--save-plan", "plan.json", floor=50)
    assert (result.ops["Cast"], types_inside(result.model)) == (2, {TensorProto.FLOAT16})
    assert {row["precision"] for row in result.report["layers"]} == {HALF}
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(true_half_db(model, result), abs=4)
    assert 50 < result.layer("y")["sqnr_db"] < 90
    assert "No GPU was run" in result.report["exact_evaluation"]
    assert read_plan()["format_version"] == 4
    quantctl.run(None, "--plan", "plan.json", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


@pytest.mark.parametrize(("gain", "reason"), [(1e5, "overflow"), (1e-7, "vanish"), (1e3, None), (1e-3, None)])
def test_only_layers_that_float16_cannot_hold_stay_float32(quantctl, gain, reason):
    model = detour(np.float32(gain))
    result = quantize(quantctl, model, *TO_HALF, floor=50)
    middle = FLOAT if reason else HALF
    assert result.precisions("a", "b", "c", "y") == [HALF, middle, middle, HALF]
    assert not reason or reason in result.layer("b")["reason"]
    assert true_half_db(model, result) > 50


def test_the_check_sees_an_overflow_that_the_cpu_provider_hides(quantctl):
    body = "a = MatMul(x, up) b = MatMul(a, up) c = MatMul(b, down) y = MatMul(c, down)"
    model = build(ROWS, body, up=weights(64, 64) * 600, down=weights(64, 64, seed=1) / 600)
    result = quantize(quantctl, model, *TO_HALF, "--save-plan", "plan.json", floor=50)
    assert result.precisions("b", "c") == [FLOAT, FLOAT]
    plan = read_plan()
    for name in "b", "c":
        named(plan["layers"], name)["float16"] = True
    Path("plan.json").write_text(json.dumps(plan))
    quantctl.run("calibration", "--plan", "plan.json", "--report", "report.json", output="broken.onnx", expect=3)
    assert not read_report()["verdict"]["passed"] and not Path("broken.onnx").exists()


@pytest.mark.parametrize(("epsilon", "precision"), [(1e-12, FLOAT), (1e-3, HALF)])
def test_a_division_keeps_the_constant_that_guards_it(quantctl, epsilon, precision):
    body = "a = MatMul(x, w) m = Abs(a) guarded = Add(m, epsilon) root = Sqrt(guarded) y = Div(a, root)"
    result = quantize(quantctl, build(ROWS, body, w=(64, 64), epsilon=epsilon), *TO_HALF, floor=50)
    assert result.precisions("a", "guarded", "root", "y") == [HALF, *[precision] * 3]
    assert not ReferenceEvaluator(result.model).run(None, {"x": np.zeros((1, 64), np.float32)})[0].any()


def test_settings_branches_and_outputs_of_other_types_keep_theirs(quantctl):
    model = build(
        "(float[N,4,4,4] x) => (float[N,4,8,8] y, float[N,4,4,4] a, int64[N,1,8,8] best)",
        """
        a = Conv(x, w)
        wide = Resize(a, , scales)
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = one () => (float[N,4,8,8] mixed) { mixed = Conv(wide, w) },
            else_branch = other () => (float[N,4,8,8] squared) { squared = Pow(wide, two) }>
        best = ArgMax <axis = 1> (wide)
        """,
        w=(4, 4, 1, 1), scales=np.float32([1, 1, 2, 2]), zero=0.0, two=2.0,
    )  # fmt: skip
    result = quantize(quantctl, model, *TO_HALF, floor=None)
    assert min(result.sqnr("y"), result.sqnr("a")) > 50
    assert result.precisions("a", "mixed", "squared") == [HALF] * 3
    assert result.constants["scales"].dtype == np.float32


def test_a_layer_can_be_excluded_or_be_the_only_one(quantctl):
    model = detour(np.float32(1))
    assert quantize(quantctl, model, *TO_HALF, "--exclude", "c").precisions("a", "c") == [HALF, FLOAT]
    assert quantize(quantctl, model, "--override", "c", "precision=float16").precisions("a", "c") == [INT8, HALF]


@pytest.mark.parametrize(
    ("flags", "has_float32"),
    [([], False), (["--dtype-input", "float8e4m3fn"], False), (["--dtype-float", "float32"], True)],
)
def test_a_float16_model_stays_one_for_a_gpu(quantctl, flags, has_float32):
    model = build(
        "(float16[N,64] x) => (float16[N,64] y)",
        "a = Gemm(x, w, b) n = LayerNormalization(a, gains) g = Gelu(n) y = MatMul(g, v)",
        opset=20, **{name: np.float16(weights(*shape)) for name, shape in {"w": (64, 64), "v": (64, 64)}.items()},
        b=np.float16(weights(64)), gains=np.ones(64, np.float16),
    )  # fmt: skip
    result = quantize(quantctl, model, "--target", "tensorrt", *flags, floor=20)
    assert result.precisions("a", "n", "y") == [INT8, FLOAT if has_float32 else HALF, INT8]
    assert (TensorProto.FLOAT in types_inside(result.model)) == ("Cast" in result.ops) == has_float32


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dtype-float float16", "with target tensorrt"),
        ("--target tensorrt --dtype-float int8", "dtype_float should be"),
        ("--precision float16 --format integer", "does not have"),
    ],
)
def test_float16_is_refused_where_it_means_nothing(quantctl, flags, words):
    assert words in refusal(quantctl, small_resnet(), *flags.split())


@pytest.mark.parametrize(
    "body",
    [
        "least = Clip(norm, tiny) sizes = Shape(a) divisor = Expand(least, sizes)",
        "is_zero = Less(norm, tiny) divisor = Where(is_zero, one, norm)",
    ],
    ids=["clip", "where"],
)
def test_a_row_of_zeros_is_still_normalized_to_zeros(quantctl, body):
    body = f"a = MatMul(x, w) norm = ReduceL2 <axes = [1]> (a) {body} y = Div(a, divisor)"
    result = quantize(quantctl, build(ROWS, body, w=(64, 64), tiny=1e-12, one=1.0), *TO_HALF, floor=50)
    assert not ReferenceEvaluator(result.model).run(None, {"x": np.zeros((1, 64), np.float32)})[0].any()


def test_positions_hold_past_the_lengths_of_the_samples(quantctl):
    model = build(
        "(float[1,L,64] x) => (float[1,L,64] y)",
        """sizes = Shape(x) length = Gather(sizes, one) counts = Range(zero, length, one)
           places = Cast <to = 1> (counts) column = Unsqueeze(places, last) angles = Mul(column, rates)
           turns = Cos(angles) a = MatMul(x, w) y = Mul(a, turns)""",
        zero=np.int64(0), one=np.int64(1), last=np.int64([-1]), rates=np.float32(0.9 ** np.arange(64)), w=(64, 64),
    )  # fmt: skip
    result = quantize(quantctl, model, *TO_HALF, floor=50)
    assert result.precisions("angles", "turns", "a", "y") == [FLOAT, FLOAT, HALF, HALF]
    batch = {"x": weights(1, 4096, 64) * 300}
    assert sqnr_db(*(ReferenceEvaluator(each).run(None, batch)[0] for each in (model, result.model))) > 50


def test_a_mask_stays_float32_though_no_sample_has_padding(quantctl):
    model = build(
        "(float[N,64] x, int64[N,64] keep) => (float[N,64] y)",
        """kept = Cast <to = 1> (keep) hidden = Sub(one, kept) bias = Mul(hidden, lowest)
           a = MatMul(x, w) masked = Add(a, bias) shares = Softmax(masked) y = MatMul(shares, w)""",
        one=1.0, lowest=-3.4e38, w=(64, 64),
    )  # fmt: skip
    result = quantize(quantctl, model, *TO_HALF, floor=50, keep=lambda random, shape: np.ones(shape))
    assert result.precisions("hidden", "a", "masked", "shares", "y") == [HALF, HALF, FLOAT, FLOAT, HALF]


def test_what_a_float16_model_has_in_float32_stays_so(quantctl):
    model = build(
        "(float16[N,64] x) => (float16[N,64] y)",
        """a = MatMul(x, w) wide = Cast <to = 1> (a) exact = Sin(wide) again = Cos(exact)
           narrow = Cast <to = 10> (again) b = Erf(narrow) c = Neg(b) y = MatMul(c, w)""",
        w=np.float16(weights(64, 64)),
    )  # fmt: skip
    result = quantize(quantctl, model, "--target", "tensorrt", floor=20)
    assert result.precisions("exact", "again", "b") == [FLOAT, FLOAT, HALF]


def test_inspect_shows_float16(quantctl):
    onnx.save(small_resnet(), "model.onnx")
    assert "6 float16" in quantctl.command("inspect", "model.onnx", *TO_HALF).stdout
