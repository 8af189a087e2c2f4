"""Run folders of simulated results."""

import numpy as np
import pandas as pd
from stats.simulate import add_clock, draw_pairs, edited_rows, log_probabilities, noise_document, trials_table

from reinstate._heads import head_names
from reinstate._results import findings, summarize
from reinstate._stats import LAGS, localize, sweep_table
from reinstate._store import RunFolder

TOP, CONTROLS = "L1H2", ["L0H0", "L1H0"]


def new_run(path, **settings):
    run = RunFolder(path)
    documents = {"nouns": {"role": "fit"}, "one": {"role": "heldout"}, "two": {"role": "heldout"}}
    run.write_json(
        "manifest", {"format": 1, "settings": {"seed": 0, "segment_words": 50} | settings, "documents": documents}
    )
    return run


def write_localization(run, strength=6.0, axis=0):
    """A clock in the top head, along the given axis."""
    rng = np.random.default_rng(1)
    documents = {name: add_clock(noise_document(rng, 40), 1, 2, strength=strength) for name in ("nouns", "one", "two")}
    for name, document in documents.items():
        for key in ("encoding", "retrieval", "retrieval_document"):
            document[key] = np.roll(document[key], axis, axis=3)
        run.write_tensors(f"representations/{name}", document)
    result = localize(documents["nouns"], [documents["one"], documents["two"]], seed=0)
    run.write_table("heads", result.heads)
    run.write_tensors("directions", result.directions)
    run.write_json("localization", result.info)


def edit(trials, margin, alpha=0.0, direction="temporal", draw=0, heads=TOP):
    return edited_rows(trials, margin, heads=heads, direction=direction, draw=draw, alpha=alpha)


def write_readout(run, rise):
    columns = {"pair": np.arange(len(rise)), "head": TOP, "projection_earlier": 3.0, "projection_later": 3 + rise}
    run.write_table("readout", pd.DataFrame(columns))


def write_sweep(run, trials, margins):
    """`margins` holds the edited margins of the heads that ran, of a model with eight."""
    rows = [edited_rows(trials, margin, head=head) for head, margin in margins.items()]
    sweep_trials = pd.concat(rows) if rows else pd.DataFrame()
    estimates = pd.Series({head: margins.get(head, np.zeros(1)).mean() for head in head_names(2, 4)})
    run.write_table("sweep", sweep_table(estimates, dict.fromkeys(margins, "estimate"), trials, sweep_trials, 0))
    run.write_table("sweep_trials", sweep_trials)


def write_attention(run, top, control, segments=120, noise=0.001):
    """`top` and `control` give a head's value from the lag and from the passage's place, 0 to 1, in the text."""
    rng, tables = np.random.default_rng(2), []
    segment, lag = np.repeat(np.arange(segments), len(LAGS)), np.tile(LAGS, segments)
    for head, role, value in [
        (TOP, "top", top),
        ("L0H1", "top", control),
        *((h, "control", control) for h in CONTROLS),
    ]:
        values = value(lag, (segment + lag) / segments) + noise * rng.normal(size=len(lag))
        columns = {"head": head, "role": role, "document": "two", "segment": segment, "position": 50 * segment}
        table = pd.DataFrame(columns | {"lag": lag, "mass": values, "similarity": 10 * values})
        tables.append(table[(segment + lag >= 0) & (segment + lag < segments)])
    run.write_table("attention", pd.concat(tables))


def write_tasks(run, margins, taste=0.0):
    """For each task: its margins unedited, with the top head's direction removed, and if given with a random one."""
    tables = []
    for task, (unedited, removed, *random) in margins.items():
        item = np.repeat(np.arange(len(unedited)), 2)
        shown = {"task": task, "item": item, "a_is_right": np.tile([True, False], len(unedited)), "group": None}
        shown |= {"starts": [[50 * k] for k in item], "stops": [[50 * k + 50] for k in item]}
        variants = {"none": unedited, "temporal": removed, "random": random[0] if random else unedited}
        for direction, margin in variants.items():
            edit = {"heads": "", "alpha": 1.0} if direction == "none" else {"heads": TOP, "alpha": 0.0}
            tables.append(pd.DataFrame(shown | edit | {"direction": direction} | log_probabilities(margin, taste)))
    run.write_table("tasks", pd.concat(tables).sample(frac=1, random_state=0))
    run.write_json("tasks", {task: {"title": f"Can the model do {task}?"} for task in margins})


def judgments(rng, starts, bins, participants, each, people, model):
    """`people(participant, pair)` and `model(pair)` give the chance of a right answer."""
    participant = np.repeat(np.arange(participants), each)
    pair = np.concatenate([rng.choice(len(starts), each, replace=False) for _ in range(participants)])
    return pd.DataFrame(
        {
            "participant": [f"p{k}" for k in participant],
            "pair": pair,
            "position_a": starts[pair, 0],
            "position_b": starts[pair, 1],
            "segment_words": 50,
            "distance_words": starts[pair, 1] - starts[pair, 0],
            "bin_low": bins[pair, 0],
            "bin_high": bins[pair, 1],
            "correct": rng.random(len(pair)) < people(participant, pair),
            "model_correct": (rng.random(len(starts))[pair] < model(pair)).astype(float),
        }
    )


def whole_study(path, pairs=400):
    """A model that does the task through its top head, with every step run."""
    run, rng = new_run(path), np.random.default_rng(0)
    starts, bins = draw_pairs(rng, pairs)
    signal, noise = (starts[:, 1] - starts[:, 0]) / 1000, rng.normal(size=(3, pairs))
    margin = signal + noise[0]
    intact = trials_table(starts, bins, margin)
    shuffled = trials_table(starts, bins, signal + noise[1], condition="shuffled", first=pairs)
    without = trials_table(starts, bins, noise[2], condition="no_document", first=2 * pairs)
    run.write_table("trials", pd.concat([intact, shuffled, without]))
    write_localization(run)
    write_readout(run, 4 * signal + noise[1])
    edits = [edit(intact, alpha * signal + noise[0], alpha) for alpha in (0, 0.5, 1.5, 1.75, 2, 3)]
    edits += [
        edit(intact, margin + rng.normal(0, 0.05, pairs), alpha, "random", draw)
        for alpha in (0, 1.75, 3)
        for draw in range(5)
    ]
    edits += [edit(shuffled, noise[1]), edit(intact, noise[0], heads=f"L0H1,{TOP}")]
    run.write_table("interventions", pd.concat(edits))
    write_sweep(run, intact, {head: margin + rng.normal(0, 0.02, pairs) for head in head_names(2, 4)} | {TOP: noise[0]})
    write_localization(new_run(path / "no-rope", no_rope=True), axis=1)
    write_localization(new_run(path / "random-init", random_init=True), strength=0)
    run.write_table("humans", judgments(rng, starts, bins, 97, 10, lambda *_: 0.55, lambda _: 0.8))
    run.write_json("humans", {"unusable": [{"row": 3}], "beyond_context": [{"judgments": 4}, {"judgments": 5}]})
    peak = 0.05 * 0.5 ** np.abs(LAGS) * np.where(LAGS > 0, 2, 1)
    write_attention(run, lambda lag, _: peak[lag + 5], lambda *_: 0.01)
    write_tasks(run, {"sort": (margin, noise[0]), "last": (noise[1], noise[2]), "presence": (2 + noise[2],) * 2})
    return run


def answers(run):
    return {finding.key: finding for finding in findings(summarize(run))}
