"""The package's calls on a real quantd, against quantctl and ONNX Runtime."""

import html
import json
import os
import pickle
import re
from pathlib import Path

import grpc
import numpy as np
import onnx
import pytest
import quantd
from harness import Quantctl, classifier, infer, make_model, normal, sqnr_db
from quantd import _model

X = normal(70, 3, 8, 8)
CLASSES = np.arange(70) % 10
FAST = {"preset": "fast", "repeat": 0}


@pytest.fixture
def client(server):
    onnx.save(classifier(), "model.onnx")
    np.savez("samples.npz", x=X)
    with quantd.Client(server) as client:
        yield client


@pytest.fixture
def cli(server, tmp_path):
    return Quantctl(tmp_path, tmp_path, server)


def loader():
    return ((X[start : start + 32], CLASSES[start : start + 32]) for start in range(0, len(X), 32))


def files():
    return sorted(str(path) for path in Path().rglob("*"))


@pytest.mark.parametrize("batch", ["N", 1, 6])
def test_a_loader_gives_the_bytes_that_quantctl_gives(client, cli, batch):
    onnx.save(classifier(batch), "model.onnx")
    np.save("labels.npy", CLASSES)
    cli.run("samples.npz", "--labels", "labels.npy", "--report", "report.json", "--repeat", "0")
    result = quantd.quantize("model.onnx", calib=loader(), server=client, repeat=0)
    result.save("ours.onnx")
    assert Path("ours.onnx").read_bytes() == Path("int8.onnx").read_bytes()
    theirs = json.loads(Path("report.json").read_text())
    timed = dict.fromkeys(["stages", "summary"])
    assert result.report.to_dict() | timed == theirs | timed
    assert theirs["accuracy"]["labelled_samples"] > 0
    unseen = normal(6 if batch == "N" else batch, 3, 8, 8, seed=1)
    assert sqnr_db(infer("model.onnx", x=unseen), infer("ours.onnx", x=unseen)) > 25


