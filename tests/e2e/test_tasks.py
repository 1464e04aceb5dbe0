"""Finding a model's task, and its default requirement."""

import numpy as np
import pytest
from graphs import refusal
from harness import classifier
from pairs import FAILED, REFUSED, corners, noise, nudged, replay, scene, voice
from scipy import special

pytestmark = pytest.mark.usefixtures("server")

BOXES, SCORES = scene()
MOVED = BOXES + np.array([15, 15, 0, 0])
LOGITS = 3 * noise(16, 10)
PIXELS = 3 * noise(4, 5, 16, 16)
VECTORS = noise(16, 32)
WORDS = 3 * noise(16, 4, 256)
WAVES = np.stack([voice(4096, seed) for seed in range(3)])[:, None]
TOKENS = {"input_ids": np.arange(64).reshape(16, 4)}


def yolov8(boxes):
    return {"y": np.dstack([boxes, SCORES]).transpose(0, 2, 1)}


def yolov5(boxes):
    # Where there is no object, some class still has a high score.
    return {"y": np.dstack([boxes, SCORES.max(-1), 0.1 + 0.8 * np.eye(3)[SCORES.argmax(-1)]])}


def ssd(boxes):
    return {"p": np.dstack([1 - SCORES.sum(-1), SCORES]), "q": corners(boxes) / 400}


def detr(boxes):
    return {"logits": np.log(np.dstack([SCORES, 1 - SCORES.sum(-1)])) + 8, "pred_boxes": boxes / 400}


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def case(name, task, make, values, ruined=None, **keywords):
    """`make` turns values into outputs. Unless the ruined ones are given, each sample gets another's."""
    return pytest.param(task, make, values, np.roll(values, 1, 0) if ruined is None else ruined, keywords, id=name)


def named(name, change=np.array):
    return lambda values: {name: change(values)}


def through(node, shape, element="float"):
    return f"{element}{list(shape)} y", f"y = {node}(s)"


LAYOUTS = [
    *(case(make.__name__, "detection", make, BOXES, MOVED) for make in (yolov8, yolov5, ssd, detr)),
    case("softmax", "classification", named("s"), LOGITS, ending=through("Softmax", [1, 10])),
    case("pixel-scores", "segmentation", named("s"), PIXELS, ending=through("Softmax<axis = 1>", [1, 5, 16, 16])),
    case("pixels", "segmentation", named("s"), PIXELS, ending=through("ArgMax<axis = 1>", [1, 1, 16, 16], "int64")),
    case("unit-vectors", "embedding", named("y", unit), VECTORS),
    case("cross-encoder", "ranking", named("logits"), 3 * noise(16, 1), inputs=TOKENS),
    case("decoder", "language", named("logits"), WORDS, inputs=TOKENS),
    case("vocoder", "audio", named("s"), WAVES, nudged(WAVES, 0.05), ending=through("Tanh", [1, 1, 4096])),
]
DEFAULTS = {
    "classification": {"kl"},
    "detection": {"box_map", "score_error"},
    "segmentation": {"mask_iou"},
    "embedding": {"cosine", "neighbour_recall"},
    "ranking": {"rank_correlation", "sqnr_db"},  # The score could be a regression's.
    "language": {"kl"},
    "audio": {"mel_distance", "duration_error"},
}


@pytest.mark.parametrize(("task", "make", "values", "ruined", "keywords"), LAYOUTS)
def test_auto_finds_the_task_whose_default_tells_good_from_ruined(quantctl, task, make, values, ruined, keywords):
    good = replay(quantctl, make(values), make(nudged(values, 0.001)), **keywords)
    assert (good.task, good.held, good.verdict["heading"]) == (task, DEFAULTS[task], "Passed")
    assert any(f"'{output['name']}'" in good.report["task_reason"] for output in good.report["outputs"])
    assert bool(good.metrics("top1_agreement")) == (task == "classification")
    if task == "detection":
        assert len(good.report["worst_samples"][0]["original"]["boxes"]) == 4
    assert replay(quantctl, make(values), make(ruined), expect=FAILED, **keywords).verdict["heading"] == "FAILED"


@pytest.mark.parametrize(("task", "make", "values", "ruined", "keywords"), [c for c in LAYOUTS if c.id != "pixels"])
def test_one_new_nan_fails_under_every_task(quantctl, task, make, values, ruined, keywords):
    broken = values.copy()
    broken.flat[-1] = np.nan
    assert replay(quantctl, make(values), make(broken), expect=FAILED, **keywords).task == task


