import numpy as np
import pandas as pd
import pytest
from simulated_runs import TOP, add_heads, add_readout, add_sweep, answers, edit, new_run, summary_of
from stats.simulate import draw_pairs, trials_table

import reinstate
from reinstate._figures.wording import number, share, share_with_interval, why_untestable
from reinstate._stats.intervals import Estimate

STARTS, BINS = draw_pairs(np.random.default_rng(0), 400, words=30000)
NOISE = np.random.default_rng(1).normal(size=400)
COIN = np.tile([1.0, -1.0], 200)
FAR = np.linspace(0, 2, 400)  # the pairs come nearest bin first


def study_with(path, margin, **options):
    run, pairs = new_run(path), len(margin)
    run.write_table("trials", trials := trials_table(STARTS[:pairs], BINS[:pairs], margin, words=30000, **options))
    add_heads(run)
    return run, trials


def test_a_model_that_uses_its_head_gets_seven_yeses(study):
    found = answers(study)
    assert [finding.verdict for finding in found.values()][:7] == ["yes"] * 7
    others = {"readout": "yes", "sweep": "no", "no_rope": "yes", "random_init": "no", "people": "yes"}
    assert {key: found[key].verdict for key in others} == others
    assert number(Estimate(**summary_of(study)["behaviour"]["intact"]["accuracy"])) in found["ordering"].text
    assert "L0H1 and L1H2" in found[f"removal:L0H1,{TOP}"].text


def test_a_model_at_chance_has_the_code_and_cannot_be_tested(tmp_path):
    run, trials = study_with(tmp_path, COIN[:48], bias=-4, label_probability=0.2)
    add_readout(run, np.ones(48))
    run.write_table("interventions", pd.concat([edit(trials, -np.ones(48)), edit(trials, np.ones(48), 1.75)]))
    add_sweep(run, trials, {"L0H0": -np.ones(48)})
    found = answers(run)
    assert found["ordering"].verdict == "unclear"
    for phrase in ("at chance", "answers B in 100% of trials", "only 20% of the probability"):
        assert phrase in found["ordering"].text
    assert {found[key].verdict for key in ("removal", "amplification", "sweep")} == {"untested"}
    assert "removal could not be tested" in found["removal"].text
    assert "amplification could not be tested" in found["amplification"].text
    assert "under this wording the model has the code and does not use it" in found["readout"].answer
    assert "`reinstate prompts`" in found["readout"].evidence


@pytest.mark.parametrize("held", [0.01, 0.9])
def test_labels_that_hold_almost_nothing_are_pointed_out(tmp_path, held, recwarn):
    run, trials = study_with(tmp_path, np.ones(48), bias=4, label_probability=held)
    found, scores = answers(run)["ordering"], reinstate.score(trials)["value"]
    assert scores.to_dict() == pytest.approx({"accuracy": 1, "margin": 1, "share_a": 1, "label_probability": held})
    warned = any("hold only 1.00% of the probability" in str(each.message) for each in recwarn)
    assert warned == ("almost no probability" in found.answer) == ("prompts" in found.evidence) == (held < 0.05)
    unbiased = trials_table(STARTS[:48], BINS[:48], np.ones(48), words=30000, label_probability=0.5)
    changes = reinstate.score(trials, baseline=unbiased)["value"]
    assert changes.tolist() == pytest.approx([0, 0, 0.5, held - 0.5])


def test_a_model_that_gets_worse_with_distance_is_said_to(tmp_path):
    found = answers(study_with(tmp_path, NOISE - FAR)[0])
    assert (found["ordering"].verdict, found["distance"].verdict) == ("no", "no")
    assert "below chance" in found["ordering"].text
    assert "falls with distance" in found["distance"].text


def test_a_run_on_shuffled_text_alone_says_so(tmp_path):
    run, _ = study_with(tmp_path, NOISE + FAR, condition="shuffled")
    found = answers(run)
    assert summary_of(run)["accuracy"] is None
    for key in ("ordering", "distance", "shuffling"):
        assert found[key].verdict == "yes"
        assert "shuffled text" in found[key].text


@pytest.mark.parametrize(
    ("removed", "control", "verdict"),
    [
        (NOISE, NOISE + 1, "yes"),
        (NOISE, NOISE, "unclear"),  # any direction does as much harm
        (NOISE + 1, NOISE + 1, "no"),
        (NOISE[:12] + 1, NOISE + 1, "unclear"),  # too few pairs to call it absent
        ((NOISE + 1) / 2, NOISE + 1, "unclear"),  # the margin falls though no answer changes
        (NOISE + 3, NOISE + 1, "no"),
    ],
)
def test_the_verdict_on_removal_follows_the_intervals(tmp_path, removed, control, verdict):
    run, trials = study_with(tmp_path, NOISE + 1)
    run.write_table("interventions", pd.concat([edit(trials, removed), edit(trials, control, 0, "random")]))
    assert answers(run)["removal"].verdict == verdict


@pytest.mark.parametrize(
    ("margins", "verdict", "phrase"),
    [
        ({}, "untested", "none was measured"),
        ({TOP: NOISE, "L0H0": NOISE + 1}, "unclear", "Only 2 of 12 heads were run exactly"),
        ({TOP: NOISE, "L0H0": NOISE}, "yes", "Removal in L0H0 lowers accuracy"),
    ],
)
def test_the_sweep_claims_only_what_it_ran(tmp_path, margins, verdict, phrase):
    run, trials = study_with(tmp_path, NOISE + 1)
    add_sweep(run, trials, margins)
    finding = answers(run)["sweep"]
    assert finding.verdict == verdict
    assert phrase in finding.text


