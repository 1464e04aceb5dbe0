"""Each target's layout, judged by its own runtime where that runs here."""

import importlib

import numpy as np
import pytest
from graphs import INT8, build, draw, flat, nodes_in, quantize, small_resnet, weights
from graphs import PRODUCTS_OF_SMALL_RESNET as PRODUCTS
from harness import sqnr_db


@pytest.fixture
def openvino(monkeypatch):
    monkeypatch.setenv("CI", "true")  # Turns its telemetry off.
    return importlib.import_module("openvino").Core()


def decoder():
    return build(
        "(float[N,16,8,8] x) => (float[N,16,16,16] y)",
        """
        depthwise = Conv <group = 16, pads = [1, 1, 1, 1]> (x, wd)
        relu6 = Clip(depthwise, zero, six)
        left = Conv(relu6, wl)
        right = Conv(relu6, wr)
        both = Concat <axis = 1> (left, right)
        joined = Relu(both)
        up = ConvTranspose <strides = [2, 2]> (joined, wu, bu)
        up_relu = Relu(up)
        y = Conv(up_relu, wy)
        """,
        wd=(16, 1, 3, 3), zero=0.0, six=6.0, wl=(16, 16, 1, 1), wr=(16, 16, 1, 1), wu=(32, 16, 2, 2),
        bu=weights(16) / 8, wy=(16, 16, 1, 1),
    )  # fmt: skip


def attention():
    return build(
        "(float[N,12,32] x) => (float[N,12,32] y)",
        """
        q = MatMul(x, wq)
        biased = Add(q, bq)
        k = MatMul(x, wk)
        turned = Transpose <perm = [0, 2, 1]> (k)
        scores = MatMul(biased, turned)
        shares = Softmax(scores)
        mixed = MatMul(shares, x)
        y = MatMul(mixed, wy)
        """,
        wq=weights(32, 32) / 6, bq=weights(32) / 30, wk=(32, 32), wy=(32, 32),
    )  # fmt: skip


def saturating():
    """Neighbouring weights near 127 meet inputs near 255."""
    w = np.abs(weights(8, 32, 1, 1)) + 3
    return build("(float[N,32,4,4] x) => (float[N,8,4,4] y)", "y = Conv(x, w)", w=w)


def bright(random, shape):
    return 1 - random.uniform(0, 1, shape) ** 4


def integer_products(result):
    layers = result.report["layers"]
    return [row for row in layers if row["precision"] == INT8 and row["op_type"].startswith(("Conv", "Gemm", "MatMul"))]


@pytest.mark.parametrize(("target", "activations"), [("x86-vnni", np.uint8), ("arm64", np.int8)])
def test_targets_that_never_saturate_use_all_eight_bits(quantctl, target, activations):
    result = quantize(quantctl, small_resnet(), "--target", target, floor=None)
    assert sqnr_db(flat(result.expected["y"]), flat(result.literal["y"])) > 30
    assert np.abs(result.constants["w1_quantized"]).max() == 127
    assert result.constants["pool_zero_point"].dtype == activations
    assert all(result.layer(name)["runtime_fused"] for name in (*PRODUCTS, "sum"))
    assert all(result.layer(name)["kernel"].startswith("onednn:int8") for name in PRODUCTS)


@pytest.mark.parametrize(("target", "saturates"), [("x86", False), ("x86-vnni", True), ("arm64", True)])
def test_a_model_that_the_cpu_would_saturate_on_is_evaluated_exactly(quantctl, monkeypatch, target, saturates):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")  # The private server has no VNNI, whatever this CPU has.
    result = quantize(quantctl, saturating(), "--target", target, floor=None, x=bright)
    pairs = result.constants["w_quantized"].astype(int).reshape(-1, 2).sum(axis=1)
    assert (255 * pairs.max() > np.iinfo(np.int16).max) == saturates
    assert ("no VNNI" in result.report.get("exact_evaluation", "")) == saturates
    assert result.report["outputs"][0]["sqnr_db"] > 40
    assert result.layer("y")["sqnr_db"] > 40


