"""Tables with a row for each run of a comparison, and what differs between the runs."""

from collections.abc import Callable, Iterator
from typing import Any

from reinstate._report.lineup import Lineup, tokens_read
from reinstate._report.parts import Table
from reinstate._report.provenance import settings
from reinstate._report.rows import NOT_RUN, cell
from reinstate._report.run import Run
from reinstate._results.edits import find_edit
from reinstate._results.wording import condition, main_condition, share

_PROMPT = ("intro", "question", "reply", "labels", "chat")


def heads_overview(lineup: Lineup) -> Table:
    rows = []
    for label, run in lineup.localised.items():
        info = run.summary["localization"]
        rows.append(
            [
                label,
                f"{tokens_read(run):,}",
                info["top"]["head"],
                cell(info["top"]["trs"], level=0),
                share(info["top"]["attention_mass"]["value"]),
                _standing(info),
                *(f"{len(info[key]):,}" for key in ("significant_heads", "reinstating_heads")),
            ]
        )
    columns = ("Run", "Tokens read", "Top head", "TRS", "Attention", "Standing", "Significant", "Reinstating")
    caption = (
        "Tokens read is the held-out documents' mean length. TRS with its 95% interval, attention on the source and "
        "standing are the top head's. The last two columns count heads."
    )
    return Table("Heads", columns, rows, caption)


def behaviour_overview(lineup: Lineup) -> Table:
    rows = []
    for label, run in lineup.runs.items():
        summary, name = run.summary, main_condition(run.summary)
        if result := condition(summary, name):
            removal = find_edit(summary["interventions"], summary["top_head"], 0, name)
            rows.append(
                [
                    label + ", shuffled text" * (name == "shuffled"),
                    f"{result['pairs']:,}",
                    cell(result["accuracy"]),
                    cell(result["trial_accuracy"]),
                    cell(summary["readout"]["accuracy"]) if summary["readout"] else NOT_RUN,
                    cell(removal["delta_accuracy"], signed=True) if removal else NOT_RUN,
                ]
            )
    columns = ("Run", "Pairs", "Accuracy by pair", "by trial", "Top head's readout", "Change on its removal")
    return Table("Behaviour", columns, rows, "Brackets hold 95% intervals.")


def differing_settings(lineup: Lineup) -> Table:
    values = [settings(run) for run in lineup.runs.values()]
    keys = dict.fromkeys(key for each in values for key in each)
    rows = [[key, *(each.get(key, "") for each in values)] for key in keys]
    return Table("Settings that differ", ("Setting", *lineup.runs), [row for row in rows if len(set(row[1:])) > 1])


def stimulus_differences(lineup: Lineup) -> Iterator[str]:
    """A sentence for each thing that differs among the runs that used it."""
    every, localised = lineup.runs, lineup.localised
    tested = {label: run for label, run in every.items() if main_condition(run.summary)}
    aspects: list[tuple[str, dict[str, Run], Callable[[Run], Any]]] = [
        ("The test text", tested, _test_text),
        ("The fitting document", localised, lambda run: _documents(run, "fit")),
        ("The held-out documents", localised, lambda run: _documents(run, "heldout")),
        ("The number of pairs", tested, _setting("pairs")),
        ("The segments in each held-out document", localised, _segments),
        ("The length of a segment", every, _setting("segment_words")),
        ("The sentences in a shuffled block", every, _setting("shuffle_blocks")),
        ("The seed", every, _setting("seed")),
        *((f"The prompt's setting {key}", every, _setting(key)) for key in _PROMPT),
    ]
    for subject, runs, describe in aspects:
        groups: dict[str, list[str]] = {}
        for label, run in runs.items():
            groups.setdefault(str(describe(run)), []).append(label)
        if len(groups) > 1:
            yield f"{subject}: {'; '.join(f'{value} in {_listed(labels)}' for value, labels in groups.items())}."


def _standing(info: dict[str, Any]) -> str:
    passed = {"dominates": info["dominant"]} | {key: info["top"][key] for key in ("reinstates", "significant")}
    return next((name for name, holds in passed.items() if holds), "not significant")


def _setting(key: str) -> Callable[[Run], str]:
    return lambda run: repr(run.manifest["settings"][key])


def _segments(run: Run) -> str:
    return " and ".join(map(str, sorted(set(run.summary["localization"]["segments"]))))


def _test_text(run: Run) -> str:
    shuffled = main_condition(run.summary) == "shuffled"
    return _documents(run, "shuffled") if shuffled else _documents(run, "test", "excerpt")


def _documents(run: Run, *roles: str) -> str:
    """By content alone: a renamed file is the same stimulus."""
    entries = [run.documents[name] for name in run.documents_with(*roles)]
    digest = sum(int(entry["sha256"], 16) for entry in entries) % 16**64
    size = f"{sum(entry['words'] for entry in entries):,} {run.unit(*run.documents_with(*roles))}"
    return f"{size} (hash {f'{digest:064x}'[:8]})"


def _listed(labels: list[str]) -> str:
    return " and ".join(f"“{label}”" for label in labels)
