"""Each finding of the study on simulated models, both where it holds and where it does not.

Over seeds, at most 5% of the verdicts may be a false yes or no, and a clear truth must usually be found.
REINSTATE_SEEDS=200 pytest -s prints the rates that docs/statistics.md gives.
"""

import os
from collections import Counter
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from simulated_runs import TOP, add_heads, add_readout, answers, edit, levelled, new_run
from stats.simulate import add_clock, draw_pairs, log_probabilities, noise_document, segment_effects, trials_table

from reinstate._experiments.sweep import measure as sweep
from reinstate._heads import in_model_order
from reinstate._run.folder import RunFolder
from reinstate._stats import localization

SEEDS = int(os.environ.get("REINSTATE_SEEDS", 20))
MOST_FALSE = max(0.05 * SEEDS, 2)  # at the intended 2.5%, two of twenty seeds are false one time in eleven
PAIRS, WORDS = 400, 30000
BOTH = ("retrieval", "retrieval_document")


def check(world, experiments, truths, tmp_path):
    """`truths` gives each finding's true answer. In capitals, it is clear enough to be found most of the time."""
    counts = {key: Counter() for key in truths}
    for seed in range(SEEDS):
        run = world(tmp_path / str(seed), np.random.default_rng(seed))
        for name in experiments:
            for finding in import_module(f"reinstate._experiments.{name}.findings").findings(run):
                counts.get(finding.key, Counter())[finding.verdict] += 1
                if finding.verdict == "unclear" and finding.key != "phases":
                    assert "would settle it" in finding.text or "would not change" in finding.text, finding.text
    print(*(f"\n{key} ({truths[key]}): {dict(found)}" for key, found in counts.items()))
    for key, truth in truths.items():
        assert counts[key].total() == SEEDS
        assert counts[key]["no" if truth.lower() == "yes" else "yes"] <= MOST_FALSE, (key, counts[key])
        assert truth.islower() or counts[key][truth.lower()] > 0.5 * SEEDS, (key, counts[key])


class Pairs:
    """Pairs of one text. Overlapping segments share their errors."""

    def __init__(self, rng):
        self.rng = rng
        self.starts, self.bins = draw_pairs(rng, PAIRS, WORDS)
        self.distance = np.diff(self.starts)[:, 0] / WORDS

    def noise(self):
        return 0.5 * segment_effects(self.rng, self.starts).sum(axis=1) + 0.7 * self.rng.normal(size=PAIRS)

    def jitter(self, size=0.03):
        return self.rng.normal(0, size, PAIRS)

    def run(self, path, intact, shuffled=None, no_document=None):
        margins = {"intact": intact, "shuffled": shuffled, "no_document": no_document}
        tables = [
            trials_table(self.starts, self.bins, margin, 0, name, number * PAIRS, WORDS)
            for number, (name, margin) in enumerate(margins.items())
            if margin is not None
        ]
        run = add_heads(new_run(path, heldout=["one"], pairs=PAIRS), segments=8)
        run.write_table("trials", pd.concat(tables))
        return run, tables[0]


def remembering(path, rng):
    pairs = Pairs(rng)
    signal = 2.5 * pairs.distance
    run, _ = pairs.run(path, signal + pairs.noise(), signal + pairs.noise(), pairs.noise())
    add_readout(run, signal + pairs.noise())
    return run


def reading_time_stamps(path, rng):
    pairs = Pairs(rng)
    margin = 1 + pairs.noise()
    run, _ = pairs.run(path, margin, pairs.noise(), margin + pairs.jitter())
    add_readout(run, pairs.noise())
    return run


def guessing(path, rng):
    pairs = Pairs(rng)
    return pairs.run(path, pairs.noise(), pairs.noise(), pairs.noise())[0]


@pytest.mark.parametrize(
    ("world", "truths"),
    [(remembering, "YES YES YES no YES"), (reading_time_stamps, "NO no no YES no"), (guessing, "no no no no")],
)
def test_behaviour(world, truths, tmp_path):
    keys = ("ordering", "distance", "shuffling", "no_document", "readout")
    check(world, ["behaviour", "readout"], dict(zip(keys, truths.split(), strict=False)), tmp_path)


def editing(code, constant, fragility):
    """A model whose margin comes from the code, from a constant that removal takes too, and from elsewhere."""

    def world(path, rng):
        pairs = Pairs(rng)
        margin = 0.8 + pairs.noise()
        run, trials = pairs.run(path, margin)
        damaged = margin - fragility
        rows = levelled(trials, damaged - code + pairs.jitter(), damaged + pairs.jitter())
        edits = [rows[rows["direction"] != "temporal"], edit(trials, damaged - code - constant)]
        for alpha in (1.5, 2):
            edits.append(edit(trials, margin + (alpha - 1) * (code + fragility) + pairs.jitter(), alpha))
            edits.append(edit(trials, margin + (alpha - 1) * fragility + pairs.jitter(), alpha, "matched_random"))
        run.write_table("interventions", pd.concat(edits))
        return run

    return world


@pytest.mark.parametrize(
    ("world", "truths"),
    [
        (editing(code=0.8, constant=0, fragility=0), {"removal": "YES", "amplification": "YES"}),
        (editing(code=0, constant=0.8, fragility=0), {"removal": "NO", "amplification": "NO"}),
        (editing(code=0, constant=0, fragility=0.8), {"removal": "no", "amplification": "no"}),
    ],
    ids=["uses the code", "needs only a constant", "moves under any edit"],
)
def test_edits(world, truths, tmp_path):
    check(world, ["intervene"], truths, tmp_path)


