"""Saving, editing and applying plans."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import (
    FLOAT,
    INT8,
    WEIGHTS,
    build,
    draw,
    named,
    quantize,
    read_plan,
    read_report,
    refusal,
    save_batches,
    small_resnet,
    weights,
)
from graphs import PRODUCTS_OF_SMALL_RESNET as PRODUCTS

PLAN = ("--plan", "plan.json")


def saved_plan(quantctl, model, *flags):
    onnx.save(model, "model.onnx")
    data = save_batches("data", draw(model, 24, 1))
    quantctl.run(data, "--save-plan", "plan.json", "--min-sqnr", "off", *flags, output="first.onnx")
    return read_plan()


def store(plan):
    Path("plan.json").write_text(json.dumps(plan))


def uneven_head():
    """Its channels differ so much that they are levelled."""
    w = weights(4, 4, 3, 3) * np.float32([100, 1, 1, 0.01]).reshape(4, 1, 1, 1)
    return build("(float[N,4,6,6] x) => (float[N,4,4,4] y)", "y = Conv(x, w)", w=w)


def lookup_and_loop():
    return build(
        "(int64[N,5] i, bool go) => (float[N,5,64] y)",
        """
        e = Gather(table, i)
        y = If(go) <
          then_branch = a () => (float[N,5,64] p) { p = MatMul(e, w) },
          else_branch = b () => (float[N,5,64] q) { q = Neg(e) }>
        """,
        table=(64, 64),
        w=(64, 64),
    )


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (small_resnet, ""),
        (small_resnet, "--target tensorrt --calibrate-mode kl_divergence"),
        (small_resnet, "--target openvino --exclude stem"),
        (small_resnet, "--preset tvm --format simulated --nbit-input 5"),
        (small_resnet, "--format integer --rounding tonearest"),
        (small_resnet, "--override block_b nbit_input=16"),
        (uneven_head, ""),
        (lookup_and_loop, ""),
    ],
)
def test_a_plan_gives_the_same_bytes_without_data(quantctl, server, model, flags):
    saved_plan(quantctl, model(), *flags.split())
    for again in ([], flags.split()):
        quantctl.run(None, *PLAN, *again, "--min-sqnr", "off", "--report", "report.json", "--save-plan", "next.json")
        assert Path("int8.onnx").read_bytes() == Path("first.onnx").read_bytes()
        assert Path("next.json").read_text() == Path("plan.json").read_text()
        assert "STAGE_CALIBRATE" not in [time["stage"] for time in read_report()["stages"]]


def test_a_plan_is_versioned_and_readable(quantctl):
    plan = saved_plan(quantctl, small_resnet())
    assert plan["format_version"] == 1
    layer = named(plan["layers"], "block_a")
    assert layer["signature"] == "Conv(pool, [16, 16, 3, 3], [16]; pads=[1, 1, 1, 1]) Relu(block_a) -> block_relu"
    assert (layer["inputs"], layer["outputs"]) == (["pool"], ["block_relu"])
    assert len(Path("plan.json").read_text().splitlines()) < 250


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_that_windows_saved_is_the_same_plan(quantctl, encoding):
    saved_plan(quantctl, small_resnet())
    Path("plan.json").write_text(Path("plan.json").read_text() + "\n\n", encoding=encoding, newline="\r\n")
    quantctl.run("data", *PLAN)
    assert Path("int8.onnx").read_bytes() == Path("first.onnx").read_bytes()


def test_edits_take_effect(quantctl):
    plan = saved_plan(quantctl, small_resnet(), "--nbit-weight", "8")
    named(plan["layers"], "stem")["precision"] = FLOAT
    named(plan["layers"], "y")["precision"] = WEIGHTS
    named(plan["activations"], "block_relu")["scales"] = [0.03125]
    named(plan["layers"], "block_b")["weights"][0].update(
        type="DATA_TYPE_INT8", zero_point=0, min=-15, max=15, scales=[]
    )
    store(plan)
    result = quantize(quantctl, small_resnet(), *PLAN, floor=20)
    assert result.precisions(*PRODUCTS) == [FLOAT, INT8, INT8, WEIGHTS]
    assert result.products == (2, 2)
    assert result.constants["block_relu_scale"] == 0.03125
    assert np.abs(result.constants["w2_quantized"]).max(axis=(1, 2, 3)).tolist() == [15] * 16


def test_a_levelled_layer_can_be_edited_to_weights_only(quantctl):
    plan = saved_plan(quantctl, uneven_head())
    assert plan["layers"][0]["output_channel_factors"]
    plan["layers"][0]["precision"] = WEIGHTS
    store(plan)
    assert quantize(quantctl, uneven_head(), *PLAN).sqnr(part=np.s_[:, 3]) > 35


def test_a_ruinous_edit_returns_no_model(quantctl):
    plan = saved_plan(quantctl, small_resnet())
    named(plan["activations"], "flat")["scales"] = [1e-5]
    store(plan)
    for data in ("data", None):
        quantctl.run(data, *PLAN, expect=3)
        assert not Path("int8.onnx").exists()


def test_new_weights_get_new_scales_unless_the_plan_fixes_them(quantctl):
    plan = saved_plan(quantctl, small_resnet())
    retrained = small_resnet(wf=weights(10, 16, seed=5) * 3)
    result = quantize(quantctl, retrained, *PLAN, "--save-plan", "next.json")
    assert any(warning.startswith("1 weight tensor") for warning in result.report["warnings"])
    assert read_plan("next.json")["activations"] == plan["activations"]

    grid = named(plan["layers"], "y")["weights"][0]
    del grid["source_sha256"]
    store(plan)
    fixed = quantize(quantctl, retrained, *PLAN, "--min-sqnr", "off", floor=None)
    assert grid["scales"] == pytest.approx(fixed.constants[grid["name"] + "_scale"])
    assert fixed.sqnr() < 15


def test_a_plan_can_be_simulated_but_not_change_its_rules(quantctl):
    saved_plan(quantctl, small_resnet())
    assert "Round" in quantize(quantctl, small_resnet(), *PLAN, "--format", "simulated").ops
    assert "calibrate again" in refusal(quantctl, small_resnet(), *PLAN, "--format", "integer")
    assert "option nbit_weight is not what the plan" in refusal(quantctl, small_resnet(), *PLAN, "--nbit-weight", "4")


def test_a_plan_for_another_graph_is_refused_with_the_first_mismatch(quantctl, server):
    saved_plan(quantctl, small_resnet())
    wider = small_resnet(w1=(24, 16, 3, 3), b1=(24,), w2=(16, 24, 3, 3))
    message = refusal(quantctl, wider, *PLAN)
    assert "plan.json: it is for another graph" in message
    assert "'block_a', Conv(pool, [16, 16, 3, 3]" in message and "'block_a', Conv(pool, [24, 16, 3, 3]" in message

    dilated = small_resnet()
    dilated.graph.node[5].attribute[0].ints[:] = [2] * 4
    dilated.graph.node[5].attribute.append(onnx.helper.make_attribute("dilations", [2, 2]))
    assert "'block_b'" in refusal(quantctl, dilated, *PLAN)


def weights_of(plan):
    return named(plan["layers"], "block_a")["weights"][0]


MISTAKES = {
    "reads up to 4": lambda plan: plan.update(format_version=5, novelty=True),
    "no format_version": lambda plan: plan.pop("format_version"),
    "scael": lambda plan: plan["activations"][0].update(scael=1),
    "activation 'x': its scales should be finite and above 0": lambda plan: plan["activations"][0].update(scales=[0]),
    "finite": lambda plan: plan["activations"][0].update(scales=["NaN"]),
    "one scale": lambda plan: plan["activations"][0].update(scales=[]),
    "should rise": lambda plan: plan["activations"][0].update(zero_point=300),
    "its type": lambda plan: plan["activations"][0].update(type="DATA_TYPE_FLOAT32"),
    "newer opset": lambda plan: plan["activations"][0].update(type="DATA_TYPE_UINT16"),
    "listed twice": lambda plan: plan["activations"].append(plan["activations"][0]),
    "no grid for 'x'": lambda plan: plan["activations"].pop(0),
    "of the plan is absent": lambda plan: plan["layers"].pop(),
    "its precision": lambda plan: plan["layers"][0].pop("precision"),
    "its outputs [stem_relu]": lambda plan: plan["layers"][0].pop("outputs"),
    "1 entries in weights": lambda plan: plan["layers"][0].pop("weights"),
    "no weights": lambda plan: plan["layers"][1].update(precision=WEIGHTS),
    "layer 'block_a': the grid of its weights: it should have 16 scales": lambda plan: weights_of(plan)["scales"].pop(),
    "its axis": lambda plan: weights_of(plan).update(axis=7),
    "midway": lambda plan: weights_of(plan).update(zero_point=3),
    "output_channel_factors": lambda plan: plan["layers"][0].update(output_channel_factors=[1, 2]),
    "in the plan, option nbit_input": lambda plan: plan["options"].update(nbit_input=99),
}


def test_each_mistake_in_a_plan_is_named(quantctl, server):
    saved_plan(quantctl, small_resnet())
    good = Path("plan.json").read_text()
    for cause, edit in MISTAKES.items():
        plan = json.loads(good)
        edit(plan)
        store(plan)
        assert cause in quantctl.error("data", *PLAN)
    Path("plan.json").write_text(good[:500])
    assert "plan.json: it is not a plan" in quantctl.error("data", *PLAN)


def test_a_bias_that_outgrows_its_step_gets_new_scales(quantctl):
    def faint(bias):
        w, b = weights(8, 16) * 1e-5, np.full(8, bias, np.float32)
        return build("(float[N,16] x) => (float[N,8] y)", "y = Gemm <transB = 1> (x, w, b)", w=w, b=b)

    saved_plan(quantctl, faint(0))
    assert "biases no longer fit" in quantize(quantctl, faint(300), *PLAN, floor=60).report["warnings"][0]


def test_random_inputs_do_not_fail_bytes_that_passed_on_real_ones(quantctl):
    """Real inputs cancel in the first layer, and random ones overflow its range."""
    w = np.float32([[1, -1], [-1, 1.02]]).reshape(2, 2, 1, 1)
    model = build("(float[N,2,8,8] x) => (float[N,2,8,8] y)", "y = Conv(x, w)", w=w)
    onnx.save(model, "model.onnx")
    data = save_batches("data", [{"x": np.repeat(batch["x"][:, :1], 2, 1)} for batch in draw(model, 16, 1)])
    quantctl.run(data, "--save-plan", "plan.json", "--no-fallback", "--nbit-weight", "8")
    quantctl.run(None, *PLAN, "--nbit-input", "8", "--report", "report.json")
    assert read_report()["outputs"][0]["sqnr_db"] < 10
    plan = read_plan()
    plan["activations"][0]["scales"][0] *= 1.01
    store(plan)
    quantctl.run(None, *PLAN, expect=3)