def test_a_run_on_random_weights_is_not_taken_for_the_trained_model(tmp_path):
    run = new_run(tmp_path, random_init=True)
    add_heads(run, trs=0.01)
    found, summary = answers(run), summary_of(run)
    assert (summary["steps"]["random_init"], summary["origin"]["trained"]) == (True, None)
    assert found["reinstatement"].text.startswith("With random weights, none of 12 heads")
    assert found["dominance"].verdict == "untested"


def test_a_limit_is_never_rounded_onto_chance_or_zero():
    assert number(Estimate(0.56, 0.502, 0.62)) == "0.560 (95% CI 0.502 to 0.620)"
    assert number(Estimate(-0.1, -0.2, -0.003), signed=True) == "-0.100 (95% CI -0.200 to -0.003)"


def test_a_high_accuracy_on_few_pairs_is_not_called_chance():
    assert "not clearly above chance" in why_untestable(Estimate(0.9, 0.47, 1.0))
    assert "at chance" in why_untestable(Estimate(0.54, 0.39, 0.69))


@pytest.mark.parametrize(
    ("value", "low", "high", "text"),
    [
        (0.000713, 0.000704, 0.000722, "0.00071 (95% CI 0.00070 to 0.00072)"),
        (0.0042, 0.0031, 0.0053, "0.0042 (95% CI 0.0031 to 0.0053)"),
        (0.668, 0.641, 0.699, "0.67 (95% CI 0.64 to 0.70)"),
    ],
)
def test_attention_on_a_passage_of_a_long_text_is_not_rounded_away(value, low, high, text):
    assert share_with_interval(Estimate(value, low, high)) == text
    assert share(value) == text.split()[0]


@pytest.mark.parametrize(
    ("reinstating", "first_share", "among", "verdict", "phrase"),
    [
        (["L0H0"], 1.0, True, "yes", "L0H0 is the only head that reinstates"),
        (["L0H0", "L0H2"], 1.0, True, "yes", "L0H0 dominates the 2 heads that reinstate"),
        (["L0H0", "L0H2"], 0.9, False, "no", "No head was shown to dominate the 2"),
        (["L0H0", "L0H2"], None, None, "no", "No head was shown to dominate the 2"),  # as the first release wrote it
        (["L0H0", "L0H1"], 1.0, False, "no", "No head was shown to dominate the 2"),
        (["L0H1"], 1.0, True, "no", "not shown to reinstate. L0H1 is the only head"),
        ([], None, False, "untested", "No head was shown to reinstate"),
    ],
)
def test_dominance_is_also_tested_among_reinstating_heads(tmp_path, reinstating, first_share, among, verdict, phrase):
    run = add_heads(new_run(tmp_path), top="L0H0")
    run.write_table("heads", run.table("heads").assign(trs=[0.8, 0.7, 0.3] + [0] * 9))
    info = run.json("localization") | {"dominant": False, "ratio": 8 / 7, "first_share": 0.7}
    info["top"]["reinstates"], info["reinstating_heads"] = "L0H0" in reinstating, reinstating
    run.write_json("localization", info | ({"first_share_among_reinstating": first_share} if first_share else {}))
    summary, finding = summary_of(run), answers(run)["dominance"]
    assert (summary["dominant"], summary["dominant_among_reinstating"], finding.verdict) == (False, among, verdict)
    assert phrase in finding.text


@pytest.mark.parametrize(
    ("encoding", "retrieval", "verdict"),
    [(8, 2, "yes"), (8, 6, "unclear"), (2, 1, "unclear"), (8, 0, "unclear"), (3, 5, "no"), (0, 0, "untested")],
)
def test_the_phases_are_compared_along_their_own_directions(tmp_path, encoding, retrieval, verdict):
    run, place = add_heads(new_run(tmp_path)), np.arange(12)
    taus = {"tau_enc_own": 0.6 * (place < encoding), "tau_ret": 0.6 * (place < retrieval), "tau_enc": 0.0}
    run.write_table("heads", run.table("heads").assign(**taus))
    finding = answers(run)["phases"]
    assert finding.verdict == verdict
    assert f"in {encoding} of 12 heads at encoding, and in {retrieval} at retrieval" in finding.text


@pytest.mark.parametrize(("wrong", "both_pass"), [(12, True), (40, False)])
def test_two_texts_that_are_each_above_chance_allow_a_test_of_removal(tmp_path, wrong, both_pass):
    run = add_heads(new_run(tmp_path))
    starts, bins = draw_pairs(np.random.default_rng(0), 80)
    margins = [np.where(np.arange(80) < errors, -1.0, 1.0) for errors in (1, wrong)]
    texts = [trials_table(starts, bins, each, first=80 * k).assign(document=f"t{k}") for k, each in enumerate(margins)]
    run.write_table("trials", pd.concat(texts))
    run.write_table("interventions", pd.concat(edit(trials, np.tile([1.0, -1.0], 40)) for trials in texts))
    found = answers(run)
    assert summary_of(run)["behaviour"]["intact"]["accuracy"]["low"] < 0.5
    assert (found["ordering"].verdict == "yes") == (found["removal"].verdict != "untested") == both_pass
