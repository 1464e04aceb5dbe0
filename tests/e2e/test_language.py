"""Folders of models that generate tokens: each layout, the rungs, and what the report says."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import decoders
import numpy as np
import onnx
import pytest
from decoders import Config
from generation import (
    APART,
    Decoder,
    contents,
    divergence,
    encoder_inputs,
    model_bytes,
    nearest_four_bits,
    tokens,
)
from graphs import assert_same_interface, graphs_in, nodes_in, read_report, save_batches
from onnx import TensorProto

pytestmark = pytest.mark.usefixtures("server")

LAYOUTS = {
    "genai": decoders.genai,
    "optimum": decoders.optimum,
    "merged": lambda name, config: decoders.optimum(name, config, "merged", ("attention_mask",)),
    "cacheless": lambda name, config: decoders.optimum(name, config, "cacheless"),
    "text to text": decoders.encoder_decoder,
    "speech to text": lambda name, config: decoders.encoder_decoder(name, config, takes_tokens=False),
}


def samples_for(layout):
    if layout.endswith("to text"):
        return save_batches("calib", encoder_inputs(48, layout.startswith("text")))
    np.save("tokens.npy", tokens(64))
    return "tokens.npy"


def quantize(quantctl, calib, *flags, output="out", **keywords):
    quantctl.run(calib, "--report", "report.json", *flags, model="float", output=output, **keywords)
    return read_report()


def metric(report, name):
    return next(each["value"] for each in report["metrics"] if each["name"] == name)


def bits_of(report):
    return {layer["name"].split("/")[-1]: layer["weight_bits"] for layer in report["layers"]}


def operators(path):
    return Counter(node.op_type for node in nodes_in(decoders.load(path)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_result_drops_in_at_eight_bits(quantctl, layout):
    source = LAYOUTS[layout]("float", Config())
    (source / "notes").mkdir()
    (source / "notes" / "README.md").write_text("Kept.")
    report = quantize(quantctl, samples_for(layout))

    before, after = contents("float"), contents("out")
    assert before.keys() == after.keys()
    assert all(after[name] == data for name, data in before.items() if ".onnx" not in name)
    for file in source.glob("*.onnx"):
        result = decoders.load(f"out/{file.name}")
        assert_same_interface(decoders.load(file), result)
        products = [node for node in nodes_in(result) if node.op_type == "MatMulNBits"]
        assert {onnx.helper.get_node_attr_value(node, "accuracy_level") for node in products} == {4}
    assert (report["task"], set(bits_of(report).values())) == ("language", {8})
    assert [int(report["sizes"][f"{kind}_bytes"]) for kind in ("float", "quantized")] == [
        model_bytes("float"),
        model_bytes("out"),
    ]
    assert model_bytes("out") < 0.36 * model_bytes("float")
    measured = divergence("float", "out")
    assert measured < 1e-3
    assert 1 / 3 < metric(report, "kl") / measured < 3  # Both rest on a few windows.


@pytest.mark.parametrize("layout", LAYOUTS)
def test_four_bits_are_far_better_than_rounding_to_the_nearest(quantctl, layout):
    LAYOUTS[layout]("float", Config())
    LAYOUTS[layout]("nearest", Config(change=nearest_four_bits))
    report = quantize(quantctl, samples_for(layout), "--nbit-weight", "4")
    assert set(bits_of(report).values()) == {4}
    assert divergence("float", "out") < 0.5 * divergence("float", "nearest")


def test_each_method_earns_its_place(quantctl):
    decoders.genai("float", Config())
    calib, errors = samples_for("genai"), []
    for flags in (["--preset", "fast"], ["--no-adaptive-rounding"], []):
        quantize(quantctl, calib, "--nbit-weight", "4", *flags)
        errors.append(divergence("float", "out"))
    assert errors[1] < 0.9 * errors[0]
    assert errors[2] < 0.9 * errors[1]


def packed_weights(path):
    model = onnx.load(path)
    tensors = [tensor for graph in graphs_in(model.graph) for tensor in graph.initializer]
    return [tensor.raw_data for tensor in tensors if tensor.data_type == TensorProto.UINT8 and len(tensor.dims) == 3]


def test_files_and_branches_share_their_integers(quantctl):
    decoders.encoder_decoder("float", Config())
    report = quantize(quantctl, samples_for("text to text"), "--nbit-weight", "4")
    encoder, merged, first, later = (
        packed_weights(f"out/{stem}.onnx")
        for stem in ("encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model")
    )
    assert len(set(merged)) == len(merged)
    assert set(later) < set(first) == set(merged)
    assert len(set(encoder) & set(merged)) == 1
    assert len(report["layers"]) == len({*encoder, *merged})
    assert divergence("float", "out", files=APART) == pytest.approx(divergence("float", "out"), rel=0.1)


def test_models_that_shared_a_side_file_get_one_each(quantctl):
    folder = decoders.encoder_decoder("float", Config())
    for file in APART:  # Each is appended to the side file.
        onnx.save(onnx.load(folder / file), folder / file, save_as_external_data=True, location=f"{APART[1]}_data")
    quantize(quantctl, samples_for("text to text"))
    assert divergence("float", "out", files=APART) < 2e-3


def test_a_later_runtime_keeps_its_hints_for_the_cache(quantctl):
    decoders.genai("float", Config())
    model = decoders.load("float/model.onnx")
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    attention.attribute.append(onnx.helper.make_attribute("sliding_window_cache", 0))
    onnx.save(model, "float/model.onnx")
    assert "settings for its caches" in quantize(quantctl, samples_for("genai"))["warnings"][0]
    assert b"sliding_window_cache" in Path("out/model.onnx").read_bytes()
    assert divergence("float", "out") < 1e-3


@pytest.mark.parametrize(("is_tied", "tables"), [(True, 1), (False, 2)])
def test_only_a_tied_head_shares_the_table(quantctl, is_tied, tables):
    decoders.optimum("float", Config(is_tied=is_tied))
    quantize(quantctl, samples_for("optimum"))
    sizes = [len(data) for data in packed_weights("out/model.onnx")]
    assert sizes.count(Config.vocabulary * Config.hidden) == tables
    assert divergence("float", "out") < 1e-3


def test_a_norm_takes_the_factors_unless_something_else_reads_it(quantctl):
    decoders.genai("float", Config())
    calib = samples_for("genai")
    quantize(quantctl, calib)
    folded = operators("out/model.onnx")["Mul"]
    # Only the products after attention and after the activation have no norm before them. The lookup has two.
    assert folded == operators("float/model.onnx")["Mul"] + 2 * Config.layers + 2
    quantize(quantctl, calib, "--exclude", "/0.gate")
    assert operators("out/model.onnx")["Mul"] == folded + 1
    assert divergence("float", "out") < 1e-3


def test_max_size_is_met_and_spent_where_it_matters(quantctl):
    def faint_last_layer(name, matrix):
        return matrix / 100 if name == "1.down" else matrix

    decoders.genai("float", Config(change=faint_last_layer))
    calib, errors = samples_for("genai"), []
    for percent in (19, 22, 25):
        bits = bits_of(quantize(quantctl, calib, "--max-size", f"{percent}%"))
        assert percent - 1 < 100 * model_bytes("out") / model_bytes("float") <= percent
        assert bits["1.gate"] == bits["1.up"] == bits["1.down"] == 4
        errors.append(divergence("float", "out"))
    assert (bits["embed"], bits["0.qkv"]) == (8, 8)
    assert errors == sorted(errors, reverse=True)
    assert "at their smallest the models take" in quantctl.error(calib, "--max-size", "10%", model="float", output="x")


def test_a_requirement_gives_a_small_model_that_meets_it(quantctl):
    decoders.genai("float", Config())
    calib, sizes = samples_for("genai"), []
    for bound in (0.2, 0.01, 0.001):
        report = quantize(quantctl, calib, "--require", f"kl<={bound}")
        assert report["refinement"]["search_samples"] > 0
        assert divergence("float", "out") < 1.2 * bound
        sizes.append(model_bytes("out"))
    assert sizes[0] < sizes[1] < sizes[2]
    report = quantize(quantctl, calib, "--require", "kl<=1e-9", output="none", expect=3)
    assert not report["verdict"]["passed"]
    assert not Path("none").exists()


def test_options_pick_out_layers(quantctl):
    decoders.genai("float", Config())
    flags = ["--nbit-weight", "4", "--weight-block-size", "16", "--exclude", "/0.out"]
    report = quantize(quantctl, samples_for("genai"), *flags, "--override", "/1.*", "nbit_weight=8")
    bits = bits_of(report)
    assert (bits["0.out"], bits["0.up"], bits["1.up"]) == (0, 4, 8)
    assert {layer["weight_block_size"] for layer in report["layers"]} == {0, 16}
    assert operators("out/model.onnx")["MatMul"] == 1
    assert divergence("float", "out") < 0.1


def test_a_matrix_that_no_scale_can_span_stays_float(quantctl):
    def huge_but_unused(name, matrix):
        return np.where(np.arange(len(matrix))[:, None] == 100, 1e30, matrix) if name == "positions" else matrix

    decoders.optimum("float", Config(change=huge_but_unused))
    (left,) = [layer for layer in quantize(quantctl, samples_for("optimum"))["layers"] if not layer["weight_bits"]]
    assert (left["op_type"], left["reason"]) == ("Gather", "some of its weights are huge or not numbers")


@pytest.mark.parametrize("layout", ["genai", "merged"])
def test_a_float16_model_keeps_its_interface(quantctl, layout):
    LAYOUTS[layout]("float", Config(element=TensorProto.FLOAT16))
    report = quantize(quantctl, samples_for(layout))
    result = decoders.load("out/model.onnx")
    assert_same_interface(decoders.load("float/model.onnx"), result)
    assert model_bytes("out") < 0.7 * model_bytes("float")
    assert max(metric(report, "kl"), divergence("float", "out")) < 1e-3


def test_a_bfloat16_model_computes_in_float32(quantctl):
    decoders.genai("float", Config(element=TensorProto.BFLOAT16))
    report = quantize(quantctl, samples_for("genai"))
    assert_same_interface(decoders.load("float/model.onnx"), decoders.load("out/model.onnx"))
    assert metric(report, "kl") < 2e-3
    assert any("bfloat16" in warning for warning in report["warnings"])


@pytest.mark.parametrize(("bits", "element"), [("4", "FLOAT"), ("8", "FLOAT"), ("4", "FLOAT16")])
@pytest.mark.parametrize("layout", ["genai", "optimum", "merged"])
def test_the_result_means_the_same_at_each_optimizer_level_and_in_the_oldest_runtime(quantctl, layout, bits, element):
    LAYOUTS[layout]("float", Config(element=getattr(TensorProto, element)))
    quantize(quantctl, samples_for(layout), "--nbit-weight", bits)
    usual = divergence("float", "out", 2)
    for level in ("DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED"):
        assert divergence("float", "out", 2, level=level) < 1.2 * usual
    script = "from generation import *; assert onnxruntime.__version__ < '1.25'; print(divergence('float', 'out', 2))"
    paths = os.pathsep.join([f"{sys.prefix}/oldest-onnxruntime", str(Path(__file__).parent)])
    oldest = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": paths})
    assert float(oldest) < 1.2 * usual


@pytest.mark.parametrize("file", ["decoder_model_merged.onnx", "decoder_with_past_model.onnx"])
def test_a_fault_that_only_the_cache_shows_fails_the_job(quantctl, file):
    decoders.encoder_decoder("float", Config())
    model = onnx.load(f"float/{file}")
    for node in nodes_in(model):
        if node.op_type == "Concat" and node.input[0].endswith(".value"):
            node.input[0] = node.input[0].replace(".value", ".key")
    onnx.save(model, f"float/{file}")
    verdict = quantize(quantctl, samples_for("text to text"), "--require", "kl<=0.01", expect=3)["verdict"]
    assert verdict["summary"].startswith(f"With {file}: ") == ("with_past" in file)
    assert not Path("out").exists()


def test_continuations_are_what_each_model_writes(quantctl):
    decoders.add_tokenizer(decoders.genai("float", Config()))
    text = ("Café — the quick brown fox jumps over the lazy dog, again and again.\n" * 40).encode()
    np.save("tokens.npy", [list(text[start:][:64]) for start in range(32)])
    report = quantize(quantctl, "tokens.npy", "--html", "report.html")
    assert len(report["continuations"]) == 3
    for each in report["continuations"]:
        prompt = list(map(int, each["prompt"]["tokens"]))
        assert each["prompt"]["text"].replace("\ufffd", "") == bytes(prompt).decode(errors="ignore")
        for folder, side in ("float", "original"), ("out", "quantized"):
            written = list(map(int, each[side]["tokens"]))
            scores = Decoder(folder).log_probabilities(np.array(prompt + written))[len(prompt) - 1 : -1]
            assert np.all(scores[np.arange(len(written)), written] > scores.max(axis=1) - 0.1)


def test_a_plan_replays_without_data_and_can_be_edited(quantctl):
    decoders.genai("float", Config())
    calib = samples_for("genai")
    quantize(quantctl, calib, "--max-size", "22%", "--save-plan", "plan.json")
    report = quantize(quantctl, None, "--plan", "plan.json", output="again")
    assert contents("again") == contents("out")
    assert report["samples"]["evaluation_source"] == "EVALUATION_SOURCE_GENERATED"

    plan = json.loads(Path("plan.json").read_text())
    assert (plan["format_version"], plan["files"]) == (3, ["model.onnx"])
    del plan["options"]["max_size"]
    for layer in plan["layers"]:
        layer["weights"][0] |= {"max": 255, "block_size": 32}
    Path("plan.json").write_text(json.dumps(plan))
    report = quantize(quantctl, calib, "--plan", "plan.json", output="edited")
    assert any("fitted again" in warning for warning in report["warnings"])
    assert divergence("float", "edited") < 1e-3


def test_a_plan_does_not_put_old_weights_into_another_model(quantctl):
    decoders.genai("first", Config())
    calib = samples_for("genai")
    quantctl.run(calib, "--save-plan", "plan.json", model="first", output="out")
    decoders.genai("float", Config(seed=1))
    quantize(quantctl, calib, "--plan", "plan.json")
    assert divergence("float", "out") < 1e-3

    def refusal(model, output="x"):
        return quantctl.error(calib, "--plan", "plan.json", model=model, output=output)

    assert "it is for another model" in refusal(decoders.genai("deeper", Config(layers=3)))
    assert "it is for another model" in refusal(decoders.genai("wider", Config(inner=256)))
    Path("plan.json.weights").unlink()
    assert "its weights file is missing" in refusal("float")


def test_an_encoder_decoder_plan_replays_as_unverified(quantctl):
    decoders.encoder_decoder("float", Config(), takes_tokens=False)
    quantize(quantctl, samples_for("speech to text"), "--save-plan", "plan.json")
    assert quantize(quantctl, None, "--plan", "plan.json", output="again")["verdict"]["heading"] == "Unverified"
    assert contents("again") == contents("out")