def test_every_form_of_a_model_gives_the_same_bytes(client, monkeypatch):
    expected = client.quantize("model.onnx", X, **FAST).model.to_bytes()
    Path("split").mkdir()
    onnx.save(classifier(), "split/model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    for model in Path("split/model.onnx"), classifier(), quantd.export("split/model.onnx"):
        assert client.quantize(model, X.astype(np.float64), **FAST).model.to_bytes() == expected

    monkeypatch.setattr(_model, "_MAX_ONNX_BYTES", 10_000)
    large = classifier()
    assert client.quantize(large, X, **FAST).model.to_bytes() == expected
    assert large == classifier()
    exported = quantd.export(large)
    with pytest.raises(quantd.InvalidInputError, match="side files"):
        exported.to_bytes()
    assert [each.raw_data for each in exported.to_onnx().graph.initializer] == [
        each.raw_data for each in large.graph.initializer
    ]


def test_the_outline_of_a_model_has_its_true_inputs_and_every_side_file():
    body = "y = If(c) <then_branch = a () => (float[] p) { p = Add(x, w) }, else_branch = b () => (float[] q) {}>"
    model = make_model("(float[N,2,3] x, bool c, float[] any, float[3] w) => (float[] y)", body, w=normal(3))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    model.graph.node[0].attribute[1].g.initializer.append(onnx.numpy_helper.from_array(normal(3), "q"))
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    outline = _model.model_outline(quantd.export("m.onnx"))
    assert {each.name: each.shape for each in outline.inputs} == {"x": (None, None, 3), "c": (), "any": None}
    assert outline.locations == ["q", "w"]


def test_bad_models_are_refused_with_their_cause(client):
    whole = Path("model.onnx").read_bytes()
    for data, message in [
        (whole[:500], "cut short"),
        (b"", "not an ONNX model"),
        (b"PK\3\4", "not a valid ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ]:
        Path("bad.onnx").write_bytes(data)
        with pytest.raises(quantd.InvalidInputError, match=f"bad.onnx: .*{message}"):
            client.quantize("bad.onnx", X)
    with pytest.raises(quantd.InvalidInputError, match="no such file"):
        client.quantize("absent.onnx", X)
    with pytest.raises(quantd.InvalidInputError, match="but got a dict"):
        client.quantize({}, X)


def test_side_files_come_only_from_the_models_folder():
    Path("folder").mkdir()
    Path("outside").write_text("not for upload")
    Path("folder/link").symlink_to("../outside")
    model = classifier()
    for location, message in [
        ("../outside", "not a path within"),
        (str(Path("outside").absolute()), "not a path within"),
        ("link", "a link that leaves"),
        ("absent", "no such file"),
    ]:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        Path("folder/model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(quantd.InvalidInputError, match=message):
            quantd.export("folder/model.onnx")
    with pytest.raises(quantd.InvalidInputError, match="were not loaded"):
        quantd.export(model)


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(os.path.relpath(target, Path(path).parent))


def cached(model, weights, blobs="hub/repo/blobs"):
    """A model in a snapshot of the Hugging Face cache, whose links end at these two files."""
    onnx.save(classifier(), "whole.onnx", save_as_external_data=True, location="weights")
    for name, blob, real in (("whole.onnx", f"{blobs}/1", model), ("weights", f"{blobs}/2", weights)):
        Path(real).parent.mkdir(parents=True, exist_ok=True)
        Path(name).rename(real)
        if blob != real:
            link(blob, real)
        link(f"hub/repo/snapshots/9f/onnx/{name}", blob)
    return "hub/repo/snapshots/9f/onnx/whole.onnx"


def mark_shared_blobs():
    Path("hub/blobs").mkdir(parents=True)
    Path("hub/blobs/.huggingface-shared-blobs").write_text("1\n")


@pytest.mark.parametrize("model", ["hub/repo/blobs/1", "hub/blobs/aa/aa1"])
@pytest.mark.parametrize("weights", ["hub/repo/blobs/2", "hub/blobs/bb/bb2"])
def test_side_files_come_from_the_hugging_face_cache(client, cli, model, weights):
    mark_shared_blobs()
    path = cached(model, weights)
    client.quantize(path, X, **FAST).save("ours.onnx")
    assert sqnr_db(infer("model.onnx", x=X), infer("ours.onnx", x=X)) > 25
    cli.run("samples.npz", "--preset", "fast", model=path)
    assert Path("int8.onnx").read_bytes() == Path("ours.onnx").read_bytes()


@pytest.mark.parametrize("weights", ["token", "hub/other/blobs/2", "hub/repo/refs/main", "hub/repo/blobs/below/2"])
def test_a_cached_model_reaches_no_other_file(weights):
    mark_shared_blobs()
    with pytest.raises(quantd.InvalidInputError, match="a link that leaves"):
        quantd.export(cached("hub/repo/blobs/1", weights))


@pytest.mark.parametrize(
    "layout", [("downloads/1", "downloads/2", "downloads"), ("hub/repo/blobs/1", "hub/blobs/bb/bb2")]
)
def test_other_folders_do_not_pass_for_the_caches(layout):
    with pytest.raises(quantd.InvalidInputError, match="a link that leaves"):
        quantd.export(cached(*layout))


def test_errors_carry_the_servers_message(client):
    with pytest.raises(quantd.InvalidInputError, match="nowhere") as caught:
        client.quantize("model.onnx", X, exclude=["nowhere"])
    assert pickle.loads(pickle.dumps(caught.value)).code == grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(quantd.InvalidInputError, match=r"calib\[1\].*NaN"):
        client.quantize("model.onnx", [X, X * np.nan])
    with pytest.raises(quantd.NotFoundError):
        client.job("0" * 32).result()


def test_the_error_of_a_generator_is_passed_on_and_no_job_is_made(client):
    def broken():
        yield X
        raise KeyError("the user's own")

    before = len(list(client.jobs()))
    with pytest.raises(KeyError, match="the user's own"):
        client.quantize("model.onnx", broken())
    job = client.submit("model.onnx", broken())
    with pytest.raises(KeyError, match="the user's own"):
        job.result()
    assert job.done()
    assert len(list(client.jobs())) == before


def test_a_missed_requirement_is_an_error_with_a_plan_to_mend(client):
    with pytest.raises(quantd.AccuracyError, match="required 90 dB") as caught:
        client.quantize("model.onnx", X, min_sqnr=90, fallback=False, **FAST)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.report.sqnr_db < 90
    assert str(error.report).startswith("FAILED")
    message = error.plan.to_message()
    for layer in message.layers:
        layer.precision = "PRECISION_FLOAT"
    mended = client.quantize("model.onnx", eval=X, plan=quantd.Plan.from_message(message), min_sqnr=90)
    assert mended.report.sqnr_db >= 90


def test_plans_pass_to_and_from_quantctl(client, cli):
    cli.run("samples.npz", "--save-plan", "theirs.json", "--repeat", "0")
    expected = Path("int8.onnx").read_bytes()
    assert client.quantize("model.onnx", plan="theirs.json", repeat=0).model.to_bytes() == expected

    plan = client.quantize("model.onnx", X, repeat=0).plan
    assert plan.weights
    assert plan == quantd.Plan.load("theirs.json")
    rewritten = quantd.Plan.from_message(plan.to_message(), plan.weights)
    rewritten.save("ours.json")
    cli.run(None, "--plan", "ours.json", "--repeat", "0", output="again.onnx")
    assert Path("again.onnx").read_bytes() == expected

    quantd.Plan(plan.json).save("ours.json")
    assert not Path("ours.json.weights").exists()
    Path("wide.json").write_text(plan.json, "utf-16")
    assert quantd.Plan.load("wide.json").json == plan.json


def as_flags(text):
    def flag(found):
        name = (found[1] or found[2]).replace("overrides", "override").replace("_", "-")
        return f"--{name} {found[3]}" if found[3] else f"--{name}"

    return re.sub(r'`(\w+)`|(\w+)=(?:True|"(\w+)")', flag, text)


@pytest.mark.parametrize(
    "options",
    [
        {"sensitivity": True, "exclude": ["Conv_c"], "overrides": {"Gemm_y": {"precision": "weights_only"}}},
        {"nbit_weight": 2, "min_sqnr": 50, "atol": 0.5},
        {"preset": "tvm", "dtype_input": "int16", "min_sqnr": 0},
    ],
)
def test_the_report_prints_as_quantctl_prints_it(client, cli, options):
    job = client.submit("model.onnx", loader(), **options)
    try:
        report = job.result().report
    except quantd.AccuracyError as error:
        report = error.report
    flags = ["-o", "int8.onnx", "--html", "theirs.html", "--report", "theirs.json"]
    theirs = cli.command("jobs", "fetch", job.id, *flags, expect=0 if report.verdict.passed else 3).stdout
    assert "--" not in repr(report)
    assert as_flags(f"{report}\n") == theirs
    report.save("ours.json")
    assert json.loads(Path("ours.json").read_text()) == json.loads(Path("theirs.json").read_text())
    report.save("ours.html")
    slots = re.compile(r'<noscript>.*?</noscript>|id="report">.*?</script>', re.DOTALL)
    assert slots.sub("", Path("ours.html").read_text()) == slots.sub("", Path("theirs.html").read_text())


def test_names_stay_text_in_a_notebook_and_on_a_terminal(client):
    model = classifier()
    model.graph.node[0].name = name = '"></script><b>{{report}}\x1b[2J'
    result = client.quantize(model, X, **FAST)
    cell = result._repr_html_()
    assert "<b>" not in cell
    (frame,) = re.findall(r'srcdoc="([^"]*)"', cell)
    assert "<b>" not in html.unescape(frame)
    (data,) = re.findall(r'id="report">(.*?)</script>', html.unescape(frame))
    assert name in [layer["name"] for layer in json.loads(data)["layers"]]
    assert "\\u001b[2J" in repr(result)


def test_parts_and_stages_are_saved_as_quantctl_saves_them(client, cli):
    flags = ["--partition-conversions", "enabled", "--preset", "fast", "--dump-stages", "stages"]
    cli.run("samples.npz", *flags)
    result = client.quantize("model.onnx", X, partition_conversions="enabled", dump_stages=True, **FAST)
    result.save("ours/int8.onnx")
    assert len(list(Path("ours").iterdir())) == 4
    for path in Path("ours").iterdir():
        assert path.read_bytes() == Path(path.name).read_bytes()
    stages = {name: stage.to_bytes() for name, stage in result.stages.items()}
    assert stages == {path.stem: path.read_bytes() for path in Path("stages").iterdir()}
    client.quantize("model.onnx", "random", **FAST).save("ours/int8.onnx")
    assert [path.name for path in Path("ours").iterdir()] == ["int8.onnx"]


def test_a_failed_save_leaves_nothing(client):
    result = client.quantize("model.onnx", X, partition_conversions="enabled", **FAST)
    Path("int8.onnx").mkdir()
    before = files()
    with pytest.raises(OSError, match="regular file"):
        result.save("int8.onnx")
    assert files() == before


def test_inspect_compare_and_split(client):
    described = client.inspect(classifier(), exclude=["Gemm_y"])
    assert [(port.name, list(port.shape.values)) for port in described.inputs] == [("x", ["N", "3", "8", "8"])]
    assert [layer.name for layer in described.layers if layer.reason] == ["Gemm_y"]

    once = loader()
    result = client.quantize("model.onnx", once, eval=once, max_samples=16, **FAST)
    assert result.report.samples.calibration == result.report.samples.evaluation == 16
    report = client.compare("model.onnx", result.model, loader(), max_samples=16)
    measured = sqnr_db(infer("model.onnx", x=X[:16]), infer(result.model.to_bytes(), x=X[:16]))
    assert report.sqnr_db == pytest.approx(measured, abs=0.1) == result.report.sqnr_db
    with pytest.raises(quantd.AccuracyError):
        client.compare("model.onnx", result.model, X, min_sqnr=90)

    first, second = client.split("model.onnx", "relu:0")
    middle = {second.to_onnx().graph.input[0].name: infer(first.to_bytes(), x=X)}
    np.testing.assert_allclose(infer(second.to_bytes(), **middle), infer("model.onnx", x=X), atol=1e-5)
    with pytest.raises(quantd.InvalidInputError, match="OPERATOR:INDEX"):
        client.split("model.onnx", "relu")
