"""Valid models of unusual build, and results that need a word of warning."""

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, PREQUANTIZED, build, draw, quantize, read_report, save_batches, weights

pytestmark = pytest.mark.usefixtures("server")

MAPS = "(float[N,16,8,8] x) => (float[N,16,?,?] y)"
ROWS = "(float[N,32] x) => (float[N,32] y)"
POINTWISE, SQUARE = (16, 16, 1, 1), (32, 32)


def report_for(quantctl, model, *flags, **makers):
    onnx.save(model, "model.onnx")
    data = save_batches("calibration", draw(model, 24, 1, **makers))
    quantctl.run(data, "--report", "report.json", "--min-sqnr", "off", *flags, model="model.onnx")
    return read_report()


def warns(report, words):
    return any(words in warning for warning in report["warnings"])


@pytest.mark.parametrize("fill", [-1e4, -65504, -1e9])
def test_a_mask_in_an_output_is_no_signal(quantctl, fill):
    def figure(mask):
        body = "a = MatMul(x, k)  t = Tanh(a)  y = Add(t, mask)"
        return report_for(quantctl, build(ROWS, body, k=SQUARE, mask=mask))["outputs"][0]["sqnr_db"]

    plain = figure(np.zeros(32, np.float32))
    assert figure(np.float32(fill * (np.arange(32) == 0))) == pytest.approx(plain, abs=1)


def test_large_negative_outputs_are_signal(quantctl):
    model = build(ROWS, "a = MatMul(x, k)  y = Mul(a, gain)", k=SQUARE, gain=2e4)
    result = quantize(quantctl, model)
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=1.5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("target", ["scales", '"", sizes'])
def test_a_resize_of_listed_axes_between_integer_layers(quantctl, mode, target):
    body = f'a = Conv(x, k)  r = Resize<mode = "{mode}", axes = [2, 3]>(a, "", {target})  y = Conv(r, k)'
    model = build(MAPS, body, opset=19, k=POINTWISE, scales=np.float32([2, 2]), sizes=np.int64([12, 16]))
    assert quantize(quantctl, model).products == (2, 0)


def test_an_old_resize_that_shrinks_one_axis_and_grows_another(quantctl):
    model = build(MAPS, "a = Conv(x, k)  y = Resize(a, s)", opset=10, k=POINTWISE, s=np.float32([1, 1, 0.7, 1.5]))
    assert quantize(quantctl, model).products == (1, 0)


def test_a_retired_image_scaler(quantctl):
    bias = ", ".join(f"{channel / 8:.3f}" for channel in range(16))
    model = build(MAPS, f"s = ImageScaler<scale = 0.5, bias = [{bias}]>(x)  y = Conv(s, k)", opset=8, k=POINTWISE)
    assert quantize(quantctl, model).products == (1, 0)


def test_a_stale_rank_in_the_declared_shapes(quantctl):
    model = build("(float[N,4,32] x) => (float[N,4,32] y)", "a = Tanh(x)  y = MatMul(a, k)", k=SQUARE)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [4, 32]))
    assert quantize(quantctl, model).products == (1, 0)


def test_a_gemm_whose_operands_have_no_known_type(quantctl):
    body = "a = com.microsoft.Gelu(x)  y = Gemm(a, a, a)"
    model = build("(float[32,32] x) => (float[32,32] y)", body, domains={"com.microsoft": 1})
    assert quantize(quantctl, model).precisions("y") == [FLOAT]


def test_dequantized_weights_behind_a_transpose(quantctl):
    body = "w = DequantizeLinear(q, step, zero)  t = Transpose(w)  y = MatMul(x, t)"
    model = build(ROWS, body, q=np.int8(weights(*SQUARE) * 300), step=0.01, zero=np.int8(0))
    (layer,) = [layer for layer in report_for(quantctl, model)["layers"] if layer["name"] == "y"]
    assert layer["precision"] == PREQUANTIZED


def branching():
    body = """y = If<then_branch = yes () => (float[N,32] t) { t = MatMul(x, k) },
                     else_branch = no () => (float[N,32] e) { e = Neg(x) }>(flag)"""
    return build("(float[N,32] x, bool flag) => (float[N,32] y)", body, k=SQUARE)


@pytest.mark.parametrize(("flags", "precision"), [((), INT8), (("--exclude", "y"), FLOAT)])
def test_excluding_a_branching_node_excludes_what_is_inside(quantctl, flags, precision):
    assert quantize(quantctl, branching(), *flags, flag=lambda *_: True).precisions("t") == [precision]


@pytest.mark.parametrize("taken", [False, True])
def test_a_warning_of_quantized_layers_that_never_ran(quantctl, taken):
    assert warns(report_for(quantctl, branching(), flag=lambda *_: taken), "never took") != taken


@pytest.mark.parametrize(("node", "is_warned"), [("Dropout(a, half, trains)", True), ("RandomNormalLike(a)", False)])
def test_a_warning_of_random_nodes_whose_draws_are_not_shared(quantctl, node, is_warned):
    body = f"a = MatMul(x, k)  noise = {node}  y = Add(a, noise)"
    model = build(ROWS, body, k=SQUARE, half=0.5, trains=np.True_)
    assert warns(report_for(quantctl, model), "'noise' draws random numbers") == is_warned


@pytest.mark.parametrize(("kind", "code", "exact"), [("int16", 5, False), ("int64", 7, True)])
def test_short_integers_are_measurements_and_long_ones_classes(quantctl, kind, code, exact):
    body = f"a = MatMul(x, k)  loud = Mul(a, gain)  y = Cast<to = {code}>(loud)"
    report = report_for(quantctl, build(f"(float[N,32] x) => ({kind}[N,32] y)", body, k=SQUARE, gain=3000.0))
    assert warns(report, "classes or indices") == exact
    assert (report["outputs"][0]["sqnr_db"] < 10) == exact
