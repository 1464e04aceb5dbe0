"""quantctl's flags, files and terminal, against a server that answers as it is told."""

import contextlib
import json
import os
import pty
import socket
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import BIN, classifier, normal


@pytest.fixture(autouse=True)
def files(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(4, 3, 8, 8))


def test_version_and_usage():
    version = subprocess.run([BIN / "quantctl", "--version"], capture_output=True, text=True, check=True)
    assert version.stdout.startswith("quantctl ")
    for words in ([], ["quantise"], ["quantize", "model.onnx"]):
        assert subprocess.run([BIN / "quantctl", *words], capture_output=True).returncode == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--turbo"], "--turbo"),
        (["--eval", ""], "--eval: the value is empty"),
        (["--eval", "random"], "./random"),
        (["--resize", "0"], "--resize: expected N or HEIGHTxWIDTH"),
        (["--mean", "0.5"], "x.npy holds arrays"),
    ],
)
def test_bad_flags(quantctl, flags, message):
    assert message in quantctl.error("x.npy", *flags)


@pytest.mark.parametrize("output", ["missing/int8.onnx", ".", "./model.onnx", "link.onnx", "x.npy", "report.json"])
def test_a_bad_output_path_is_refused_before_any_work(quantctl, recorder, output):
    Path("link.onnx").symlink_to("model.onnx")
    assert "cannot write" in quantctl.error("x.npy", "--report", "report.json", output=output)
    assert recorder.uploaded_bytes == 0


@pytest.mark.parametrize("content", [b"", b"<html>404</html>", classifier().SerializeToString()[:5000]], ids=len)
def test_a_file_that_is_no_model(quantctl, content):
    Path("bad.onnx").write_bytes(content)
    assert quantctl.error("x.npy", model="bad.onnx").startswith("quantctl: bad.onnx: ")


def test_no_server_at_the_address(quantctl):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        message = quantctl.error("x.npy", "--server", address, expect=1)
    assert f"the server at {address} is unavailable" in message
    assert "start quantd there" in message


def test_a_checkpoint_in_place_of_the_model_is_to_be_exported_first(quantctl):
    with zipfile.ZipFile("model.pt", "w") as checkpoint:
        checkpoint.writestr("model/data.pkl", "")
    assert "export the model first" in quantctl.error("x.npy", model="model.pt")


def test_uploads_are_spared_and_resumed(quantctl, recorder):
    quantctl.run("x.npy")
    key = recorder.request.model.onnx.digest.sha256
    recorder.blobs[key] = recorder.blobs[key][:-1000]
    recorder.uploaded_bytes = 0
    quantctl.run("x.npy")
    assert recorder.uploaded_bytes == 1000
    assert recorder.content(recorder.request.model.onnx) == Path("model.onnx").read_bytes()


def test_a_damaged_download_leaves_the_old_file(quantctl, recorder):
    Path("int8.onnx").write_text("old")
    recorder.result.model.external_data["weights.bin"].CopyFrom(recorder.store(b"some weights"))
    recorder.blobs[recorder.result.model.onnx.digest.sha256] = b"the resulT"
    assert "does not match its digest" in quantctl.error("x.npy", "--report", "report.json", expect=1)
    assert Path("int8.onnx").read_text() == "old"


def test_side_files_go_beside_the_result(quantctl, recorder):
    Path("out").mkdir()
    recorder.result.model.external_data["weights.bin"].CopyFrom(recorder.store(b"some weights"))
    quantctl.run("x.npy", output="out/int8.onnx")
    written = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert written == {"int8.onnx": "the result", "weights.bin": "some weights"}


@pytest.mark.parametrize("location", ["../weights.bin", ".hidden", ""])
def test_a_side_file_must_have_a_plain_name(quantctl, recorder, location):
    Path("out").mkdir()
    recorder.result.model.external_data[location].CopyFrom(recorder.store(b"some weights"))
    assert "no plain name" in quantctl.error("x.npy", output="out/int8.onnx", expect=1)


def test_the_report_has_default_values_and_plain_numbers(quantctl, recorder):
    recorder.result.report.verdict.passed = False
    recorder.result.report.sizes.float_bytes = 12
    quantctl.run("x.npy", "--report", "report.json", expect=3)
    report = json.loads(Path("report.json").read_text())
    assert report["verdict"] == {"passed": False, "summary": "", "advice": [], "suggestions": [], "heading": ""}
    assert report["sizes"] == {"float_bytes": 12, "quantized_bytes": 0}
    assert not Path("int8.onnx").exists()


def test_progress_is_plain_lines_in_a_pipe(quantctl):
    assert quantctl.run("x.npy").stderr.splitlines() == ["read data", "upload", "calibrate", "download"]


def test_a_long_stage_has_a_further_line_in_a_pipe(quantctl, recorder):
    def updates():
        yield {"stage": "STAGE_REFINE", "step": "try ranges"}
        time.sleep(12)
        for done in (9, 10):
            yield {"stage": "STAGE_REFINE", "step": "fit weights", "done": done, "total": 20, "seconds_left": 130}

    recorder.updates = updates()
    lines = quantctl.run("x.npy").stderr.splitlines()
    assert lines[2:] == ["refine", "refine: fit weights, 45%, 2 min left", "download"]


def test_a_pass_on_random_inputs_from_an_older_server_is_unverified(quantctl, recorder):
    recorder.result.report.samples.evaluation_source = "EVALUATION_SOURCE_RANDOM"
    assert quantctl.run("random").stdout.split() == ["Unverified"]


def test_progress_is_a_bar_on_a_terminal(quantctl, recorder):
    recorder.updates.append({"stage": "STAGE_REFINE", "step": "fit\n", "done": 1, "total": 4, "seconds_left": 11.2})
    ours, theirs = pty.openpty()
    quantctl.run("x.npy", stderr=theirs)
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"calibrate  [############            ]  50%" in shown
    assert b" 25%  fit\\u000a, 12 s left" in shown
    assert b"\n" not in shown
    assert shown.endswith(b"\r\x1b[K")