NEAR_MISSES = {
    "signed-sizes": ({"y": np.dstack([noise(8, 40, 4), SCORES]).transpose(0, 2, 1)}, {}),
    "no-scores-after-the-boxes": ({"y": np.dstack([BOXES, 5 * noise(8, 40, 4)])}, {}),
    "offsets-from-anchors": (ssd(BOXES) | {"q": noise(8, 40, 4)}, {}),
    "boxes-and-unrelated-rows": ({"p": noise(8, 30, 4), "q": BOXES}, {}),
    "table-of-shares": ({"y": special.expit(noise(8, 40, 7))}, {}),
    "four-shares-beside-features": ({"p": special.softmax(noise(8, 40, 4), -1), "q": noise(8, 40, 8)}, {}),
    "regression": ({"y": noise(16, 10)}, {}),
    "peaked-features": ({"s": noise(16, 64) ** 5}, {"ending": through("Relu", [1, 64])}),
    "peaked-map": ({"s": noise(4, 64, 8, 8) ** 5}, {"ending": through("Relu", [1, 64, 8, 8])}),
    "picture": ({"s": noise(4, 3, 16, 16)}, {"ending": through("Sigmoid", [1, 3, 16, 16])}),
    "matte": ({"s": noise(4, 1, 16, 16)}, {"ending": through("Sigmoid", [1, 1, 16, 16])}),
    "grey-mask": ({"mask": np.uint8(255 * special.expit(noise(4, 1, 16, 16)))}, {}),
    "score-without-text": ({"score": noise(16, 1)}, {}),
    "token-vectors": ({"y": WORDS}, {"inputs": TOKENS}),
    "long-vector": ({"s": noise(3, 4096)}, {"ending": through("Tanh", [1, 4096])}),
}


