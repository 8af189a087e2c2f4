"""Findings on which heads carry order, and where their code comes from."""

from reinstate._results.sample import Section
from reinstate._results.wording import (
    CHANCE,
    Answer,
    Verdict,
    above,
    below,
    count,
    name_heads,
    negligible,
    number,
    share,
    share_with_interval,
)
from reinstate._stats import Estimate
from reinstate._stats.dominance import DOMINANT_RATIO, DOMINANT_SHARE

WEAK_SCORE = 0.1  # a TRS whose whole interval lies below this is called absent
_VARIANTS = {None: "", "no_rope": "With RoPE off, ", "random_init": "With random weights, "}


def reinstatement(summary: Section) -> Answer | None:
    if not (info := summary["localization"]):
        return None
    top, reinstating, significant = info["top"], info["reinstating_heads"], len(info["significant_heads"])
    scores = (
        f"{top['head']}, has TRS {_score(top['trs'])} and puts {share_with_interval(top['attention_mass'])} of its "
        f"attention on the source, where uniform attention would put {share(top['uniform_mass'])}"
    )
    verdict: Verdict = "unclear"
    if reinstating:
        verdict = "yes"
        opening = (
            f"{name_heads(reinstating)} {'reinstates' if len(reinstating) == 1 else 'reinstate'} temporal context, "
            f"of {count(significant, 'significant head')} among {info['heads']:,}"
        )
        scores += "" if top["reinstates"] else ", but does not pass the tests of reinstatement"
    elif significant:
        opening = (
            f"{significant:,} of {count(info['heads'], 'head')} {'carries' if significant == 1 else 'carry'} order in "
            "both phases, but none was shown to draw it from the segment's source in the document"
        )
    else:
        verdict = "no" if below(top["trs"], WEAK_SCORE) else "unclear"
        opening = f"none of {count(info['heads'], 'head')} passes the permutation test, which can miss a weak one"
    text = f"{_VARIANTS[summary['variant']]}{opening}. The top head, {scores}."
    return verdict, text[0].upper() + text[1:]


def dominance(summary: Section) -> Answer | None:
    if not (info := summary["localization"]):
        return None
    top, runner_up = info["top"], info["runner_up"]
    text = f"{top['head']} has TRS {_score(top['trs'])}"
    if runner_up:
        text += f" against {runner_up['trs']:z.2f} for {runner_up['head']}"
    text += f", and stays first in {info['first_share']:.1%} of resamples."
    if info["dominant"]:
        return "yes", text
    if not info["reinstating_heads"]:
        return "untested", f"No head was shown to reinstate, so none can be called dominant. {text}"
    if not top["reinstates"]:
        return "no", f"{text} It was not shown to reinstate."
    if info["ratio"] is not None and info["ratio"] < DOMINANT_RATIO:
        return "no", f"{text} A dominant head scores at least {DOMINANT_RATIO} times the next."
    return "unclear", f"{text} A dominant head stays first in {DOMINANT_SHARE:.0%}."


def readout(summary: Section) -> Answer | None:
    if not (result := summary["readout"]):
        return None
    accuracy, model = result["accuracy"], result["model_accuracy"]
    text = f"The projection of {result['head']} alone orders the test pairs with accuracy {number(accuracy)}"
    if below(accuracy, CHANCE):
        return "no", f"{text}, below chance: on this text it runs backwards."
    if not above(accuracy, CHANCE):
        return "no" if negligible(accuracy, CHANCE) else "unclear", f"{text}, which is not clearly above chance."
    text += f". The model's own answers reach {number(model)}"
    if not above(result["minus_model"]):
        return "yes", f"{text}."
    if above(model, CHANCE):
        return "yes", f"{text}, so the head holds more than the answers show."
    return "yes", f"{text}: it has the code and does not use it, as far as its answers show."


def no_rope(summary: Section) -> Answer | None:
    if not (result := (summary["origin"] or {}).get("no_rope")):
        return None
    if not (original := result["original_head"]):
        return _any_code(result, "With RoPE off", None)
    measured = {key: original[key] for key in ("frozen", "refitted") if original[key]}
    if not measured:
        return _any_code(result, "With RoPE off", summary["origin"]["trained"])
    trained = summary["origin"]["trained"]
    parts = [
        f"τ {_score(scores['tau_enc'])} at encoding and {_score(scores['tau_ret'])} at retrieval "
        f"along its {key} direction"
        for key, scores in measured.items()
    ]
    text = (
        f"With RoPE off, {original['head']} has {', and '.join(parts)}. "
        f"With RoPE it has {trained['tau_enc']['value']:z.2f} and {trained['tau_ret']['value']:z.2f}."
    )
    if not summary["significant"]:
        return "untested", f"{text[:-1]}, which is not significant, so there was no code to lose."
    # Either direction may pass, so each is held to the threshold that allows for a search over heads.
    passes = any(
        all(scores[key]["value"] > result["thresholds"][key] and above(scores[key]) for key in ("tau_enc", "tau_ret"))
        for scores in measured.values()
    )
    gone = all(below(scores["trs"], min(WEAK_SCORE, trained["trs"]["low"])) for scores in measured.values())
    return "yes" if passes else "no" if gone else "unclear", text


def random_init(summary: Section) -> Answer | None:
    if not (result := (summary["origin"] or {}).get("random_init")):
        return None
    return _any_code(result, "With random weights", summary["origin"]["trained"])


def _any_code(result: Section, opening: str, trained: Section | None) -> Answer:
    significant = result["significant_heads"]
    text = (
        f"{opening}, {count(significant, 'head')} {'is' if significant == 1 else 'are'} significant and the best TRS "
        f"is {_score(result['trs'])}."
    )
    if trained:
        text += f" The original model has {trained['significant_heads']:,}, and a best TRS of {_score(trained['trs'])}."
    return "yes" if significant else "no" if below(result["trs"], WEAK_SCORE) else "unclear", text


def _score(estimate: Estimate) -> str:
    return number(estimate, level=0)
