"""Which heads carry order, and whether one stands out."""

from typing import Any

import pandas as pd

from reinstate._figures.wording import NOT_RUN, Answer, Finding, count, name_heads, number, share, share_with_interval
from reinstate._run.folder import RunFolder, per_run
from reinstate._stats.dominance import DOMINANT_RATIO, DOMINANT_SHARE
from reinstate._stats.localization import LocalizationInfo

WEAK_SCORE = 0.1  # a TRS whose whole interval lies below this is called absent
WIDESPREAD = 0.25  # the share of heads that carry order
CONCENTRATED = 0.5  # the heads that carry it at retrieval, over those that do at encoding
OWN_TAU = {"encoding": "tau_enc_own", "retrieval": "tau_ret"}  # each phase's τ along its own direction


@per_run
def localization(run: RunFolder) -> LocalizationInfo | None:
    return run.record("localization", LocalizationInfo) if run.has("localization.json", "heads.parquet") else None


def top_head(run: RunFolder) -> str | None:
    return info.top.head if (info := localization(run)) else None


@per_run
def dominant_among_reinstating(run: RunFolder) -> bool | None:
    """The test of dominance without the heads that do not reinstate. None where an older run cannot tell."""
    if not (info := localization(run)):
        return None
    scores = run.table("heads").set_index("head")["trs"][info.reinstating_heads].tolist()
    if len(scores) < 2 or scores[0] < DOMINANT_RATIO * scores[1]:
        return len(scores) == 1
    if info.first_share_among_reinstating is not None:
        return info.first_share_among_reinstating >= DOMINANT_SHARE
    return True if info.top.reinstates and info.first_share >= DOMINANT_SHARE else None


def order_threshold(info: LocalizationInfo) -> float:
    """One bar for both phases, so that their counts of heads can be compared."""
    return max(info.thresholds["tau_enc"], info.thresholds["tau_ret"])


def heads_with_order(heads: pd.DataFrame, info: LocalizationInfo) -> dict[str, int]:
    """By phase, how many heads pass that bar along the phase's own direction."""
    return {phase: int((heads[own] > order_threshold(info) + 1e-12).sum()) for phase, own in OWN_TAU.items()}


def summary(run: RunFolder) -> dict[str, Any]:
    info = localization(run)
    return {
        "top_head": info and info.top.head,
        "top_trs": info and info.top.trs.value,
        "significant": info and info.top.significant,
        "reinstates": info and info.top.reinstates,
        "dominant": info and info.dominant,
        "dominant_among_reinstating": dominant_among_reinstating(run),
        "attention_mass": info and info.top.attention_mass.value,
        "localization": info,
    }


def findings(run: RunFolder) -> list[Finding]:
    return [
        Finding("reinstatement", "Is there a reinstatement head?", *_reinstatement(run), "Reinstatement head"),
        Finding("dominance", "Does one head dominate?", *_dominance(run), "One dominates"),
        Finding("phases", "Is order widespread at encoding and concentrated at retrieval?", *_phases(run)),
    ]


def _reinstatement(run: RunFolder) -> Answer:
    if not (info := localization(run)):
        return NOT_RUN
    top, reinstating, significant = info.top, info.reinstating_heads, len(info.significant_heads)
    evidence = (
        f"The top head, {top.head}, has TRS {number(top.trs, level=0)} and puts "
        f"{share_with_interval(top.attention_mass)} of its attention on the source, where uniform attention would "
        f"put {share(top.uniform_mass)}"
    )
    if reinstating:
        answer = f"{name_heads(reinstating)} {'reinstates' if len(reinstating) == 1 else 'reinstate'} temporal context"
        evidence += "" if top.reinstates else ", but does not pass the tests of reinstatement"
        evidence += f". The permutation test passes {significant:,} of {count(info.heads, 'head')}"
    elif significant:
        answer = (
            f"{significant:,} of {count(info.heads, 'head')} {'carries' if significant == 1 else 'carry'} order in "
            "both phases, but none was shown to draw it from the segment's source in the document"
        )
    else:
        answer = f"none of {count(info.heads, 'head')} passes the permutation test, which can miss a weak one"
    if changes := run.manifest.settings.changes:
        answer = f"With {' and '.join(changes)}, {answer}"
    absent = not significant and top.trs.below(WEAK_SCORE)
    return "yes" if reinstating else "no" if absent else "unclear", f"{answer[0].upper()}{answer[1:]}.", f"{evidence}."


def _dominance(run: RunFolder) -> Answer:
    if not (info := localization(run)):
        return NOT_RUN
    top = info.top.head
    text = f"{top} has TRS {number(info.top.trs, level=0)}"
    if info.runner_up:
        text += f" against {info.runner_up.trs:z.2f} for {info.runner_up.head}"
    text += f", and stays first in {info.first_share:.1%} of resamples."
    if info.dominant:
        return "yes", f"{top} stands well above every other head.", text
    if not info.reinstating_heads:
        return "untested", "No head was shown to reinstate, so none can be called dominant.", text
    best, *others = info.reinstating_heads
    among = f"{best} dominates the {len(others) + 1} heads that reinstate"
    among = among if others else f"{best} is the only head that reinstates"
    if not dominant_among_reinstating(run):
        among = f"No head was shown to dominate the {len(others) + 1} that reinstate"
    elif info.top.reinstates:
        inherited = "Heads that do not reinstate can score well by inheriting its code"
        return "yes", f"{among}, though it does not dominate all heads.", f"{text} {inherited}."
    if not info.top.reinstates:
        return "no", "The head with the highest score was not shown to reinstate.", f"{among}. {text}"
    if info.ratio is not None and info.ratio < DOMINANT_RATIO:
        return "no", f"{among}.", f"{text} A dominant head scores at least {DOMINANT_RATIO} times the next."
    return "unclear", f"{among}.", f"{text} A dominant head stays first in {DOMINANT_SHARE:.0%}."


def _phases(run: RunFolder) -> Answer:
    if not (info := localization(run)):
        return NOT_RUN
    threshold = order_threshold(info)
    encoding, retrieval = heads_with_order(run.table("heads"), info).values()
    text = (
        f"Along each phase's own direction, τ passes the threshold of {threshold:.2f} in {encoding:,} of "
        f"{count(info.heads, 'head')} at encoding, and in {retrieval:,} at retrieval."
    )
    if not encoding and not retrieval:
        return "untested", "There is no order whose spread could be compared.", text
    if retrieval >= encoding:
        return "no", "Order is no more concentrated at retrieval than at encoding.", text
    if encoding >= WIDESPREAD * info.heads and 0 < retrieval <= CONCENTRATED * encoding:
        return "yes", "Many heads carry order while the text is read, and few when it is recalled.", text
    text += (
        f" The pattern would need at least {WIDESPREAD:.0%} of the heads at encoding, and at retrieval some, "
        f"but at most {CONCENTRATED:.0%} as many."
    )
    return "unclear", "Fewer heads carry order at retrieval, but the counts fall short of that pattern.", text
