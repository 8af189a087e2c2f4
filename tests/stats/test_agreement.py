"""Agreement among simulated people and a simulated model. `pytest -s` prints the coverage."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

from reinstate._stats.agreement import Agreement
from reinstate._stats.dependence import Dependence
from reinstate._stats.sample import Sample

ACCURACY = 0.7


def simulated(rng, people, pairs, each, shared):
    """Pairs explain `shared` of the variance of everyone's latent score, and people a fifth of their own."""
    lists = [rng.choice(pairs, each, replace=False) for _ in range(people // 2)]
    pair, participant = np.repeat(lists, 2, axis=0).ravel(), np.repeat(np.arange(people), each)
    ease, skill = np.sqrt(shared) * rng.normal(size=pairs), np.sqrt(0.2) * rng.normal(size=people)
    latent = ease[pair] + skill[participant] + np.sqrt(0.8 - shared) * rng.normal(size=len(pair))
    judgments = pd.DataFrame({"pair": pair, "participant": participant, "correct": 1.0 * (latent < norm.ppf(ACCURACY))})
    model, judged = ease + np.sqrt(1 - shared) * rng.normal(size=pairs) < norm.ppf(ACCURACY), np.unique(pair)
    return Sample(pd.DataFrame({"model": 1.0 * model[judged]}, judged), Dependence.of_segments(judged, 1)), judgments


def test_agreement_is_what_counting_every_two_choices_gives():
    pairs, judgments = simulated(np.random.default_rng(0), 8, 30, 8, 0.3)
    judgments = judgments[judgments["participant"] > 0]  # so that some pairs have one judgment
    pairs = pairs.where(pairs.rows.index.isin(judgments["pair"]))
    choices = judgments.groupby("pair")["correct"].agg(list)
    with_model = {pair: np.mean(np.equal(each, pairs.rows["model"][pair])) for pair, each in choices.items()}
    among = {pair: np.mean([a == b for a, b in combinations(each, 2)]) for pair, each in choices.items() if each[1:]}
    found = Agreement(pairs, pd.concat([judgments, judgments.head(5)]))  # a repeated judgment is no second person
    assert found.with_each_other.pairs == len(among) < len(with_model) == found.with_model.pairs
    for result, counted in ((found.with_model, with_model), (found.with_each_other, among)):
        assert result.observed.value == pytest.approx(np.mean(list(counted.values())))
        assert result.excess.value == pytest.approx(result.observed.value - result.expected)
    assert found.model_minus_each_other.value == pytest.approx(np.mean([with_model[k] - among[k] for k in among]))


def test_one_person_has_nobody_to_agree_with():
    pairs, judgments = simulated(np.random.default_rng(0), 2, 30, 8, 0.3)
    found = Agreement(pairs, judgments[judgments["participant"] == 0])
    assert found.with_each_other is found.model_minus_each_other is None
    assert 0 <= found.with_model.observed.low < found.with_model.observed.high <= 1


@pytest.mark.parametrize("shared", [0, 0.4])
@pytest.mark.parametrize(("people", "pairs", "each"), [(12, 500, 30), (30, 60, 30)])
def test_intervals_cover(people, pairs, each, shared):
    both_right = multivariate_normal(cov=[[1, shared], [shared, 1]]).cdf([norm.ppf(ACCURACY)] * 2)
    agreement, excess = 1 - 2 * ACCURACY + 2 * both_right, 2 * (both_right - ACCURACY**2)
    rng, hits = np.random.default_rng(1), []
    for _ in range(150):
        found = Agreement(*simulated(rng, people, pairs, each, shared))
        checks = [(part.observed, agreement) for part in (found.with_model, found.with_each_other)]
        checks += [(part.excess, excess) for part in (found.with_model, found.with_each_other)]
        hits.append([each.low <= truth <= each.high for each, truth in [*checks, (found.model_minus_each_other, 0)]])
    coverage = np.mean(hits, axis=0)
    print(f"\n{people} people, {pairs} pairs, shared {shared}: {coverage.round(2)}")
    assert coverage.min() > 0.9
