"""Float8 and blocks of int4. `quantize` holds every result for this target to the rules of tensorrt_rules.py."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, WEIGHTS, build, quantize, read_plan, refusal, small_resnet, weights
from onnx import TensorProto, numpy_helper
from tensorrt_rules import broken_rules

FLOAT8 = ("--target", "tensorrt", "--dtype-weight", "float8e4m3fn", "--dtype-input", "float8e4m3fn")
INT4 = ("--target", "tensorrt", "--precision", "weights_only", "--nbit-weight", "4")


def two_matrices(inner=128):
    body = "a = Gemm <transB = 1> (x, w, b) r = Relu(a) y = MatMul(r, v)"
    return build("(float[N,128] x) => (float[N,64] y)", body, w=(inner, 128), b=(inner,), v=(inner, 64))


def correlated(random, shape):
    return random.standard_normal((shape[0], 8)) @ weights(8, shape[1])


def test_weights_round_bit_for_bit_as_in_ml_dtypes(quantctl):
    values = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    ties = (values[1:] + values[:-1]) / 2
    between = np.exp2(np.random.default_rng(0).uniform(-12, 8.8, 2000), dtype=np.float32)
    magnitudes = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, 500), between])
    matrix = np.stack([magnitudes, -magnitudes], 1)
    model = build(f"(float[N,{len(matrix)}] x) => (float[N,2] y)", "y = MatMul(x, w)", w=matrix)
    result = quantize(quantctl, model, *FLOAT8, "--preset", "fast", "--no-fallback", floor=20)
    assert result.constants["w_scale"].tolist() == [1, 1]
    assert result.constants["w_quantized"].tobytes() == matrix.astype(ml_dtypes.float8_e4m3fn).tobytes()


def test_float8_is_refined_reported_simulated_and_planned_as_int8_is(quantctl):
    plain = quantize(quantctl, two_matrices(), *FLOAT8, "--preset", "fast", floor=20, x=correlated)
    assert plain.size_ratio < 0.3
    result = quantize(quantctl, two_matrices(), *FLOAT8, "--save-plan", "plan.json", floor=20, x=correlated)
    assert result.sqnr() > plain.sqnr() + 0.5
    assert result.report["refinement"]["adaptively_rounded_layers"] == 2
    assert result.report["outputs"][0]["sqnr_db"] == pytest.approx(result.sqnr(), abs=2)
    assert result.layer("y")["float8"] and 25 < result.layer("y")["own_sqnr_db"] < 33
    assert "TensorRT was not run" in result.report["exact_evaluation"]
    assert read_plan()["format_version"] == 4
    quantctl.run(None, "--plan", "plan.json", "--repeat", "1", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


def test_a_requirement_moves_float8_layers_to_float(quantctl):
    body = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(6))
    model = build("(float[N,64] h0) => (float[N,64] h6)", body, **{f"w{i}": (64, 64) for i in range(6)})
    result = quantize(quantctl, model, *FLOAT8, "--min-sqnr", "24", floor=23.5)
    assert set(result.precisions(*(f"h{i + 1}" for i in range(6)))) == {INT8, FLOAT}


def test_convolutions_without_a_float8_kernel_stay_float(quantctl):
    model = build(
        "(float[N,3,8,8] x) => (float[N,32,2,2] y)",
        """stem = Conv(x, w) wide = Conv(stem, v) grouped = Conv <group = 32> (wide, d) again = Conv(grouped, v)
           sum = Add(again, wide) y = Conv(sum, large)""",
        w=(32, 3, 1, 1), v=(32, 32, 1, 1), d=(32, 1, 1, 1), large=(32, 32, 7, 7),
    )  # fmt: skip
    result = quantize(quantctl, model, *FLOAT8, floor=20)
    assert result.precisions("stem", "wide", "grouped", "again", "sum", "y") == [FLOAT, INT8, FLOAT, INT8, INT8, FLOAT]
    assert "multiples of 16" in result.layer("stem")["reason"]


@pytest.mark.parametrize(("inner", "block", "second"), [(128, 128, WEIGHTS), (192, 64, WEIGHTS), (192, 128, FLOAT)])
def test_matrices_of_whole_blocks_are_stored_as_int4(quantctl, inner, block, second):
    flags = ["--weight-block-size", str(block), "--save-plan", "plan.json"]
    result = quantize(quantctl, two_matrices(inner), *INT4, *flags, floor=18)
    assert result.precisions("a", "y") == [WEIGHTS, second]
    stored = [tensor for tensor in result.model.graph.initializer if tensor.data_type == TensorProto.INT4]
    assert len(stored) == result.ops["DequantizeLinear"] == (2 if second == WEIGHTS else 1)
    assert not result.layer("a").get("input_bits")
    quantctl.run(None, "--plan", "plan.json", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dtype-weight float8e4m3fn", "needs target tensorrt"),
        ("--target tensorrt --dtype-weight float8e4m3fn --dtype-input int8", "both be float8e4m3fn"),
        ("--target tensorrt --dtype-weight float8e4m3fn --nbit-weight 4", "8 bits"),
        ("--target tensorrt --override y dtype_input=float8e4m3fn", "both integers and float8"),
        (" ".join(INT4) + " --weight-block-size 32", "64 or 128"),
    ],
)
def test_what_tensorrt_lacks_is_refused(quantctl, flags, words):
    assert words in refusal(quantctl, two_matrices(), *flags.split())


def test_the_rules_catch_models_for_other_runtimes(quantctl):
    broken = "\n".join(broken_rules(quantize(quantctl, small_resnet()).model))
    assert all(words in broken for words in ("takes int8, float8 or int4", "no zero points", "only into a product"))
    model = quantize(quantctl, small_resnet(), "--target", "tensorrt").model
    (scale,) = [tensor for tensor in model.graph.initializer if tensor.name == "w1_scale"]
    scale.CopyFrom(numpy_helper.from_array(0 * numpy_helper.to_array(scale), scale.name))
    (node,) = [node for node in model.graph.node if node.input[0] == "w2_quantized"]
    node.attribute[0].CopyFrom(onnx.helper.make_attribute("axis", 1))
    assert [rule.partition("TensorRT ")[2] for rule in broken_rules(model)] == [
        "needs scales above 0",
        "has weights' scales along the output channels",
    ]
