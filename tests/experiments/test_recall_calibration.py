"""The verdicts of `recall` and `clock` on simulated tables, whose true effects are known."""

import os
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from reinstate._experiments.clock import findings as clock_findings
from reinstate._experiments.clock.results import Clock, clock_of
from reinstate._experiments.recall import findings as recall_findings
from reinstate._experiments.recall.measure import _costed, _trials
from reinstate._experiments.recall.results import LOGP, NEGLIGIBLE_NATS, recall_of
from reinstate._stats.intervals import Estimate

SEEDS = int(os.environ.get("REINSTATE_SEEDS", "40"))
MOST_WRONG = 0.05 * SEEDS + 2 * (0.05 * SEEDS) ** 0.5  # a rate of 5%, and its sampling error
TEXTS = 16
TRIALS = pd.DataFrame([trial for text in range(TEXTS) for trial in _trials(text, ["L0H0"])])
COSTS = pd.DataFrame(
    [{"text": t, **each._asdict(), "loss": 3.0} for t in range(TEXTS) for each in _costed(t, ["L0H0"])]
)


def recall_verdicts(seed, effect, cue_effect=2.0):
    """Values differ in frequency and recency, and cues in strength, most at the ends. Each true effect is `effect`."""
    rng = np.random.default_rng(seed)
    text, edit, value = TRIALS["text"].to_numpy(), TRIALS["edit"].to_numpy()[:, None], np.arange(6)
    cue, forged = (TRIALS[name].to_numpy(float)[:, None] for name in ("cue", "forged"))
    cue_index = np.nan_to_num(cue[:, 0], nan=6).astype(int)
    strength = cue_effect * np.array([2, 0.75, 0.25, 0.25, 0.75, 2, 0]) * rng.lognormal(-0.045, 0.3, (TEXTS, 7))
    logp = -9 + 0.3 * value + rng.normal(0, 1, (TEXTS, 6))[text] + rng.normal(0, 0.5, (TEXTS, 7, 6))[text, cue_index]
    logp += (strength[text, cue_index, None] - effect * (edit == "levelled")) * (cue == value)
    logp += effect * ((edit == "forged") & (forged == value) | (edit == "forward") & (value == 5))
    logp += rng.normal(0, 0.1, logp.shape) * (edit != "unedited")
    found = recall_of(TRIALS.assign(**dict(zip(LOGP, logp.T, strict=True))), COSTS)
    return {finding.key: finding.verdict for finding in recall_findings.findings_of(found)}


def clock_verdicts(seed, departure, shape=np.sqrt):
    """Speeds, setbacks and the twice-read time all lie `departure` from where they would be with no effect."""
    rng = np.random.default_rng(seed)
    whole, after = np.arange(1, 128), np.arange(64, 80)
    unbroken, restarted = shape(after), shape(after - 63)
    means = {"prose": shape(whole), "nouns": (1 + departure) * shape(whole), "repeated": (1 - departure) * shape(whole)}
    means |= dict.fromkeys(["heading", "turn", "end_of_text"], unbroken - departure * (unbroken - restarted))
    means["restarted"] = restarted
    scale = np.ptp(means["prose"])
    rows = []
    for kind, mean in means.items():
        noisy = mean * rng.normal(1, 0.03, (6, 1)) + rng.normal(0, 0.03 * scale, (6, len(mean)))
        draw, token = np.indices(noisy.shape).reshape(2, -1)
        rows.append(pd.DataFrame({"kind": kind, "draw": draw, "token": token + 1, "projection": noisy.ravel()}))
    twice = pd.DataFrame(rng.normal([0, 1, 0.5 + departure], 0.05, (6, 3)), columns=["early", "late", "both"])
    found = clock_of(pd.concat(rows), twice)
    return {finding.key: finding.verdict for finding in clock_findings.findings_of(found)} | {"fit": found.best_fit}


def counted(verdicts, *arguments):
    """How often each (key, verdict) comes."""
    return Counter(pair for seed in range(SEEDS) for pair in verdicts(seed, *arguments).items())


def test_recall_seldom_says_yes_to_nothing():
    counts = counted(recall_verdicts, 0)
    assert counts["cue", "yes"] == SEEDS
    assert max(counts[key, "yes"] for key in ("recall", "contiguity_of_recall", "dial", "latest")) <= MOST_WRONG
    assert counted(recall_verdicts, 0, 0)["cue", "yes"] <= MOST_WRONG


def test_recall_seldom_says_no_to_the_least_effect_that_matters():
    counts = counted(recall_verdicts, NEGLIGIBLE_NATS)
    assert max(counts[key, "no"] for key in ("recall", "dial", "latest")) <= MOST_WRONG
    assert counts["dial", "yes"] > SEEDS / 2


@pytest.mark.parametrize(("departure", "wrong"), [(0, "yes"), (clock_findings.NEGLIGIBLE_SHARE, "no")])
def test_the_clocks_verdicts_are_seldom_wrong(departure, wrong):
    counts = counted(clock_verdicts, departure)
    assert max(counts[key, wrong] for key in ("clock_speed", "clock_reset", "clock_twice")) <= MOST_WRONG
    assert counts["fit", "linear"] == counts["fit", "log"] == 0


@pytest.mark.parametrize(("name", "shape"), [("linear", np.asarray), ("sqrt", np.sqrt), ("log", np.log)])
def test_a_clocks_shape_and_large_departures_are_found(name, shape):
    verdicts = clock_verdicts(0, 0.4, shape)
    assert verdicts.pop("fit") == name
    assert set(verdicts.values()) == {"yes"}


@pytest.mark.parametrize("advances", [True, False])
def test_a_code_that_advances_is_not_said_to_stand_still_where_its_rise_is_in_doubt(advances):
    tau = Estimate(0.12, 0.02 if advances else -0.02, 0.23)
    fits = dict.fromkeys(("linear", "sqrt", "log"), Estimate(0, -0.4, 0.4))
    found = Clock(texts=6, tokens=512, tau=tau, fits=fits, best_fit=None, speed={}, setback={}, twice=None)
    clock, speed, reset, _ = clock_findings.findings_of(found)
    assert (clock.verdict == "yes") == advances
    for finding in (speed, reset):
        assert finding.verdict == "untested"
        assert ("not shown to advance" in finding.text) != advances