@pytest.mark.parametrize(("outputs", "keywords"), NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_a_near_miss_stays_a_tensor(quantctl, outputs, keywords):
    found = replay(quantctl, outputs, outputs, **keywords)
    assert (found.task, found.held) == ("tensor", {"sqnr_db"})


def test_an_embedding_of_sound_is_no_waveform(quantctl):
    outputs = {"audio_embeds": noise(8, 1024)}
    assert replay(quantctl, outputs, outputs).task == "embedding"


@pytest.mark.parametrize(("name", "task"), [("logits", "classification"), ("wav2vec2_pooled", "audio")])
def test_a_name_alone_does_not_lift_the_floor(quantctl, name, task):
    outputs = {name: 3 * noise(8, 1024)}
    found = replay(quantctl, outputs, outputs)
    assert (found.task, found.held) == (task, DEFAULTS[task] | {"sqnr_db"})


SELECTIONS = {
    "TopK": (
        "float[1,10,4] p, float[1,10] q, int64[1,10] r",
        """best = ReduceMax<axes = [2], keepdims = 0>(scores)  q, rows = TopK(best, ten)  kept = Squeeze(rows, zero)
           p = Gather<axis = 1>(boxes, kept)  label = ArgMax<axis = 2, keepdims = 0>(scores)
           r = Gather<axis = 1>(label, kept)""",
    ),
    "NonMaxSuppression": (
        "float[?,6] y",
        """by_class = Transpose<perm = [0, 2, 1]>(scores)  kept = NonMaxSuppression(boxes, by_class, ten, half, half)
           row = Gather<axis = 1>(kept, two)  all = Squeeze(boxes, zero)  box = GatherND(all, row)
           flat = GatherND(by_class, kept)  score = Unsqueeze(flat, one)  number = Gather<axis = 1>(kept, one)
           label = Cast<to = 1>(number)  y = Concat<axis = 1>(box, score, label)""",
    ),
}
NUMBERS = {"zero": [0], "one": [1], "two": [2], "ten": [10], "half": 0.4}


@pytest.mark.parametrize("task", ["auto", "tensor"])
@pytest.mark.parametrize("selection", SELECTIONS)
def test_selected_rows_may_swap_but_not_move(quantctl, selection, task):
    boxes, scores = scene(objects=10)
    scores[scores > 0.3] = 0.8
    if selection == "NonMaxSuppression":
        scores[::3] = 0  # No detections.
        scores[1, 1:] = 0  # As many as the batch has images.
    expected = {"boxes": corners(boxes), "scores": np.abs(nudged(scores, 0.001))}
    swapped = expected | {"scores": np.abs(nudged(scores, -0.001))}
    keywords = {"ending": SELECTIONS[selection], **NUMBERS}
    found = replay(quantctl, expected, swapped, "--task", task, **keywords)
    assert found.task == ("detection" if task == "auto" else "tensor")
    assert min(metric["value"] for metric in found.metrics("sqnr_db")) > 40
    for damage in ({"boxes": expected["boxes"] + 150}, {"scores": scores / 4}):
        replay(quantctl, expected, swapped | damage, "--task", task, expect=FAILED, **keywords)


def test_task_outputs_chooses_and_the_other_outputs_keep_the_floor(quantctl):
    expected, flags = {"p": VECTORS, "q": LOGITS}, ["--task", "classification", "--task-outputs", "q"]
    found = replay(quantctl, expected, expected | {"q": LOGITS + 50}, *flags)
    assert [metric["output"] for metric in found.metrics("kl")] == ["q"]
    replay(quantctl, expected, expected | {"p": -VECTORS}, *flags, expect=FAILED)


def test_an_output_that_the_tasks_default_cannot_read_keeps_the_floor(quantctl):
    expected = {"logits": LOGITS, "answer": np.arange(16).reshape(16, 1)}
    flags = ["--task", "classification", "--task-outputs", "logits,answer"]
    replay(quantctl, expected, expected, *flags)
    replay(quantctl, expected, expected | {"answer": expected["answer"] + 1}, *flags, expect=FAILED)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--task", "detection"], "no output has decoded boxes"),
        (["--task-outputs", "z"], "'z', but the model has no such output"),
        (["--require", "kl<0.05"], "expected a metric, <= or >="),
        (["--require", "kl<=nan"], "expected a metric, <= or >="),
        (["--require", "top1_agreement>=99"], "top1_agreement is at most 1"),
        (["--require", "bleu>=30"], "names 'bleu'; the metrics are"),
        (["--require", "box_map>=0.9"], "box_map>=0.9"),
        (["--task", "embedding", "--require", "kl<=1"], "but the task is embedding"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(quantctl, flags, cause):
    assert cause in replay(quantctl, {"y": LOGITS}, {"y": LOGITS}, *flags, expect=REFUSED)


def test_a_max_size_that_is_no_size_is_refused(quantctl):
    assert "max_size is 'small'" in refusal(quantctl, classifier(), "--max-size", "small")


def test_probabilities_may_be_rounded_to_8_bits_but_not_to_zero(quantctl):
    shares = special.softmax(noise(8, 500) + 7 * np.eye(8, 500), -1)
    assert replay(quantctl, {"prob": shares}, {"prob": np.round(shares * 255) / 255})["kl"] < 0.05
    replay(quantctl, {"prob": shares}, {"prob": 0 * shares}, "--task", "classification", expect=FAILED)


def test_a_nan_of_the_original_neither_fails_a_model_nor_hides_damage(quantctl):
    shares, vectors = special.softmax(LOGITS[:8], -1), VECTORS[:8].copy()
    shares[0] = vectors[0] = np.nan
    assert replay(quantctl, {"y": vectors}, {"y": vectors}, "--task", "embedding")["cosine"] == 1
    replay(quantctl, {"y": shares}, {"y": np.roll(shares, 1, 1)}, "--task", "classification", expect=FAILED)


def test_a_waveform_may_change_its_length_a_little(quantctl):
    expected = {"audio": [voice(8000, seed)[None] for seed in range(2)]}
    paused = {"audio": [np.hstack([wave[:, :4096], wave[:, 3584:]]) for wave in expected["audio"]]}
    assert replay(quantctl, expected, paused)["sqnr_db"] < 10
    slow = {"audio": [voice(8000, seed, pace=0.5)[None] for seed in range(2)]}
    assert replay(quantctl, expected, slow, expect=FAILED)["duration_error"] == 1


def test_silence_does_not_thin_out_the_loss_of_a_short_sound(quantctl):
    waves = np.pad(WAVES[..., :1024], [(0, 0), (0, 0), (0, 40000)])
    assert replay(quantctl, {"audio": waves}, {"audio": 0 * waves}, expect=FAILED)["mel_distance"] > 10
