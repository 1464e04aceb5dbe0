"""The files that quantctl's commands read and write, against a server that answers as it is told."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import classifier, make_model, normal


@pytest.fixture(autouse=True)
def files(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(4, 3, 8, 8))
    recorder.result.plan.json.CopyFrom(recorder.store(b"new plan"))


def names(folder="."):
    return {path.name for path in Path(folder).iterdir()} - {"model.onnx", "x.npy"}


def test_a_plan_is_sent_as_utf8_and_replaced_with_its_weights(quantctl, recorder):
    Path("plan.json").write_text('{"é": 1}', "utf-16")
    Path("plan.json.weights").write_text("old weights")
    quantctl.command("quantize", "model.onnx", "-o", "int8.onnx", "--plan", "plan.json", "--save-plan", "./plan.json")
    plan = recorder.request.plan
    assert (plan.name, recorder.content(plan.json).decode()) == ("plan.json", '{"é": 1}')
    assert recorder.content(plan.weights) == b"old weights"
    assert Path("plan.json").read_text() == "new plan"
    assert names() == {"int8.onnx", "plan.json"}

    recorder.result.plan.weights.CopyFrom(recorder.store(b"new weights"))
    quantctl.run("x.npy", "--plan", "plan.json", "--save-plan", "plan.json")
    assert not recorder.request.plan.HasField("weights")
    assert Path("plan.json.weights").read_text() == "new weights"


def test_a_missed_requirement_still_gives_the_plan_and_the_stages(quantctl, recorder):
    recorder.result.report.verdict.passed = False
    recorder.result.stages.add(name="1-import", onnx=recorder.store(b"first"))
    quantctl.run("x.npy", "--save-plan", "plan.json", "--dump-stages", "a/b/", expect=3)
    assert recorder.request.dump_stages
    assert names() == {"plan.json", "a"}
    assert Path("a/b/1-import.onnx").read_text() == "first"


def test_stages_and_parts_replace_those_of_an_earlier_run(quantctl, recorder):
    for name in ("2-prepare.onnx", "2-mine.onnx", "int8.quantize_inputs.onnx"):
        Path(name).write_text("old")
    recorder.result.stages.add(name="1-import", onnx=recorder.store(b"first"))
    recorder.result.parts.add(name="quantized_main", onnx=recorder.store(b"core"))
    quantctl.run("x.npy", "--dump-stages", ".")
    assert names() == {"1-import.onnx", "2-mine.onnx", "int8.onnx", "int8.quantized_main.onnx"}
    assert Path("int8.quantized_main.onnx").read_text() == "core"


def test_one_damaged_download_leaves_no_file_or_folder(quantctl, recorder):
    recorder.result.stages.add(name="1-import", onnx=recorder.store(b"first"))
    recorder.blobs[recorder.result.model.onnx.digest.sha256] = b"the resulT"
    assert "digest" in quantctl.error("x.npy", "--save-plan", "plan.json", "--dump-stages", "a/b", expect=1)


def test_a_stage_must_have_a_plain_name(quantctl, recorder):
    recorder.result.stages.add(name="../model", onnx=recorder.store(b"first"))
    assert "no plain name" in quantctl.error("x.npy", "--dump-stages", "stages", expect=1)


@pytest.mark.parametrize(
    "flags",
    [
        ["--save-plan", "model.onnx"],
        ["--save-plan", "p", "--report", "p.weights"],
        ["--plan", "int8.onnx"],
        ["--dump-stages", "x.npy"],
        ["--dump-stages", "x.npy/below"],
        ["--dump-stages", "int8.onnx"],
        ["--dump-stages", ".", "--report", "1-import.onnx"],
        ["--partition-conversions", "enabled", "--report", "int8.quantized_main.onnx"],
    ],
    ids=" ".join,
)
def test_clashing_paths_are_refused_before_any_work(quantctl, recorder, flags):
    assert "cannot write" in quantctl.error("x.npy", *flags)
    assert recorder.uploaded_bytes == 0


def test_inspect_prints_a_summary_and_writes_json(quantctl, recorder):
    answer = recorder.inspection
    answer.inputs.add(name="x", dtype="float32", shape={"values": ["N", "3"]}, layout="NC")
    answer.outputs.add(name="y\n", dtype="sequence")
    answer.total_nodes, answer.parameters = 3, 12
    answer.operators.add(op_type="Gemm", count=2)
    answer.composites.add(kind="dense_add")
    answer.summary.add(heading="Layers", lines=["1 float"])
    answer.summary.add(heading="Float", lines=["g (Gemm): skipped"])
    result = quantctl.command("inspect", "--skip-dense-layer", "model.onnx", "--json", "model.json")
    assert recorder.request.options.skip_dense_layer
    assert result.stdout.splitlines() == [
        "Inputs        x: float32 [N, 3] NC",
        "Outputs       y\\u000a: sequence",
        "Nodes         3, counting the inputs",
        "Operators     2 Gemm",
        "Parameters    12",
        "Fused groups  1 dense_add",
        "Layers        1 float",
        "Float         g (Gemm): skipped",
    ]
    assert json.loads(Path("model.json").read_text())["total_nodes"] == 3


def test_compare_sends_both_models_and_exits_by_the_verdict(quantctl, recorder):
    onnx.save(classifier(4), "other.onnx")
    Path("labels.txt").write_text("1\n2\n3\n4\n")
    compare = ["compare", "model.onnx", "other.onnx", "--eval"]
    quantctl.command(*compare, "x.npy", "--labels", "labels.txt", "--atol", "0.5")
    assert recorder.content(recorder.request.candidate.onnx) == Path("other.onnx").read_bytes()
    assert np.concatenate(recorder.labels("evaluation")).tolist() == [1, 2, 3, 4]
    assert recorder.request.options.atol == 0.5

    recorder.result.report.verdict.passed = False
    quantctl.command(*compare, "random", "--report", "report.json", expect=3)
    assert recorder.request.options.random_batches == 5
    assert not json.loads(Path("report.json").read_text())["verdict"]["passed"]
    assert "--nbit-input" in quantctl.command(*compare, "random", "--nbit-input", "4", expect=2).stderr
    assert "cannot write" in quantctl.command(*compare, "random", "--report", "other.onnx", expect=2).stderr


def test_split_replaces_earlier_pieces_and_nothing_else(quantctl, recorder):
    piece = make_model("(float[N,3] x) => (int8[1,2] y)", "y = Identity(x)").SerializeToString()
    recorder.pieces = [piece] * 3
    quantctl.command("split", "--after", "clip:1", "--after", "nn.conv2d:0", "model.onnx", "-o", "out")
    assert [(cut.op_name, cut.op_index) for cut in recorder.request.after] == [("clip", 1), ("nn.conv2d", 0)]

    Path("out/piece-0.int8.onnx").write_text("mine")
    recorder.pieces = [piece]
    result = quantctl.command("split", "model.onnx", "--after", "clip:1", "-o", "out")
    assert names("out") == {"piece-0.onnx", "piece-0.int8.onnx"}
    assert result.stdout == "out/piece-0.onnx\n  Inputs      x: float32 [?, 3]\n  Outputs     y: int8 [1, 2]\n"

    refused = quantctl.command("split", "out/piece-0.onnx", "--after", "clip:1", "-o", "out", expect=2)
    assert "would overwrite" in refused.stderr
    assert "OPERATOR:INDEX" in quantctl.command("split", "model.onnx", "--after", "clip", "-o", "out", expect=2).stderr
