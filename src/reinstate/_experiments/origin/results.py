"""The trained model beside itself with RoPE off, and with random weights."""

from typing import Any

import numpy as np

from reinstate._experiments.localize.results import WEAK_SCORE, localization
from reinstate._experiments.origin import FOLDERS
from reinstate._figures.wording import NOT_RUN, Answer, Finding, count, number
from reinstate._run.folder import RunFolder, per_run
from reinstate._seeds import stream
from reinstate._stats.dominance import Scores, scores_of_one_head
from reinstate._stats.intervals import Estimate
from reinstate._stats.localization import LocalizationInfo
from reinstate._stats.probes import project
from reinstate._stats.sample import Record


class OriginalHead(Record):
    """The trained model's top head with RoPE off, along its old direction and along a refitted one."""

    def __init__(self, trained: RunFolder, no_rope: RunFolder) -> None:
        self.head = head = trained.top_head
        row = no_rope.table("heads").set_index("head").loc[head]
        self.frozen: Scores | None = None
        self.refitted = Scores(**{key: Estimate(row[key]) for key in Scores.model_fields})
        has_vectors = no_rope.recorded_heldout() == no_rope.manifest.names("heldout")
        if has_vectors and trained.has("directions.safetensors") and no_rope.has("directions.safetensors"):
            self.frozen, self.refitted = (_scores(no_rope, head, run.direction(head)) for run in (trained, no_rope))


class Overview(Record):
    """One model's localisation. The scores are its top head's."""

    def __init__(self, info: LocalizationInfo) -> None:
        self.top_head, self.attention_mass = info.top.head, info.top.attention_mass
        self.tau_enc, self.tau_ret, self.trs = info.top.tau_enc, info.top.tau_ret, info.top.trs
        self.significant_heads, self.reinstating_heads = len(info.significant_heads), len(info.reinstating_heads)
        self.dominant, self.thresholds = info.dominant, info.thresholds
        self.original_head: OriginalHead | None = None


def folders(run: RunFolder) -> dict[str, RunFolder]:
    """The runs that have been localised, as "trained", "no_rope" and "random_init"."""
    variant = run.manifest.settings.variant
    repeats = {name: RunFolder(run.path / folder) for name, folder in FOLDERS.items()}
    every = {variant: run} if variant else {"trained": run, **repeats}
    return {name: each for name, each in every.items() if each.exists and localization(each)}


@per_run
def overviews(run: RunFolder) -> dict[str, Overview]:
    runs = folders(run)
    found = {name: Overview(info) for name, each in runs.items() if (info := localization(each))}
    if {"trained", "no_rope"} <= set(found):
        found["no_rope"].original_head = OriginalHead(run, runs["no_rope"])
    return found


def summary(run: RunFolder) -> dict[str, Any]:
    found = overviews(run)
    return {"origin": dict.fromkeys(("trained", *FOLDERS)) | found if set(found) & set(FOLDERS) else None}


def findings(run: RunFolder) -> list[Finding]:
    found = overviews(run)
    random = _any_code(found.get("random_init"), "With random weights", found.get("trained"))
    return [
        Finding("no_rope", "Is the code there without RoPE?", *_without_rope(run)),
        Finding("random_init", "Is the code there before training?", *random, step="random_init"),
    ]


def _scores(run: RunFolder, head: str, direction: np.ndarray) -> Scores:
    documents = []
    for name in run.manifest.names("heldout"):
        phases = (run.head_vectors(name, phase, head)[:, None, None] for phase in ("encoding", "retrieval"))
        documents.append((np.stack([project(each, direction[None, None])[0] for each in phases]), run.positions(name)))
    return scores_of_one_head(documents, stream(run.manifest.settings.seed, "localize resamples"))


def _without_rope(run: RunFolder) -> Answer:
    result, trained, info = overviews(run).get("no_rope"), overviews(run).get("trained"), localization(run)
    if not (result and result.original_head and trained and info):
        return _any_code(result, "With RoPE off", None)
    original = result.original_head
    measured = {name: each for name, each in (("frozen", original.frozen), ("refitted", original.refitted)) if each}
    parts = [
        f"τ {_score(scores.tau_enc)} at encoding and {_score(scores.tau_ret)} at retrieval along its {name} direction"
        for name, scores in measured.items()
    ]
    text = (
        f"With RoPE off, {original.head} has {', and '.join(parts)}. "
        f"With RoPE it has {trained.tau_enc.value:z.2f} and {trained.tau_ret.value:z.2f}"
    )
    if not info.top.significant:
        return "untested", "No significant code was found with RoPE, so there was none to lose.", f"{text}."

    def passes(tau: Estimate, key: str) -> bool:
        """Either direction may pass, so each is held to the threshold that allows for a search over heads."""
        return tau.value > result.thresholds[key] and tau.above()

    if any(passes(scores.tau_enc, "tau_enc") and passes(scores.tau_ret, "tau_ret") for scores in measured.values()):
        return "yes", f"The code of {original.head} survives without RoPE.", f"{text}."
    if all(scores.trs.below(min(WEAK_SCORE, trained.trs.low)) for scores in measured.values()):
        return "no", f"The code of {original.head} is gone without RoPE.", f"{text}."
    return (
        "unclear",
        f"It is unclear whether the code of {original.head} survives without RoPE.",
        f"{text}.",
    )


def _any_code(result: Overview | None, opening: str, trained: Overview | None) -> Answer:
    if not result:
        return NOT_RUN
    significant = result.significant_heads
    text = (
        f"{count(significant, 'head')} {'is' if significant == 1 else 'are'} significant and the best TRS "
        f"is {_score(result.trs)}."
    )
    if trained:
        text += f" The original model has {trained.significant_heads:,}, and a best TRS of {_score(trained.trs)}."
    if significant:
        return "yes", f"{opening}, at least one head carries order in both phases.", text
    if result.trs.below(WEAK_SCORE):
        return "no", f"{opening}, no head carries order in both phases.", text
    return "unclear", f"{opening}, no code was found, though a weak one is not ruled out.", text


def _score(estimate: Estimate) -> str:
    return number(estimate, level=0)
