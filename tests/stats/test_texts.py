"""Texts as a level of sampling. `pytest -s` prints the coverage that docs/statistics.md quotes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import bounded_limits, mean_interval, mean_limits, slope_test
from reinstate._stats.sample import pairs_of
from stats.simulate import draw_pairs, segment_effects, trials_table

SIMULATIONS = 2000
SIZES = {"2": [48] * 2, "3": [48] * 3, "5": [48] * 5, "20": [24] * 20, "uneven": [200, 48, 24, 12]}


def design(rng, sizes):
    starts = np.concatenate([draw_pairs(rng, pairs, 1500, 20)[0] for pairs in sizes])
    return starts, np.repeat(np.arange(len(sizes)), sizes)


def coverage(limits, truth):
    return np.mean((limits[1] <= truth) & (truth <= limits[2]))


@pytest.mark.parametrize("text_share", [0, 0.3])
@pytest.mark.parametrize("texts", SIZES)
def test_intervals_cover_the_mean_over_texts(texts, text_share):
    """Texts explain `text_share` of the margin's variance, and segments 30%."""
    rng = np.random.default_rng(0)
    starts, text = design(rng, SIZES[texts])
    apart = starts + 1500 * text[:, None]
    margin = np.stack([segment_effects(rng, apart, 20).sum(axis=1) for _ in range(SIMULATIONS)], 1) * np.sqrt(0.15)
    margin += np.sqrt(text_share) * rng.normal(size=(text.max() + 1, SIMULATIONS))[text]
    margin += np.sqrt(0.7 - text_share) * rng.normal(size=margin.shape)
    right, guesses = 1.0 * (margin > stats.norm.ppf(0.25)), rng.random(margin.shape) < 0.5
    pooled, distance = Dependence.of_texts(starts, 20, text), np.log2(starts[:, 1] - starts[:, 0])
    found = [
        coverage(mean_limits(margin, pooled), 0),
        coverage(bounded_limits(right, pooled, 0), 0.75),
        coverage(bounded_limits(guesses - right, pooled, -1), -0.25),
        np.mean([slope_test(scores, distance, pooled).p > 0.05 for scores in right.T[:300]]),
    ]
    naive = coverage(bounded_limits(right, Dependence.of_segments(starts, 20, text), 0), 0.75)
    print(f"\n{texts} texts, share {text_share}: margin, accuracy, effect, trend {np.round(found, 2)}; naive {naive}")
    assert min(found) > 0.92
    assert naive < 0.8 if text_share else naive > 0.92


def test_people_who_each_read_every_text_are_allowed_for_too():
    rng = np.random.default_rng(1)
    text, participant, pair = np.indices((8, 8, 6)).reshape(3, -1)
    values = sum(rng.normal(size=(8, SIMULATIONS))[each] for each in (text, participant))
    values += rng.normal(size=values.shape)
    found = coverage(mean_limits(values, Dependence.of_texts(100 * pair, 20, text, [participant])), 0)
    print(f"\n8 people on 8 texts: {found}")
    assert found > 0.92


def test_texts_that_differ_get_students_interval_for_their_means():
    rng = np.random.default_rng(2)
    starts, text = design(rng, [30] * 4)
    values = 3 * rng.normal(size=4)[text] + rng.normal(size=len(text))
    found = mean_interval(values, Dependence.of_texts(starts, 20, text))
    expected = stats.ttest_1samp(values.reshape(4, -1).mean(axis=1), 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_a_long_text_that_is_hard_is_no_distance_effect():
    rng = np.random.default_rng(3)
    text = np.repeat(np.arange(6), 50)
    distance, right = rng.uniform(0, 3, 300) + 5 * (text % 2), rng.random(300) < 0.95 - 0.4 * (text % 2)
    found = slope_test(right, distance, Dependence.of_texts(100 * np.arange(300), 20, text))
    expected = np.linalg.lstsq(np.c_[distance, np.eye(6)[text]], 1.0 * right)[0][0]
    assert found.value == pytest.approx(expected)
    assert found.p > 0.05 > stats.linregress(distance, right).pvalue


def test_pairs_of_two_texts_with_the_same_numbers_and_places_stay_apart():
    starts, bins = draw_pairs(np.random.default_rng(4), 20)
    first, second = (trials_table(starts, bins, np.full(20, margin)) for margin in (1.0, -1.0))
    pairs = pairs_of(pd.concat([first, second.assign(document="other")]))
    assert (len(pairs), pairs.share("accuracy").value) == (40, 0.5)
    assert pairs.by_text(lambda part: part.share("accuracy")) == {
        "other": pairs_of(second).share("accuracy"),
        "test": pairs_of(first).share("accuracy"),
    }
