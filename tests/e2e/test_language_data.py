"""What a folder's job takes: its samples, its files and options, and where the result may go."""

import json
import os
import shutil
from pathlib import Path

import decoders
import numpy as np
import onnx
import pytest
from decoders import Config
from generation import contents, divergence, encoder_inputs, tokens
from graphs import read_report, save_batches
from harness import classifier, infer, make_model, normal, sqnr_db
from service import Api

pytestmark = pytest.mark.usefixtures("server")


@pytest.fixture
def decoder(quantctl):
    np.save("tokens.npy", tokens(16))
    return decoders.genai("float", Config())


def quantize(quantctl, calib, *flags, output="out", **keywords):
    quantctl.run(calib, "--report", "report.json", *flags, model="float", output=output, **keywords)
    return read_report()


def refusal(quantctl, calib, *flags, model="float", output="out"):
    return quantctl.error(calib, *flags, model=model, output=output)


def test_the_same_tokens_give_the_same_bytes_however_they_are_saved(quantctl, decoder):
    ids = tokens(16)
    quantize(quantctl, "tokens.npy")
    np.save("shuffled.npy", np.concatenate([ids[::-1], ids[:3]]).astype(np.uint16))
    padding = np.zeros((16, 9), np.int64)
    np.savez("padded.npz", input_ids=np.hstack([padding, ids]), attention_mask=np.hstack([padding, ids * 0 + 1]))
    np.savez("unnamed.npz", ids.astype(np.int32))
    save_batches("rows", [{"input_ids": row, "labels": row} for row in ids])
    Path("recorded").mkdir()
    save_batches("recorded/model", [{"input_ids": row[None]} for row in ids])
    for calib in ("shuffled.npy", "padded.npz", "unnamed.npz", "rows", "recorded"):
        quantize(quantctl, calib, output="other")
        assert contents("other") == contents("out"), calib


def test_a_stock_client_can_send_a_folder_inline(quantctl, decoder):
    quantize(quantctl, "tokens.npy")
    ids = np.load("tokens.npy")
    tensor = {"type": "DATA_TYPE_INT64", "shape": ids.shape, "content": {"data": ids.astype(np.int64).tobytes()}}
    answer = Api(quantctl.server).QuantizeModel(
        folder={"files": {path.name: {"data": path.read_bytes()} for path in Path("float").iterdir()}},
        calibration=[{"inputs": {"input_ids": tensor}}],
    )
    assert {name: blob.data for name, blob in answer.folder.files.items()} == {
        path.name: path.read_bytes() for path in Path("out").iterdir()
    }


def test_a_long_run_of_tokens_is_cut_to_the_context(quantctl, decoder):
    np.save("run.npy", tokens(1, 20 * Config.context + 1)[0])
    samples = quantize(quantctl, "run.npy")["samples"]
    assert (samples["calibration"], samples["evaluation"]) == (18, 2)
    assert int(samples["calibration_tokens"]) == 18 * Config.context


def test_without_data_a_decoder_writes_its_own(quantctl, decoder):
    report = quantize(quantctl, None)
    assert report["samples"]["evaluation_source"] == "EVALUATION_SOURCE_GENERATED"
    assert "wrote its own text" in report["warnings"][0]
    assert divergence("float", "out") < 1e-3
    report = quantize(quantctl, None, "--eval", "tokens.npy")
    assert report["samples"]["evaluation_source"] == "EVALUATION_SOURCE_PROVIDED"


def test_few_windows_are_said_to_be_too_few(quantctl, decoder):
    np.save("few.npy", tokens(2))
    assert "too few distinct samples" in quantize(quantctl, "few.npy")["warnings"][0]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (tokens(4).astype(np.float32), "should be integers of shape [windows, length], but are float32[4, 64]"),
        (tokens(4).reshape(2, 2, 64), "should be integers of shape [windows, length]"),
        (np.array(["some", "text"]), "should be integers"),
        (tokens(4) + Config.vocabulary, "not in the model's vocabulary of 320"),
        (-tokens(4), "not in the model's vocabulary"),
        (tokens(4, 1), "has two tokens or more"),
    ],
)
def test_bad_tokens_are_refused(quantctl, decoder, array, message):
    np.save("bad.npy", array)
    assert message in refusal(quantctl, "bad.npy")


def test_text_is_refused_with_a_command_that_makes_ids(quantctl, decoder):
    decoders.add_tokenizer("float")
    Path("calib.txt").write_text("".join(f"Line {number} of a café's text.\n" for number in range(99)), "utf-8-sig")
    message = quantctl.run("calib.txt", model="float", output="out", expect=2).stderr
    assert "\\u" not in message
    command = message[message.index("python -c") : message.index("TEXT_FILE")].replace("FOLDER", "float")
    assert os.system(f"{command} calib.txt") == 0
    assert bytes(np.load("tokens.npy").tolist()).decode() == Path("calib.txt").read_text("utf-8-sig")
    quantize(quantctl, "tokens.npy")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nbit-weight", "3"], "takes 4 or 8"),
        (["--format", "integer"], "does not apply to a model that generates tokens"),
        (["--calibrate-mode", "minmax"], "option calibrate_mode does not apply"),
        (["--target", "tensorrt"], "tensorrt"),
        (["--task", "detection"], "task detection does not apply"),
        (["--exclude", "nothing"], "no such node"),
        (["--dump-stages", "stages"], "not for a folder"),
    ],
)
def test_options_without_effect_are_refused(quantctl, decoder, flags, message):
    assert message in refusal(quantctl, "tokens.npy", *flags)


