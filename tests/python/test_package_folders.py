"""Folders of models: text, token ids, recordings and saving."""

import logging
from pathlib import Path

import decoders
import numpy as np
import onnxruntime
import pytest
import quantd
from decoders import Config
from generation import Decoder, contents, divergence, encoder_inputs, tokens

LINES = [f"Line {number} is about a café, and has {number * number} crumbs." for number in range(48)]
TEXT = "\n".join(LINES)


@pytest.fixture
def client(server):
    with quantd.Client(server, progress=False) as client:
        yield client


@pytest.fixture
def folder():
    decoders.add_tokenizer(made := decoders.genai("float", Config()))
    return made


def files_of(result):
    result.save("saved")
    return contents("saved")


def test_a_folder_goes_in_and_a_folder_comes_out(client, folder):
    result = client.quantize(folder, tokens(16))
    assert isinstance(result.model, quantd.Folder)
    assert result.model.files == sorted(contents(folder))
    result.save("new/out")
    assert divergence(folder, "new/out") < 1e-3
    assert [path.name for path in Path("new").iterdir()] == ["out"]
    assert files_of(client.submit("float", plan=result.plan).result()) == contents("new/out")
    with pytest.raises(quantd.InvalidInputError, match="is a folder"):
        result.save("out.onnx")
    with pytest.raises(quantd.InvalidInputError, match="only quantize takes a folder"):
        client.inspect(folder)


def test_the_source_is_not_overwritten_and_only_its_own_files_are_carried(client, folder):
    wanted = sorted(contents(folder))
    (folder / "private.txt").write_text(TEXT, "utf-8")
    for _ in range(2):
        result = client.quantize(folder, folder / "private.txt")
        assert result.model.files == wanted
        result.save(folder / "int8")
    with pytest.raises(quantd.InvalidInputError, match="overwrite the float models"):
        result.save(folder.absolute())


def test_token_ids_come_in_any_form(client, folder):
    ids = tokens(16)
    expected = files_of(client.quantize(folder, ids))
    np.save("ids.npy", ids)
    batches = [{"input_ids": half, "labels": half, "id": "x"} for half in np.split(ids, 2)]
    for calib in (ids.tolist(), iter(ids), batches, "ids.npy"):
        assert files_of(client.quantize(folder, calib)) == expected
    assert files_of(client.quantize(folder, tokens(40), max_samples=16)) == expected


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_text_file_is_tokenized_as_the_folder_does(client, folder, encoding, newline):
    Path("my text.txt").write_text(TEXT, encoding, newline=newline)
    expected = files_of(client.quantize(folder, list(TEXT.encode())))
    for calib in ("my text.txt", Path("my text.txt"), TEXT):
        assert files_of(client.quantize(folder, calib)) == expected


def test_each_of_several_texts_is_a_window(client, folder):
    expected = files_of(client.quantize(folder, [list(line.encode()) for line in LINES]))
    unpadded = {"input_ids": [list(line.encode()) for line in LINES]}
    for calib in (unpadded, ["", *LINES], ({"text": line} for line in LINES), [{"text": LINES}]):
        assert files_of(client.quantize(folder, calib)) == expected


def test_an_encoder_takes_a_file_line_by_line(client):
    decoders.add_tokenizer(decoders.encoder_decoder("float", Config()))
    Path("lines.txt").write_text(TEXT, "utf-8")
    report = client.quantize("float", "lines.txt").report
    assert report.samples.calibration + report.samples.evaluation == len(LINES)
    assert report.continuations[0].prompt.text in LINES


def test_text_that_cannot_be_used_says_why(client, folder):
    with pytest.raises(quantd.InvalidInputError, match=r"cannot read missing\.txt"):
        client.quantize(folder, "missing.txt")
    with pytest.raises(quantd.InvalidInputError, match="has no samples"):
        client.quantize(folder, [" ", ""])
    (folder / "tokenizer.json").unlink()
    with pytest.raises(quantd.InvalidInputError, match=r"no tokenizer\.json"):
        client.quantize(folder, LINES)


def test_a_recording_has_what_each_session_was_fed(client):
    decoders.encoder_decoder("float", Config(), takes_tokens=False)
    decoders.encoder_decoder("other", Config(), takes_tokens=False)
    ours, theirs, feeds = Decoder("float"), Decoder("other"), encoder_inputs(16, takes_tokens=False)
    unpatched = onnxruntime.InferenceSession.run
    with quantd.record("float", "calib"):
        for feed in feeds:
            ours.log_probabilities(tokens(1, 4)[0], feed)
        theirs.log_probabilities(tokens(1, 4)[0], feeds[0])
    assert onnxruntime.InferenceSession.run is unpatched
    saved = [np.load(file)["input_features"] for file in sorted(Path("calib/encoder_model").iterdir())]
    np.testing.assert_array_equal(saved, [feed["input_features"] for feed in feeds])
    steps = sorted(Path("calib/decoder_model_merged").iterdir())
    assert len(steps) == 3 * len(feeds)
    ours.later.run(None, dict(np.load(steps[-1])))
    assert files_of(client.quantize("float", "calib")) == files_of(client.quantize("float", feeds))


def test_recorded_steps_are_joined_to_their_prompts(client, folder):
    decoder = Decoder(folder)
    with quantd.record(folder, "calib"):
        for ids in tokens(16, 16):
            decoder.log_probabilities(ids)
    assert files_of(client.quantize(folder, "calib")) == files_of(client.quantize(folder, tokens(16, 16)))


def test_a_recording_stays_within_its_size_and_spans_the_whole_run(client, folder):
    decoder = Decoder(folder)
    with quantd.record(folder, "calib", max_bytes=300_000):
        for ids in tokens(32, 16):
            decoder.log_probabilities(ids)
    files = sorted(Path("calib/model").iterdir())
    assert 250_000 < sum(file.stat().st_size for file in files) <= 300_000
    assert int(files[-1].stem) > int(files[0].stem) + len(files)
    samples = client.quantize(folder, "calib").report.samples
    assert samples.calibration + samples.evaluation == 32


def test_a_decoder_with_inputs_of_its_own_is_quantized_on_its_recording(client):
    decoders.optimum("float", Config(), more_inputs=("position_ids", "image_grid"))
    decoder = Decoder("float")
    decoder.first = decoder.later = onnxruntime.InferenceSession(Path("float/model.onnx").read_bytes())
    with quantd.record("float", "calib"):
        for ids in tokens(8, 32):
            decoder.log_probabilities(ids)
    client.quantize("float", "calib").save("out")
    assert 0 < divergence("float", "out") < 0.05


def test_an_empty_recording_is_not_silent(folder, caplog):
    with caplog.at_level(logging.WARNING, "quantd"), quantd.record(folder, "calib"):
        pass
    assert "nothing was recorded" in caplog.text
    with pytest.raises(quantd.InvalidInputError, match=r"\.onnx files"), quantd.record("nowhere", "calib"):
        pass
