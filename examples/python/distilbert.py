"""Quantizes a pretrained DistilBERT sentiment classifier from its tokenizer.

pip install "./client/python[torch]" transformers
python examples/python/distilbert.py [SENTENCES]
"""

import argparse
from pathlib import Path

import quantd
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = Path(__file__).resolve().parents[1] / "demo" / "calibration.txt"


def main() -> None:
    parser = argparse.ArgumentParser(description="Quantizes DistilBERT into distilbert.int8.onnx.")
    parser.add_argument("sentences", type=Path, nargs="?", default=SENTENCES, help="a file with one on each line")
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--preset", default="default")
    flags = parser.parse_args()

    model = AutoModelForSequenceClassification.from_pretrained(NAME)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    lines = flags.sentences.read_text("utf-8").splitlines()
    batches = (
        tokenizer(lines[start : start + 8], padding=True, truncation=True, return_tensors="pt")
        for start in range(0, len(lines), 8)
    )

    result = quantd.quantize(model, calib=batches, max_samples=flags.samples, preset=flags.preset)
    result.save("distilbert.int8.onnx")
    print(result.report)


if __name__ == "__main__":
    main()
