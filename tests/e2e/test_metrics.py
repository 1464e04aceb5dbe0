"""Each metric and interval against an independent implementation."""

import numpy as np
import pytest
from pairs import FAILED, corners, noise, nudged, replay, scene, voice
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import optimize, spatial, special, stats

pytestmark = pytest.mark.usefixtures("server")


def measure(quantctl, task, expected, actual, *flags, **keywords):
    return replay(quantctl, {"y": expected}, {"y": actual}, "--task", task, "--min-sqnr", "off", *flags, **keywords)


def divergence(expected, actual):
    return stats.entropy(special.softmax(expected, -1), special.softmax(actual, -1), axis=-1)


@pytest.mark.parametrize("form", [np.array, special.softmax, special.log_softmax], ids=lambda form: form.__name__)
def test_kl_agreement_and_wilsons_interval_match_scipy(quantctl, form):
    expected = 2 * noise(40, 10)
    actual = nudged(expected, 0.7)
    found = measure(quantctl, "classification", *(np.apply_along_axis(form, 1, side) for side in (expected, actual)))
    assert found["kl"] == pytest.approx(divergence(expected, actual).mean(), rel=1e-4)
    agreement = stats.binomtest(int(np.sum(expected.argmax(1) == actual.argmax(1))), 40)
    assert found["top1_agreement"] == pytest.approx(agreement.statistic)
    assert found.interval("top1_agreement") == pytest.approx(agreement.proportion_ci(method="wilson"), abs=1e-6)


def test_kl_of_independent_probabilities_is_summed_over_the_classes(quantctl):
    expected, actual = special.expit(noise(16, 6)), special.expit(nudged(noise(16, 6), 0.5))
    nats = special.rel_entr(expected, actual) + special.rel_entr(1 - expected, 1 - actual)
    assert measure(quantctl, "classification", expected, actual)["kl"] == pytest.approx(nats.sum(1).mean(), rel=1e-4)


def tango(lost, gained, count):
    """The drops that a score test accepts, with the likeliest share of gains found by a numerical search."""

    def score(drop):
        def cost(gains):
            return -special.xlogy(
                [lost, gained, count - lost - gained], [gains + drop, gains, 1 - 2 * gains - drop]
            ).sum()

        gains = optimize.minimize_scalar(cost, bounds=(max(0, -drop), (1 - drop) / 2), options={"xatol": 1e-10}).x
        return abs(lost - gained - count * drop) / np.sqrt(count * (2 * gains + drop * (1 - drop))) - stats.norm.ppf(
            0.975
        )

    middle = (lost - gained) / count
    return [100 * optimize.brentq(score, middle + 1e-6 * side, 0.9 * side) for side in (-1, 1)]


@pytest.mark.parametrize(("lost", "gained"), [(0, 0), (5, 2), (0, 3)])
def test_the_drop_in_accuracy_has_tangos_interval(quantctl, lost, gained):
    # Every sample is of class 0, so that the labels' order does not matter.
    right, wrong = (nudged(np.tile(4 * np.eye(4)[answer], (40, 1))) for answer in (0, 1))
    expected, actual = right.copy(), right.copy()
    actual[:lost] = wrong[:lost]
    expected[lost : lost + gained] = wrong[lost : lost + gained]
    np.save("labels.npy", np.zeros(40, np.int64))
    found = measure(quantctl, "classification", expected, actual, "--labels", "labels.npy")
    assert found["top1_drop"] == pytest.approx(100 * (lost - gained) / 40)
    assert found.interval("top1_drop") == pytest.approx(tango(lost, gained, 40), abs=1e-3)


def test_381_samples_that_agree_settle_a_bound_of_one_point(quantctl):
    def verdict(count):
        logits = 3 * noise(count, 10)
        return measure(quantctl, "classification", logits, logits, "--max-drop", "1").verdict

    assert int(verdict(32)["samples_to_settle"]) == 381
    assert "samples_to_settle" not in verdict(381)


def test_language_metrics_match_numpy_and_leave_padding_out(quantctl):
    ids = np.random.default_rng(0).integers(300, size=(8, 6))
    mask = np.int64(np.arange(6) < np.arange(8)[:, None] % 4 + 3)
    mask[::2] = mask[::2, ::-1]  # Decoders pad on the left.
    expected = noise(8, 6, 300) + 4 * np.eye(300)[np.roll(ids, -1, 1)]
    actual = np.where(mask[..., None], nudged(expected, 0.5), np.nan)
    found = measure(quantctl, "language", expected, actual, inputs={"input_ids": ids, "attention_mask": mask})
    real = mask == 1
    assert found["kl"] == pytest.approx(divergence(expected[real], actual[real]).mean(), rel=1e-4)
    assert found["same_token"] == pytest.approx(np.mean(expected[real].argmax(1) == actual[real].argmax(1)))

    def perplexity(logits):
        logs = np.take_along_axis(special.log_softmax(np.nan_to_num(logits), -1)[:, :-1], ids[:, 1:, None], -1)
        return np.exp(-logs[real[:, :-1] & real[:, 1:]].mean())

    assert found["perplexity_ratio"] == pytest.approx(perplexity(actual) / perplexity(expected), rel=1e-4)


@pytest.mark.parametrize("turn", [0, 1], ids=["noisy", "also-turned"])
def test_cosine_and_neighbour_recall_match_scipy(quantctl, turn):
    expected = noise(48, 16)
    actual = np.roll(nudged(expected, 0.5), turn, 1)
    found = measure(quantctl, "embedding", expected, actual)
    cosines = 1 - spatial.distance.cdist(expected, actual, "cosine").diagonal()
    assert found["cosine"] == pytest.approx(cosines.mean(), abs=1e-6)
    interval = stats.ttest_1samp(cosines, 0).confidence_interval()
    assert found.interval("cosine") == pytest.approx(interval, abs=1e-5)

    def nearest(queries, index):
        return (spatial.distance.cdist(queries, index, "cosine") + 9 * np.eye(48)).argsort(1)[:, :10]

    truth = nearest(expected, expected)
    recalls = [np.sum(truth[:, None] == nearest(actual, index)[..., None]) / 480 for index in (actual, expected)]
    assert found["neighbour_recall"] == pytest.approx(min(recalls))


