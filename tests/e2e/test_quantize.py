"""quantctl and a real quantd together, judged in stock ONNX Runtime."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import PATIENCE, REPOSITORY, classifier, infer, normal, sqnr_db
from PIL import Image

PIXELS = np.random.default_rng(1).integers(0, 256, (24, 8, 8, 3), np.uint8)
SAMPLES = np.ascontiguousarray(PIXELS.transpose(0, 3, 1, 2), np.float32)
UNSEEN = np.random.default_rng(2).integers(0, 256, (16, 3, 8, 8)).astype(np.float32)


@pytest.fixture(autouse=True)
def files(quantctl):
    onnx.save(classifier(), "model.onnx")
    np.savez("clean.npz", x=SAMPLES)


def assert_result_is_good():
    onnx.checker.check_model("int8.onnx", full_check=True)
    assert sqnr_db(infer("model.onnx", x=UNSEEN), infer("int8.onnx", x=UNSEEN)) > 20
    assert Path("int8.onnx").stat().st_size < classifier().ByteSize() / 2


def test_with_a_private_server(quantctl):
    result = quantctl.run("clean.npz", "--report", "report.json")
    assert_result_is_good()
    report = json.loads(Path("report.json").read_text())
    assert report["verdict"]["passed"]
    assert report["sizes"]["quantized_bytes"] == Path("int8.onnx").stat().st_size
    assert f"y: SQNR {report['outputs'][0]['sqnr_db']:.1f} dB" in result.stdout
    assert {path.name for path in Path().iterdir()} == {"model.onnx", "clean.npz", "int8.onnx", "report.json"}
    assert not list(quantctl.temporary.iterdir())


def test_every_format_gives_the_same_model(quantctl, server):
    np.savez_compressed("packed.npz", SAMPLES.astype(np.float64))
    np.save("odd.npy", np.asfortranarray(SAMPLES).astype(">f4"))
    np.save("stacked.npy", SAMPLES[:, None])
    safetensors.numpy.save_file({"x": SAMPLES, "extra": UNSEEN}, "data.safetensors")
    for folder in ("images", "singles"):
        Path(folder).mkdir()
    for index, sample in enumerate(SAMPLES):
        Image.fromarray(PIXELS[index]).save(f"images/{index}.png")
        np.save(f"singles/{index}.npy", sample)
        Path(f"sets/test_data_set_{index}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(sample[None]), f"sets/test_data_set_{index}/input_0.pb")

    quantctl.run("clean.npz", output="clean.onnx")
    for data in ("packed.npz", "odd.npy", "stacked.npy", "data.safetensors", "singles", "sets", "images"):
        quantctl.run(data, *(["--pixel-max", "255"] if data == "images" else []))
        assert Path("int8.onnx").read_bytes() == Path("clean.onnx").read_bytes(), data


@pytest.mark.parametrize("batch", ["N", 1, 4])
def test_accuracy_against_labels(quantctl, server, batch):
    labels = infer("model.onnx", x=UNSEEN).argmax(axis=1)
    labels[:4] = (labels[:4] + 1) % 10
    onnx.save(classifier(batch), "model.onnx")
    np.save("eval.npy", UNSEEN)
    np.save("labels.npy", labels)
    result = quantctl.run("clean.npz", "--eval", "eval.npy", "--labels", "labels.npy", "--report", "report.json")
    accuracy = json.loads(Path("report.json").read_text())["accuracy"]
    assert (accuracy["labelled_samples"], accuracy["float_top1"]) == (16, 0.75)
    assert "75.0% ->" in result.stdout


def test_external_data(quantctl, server):
    quantctl.run("clean.npz", output="whole.onnx")
    Path("split").mkdir()
    onnx.save(classifier(), "split/model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    quantctl.run("clean.npz", model="split/model.onnx")
    np.testing.assert_array_equal(infer("int8.onnx", x=UNSEEN), infer("whole.onnx", x=UNSEEN))


def test_an_excluded_node_stays_float(quantctl, server):
    result = quantctl.run("clean.npz", "--exclude", "Conv_c", "--report", "report.json")
    layers = {layer["name"]: layer["precision"] for layer in json.loads(Path("report.json").read_text())["layers"]}
    assert (layers["Conv_a"], layers["Conv_c"]) == ("PRECISION_INTEGER", "PRECISION_FLOAT")
    assert "Conv_c (Conv)" in result.stdout
    assert "Conv_z" in quantctl.error("clean.npz", "--exclude", "Conv_z")


def test_a_missed_requirement_writes_the_report_and_no_model(quantctl, server):
    result = quantctl.run("clean.npz", "--min-sqnr", "150", "--report", "report.json", expect=3)
    assert result.stdout.startswith("FAILED")
    assert not json.loads(Path("report.json").read_text())["verdict"]["passed"]
    assert not Path("int8.onnx").exists()


def test_the_engines_refusals_name_the_file(quantctl, server):
    poisoned = SAMPLES.copy()
    poisoned[5, 0, 0, 0] = np.nan
    np.save("poisoned.npy", poisoned)
    message = quantctl.error("poisoned.npy", "--report", "report.json")
    assert "poisoned.npy" in message
    assert "NaN" in message

    np.save("zeros.npy", np.zeros_like(SAMPLES))
    assert "zero" in quantctl.error("zeros.npy")

    broken = classifier()
    broken.graph.node[1].input[0] = "undefined"
    onnx.save(broken, "broken.onnx")
    assert "broken.onnx" in quantctl.error("clean.npz", model="broken.onnx")


def test_the_script_in_the_grpcio_guide(server):
    guide = (REPOSITORY / "docs/guides/grpcio.md").read_text()
    (script,) = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    (generate,) = re.findall(r"^python -m grpc_tools.*", guide, re.MULTILINE)
    Path("quantize.py").write_text(script)
    Path("proto").symlink_to(REPOSITORY / "proto")
    np.savez("samples.npz", x=np.concatenate([SAMPLES, np.abs(normal(8, 3, 8, 8))]))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(generate, shell=True, env=environment, check=True)
    command = [sys.executable, "quantize.py", server.address, "model.onnx", "samples.npz", "int8.onnx"]
    subprocess.run(command, check=True, timeout=PATIENCE)
    assert_result_is_good()
