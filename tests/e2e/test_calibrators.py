"""Each range method against a direct implementation of its definition."""

import numpy as np
import onnx
import pytest
from graphs import build, grid_of, read_plan, save_batches

COUNT = 1 << 17


def laplace(random):
    return random.laplace(size=COUNT)


def after_relu(random):
    return np.maximum(random.standard_normal(COUNT) * 3, 0)


def lopsided(random):
    return 1 - random.gamma(2, size=COUNT)


def heavy_tailed(random):
    return random.standard_t(4, COUNT)


def lone_outlier(random):
    return np.append(random.standard_normal(COUNT - 1), 100)


DISTRIBUTIONS = [laplace, after_relu, lopsided, heavy_tailed, lone_outlier]


def calibrate(quantctl, distribution, *flags):
    """The values, and the grid that they get as the input of a MatMul."""
    values = distribution(np.random.default_rng(3)).astype(np.float32)
    model = build("(float[1,256,64] x) => (float[1,256,8] y)", "y = MatMul(x, w)", w=(64, 8))
    onnx.save(model, "model.onnx")
    data = save_batches("data", [{"x": batch} for batch in values.reshape(-1, 1, 256, 64)])
    quantctl.run(
        data,
        "--eval",
        data,
        "--save-plan",
        "plan.json",
        "--preset",
        "fast",
        "--no-fallback",
        "--min-sqnr",
        "off",
        *flags,
    )
    return values, grid_of(read_plan(), "x")


def kl_scores(values):
    """Each window's upper edge and divergence."""
    largest = np.abs(values).max()
    counts, edges = np.histogram(values.astype(np.float64), 8001, (-largest, largest))

    def smooth(shares):
        empty = shares == 0
        return np.where(empty, 1e-4, shares - 1e-4 * empty.sum() / (~empty).sum())

    scores = []
    for half in range(127, 4001):
        first, end = 4000 - half, 4000 + half + 1
        window = counts[first:end].astype(np.float64)
        p = window.copy()
        p[0] += counts[:first].sum()
        p[-1] += counts[end:].sum()
        window[0] = 0
        group = np.minimum(np.arange(len(p)) // (len(p) // 255), 254)
        levels = np.bincount(group, window) / np.maximum(np.bincount(group, window > 0), 1)
        r = np.where(p > 0, levels[group], 0)
        if not r.any():
            scores.append(np.inf)
            continue
        p, r = (shares / shares.sum() for shares in (smooth(p), smooth(r)))
        scores.append(np.sum(p * np.log(p / r)))
    return edges[4128:], np.array(scores)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_kl_finds_the_window_that_the_definition_does(quantctl, distribution):
    values, grid = calibrate(quantctl, distribution, "--calibrate-mode", "kl_divergence", "--symmetric")
    threshold = grid.scale * 128
    edges, scores = kl_scores(values)
    assert scores[np.abs(edges - threshold).argmin()] < 1.03 * scores.min()
    assert threshold == pytest.approx(edges[scores.argmin()], rel=0.1)


@pytest.mark.parametrize("flags", [["--symmetric"], []])
def test_kl_clips_a_lone_outlier_which_minmax_keeps(quantctl, flags):
    assert 3 < calibrate(quantctl, lone_outlier, "--calibrate-mode", "kl_divergence", *flags)[1].high < 10
    assert calibrate(quantctl, lone_outlier, "--calibrate-mode", "minmax", *flags)[1].high > 99


@pytest.mark.parametrize("percentile", [None, 99.9, 100])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_symmetric_percentile_is_within_a_bin_above_the_sorted_element(quantctl, distribution, percentile):
    flags = ["--percentile", str(percentile)] if percentile else []
    values, grid = calibrate(quantctl, distribution, "--calibrate-mode", "percentile", "--symmetric", *flags)
    magnitudes = np.sort(np.abs(values))
    exact = magnitudes[min(int((percentile or 99.999) / 100 * COUNT), COUNT - 1)]
    assert exact <= grid.scale * 128 * (1 + 1e-6) <= exact + magnitudes[-1] / 2048 * (1 + 1e-3)


@pytest.mark.parametrize("distribution", [laplace, lopsided, after_relu])
def test_an_asymmetric_percentile_cuts_each_tail_for_itself(quantctl, distribution):
    values, grid = calibrate(quantctl, distribution, "--calibrate-mode", "percentile", "--percentile", "99")
    low, high = np.quantile(values, [0.01, 0.99])
    slack = np.abs(values).max() / 2048 + grid.scale  # The zero point is a whole number.
    assert (grid.low, grid.high) == pytest.approx((low, high), abs=float(slack))


def test_a_symmetric_mse_range_is_as_good_as_a_search(quantctl):
    values, grid = calibrate(quantctl, heavy_tailed, "--symmetric", "--nbit-input", "5")

    def error(scale):
        return np.mean((np.clip(np.round(values / scale), -15, 15) * scale - values) ** 2)

    assert error(grid.scale) < 1.03 * min(map(error, np.linspace(0.05, 2, 200)))


def test_a_global_scale_ignores_the_data(quantctl):
    _, grid = calibrate(quantctl, laplace, "--calibrate-mode", "global_scale", "--global-scale", "4", "--symmetric")
    assert grid.scale == 4 / 128
