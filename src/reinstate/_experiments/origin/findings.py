"""Whether order is still stored, and whether it is still retrieved, with RoPE off and with random weights."""

import pandas as pd

from reinstate._experiments.localize.findings import segments_would_settle
from reinstate._experiments.localize.results import (
    OWN_TAU,
    WEAK_TAU,
    has_order,
    localization,
    order_threshold,
    weak_tau_interval,
)
from reinstate._experiments.origin.results import folders, overviews
from reinstate._figures.wording import NOT_RUN, Answer, Finding, count, number, share
from reinstate._run.folder import RunFolder
from reinstate._stats.localization import MASS_RATIO, LocalizationInfo

_CHANGES = {"no_rope": "With RoPE off", "random_init": "With random weights"}
_VERBS = {"encoding": "stores", "retrieval": "retrieves"}
_PROBES = {"encoding": "ridge_enc", "retrieval": "ridge_ret"}
_QUESTIONS = (
    ("no_rope", "Is order stored without RoPE?", "no_rope", "encoding"),
    ("no_rope_retrieval", "Is order retrieved without RoPE?", "no_rope", "retrieval"),
    ("random_init", "Is order stored before training?", "random_init", "encoding"),
    ("random_init_retrieval", "Is order retrieved before training?", "random_init", "retrieval"),
)


def findings(run: RunFolder) -> list[Finding]:
    return [
        Finding(key, question, *_answer(run, variant, phase), step=variant)
        for key, question, variant, phase in _QUESTIONS
    ]


def _answer(run: RunFolder, variant: str, phase: str) -> Answer:
    """With RoPE off the trained model's top head is followed. Otherwise any head will do."""
    folder = folders(run).get(variant)
    if not folder or not (info := localization(folder)):
        return NOT_RUN
    heads = folder.table("heads").set_index("head")
    original = overviews(run)[variant].original_head
    if original:
        heads = heads.loc[[original.head]]
    opening = _CHANGES[variant]
    evidence = f"{_strongest(heads, info, phase)} {_beside_the_trained(run, variant, phase)}".rstrip()
    searched = count(len(heads), "head")
    if phase == "retrieval":
        finds_source = heads["attention_mass"] >= MASS_RATIO * heads["uniform_mass"]
        if not finds_source.any():
            return _source_not_found(heads, opening, bool(original), evidence)
        heads = heads[finds_source]
    passing = int(has_order(heads, info, phase).sum())
    # The threshold alone lets the best of many heads through in 5% of runs, twice as often as any other false yes.
    is_sure = weak_tau_interval(heads[OWN_TAU[phase]].max(), info).among(len(heads)).above()
    if passing and is_sure and original:
        subject = f"{original.head} still" if _had_order(run, original.head, phase) else original.head
        return "yes", f"{opening}, {subject} {_VERBS[phase]} order.", evidence
    if passing and is_sure:
        verb = _VERBS[phase] if passing == 1 else _VERBS[phase].removesuffix("s")
        return "yes", f"{opening}, {passing:,} of {searched} {verb} order.", evidence
    if original and not _had_order(run, original.head, phase):
        absent = f"With RoPE, {original.head} showed no order along the direction fitted at {phase}"
        return "untested", f"{absent}, so it had none to lose there.", evidence
    subject = f"{original.head} no longer" if original else "no head"
    return _absent_or_unclear(heads, info, phase, opening, subject, evidence)


def _strongest(heads: pd.DataFrame, info: LocalizationInfo, phase: str) -> str:
    taus = heads[OWN_TAU[phase]]
    among = f", the highest of {len(heads):,} heads" if len(heads) > 1 else ""
    return (
        f"At {phase}, {taus.idxmax()} has τ {taus.max():z.2f} along that phase's own direction{among}; "
        f"the threshold is {order_threshold(info):.2f}."
    )


def _source_not_found(heads: pd.DataFrame, opening: str, one_head: bool, evidence: str) -> Answer:
    best = heads["attention_mass"].idxmax()
    subject = f"{best} does not find" if one_head else "no head finds"
    evidence += (
        f" {best} puts {share(heads.loc[best, 'attention_mass'])} of its attention on the source, where uniform "
        f"attention would put {share(heads.loc[best, 'uniform_mass'])}."
    )
    return "untested", f"{opening}, {subject} a segment's source, so retrieval cannot be tested.", evidence


def _absent_or_unclear(
    heads: pd.DataFrame, info: LocalizationInfo, phase: str, opening: str, subject: str, evidence: str
) -> Answer:
    """Order that runs backwards, or that only a probe finds, is not absent."""
    strongest = heads[[OWN_TAU[phase], _PROBES[phase]]].abs().max(axis="columns")
    if weak_tau_interval(strongest.max(), info).below(WEAK_TAU):
        evidence += f" A τ of {WEAK_TAU} is ruled out, for a ridge probe too."
        return "no", f"{opening}, {subject} {_VERBS[phase]} order.", evidence
    head = strongest.idxmax()
    own, probed = heads.loc[head, [OWN_TAU[phase], _PROBES[phase]]]
    answer = (
        f"{opening}, {head} has τ {own:z.2f} at {phase} and {probed:z.2f} under a ridge probe, "
        f"which neither shows nor rules out that it {_VERBS[phase]} order."
    )
    return "unclear", answer, f"{evidence} {segments_would_settle(abs(own), info)}"


def _had_order(run: RunFolder, head: str, phase: str) -> bool:
    info = localization(run)
    return bool(info and has_order(run.table("heads").set_index("head"), info, phase)[head])


def _beside_the_trained(run: RunFolder, variant: str, phase: str) -> str:
    if "trained" not in folders(run) or not (info := localization(run)):
        return ""
    heads = run.table("heads").set_index("head")
    if not (original := overviews(run)[variant].original_head):
        return f"In the original model, {has_order(heads, info, phase).sum():,} pass."
    sentence = f"With RoPE it has {heads.loc[original.head, OWN_TAU[phase]]:z.2f}."
    if frozen := original.frozen:
        tau = frozen.tau_enc if phase == "encoding" else frozen.tau_ret
        sentence += f" Along the retrieval direction that was fitted with RoPE, it now has {number(tau, level=0)}."
    return sentence
