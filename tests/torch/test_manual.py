"""The commands of the tutorial and the guides, run as they stand.

A comment before a block can say that it "exits with" a status, or that it is "not run". Blocks that call pip are not
run either: tests/package does that.
"""

import contextlib
import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from harness import BIN, PATIENCE, REPOSITORY, make_model, normal
from object_store import free_ports
from PIL import Image

BLOCK = re.compile(r"(?:<!-- (.*) -->\n)?```(python|sh)\n((?:.*\n)*?)```")


def script_of(page):
    """Python blocks in a row share a process. One that starts with a file's name is saved as that."""
    blocks = [
        each for each in BLOCK.findall(page) if not each[0].startswith("not run") and "pip install" not in each[2]
    ]
    lines = []
    for language, group in itertools.groupby(blocks, key=lambda block: block[1]):
        python = ""
        for note, _, code in group:
            if name := re.match(r"# (\S+\.py)\n", code):
                lines.append(f"printf %s {shlex.quote(code)} > {name[1]}")
            elif language == "python":
                python += code
            elif note.startswith("exits with"):
                lines.append(f"{code.strip()} && status=0 || status=$?\n[ $status = {note.split()[-1]} ]")
            else:
                lines.append(code)
        if python:
            lines.append(f"printf %s {shlex.quote(python)} > script.py\npython script.py")
    return "\n".join(lines)


def follow(name, folder, edit=lambda script: script):
    """Gives what the page's commands print."""
    script = edit(script_of((REPOSITORY / "docs" / name).read_text()))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{BIN}:{os.environ['PATH']}"}
    environment |= {"QUANTD_METRICS_LISTEN": "", "no_proxy": "localhost"}
    with (folder / "printed").open("w") as printed:
        command = ["bash", "-ec", script]
        shell = subprocess.Popen(command, cwd=folder, env=environment, stdout=printed, stderr=printed, process_group=0)
        try:
            status = shell.wait(3 * PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):  # Also a server that the page left running.
                os.killpg(shell.pid, signal.SIGKILL)
    text = (folder / "printed").read_text()
    assert status == 0, text
    return text


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The folder in which it was followed, and what it printed."""
    folder = tmp_path_factory.mktemp("tutorial")
    return folder, follow("tutorial.md", folder)


def test_the_tutorial_ends_with_a_small_model_that_reads_digits(tutorial):
    folder, printed = tutorial
    assert float(re.search(r"^accuracy: ([\d.]+)%", printed, re.M)[1]) > 90
    assert (folder / "digits.int8.onnx").stat().st_size < 0.3 * (folder / "digits.onnx").stat().st_size
    explained = re.search(r"\| Row \|.*?\n\n", (REPOSITORY / "docs" / "tutorial.md").read_text(), re.S)[0]
    rows = re.findall(r"(?:^\||`,) `(.*?)`", explained, re.M)
    assert rows
    assert [row for row in rows if not re.search(f"^{row}  ", printed, re.M)] == []


def test_a_missed_requirement_is_blamed_on_the_layer_that_the_guide_names(tutorial):
    printed = follow("guides/missed-requirement.md", tutorial[0])
    assert re.findall(r"^(FAILED|Passed) ", printed, re.M) == ["FAILED", "Passed", "Passed"]
    assert re.search(r"^Worst layers +(\S+)", printed, re.M)[1] == "1.0/Conv"


def test_each_checkpoint_is_saved_and_logged(tutorial):
    folder, _ = tutorial
    follow("guides/checkpoints.md", folder)
    assert len(list(folder.glob("epoch-*.int8.onnx"))) == 3
    (events,) = (folder / "runs").iterdir()
    assert events.read_bytes().count(b"int8/kl") == 3


def test_training_with_rounding_ends_with_a_4_bit_model_that_reads_digits(tutorial):
    printed = follow("guides/training.md", tutorial[0])
    assert float(re.search(r"^Top-1 .* -> ([\d.]+)%", printed, re.M)[1]) > 90
    assert re.search(r"^Layers .* int4", printed, re.M)


def test_a_teams_server_runs_jobs_over_tls(tutorial):
    folder, _ = tutorial
    printed = follow("guides/team-server.md", folder, lambda text: text.replace("50051", str(*free_ports(1))))
    assert "completed" in printed
    assert (folder / "digits.small.onnx").stat().st_size <= 0.2 * (folder / "digits.onnx").stat().st_size


def test_a_detector_is_judged_by_its_boxes(tmp_path):
    """It has a box around each cell of a grid, and gives bright cells a high score."""
    body = """a = Conv<strides = [8, 8]>(image, w)  r = Relu(a)  t = Transpose<perm = [0, 2, 3, 1]>(r)
              f = Reshape(t, shape)  m = MatMul(f, brightness)  l = Add(m, bias)  scores = Sigmoid(l)
              moves = MatMul(f, u)  boxes = Add(moves, anchors)"""
    cells = np.stack(np.meshgrid(np.arange(16), np.arange(16)), -1).reshape(256, 2) / 16
    weights = {
        "w": (1 + normal(32, 3, 8, 8) / 4) / 192,
        "shape": np.array([1, 256, 32]),
        "brightness": np.full((32, 2), [0.5, 0.1], np.float32),
        "bias": np.float32([-7, -7]),
        "u": normal(32, 4) / 5000,
        "anchors": np.float32(np.hstack([cells, cells + 1 / 16])),
    }
    signature = "(float[1,3,128,128] image) => (float[1,256,2] scores, float[1,256,4] boxes)"
    onnx.save(make_model(signature, body, **weights), tmp_path / "detector.onnx")
    (tmp_path / "photos").mkdir()
    for number in range(100):
        picture = np.where(normal(16, 16, seed=number) > 2, 230, 127) + 8 * normal(16, 16, seed=number + 100)
        Image.fromarray(np.uint8(picture.clip(0, 255)).repeat(12, 0).repeat(12, 1)).save(
            tmp_path / f"photos/{number}.jpg"
        )
    printed = follow("guides/detector.md", tmp_path)
    assert len(re.findall(r"^Passed +box_map", printed, re.M)) == 2


def test_a_decoder_goes_from_export_to_generation(tmp_path):
    """A tiny Llama is in a folder with the real model's name, where the builder looks first."""
    folder = tmp_path / "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    (tmp_path / "sample.txt").write_text((REPOSITORY / "LICENSE").read_text() + (REPOSITORY / "README.md").read_text())
    # Or onnxruntime-genai would load the system's C++ runtime, which is too old for conda-forge's PyTorch.
    preload = f"export LD_PRELOAD={shlex.quote(sys.prefix)}/lib/libstdc++.so.6\n"
    printed = follow("guides/decoder.md", tmp_path, lambda script: preload + script)
    assert re.search(r"^Task +language", printed, re.M)
    assert re.search(r"^The capital of France is.+", printed, re.M)
