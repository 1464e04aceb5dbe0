"""For each model: samples to calibrate on, others to evaluate on, and how to score the answers."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import exports
import numpy as np
from PIL import Image
from scipy.special import softmax
from scipy.stats import spearmanr
from transformers import AutoTokenizer

CALIBRATION_SAMPLES = 128
DETECTOR_SAMPLES = 32


@dataclass
class Task:
    calibration: list
    evaluation: list
    # From a list of outputs to one answer for each item.
    answers: Callable
    # From some items' answers, and their indices, to points out of 100.
    score: Callable
    # From the float and the quantized outputs to a share.
    agreement: Callable
    # From a model's outputs for one sample to the array that the others see.
    output: Callable = itemgetter(0)


def table(path, **dialect):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def classification(calibration, evaluation, labels):
    def classes(outputs):
        return np.array([output.argmax() for output in outputs])

    return Task(
        calibration,
        evaluation,
        classes,
        lambda answers, items: 100 * np.mean(answers == np.array(labels)[items]),
        lambda before, after: np.mean(classes(before) == classes(after)),
    )


def photos(folder, mean, deviation):
    rows = table(folder / "labels.csv")
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]

    def load(row):
        pixels = np.asarray(Image.open(folder / row["file"]).convert("RGB"), np.float32) / 255
        top, left = ((size - 224) // 2 for size in pixels.shape[:2])
        centre = (pixels[top : top + 224, left : left + 224] - np.float32(mean)) / np.float32(deviation)
        return {"x": np.ascontiguousarray(centre.transpose(2, 0, 1)[None])}

    seen, unseen = rows[:CALIBRATION_SAMPLES], rows[CALIBRATION_SAMPLES:]
    return classification(list(map(load, seen)), list(map(load, unseen)), [int(row["label"]) for row in unseen])


def detections(folder):
    """With no boxes to go by, the score is the objects found in 100 photos, and the agreement their mean IoU."""
    files = sorted(folder.glob("*.jpg"))[: DETECTOR_SAMPLES + 100]
    mean, deviation = np.float32(IMAGENET)

    def load(file):
        pixels = np.float32(Image.open(file).convert("RGB").resize((exports.DETR_SIDE,) * 2)) / 255
        return {"x": np.ascontiguousarray(((pixels - mean) / deviation).transpose(2, 0, 1)[None])}

    def objects(output, least):
        scores, centres, sizes = softmax(output[0, :, :-4], axis=1)[:, :-1], output[0, :, -4:-2], output[0, :, -2:]
        kept = scores.max(1) >= least
        return zip(scores.argmax(1)[kept], np.stack([centres - sizes / 2, centres + sizes / 2], 1)[kept], strict=True)

    def iou(one, other):
        shared = np.maximum(np.minimum(one[1], other[1]) - np.maximum(one[0], other[0]), 0).prod()
        return shared / ((one[1] - one[0]).prod() + (other[1] - other[0]).prod() - shared)

    def mean_iou(before, after):
        return np.mean(
            [
                max((iou(box, other) for kind, other in objects(got, 0.25) if kind == label), default=0)
                for wanted, got in zip(before, after, strict=True)
                for label, box in objects(wanted, 0.7)
            ]
        )

    return Task(
        list(map(load, files[:DETECTOR_SAMPLES])),
        list(map(load, files[DETECTOR_SAMPLES:])),
        lambda outputs: np.array([len(list(objects(output, 0.7))) for output in outputs]),
        lambda counts, items: 100 * counts.mean(),
        mean_iou,
        lambda outputs: np.concatenate(outputs, axis=2),
    )


def encoder(name, **padding):
    tokenizer = AutoTokenizer.from_pretrained(exports.MINILM if name == "minilm" else exports.DISTILBERT)
    return lambda text: dict(tokenizer([text], return_tensors="np", return_token_type_ids=name == "minilm", **padding))


def sentences(folder):
    return (table(folder / f"{part}.tsv", delimiter="\t", quoting=csv.QUOTE_NONE) for part in ("calib", "dev"))


def sentiment(folder):
    encode = encoder("distilbert")
    seen, unseen = sentences(folder)
    calibration, evaluation = (
        [encode(row["sentence"]) for row in rows] for rows in (seen[:CALIBRATION_SAMPLES], unseen)
    )
    return classification(calibration, evaluation, [int(row["label"]) for row in unseen])


def similarity(folder, **padding):
    encode = encoder("minilm", **padding)
    seen, unseen = sentences(folder)
    gold = np.array([float(row["score"]) for row in unseen])

    def both(rows):
        return [encode(row[side]) for row in rows for side in ("sentence1", "sentence2")]

    def embed(outputs):
        means = np.array([output[0].mean(0) for output in outputs])
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    return Task(
        both(seen[: CALIBRATION_SAMPLES // 2]),
        both(unseen),
        lambda outputs: np.sum(embed(outputs[::2]) * embed(outputs[1::2]), 1),
        lambda answers, items: 100 * spearmanr(answers, gold[items]).statistic,
        lambda before, after: np.mean(np.sum(embed(before) * embed(after), 1)),
    )


IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
TASKS = {
    "resnet18": lambda data: photos(data / "photos", *IMAGENET),
    "resnet50": lambda data: photos(data / "photos", *IMAGENET),
    "mobilenetv2": lambda data: photos(data / "photos", *IMAGENET),
    "mobilenetv3": lambda data: photos(data / "photos", *IMAGENET),
    "detr": lambda data: detections(data / "photos"),
    "vit": lambda data: photos(data / "photos", 0.5, 0.5),
    "distilbert": lambda data: sentiment(data / "sst2"),
    "minilm": lambda data: similarity(data / "stsb"),
    "minilm-fixed": lambda data: similarity(
        data / "stsb", padding="max_length", truncation=True, max_length=exports.FIXED_TOKENS
    ),
}