@pytest.mark.parametrize("make", [small_resnet, decoder, attention])
def test_openvino_runs_every_product_with_weights_in_eight_bits(quantctl, openvino, make):
    model = make()
    result = quantize(quantctl, model, "--target", "openvino")
    assert "OpenVINO was not run" in result.report["exact_evaluation"]
    batch = draw(model, 1, 2)[0]
    compiled = openvino.compile_model("int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert sqnr_db(result.expected["y"][0], compiled(batch)[0]) > 25
    executed = [
        {key: value.astype(str) for key, value in node.get_rt_info().items()}
        for node in compiled.get_runtime_model().get_ordered_ops()
    ]
    # It may fuse the two products of activations in attention into a float kernel.
    kinds = ("Convolution", "Deconvolution", "FullyConnected")
    precisions = [node["runtimePrecision"] for node in executed if node["layerType"] in kinds]
    assert len(precisions) == len([row for row in integer_products(result) if row["weight_bits"]]) >= 3
    assert set(precisions) <= {"u8", "i8"}, precisions


@pytest.mark.parametrize("make", [small_resnet, decoder, attention])
def test_tensorrt_rounds_the_operands_of_products(quantctl, make):
    result = quantize(quantctl, make(), "--target", "tensorrt", floor=None)
    assert sqnr_db(flat(result.expected["y"]), flat(result.literal["y"])) > 25
    nodes = nodes_in(result.model)
    maker = {output: node for node in nodes for output in node.output}
    assert len(integer_products(result)) >= 4
    assert not result.ops.keys() & {"Cast", "Sum"}
    for row in integer_products(result):
        (node,) = [node for node in nodes if node.name == row["name"]]
        assert [maker[operand].op_type for operand in node.input[:2]] == ["DequantizeLinear"] * 2


@pytest.mark.parametrize(
    ("flags", "expected"), [([], ["Conv", "DequantizeLinear"]), (["--exclude", "block_b"], ["Conv", "MaxPool"])]
)
def test_tensorrt_rounds_only_the_skip_of_an_integer_convolutions_add(quantctl, flags, expected):
    nodes = nodes_in(quantize(quantctl, small_resnet(), "--target", "tensorrt", *flags, floor=None).model)
    maker = {node.output[0]: node for node in nodes}
    assert [maker[operand].op_type for operand in maker["sum"].input] == expected


def upscaler():
    body = """
        a = Conv(x, w) b = Conv(x, v) joined = Concat <axis = 1> (a, b)
        wide = DepthToSpace <blocksize = 2> (joined) y = Conv(wide, u)
    """
    return build("(float[N,8,4,4] x) => (float[N,8,8,8] y)", body, w=(8, 8, 1, 1), v=(8, 8, 1, 1), u=(8, 4, 1, 1))


def padded_average():
    body = """
        a = Conv(x, w) most = MaxPool <kernel_shape = [2, 2]> (a) b = Conv(most, w)
        mean = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (most)
        c = Conv(mean, w) y = Sub(b, c)
    """
    return build("(float[N,8,5,5] x) => (float[N,8,4,4] y)", body, w=(8, 8, 1, 1))


def recurrent():
    body = "h = LSTM <hidden_size = 16> (x, w, r) y = MatMul(h, v)"
    return build("(float[5,2,16] x) => (float[5,1,2,16] y)", body, w=(1, 64, 16), r=(1, 64, 16), v=(16, 16))


@pytest.mark.parametrize("make", [upscaler, padded_average, recurrent])
def test_openvino_is_kept_from_the_integer_forms_that_it_gets_wrong(quantctl, openvino, make):
    model = make()
    result = quantize(quantctl, model, "--target", "openvino")
    compiled = openvino.compile_model("int8.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert sqnr_db(result.expected["y"][0], compiled(draw(model, 1, 2)[0])[0]) > 25


@pytest.mark.parametrize(("target", "precision"), [("x86", INT8), ("arm64", None)])
def test_depth_to_space_moves_only_unsigned_integers(quantctl, target, precision):
    layers = quantize(quantctl, upscaler(), "--target", target, floor=None).report["layers"]
    assert {row["name"]: row["precision"] for row in layers}.get("wide") == precision