def sweeping(loss, share=1.0):
    """The rounds of the real sweep, on 64 heads. L3H3 takes `loss` from the margin, in this share of the pairs."""

    def world(path, rng):
        pairs = Pairs(rng)
        margin = 0.8 + pairs.noise()
        run = add_heads(new_run(path, shape=(8, 8, 4), heldout=["one"], pairs=PAIRS), segments=8)
        trials = trials_table(pairs.starts, pairs.bins, margin, words=WORDS)
        run.write_table("trials", trials)
        edited = {head: margin + pairs.jitter(rng.uniform(0, 0.15)) for head in run.table("heads")["head"]}
        edited[TOP] -= 0.8
        edited["L3H3"] -= loss * (rng.random(PAIRS) < share)
        reached = {}

        def remove(_, heads, count):
            reached.update(dict.fromkeys(heads, count))
            margins = np.concatenate([edited[head][:count] for head, count in reached.items()])
            numbers = np.concatenate([np.arange(2 * count) for count in reached.values()])
            names = np.repeat(list(reached), [2 * count for count in reached.values()])
            run.write_table(
                "sweep_trials", pd.DataFrame({"head": names, "trial": numbers, **log_probabilities(margins)})
            )

        run.settings = run.manifest.settings
        run.checked_heads = lambda heads: in_model_order(heads, run.manifest.model.counts)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sweep, "_remove", remove)
            sweep.sweep(run)
        assert sum(reached.values()) < 0.25 * PAIRS * len(reached)
        return run

    return world


@pytest.mark.parametrize(
    ("world", "truth"),
    [(sweeping(0), "NO"), (sweeping(0.5), "YES"), (sweeping(0.18), "yes"), (sweeping(1, share=0.25), "yes")],
    ids=["no other head", "a clear second head", "one that only just matters", "one that acts on few pairs"],
)
def test_the_sweep(world, truth, tmp_path):
    check(world, ["sweep"], {"sweep": truth}, tmp_path)


def localised(path, rng, clocks, **variant):
    """`clocks` gives, by head, the strength of its code and the phases that hold it."""
    documents = [noise_document(rng, 60, (2, 4, 4)) for _ in range(3)]
    for document in documents:
        for (layer, head), (strength, phases) in clocks.items():
            add_clock(document, layer, head, phases, strength)
    found = localization.localize(documents[0], documents[1:], 0)
    run = new_run(path, shape=(2, 4, 4), **variant)
    with run.together():
        run.write_table("heads", found.heads)
        run.write_json("localization", found.info)
    return run


def with_repeats(trained, repeated):
    def world(path, rng):
        localised(path / "no-rope", rng, repeated, no_rope=True)
        localised(path / "random-init", rng, repeated, random_init=True)
        return localised(path, rng, trained)

    return world


CLOCK = {(1, 1): (4, ("encoding", *BOTH))}
STORES = {(0, head): (3, ("encoding",)) for head in range(3)}
KEYS = ("dominance", "dominance_among_reinstating", "phases")
KEYS += ("no_rope", "no_rope_retrieval", "random_init", "random_init_retrieval")


@pytest.mark.parametrize(
    ("trained", "repeated", "truths"),
    [
        (CLOCK | STORES, CLOCK, "YES YES YES YES YES YES YES"),
        (CLOCK | {(1, 2): CLOCK[1, 1]}, {}, "NO NO NO NO NO no no"),
        (CLOCK, {(1, 1): (4, ("encoding",))}, "YES YES NO YES NO YES no"),
    ],
    ids=["a code that survives", "two equal heads, whose code is lost", "stored and not retrieved"],
)
def test_heads_and_their_origin(trained, repeated, truths, tmp_path):
    expected = dict(zip(KEYS, truths.split(), strict=True)) | {"reinstatement": "YES"}
    check(with_repeats(trained, repeated), ["localize", "origin"], expected, tmp_path)


@pytest.mark.parametrize(
    ("trained", "repeated", "stored"),
    [
        (CLOCK, CLOCK, "L1H1 still stores order"),
        (CLOCK, {}, "L1H1 no longer stores order"),
        ({(1, 1): (4, BOTH)}, CLOCK, "With RoPE off, L1H1 stores order"),
        ({(1, 1): (4, BOTH)}, {}, "no order along the direction fitted at encoding"),
    ],
    ids=["kept", "lost", "gained", "never there"],
)
def test_an_answer_without_rope_implies_only_what_was_shown_with_it(trained, repeated, stored, tmp_path):
    run = with_repeats(trained, repeated)(tmp_path, np.random.default_rng(0))
    assert run.top_head == "L1H1"
    assert stored in answers(run)["no_rope"].text


def test_a_head_that_never_found_the_source_is_not_said_to_have_stopped(tmp_path):
    run = with_repeats(CLOCK, CLOCK)(tmp_path, np.random.default_rng(0))
    for folder in (run, RunFolder(tmp_path / "no-rope")):
        heads = folder.table("heads")
        folder.write_table("heads", heads.assign(attention_mass=heads["uniform_mass"]))
    text = answers(run)["no_rope_retrieval"].text
    assert "L1H1 does not find a segment's source" in text


def test_a_head_that_only_inherits_order_does_not_reinstate(tmp_path):
    def world(path, rng):
        return localised(path, rng, {(1, 1): (4, ("encoding", "retrieval"))})

    check(world, ["localize"], {"reinstatement": "NO", "dominance": "no"}, tmp_path)
