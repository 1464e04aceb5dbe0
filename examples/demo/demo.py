"""Quantizes a pretrained sentence encoder, and checks the result in stock ONNX Runtime."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
MIN_COSINE = 0.95
MAX_SIZE_RATIO = 1 / 3

Inputs = dict[str, NDArray[np.int64]]


def tokenize(tokenizer: Tokenizer, file_name: str) -> list[Inputs]:
    """The model's inputs for each line of a file, each as long as its sentence."""
    sentences = Path(__file__).with_name(file_name).read_text(encoding="utf-8").splitlines()
    return [
        {
            "input_ids": np.array([encoding.ids], np.int64),
            "attention_mask": np.array([encoding.attention_mask], np.int64),
            "token_type_ids": np.array([encoding.type_ids], np.int64),
        }
        for encoding in map(tokenizer.compile().encode, sentences)
    ]


def embed(model: Path, sentences: list[Inputs]) -> NDArray[np.float32]:
    """A unit vector for each sentence: the mean over its tokens."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    means = np.array([session.run(None, inputs)[0][0].mean(axis=0) for inputs in sentences])
    return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantctl", type=Path, required=True)
    parser.add_argument("--output-dir", type=Path, required=True)
    arguments = parser.parse_args()
    folder: Path = arguments.output_dir

    print(f"Fetching {MODEL}", flush=True)
    float_model = Path(hf_hub_download(MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None

    samples, int8_model, report = folder / "calibration", folder / "int8.onnx", folder / "report.json"
    samples.mkdir(parents=True, exist_ok=True)
    for index, inputs in enumerate(tokenize(tokenizer, "calibration.txt")):
        np.savez(samples / f"{index}.npz", allow_pickle=False, **inputs)

    command = [arguments.quantctl, "quantize", float_model, "--calib", samples, "-o", int8_model, "--report", report]
    print("$", *command, flush=True)
    # Without QUANTD_SERVER, quantctl starts a private server.
    environment = {name: value for name, value in os.environ.items() if name != "QUANTD_SERVER"}
    if status := subprocess.run(command, env=environment).returncode:
        sys.exit(status)

    unseen = tokenize(tokenizer, "unseen.txt")
    cosines = (embed(float_model, unseen) * embed(int8_model, unseen)).sum(axis=1)
    ratio = int8_model.stat().st_size / float_model.stat().st_size
    print(f"\nIn stock ONNX Runtime, on {len(unseen)} unseen sentences:")
    print(
        f"  cosine to the float embeddings: worst {cosines.min():.4f} (needs {MIN_COSINE}), mean {cosines.mean():.4f}"
    )
    print(f"  size: {ratio:.1%} of the float model (needs at most {MAX_SIZE_RATIO:.1%})")
    if not (cosines.min() >= MIN_COSINE and ratio <= MAX_SIZE_RATIO):
        sys.exit("The int8 model falls short.")
    print(f"The model and its report are in {folder}")


if __name__ == "__main__":
    main()