def test_a_decoder_that_is_sent_alone_is_pointed_to_its_folder(quantctl, decoder):
    assert "quantize the folder" in refusal(quantctl, "tokens.npy", model="float/model.onnx", output="out.onnx")


def test_folders_that_cannot_be_run_say_why(quantctl):
    np.save("tokens.npy", tokens(16))
    decoders.optimum("odd", Config(), more_inputs=("attention_mask", "image_grid"))
    assert "'image_grid' that quantd cannot make" in refusal(quantctl, "tokens.npy", model="odd")
    folder = decoders.encoder_decoder("float", Config())
    assert "give inputs of encoder_model.onnx, which takes input_ids" in refusal(quantctl, None)
    (folder / "config.json").write_text("{")
    assert "decoder_start_token_id" in refusal(quantctl, "tokens.npy")
    (folder / "encoder_model.onnx").unlink()
    assert "the folder has no encoder" in refusal(quantctl, "tokens.npy")
    Path("empty").mkdir()
    assert "has no .onnx file" in refusal(quantctl, "tokens.npy", model="empty")


def test_an_encoder_takes_padded_rows_and_refuses_nan(quantctl):
    folder = decoders.encoder_decoder("float", Config())
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    rows = encoder_inputs(16)
    quantize(quantctl, save_batches("rows", rows))
    padded = {name: [np.pad(row[name][0], (0, 30 - row[name].size)) for row in rows] for name in rows[0]}
    np.savez("padded.npz", **padded)
    quantize(quantctl, "padded.npz", output="other")
    assert contents("other") == contents("out")

    decoders.encoder_decoder("speech", Config(), takes_tokens=False)
    np.save("features.npy", np.full((9, decoders.FEATURES, 30), np.nan, np.float32))
    assert "NaN" in refusal(quantctl, "features.npy", model="speech")


def test_litter_and_other_weights_are_left_out(quantctl, decoder):
    wanted = contents("float").keys()
    for name in (".DS_Store", "._model.onnx", "model.safetensors", "pytorch_model.bin"):
        (decoder / name).write_text("x")
    for _ in range(2):  # The second run finds the first one's result in the folder.
        quantize(quantctl, "tokens.npy", output="float/int8/")
        assert contents("float/int8").keys() == wanted


def test_the_output_never_harms_other_files(quantctl, decoder):
    assert "would overwrite" in refusal(quantctl, "tokens.npy", output="float")
    assert "is a folder" in refusal(quantctl, "tokens.npy", output="out.onnx")
    Path("file").touch()
    assert "cannot write in file" in refusal(quantctl, "tokens.npy", output="file")
    shutil.copytree("float", "out")
    Path("out/mine.txt").write_text("Mine.")
    quantize(quantctl, "tokens.npy")
    quantize(quantctl, "tokens.npy", output="new/deep")
    assert contents("out") == contents("new/deep") | {"mine.txt": b"Mine."}


def test_a_folder_that_cannot_be_written_whole_does_not_appear(quantctl, decoder):
    limited = ["prlimit", "--fsize=100000"]
    assert "File too large" in quantctl.error("tokens.npy", model="float", output="out", wrapper=limited, expect=1)


def test_a_detached_job_is_fetched_as_a_folder(quantctl, decoder):
    started = quantctl.command("quantize", "float", "--calib", "tokens.npy", "--detach")
    assert "-o OUT_FOLDER" in started.stderr
    quantctl.command("jobs", "fetch", started.stdout.strip(), "-o", "fetched")
    quantize(quantctl, "tokens.npy")
    assert contents("fetched") == contents("out")


@pytest.fixture
def pipeline(quantctl):
    """Three models that generate no tokens, of which two have samples."""
    Path("float").mkdir()
    Path("calib").mkdir()
    onnx.save(classifier(), "float/first.onnx")
    for name in ("second", "unused"):
        model = make_model("(float[N,64] x) => (float[N,64] y)", "y = MatMul(x, w)", w=normal(64, 64))
        onnx.save(model, f"float/{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    save_batches("calib/first", [{"x": normal(64, 3, 8, 8)}])
    save_batches("calib/second", [{"x": normal(64, 64)}])


def test_any_other_folder_is_quantized_model_by_model(quantctl, pipeline):
    report = quantize(quantctl, "calib", "--save-plan", "plan.json")
    before, after = contents("float"), contents("out")
    assert after.keys() == before.keys() - {"second.data"}
    assert (after["unused.onnx"], after["unused.data"]) == (before["unused.onnx"], before["unused.data"])
    assert "unused.onnx had no samples, so it was carried over as it is." in report["warnings"]
    assert {layer["name"].split(": ")[0] for layer in report["layers"]} == {"first.onnx", "second.onnx"}
    assert int(report["sizes"]["quantized_bytes"]) == sum(map(len, after.values()))
    for name, x in ("first", normal(8, 3, 8, 8, seed=5)), ("second", normal(8, 64, seed=5)):
        assert 25 < sqnr_db(infer(f"float/{name}.onnx", x=x), infer(f"out/{name}.onnx", x=x)) < 80
    quantize(quantctl, None, "--plan", "plan.json", output="again")
    assert contents("again") == after
    assert "plan of a folder" in refusal(quantctl, None, "--plan", "plan.json", model="float/first.onnx", output="x")


def test_one_model_that_misses_fails_the_folder(quantctl, pipeline):
    report = quantize(quantctl, "calib", "--min-sqnr", "99", "--no-fallback", expect=3)
    assert report["verdict"]["heading"] == "FAILED"
    assert not Path("out").exists()
    assert "in a subfolder named like it" in refusal(quantctl, "calib/first")
    Path("calib/second").rename("calib/secnod")
    assert "has no model of that name" in refusal(quantctl, "calib")
