"""Simulated run folders of any shape, with a whole manifest. Nothing here was measured."""

import hashlib

import numpy as np
import pandas as pd
from results.runs import edit, judgments
from stats.simulate import draw_pairs, edited_rows, trials_table

from reinstate._heads import head_names, parse_head
from reinstate._stats import LAGS, reinstatement_score, sweep_table
from reinstate._store import RunFolder
from reinstate._study.settings import Settings

WORDS = 3000
HOSTILE = '</script><img src=x onerror=alert(1)> "&'


def new_run(path, model="simulated", shape=(3, 4, 4), heldout=("one", "two"), tokens=4000, **settings):
    roles = {"test": "test", "shuffled": "shuffled", "nouns": "fit"} | dict.fromkeys(heldout, "heldout")
    documents = {
        name: {"role": role, "words": WORDS, "tokens": tokens, "unit": "words"}
        | {"source_sha256": name, "sha256": hashlib.sha256(f"{name} {tokens}".encode()).hexdigest()}
        for name, role in roles.items()
    }
    run = RunFolder(path)
    run.write_json(
        "manifest",
        {
            "format": 1,
            "settings": Settings(model=model, **settings).model_dump(),
            "model": {"name": model, "revision": None, "frame": ["", ""]}
            | dict(zip(("layers", "heads", "head_dim"), shape, strict=True)),
            "documents": documents,
            "notes": [f"{heldout[0]} was cut."],
            "versions": {"reinstate": "0"},
            "commands": [f"reinstate run --model {model}"],
        },
    )
    return run


def add_heads(run, top, trs=0.8, segments=20, seed=0):
    """Scores that are drawn rather than computed, which at thousands of heads would take a minute."""
    rng, manifest = np.random.default_rng(seed), run.manifest
    layers, per_layer, _ = shape = [manifest["model"][key] for key in ("layers", "heads", "head_dim")]
    heads = pd.DataFrame({"head": head_names(layers, per_layer)})
    heads["layer"], heads["index"] = np.divmod(heads.index, per_layer)
    for key in ("tau_enc", "tau_ret", "tau_enc_own", "tau_document", "ridge_enc", "ridge_ret"):
        heads[key] = np.where(heads["head"] == top, np.sqrt(trs), np.tanh(rng.standard_t(3, len(heads)) / 4) * 0.5)
    heads["trs"] = reinstatement_score(heads["tau_enc"].to_numpy(), heads["tau_ret"].to_numpy())
    heads["significant"], heads["reinstates"] = (heads[["tau_enc", "tau_ret"]] > 0.2).all(axis=1), heads["head"] == top
    heads["attention_mass"], heads["uniform_mass"] = (
        np.where(heads["reinstates"], 0.6, rng.beta(0.3, 30, len(heads))),
        0.01,
    )
    run.write_table("heads", heads)
    ranked, heldout = heads.sort_values("trs", ascending=False), _heldout(run)
    best = ranked.iloc[0]
    info = {
        "heads": len(heads),
        "segments": [segments] * len(heldout),
        "thresholds": dict.fromkeys(("tau_enc", "tau_ret", "tau_document"), 0.2),
        "significant_heads": ranked.loc[ranked["significant"], "head"].tolist(),
        "reinstating_heads": [top],
        "top": {"head": top, "uniform_mass": 0.01, "significant": True, "reinstates": True}
        | {
            key: {"value": best[key], "low": best[key] - 0.07, "high": best[key] + 0.03}
            for key in ("tau_enc", "tau_ret", "trs", "attention_mass")
        },
        "runner_up": {"head": ranked.iloc[1]["head"], "trs": ranked.iloc[1]["trs"]},
        "ridge_agreement": {"encoding": 0.5, "retrieval": None},
    }
    run.write_json("localization", info | {"ratio": 3.0, "first_share": 1.0, "dominant": True})
    direction = rng.standard_normal(shape, dtype=np.float32)
    direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
    run.write_tensors("directions", {"retrieval": direction, "encoding": -direction})
    for name in heldout:
        position = rng.choice(WORDS, segments, replace=False)
        vectors = {key: rng.standard_normal((segments, *shape), dtype=np.float32) for key in ("encoding", "retrieval")}
        for each in vectors.values():
            each[:, *parse_head(top)] += np.outer(position / 200, direction[parse_head(top)])
        run.write_tensors(f"representations/{name}", vectors | {"position": position})
    return run


