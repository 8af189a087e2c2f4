"""Scales heads' temporal directions at the segments' tokens, beside controls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from reinstate._api.edits import Scale
from reinstate._heads import parse_head
from reinstate._seeds import stream
from reinstate._study.steps import behaviour, localization
from reinstate._study.steps.asking import VARIANTS_PER_JOB, answers, asking_job
from reinstate._study.study import Study

_PAPER_ALPHAS = (0.0, 1.75)  # removal, and the paper's best amplification
_FURTHER_CONTROLS = ("matched_random", "mean_kept", "other_tokens")


class Request(NamedTuple):
    heads: Sequence[str]  # none: the top head
    alphas: Sequence[float]
    random_directions: int
    controls: bool


class Variant(NamedTuple):
    heads: str
    direction: str
    draw: int
    alpha: float


def run(study: Study, request: Request, condition: str) -> None:
    table = localization.run(study)
    heads = ",".join(study.checked_heads(request.heads or [localization.top_head(study)]))
    significant = [] if request.heads else study.checked_heads(table.loc[table["significant"], "head"].tolist())
    trials, done = behaviour.run(study, condition), _done(study, condition)
    wanted = [each for each in variants_of(request, heads, significant, condition) if each not in done]
    directions, offsets = localization.retrieval_directions(study), table.set_index("head")["mean_projection"]
    document, jobs = behaviour.document_of(study, condition), {}
    for start in range(0, len(wanted), VARIANTS_PER_JOB):
        group = wanted[start : start + VARIANTS_PER_JOB]
        edits = {str(tuple(each)): _edits(each, directions, offsets, study.settings.seed) for each in group}
        jobs[asking_job(study, document, trials, edits)] = group
    for job, result in study.each(f"Editing, {condition} text", list(jobs)):
        rows = [
            trials[["trial", "condition"]].assign(**variant._asdict(), **answers(result["logp"][:, number]))
            for number, variant in enumerate(jobs[job])
        ]
        study.append("interventions", pd.concat(rows), ["condition", *Variant._fields, "trial"])


def variants_of(request: Request, heads: str, significant: list[str], condition: str) -> list[Variant]:
    """Along a whole curve, controls run only at removal and at the paper's amplification."""
    alphas = sorted({float(alpha) + 0.0 for alpha in request.alphas})
    main = (
        alphas if len(alphas) <= 2 else [alpha for alpha in alphas if alpha in _PAPER_ALPHAS] or [alphas[0], alphas[-1]]
    )
    if condition != "intact":
        return [Variant(heads, "temporal", 0, alpha) for alpha in main]
    variants = [Variant(heads, "temporal", 0, alpha) for alpha in alphas]
    variants += [Variant(heads, "random", draw, alpha) for draw in range(request.random_directions) for alpha in main]
    if request.controls:
        variants += [Variant(heads, control, 0, main[0]) for control in _FURTHER_CONTROLS]
        if len(significant) > 1:
            variants += [Variant(",".join(significant), "temporal", 0, alpha) for alpha in main]
    return variants


def random_direction(seed: int, head: str, size: int, control: str = "random", draw: int = 0) -> np.ndarray:
    return stream(seed, f"{control} {head} {draw}").normal(size=size)


def _done(study: Study, condition: str) -> set[Variant]:
    table = study.folder.table("interventions")
    if table is None:
        return set()
    rows = table.loc[table["condition"] == condition, list(Variant._fields)].drop_duplicates()
    return {Variant(*row) for row in rows.itertuples(index=False)}


def _edits(variant: Variant, directions: np.ndarray, offsets: pd.Series, seed: int) -> list[Scale]:
    edits = []
    for head in variant.heads.split(","):
        temporal, alpha = directions[parse_head(head)], variant.alpha
        random = random_direction(seed, head, len(temporal), variant.direction, variant.draw)
        choices = {
            "temporal": Scale(head, temporal, alpha),
            "random": Scale(head, random, alpha),
            "matched_random": Scale(head, temporal, alpha, along=random),
            "mean_kept": Scale(head, temporal, alpha, centre=float(offsets[head])),
            "other_tokens": Scale(head, temporal, alpha, at="others"),
        }
        edits.append(choices[variant.direction])
    return edits
