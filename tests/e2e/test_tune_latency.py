"""Which layers move depends on timings, so these hold whichever do."""

from pathlib import Path

import pytest
from graphs import INT8, WEIGHTS, build, quantize, refusal

# Three channels leave an integer kernel nothing to gain.
NARROW = build(
    "(float[1,3,32,32] x) => (float[1,3,28,28] y)",
    "a = Conv <group = 3> (x, wa) r = Relu(a) y = Conv <group = 3> (r, wy)",
    wa=(3, 1, 3, 3),
    wy=(3, 1, 3, 3),
)


@pytest.mark.parametrize("preset", ["fast", "default"])
def test_a_moved_layer_stores_integers_and_runs_as_a_plain_float_one(quantctl, server, preset):
    result = quantize(quantctl, NARROW, "--tune-latency", "--preset", preset, "--save-plan", "plan.json")
    moved = [layer for layer in map(result.layer, "ay") if layer["precision"] != INT8]
    assert all(layer["precision"] == WEIGHTS and "tune_latency" in layer["reason"] for layer in moved)
    assert result.products == (2 - len(moved), len(moved))
    assert result.kernels["Cast"] == 0
    assert [value.dtype for value in result.constants.values() if value.shape == (3, 1, 3, 3)] == ["int8"] * 2

    quantctl.run("calibration", "--plan", "plan.json", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()
    quantctl.run("calibration", "--plan", "plan.json", "--format", "simulated", output="simulated.onnx")
    assert Path("simulated.onnx").exists()


def test_a_layer_on_that_rung_runs_in_float_whatever_the_timings(quantctl, server):
    """The race above may move none. The engine's own test scripts races that do."""
    result = quantize(quantctl, NARROW, "--tune-latency", "--override", "a", "precision=weights_only")
    assert result.precisions("a") == [WEIGHTS]
    assert result.products[1] >= 1
    assert result.kernels["Cast"] == 0
    assert [value.dtype for value in result.constants.values() if value.shape == (3, 1, 3, 3)] == ["int8"] * 2


def test_a_layer_without_fallback_never_moves(quantctl, server):
    result = quantize(quantctl, NARROW, "--tune-latency", "--no-fallback")
    assert result.products == (2, 0)
    assert "none has fallback" in str(result.report["warnings"])


@pytest.mark.parametrize("flags", [("--target", "arm64"), ("--target", "openvino"), ("--format", "integer")])
def test_it_is_refused_for_what_the_server_cannot_time(quantctl, server, flags):
    assert "tune_latency" in refusal(quantctl, NARROW, "--tune-latency", *flags)