def add_attention(run, recorded=6):
    rng, heads = np.random.default_rng(0), run.table("heads").nlargest(recorded, "trs")["head"].tolist()
    roles = pd.DataFrame({"head": heads, "role": ["top"] * (recorded - 2) + ["control"] * 2})
    lags = roles.merge(_grid(position=np.arange(300, WORDS - 300, 100), lag=LAGS), how="cross")
    peak = np.where(lags["head"] == heads[0], 0.6 * 0.1 ** np.abs(lags["lag"] - 0.1), 0)
    noise = rng.random(len(lags))
    run.write_table(
        "attention", lags.assign(document=_heldout(run)[0], mass=peak + noise / 100, similarity=noise - 0.5)
    )
    middles = (np.arange(24) + 0.5) * WORDS / 24
    cells = roles.merge(_grid(source_position=middles[1:], attended_position=middles), how="cross")
    found = (cells["head"] == heads[0]) & (cells["source_position"] == cells["attended_position"])
    run.write_table("attention_map", cells.assign(mass=0.6 * found + rng.random(len(cells)) / 50))


def add_answers(run, skill=1.0, pairs=120, swept=0):
    """Trials and people's judgments; with heads, also edits and a sweep that runs `swept` heads exactly."""
    rng = np.random.default_rng(0)
    starts, bins = draw_pairs(rng, pairs)
    signal, noise = skill * (starts[:, 1] - starts[:, 0]) / 600, rng.normal(size=pairs)
    trials = trials_table(starts, bins, signal + noise, taste=0.5)
    shuffled = trials_table(starts, bins, signal - noise, condition="shuffled", first=pairs)
    run.write_table("trials", pd.concat([trials, shuffled]))
    run.write_table("humans", judgments(rng, starts, bins, 20, 10, lambda *_: 0.6, lambda _: 0.8))
    if (heads := run.table("heads")) is None:
        return run
    ranked = heads.sort_values("trs", ascending=False)["head"].tolist()
    edits = [edit(trials, alpha * signal + noise, alpha, heads=ranked[0]) for alpha in (0, 0.5, 1.75, 3)]
    edits += [edit(trials, signal + noise + rng.normal(0, 0.2, pairs), 0, "random", k, ranked[0]) for k in range(2)]
    edits.append(edit(trials, noise - signal / 4, heads=",".join(ranked[:6])))
    run.write_table("interventions", pd.concat(edits))
    if swept:
        margins = {head: signal + noise + rng.normal(0, 0.2, pairs) for head in ranked[1:swept]} | {ranked[0]: noise}
        answers = pd.concat(edited_rows(trials, margin, head=head) for head, margin in margins.items())
        estimates = pd.Series(rng.normal(0, 0.05, len(heads)) - (heads["head"] == ranked[0]).to_numpy(), heads["head"])
        run.write_table("sweep", sweep_table(estimates, dict.fromkeys(margins, "trs"), trials, answers))
        run.write_table("sweep_trials", answers)
    return run


def whole_study(path, top, swept, segments=20, **described):
    run = add_heads(new_run(path, **described), top, segments=segments)
    add_attention(run)
    for seed, variant in enumerate(("no_rope", "random_init"), 1):
        add_heads(new_run(path / variant.replace("_", "-"), **described, **{variant: True}), top, 0.5, seed=seed)
    return add_answers(run, swept=swept)


def _heldout(run):
    return [name for name, entry in run.manifest["documents"].items() if entry["role"] == "heldout"]


def _grid(**axes):
    return pd.MultiIndex.from_product(axes.values(), names=axes).to_frame(index=False)