def test_rank_correlation_matches_scipy_with_ties(quantctl):
    expected = noise(40, 1)
    actual = nudged(expected, 0.5).round(1)
    found = measure(quantctl, "ranking", expected, actual)
    assert found["rank_correlation"] == pytest.approx(stats.spearmanr(expected, actual).statistic)


@pytest.mark.parametrize("form", ["scores", "int64", "float32"])
def test_mask_iou_matches_numpy(quantctl, form):
    scores = noise(4, 5, 16, 16), nudged(noise(4, 5, 16, 16), 0.4)
    first, second = (side.argmax(1) for side in scores)
    found = measure(
        quantctl, "segmentation", *(scores if form == "scores" else (first.astype(form), second.astype(form)))
    )
    ious = [np.sum((first == c) & (second == c)) / np.sum((first == c) | (second == c)) for c in range(5)]
    assert found["mask_iou"] == pytest.approx(np.mean(ious))
    runs = np.reshape(found.report["worst_samples"][0]["original"]["mask_runs"], (-1, 2))
    assert np.repeat(*runs.T).tolist() in first.reshape(4, -1).tolist()


@pytest.mark.parametrize(("side", "iou"), [(10, 0.5), (3, 1)])
def test_a_tiny_class_counts_unless_it_is_specks(quantctl, side, iou):
    lesions = np.zeros((3, 512, 512), np.int64)
    lesions[:, :side, :side] = 1
    assert measure(quantctl, "segmentation", lesions, 0 * lesions)["mask_iou"] == pytest.approx(iou, abs=0.001)


def coco(boxes, scores, least):
    made = COCO()
    objects = [
        {"image_id": int(image), "category_id": int(scores[image, row].argmax()), "score": scores[image, row].max()}
        | {"bbox": [*corners(boxes[image, row])[:2], *boxes[image, row, 2:]], "area": 1, "iscrowd": 0, "id": number}
        for number, (image, row) in enumerate(np.argwhere(scores.max(-1) >= least), 1)
    ]
    images, classes = ([{"id": i} for i in range(count)] for count in scores.shape[::2])
    made.dataset = {"images": images, "categories": classes, "annotations": objects}
    made.createIndex()
    return made


@pytest.mark.parametrize("seed", range(2))
def test_box_map_matches_pycocotools(quantctl, seed):
    boxes, scores = scene(objects=6, seed=seed)
    moved, changed = nudged(boxes, 2), np.abs(nudged(scores, 0.02))
    changed[:3, 0] = 0  # Lost.
    changed[2:6, 20, 1] = [0.2, 0.6, 0.7, 0.9]  # Made up.
    changed[5:, 1] = changed[5:, 1, ::-1]  # Mistaken.
    found = measure(quantctl, "detection", np.dstack([boxes, scores]), np.dstack([moved, changed]))
    evaluation = COCOeval(coco(boxes, scores, 0.3), coco(moved, changed, 0.15), "bbox")
    evaluation.params.recThrs = np.arange(101) / 100  # Its own are off by a rounding error.
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0.3 < found["box_map"] == pytest.approx(evaluation.stats[0])
    worst = [sample["value"] for sample in found.report["worst_samples"]]
    assert len(worst) == 4 and worst == sorted(worst)


def test_score_error_sees_false_objects_that_box_map_does_not(quantctl):
    boxes, scores = scene()
    flooded = scores.copy()
    flooded[:, 4:, 0] = 0.45
    found = replay(quantctl, {"y": np.dstack([boxes, scores])}, {"y": np.dstack([boxes, flooded])}, expect=FAILED)
    assert found["box_map"] == 1
    assert found["score_error"] == pytest.approx((0.45 - 0.15) * 36 / 40, abs=0.005)


def test_score_error_counts_lost_objects(quantctl):
    boxes, scores = scene()
    thinned = scores * (np.arange(40) > 0)[:, None]
    found = measure(quantctl, "detection", np.dstack([boxes, scores]), np.dstack([boxes, thinned]))
    assert found["score_error"] == pytest.approx((scores[:, 0].max(-1) - 0.15).mean() / 4)


def test_mel_distance_matches_librosa(quantctl, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compiling takes far longer than these few frames.
    import librosa

    expected = [voice(6000, seed)[None] for seed in range(3)]
    actual = [nudged(voice(6000, seed, pace), 0.005)[None] for seed, pace in enumerate([1, 0.8, 1.1])]
    decibels = bands = 0
    for waves in zip(expected, actual, strict=True):
        powers = [librosa.feature.melspectrogram(y=wave[0], n_fft=1024, hop_length=256, n_mels=80) for wave in waves]
        first, second = (librosa.power_to_db(power, top_db=None) for power in powers)
        silence = first.max() - 60
        first, second = np.maximum(first, silence), np.maximum(second, silence)
        costs, path = librosa.sequence.dtw(first, second, metric="cityblock")
        decibels += costs[-1, -1]
        bands += np.sum(np.maximum(first[:, path[:, 0]], second[:, path[:, 1]]) > silence)
    found = measure(quantctl, "audio", expected, actual)
    assert found["mel_distance"] == pytest.approx(decibels / bands, rel=1e-3)
    assert found["duration_error"] == pytest.approx((1500 + 545) / 18000)
