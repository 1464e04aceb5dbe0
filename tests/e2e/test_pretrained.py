"""A real model's task score, from the report and from stock ONNX Runtime."""

import importlib.util
from pathlib import Path

import numpy as np
from graphs import read_report, save_batches
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

DEMO = Path(__file__).parents[2] / "examples/demo/demo.py"


def test_a_sentence_encoder_keeps_its_vectors_and_their_neighbours(quantctl):
    specification = importlib.util.spec_from_file_location("demo", DEMO)
    demo = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(demo)
    model = hf_hub_download(demo.MODEL, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(demo.MODEL, "tokenizer.json"))
    tokenizer.padding = None
    seen, unseen = (demo.tokenize(tokenizer, name) for name in ("calibration.txt", "unseen.txt"))

    data = save_batches("calibration", seen)
    quantctl.run(data, "--eval", save_batches("unseen", unseen), "--report", "report.json", model=model)

    report = read_report()
    metrics = {metric["name"]: metric["value"] for metric in report["metrics"]}
    assert report["task"] == "embedding"
    assert metrics["cosine"] >= 0.995
    assert metrics["neighbour_recall"] >= 0.9
    assert metrics["size_ratio"] <= 0.27
    before, after = (demo.embed(path, unseen) for path in (model, "int8.onnx"))
    assert np.mean(np.sum(before * after, axis=1)) >= 0.997
