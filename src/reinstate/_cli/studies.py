"""Commands that start a run."""

from pathlib import Path
from typing import Annotated

import typer

from reinstate._cli.options import COMMON, LOCALISATION, Given, Out, StudyFile, with_settings
from reinstate._cli.output import command_line, concluding, paragraph, tell
from reinstate._errors import InputError
from reinstate._study.settings import read_study_file, resolve

DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the files, and state the memory and work needed.")]


@with_settings(
    "model", *LOCALISATION, "steps", "shuffle_blocks", "alphas", "random_directions", "controls", "sweep_pairs", *COMMON
)
def run(given: Given, study_file: StudyFile = None, out: Out = None, dry_run: DryRun = False) -> None:
    """Run the whole study, then write the report. Bare, it runs `quick` on SmolLM2-135M-Instruct."""
    _carry_out(_over_file(study_file, given), out, dry_run, report=True)


@with_settings("model", "text", "booksort", "pairs", "segment_words", "max_tokens", *COMMON)
def sort(
    given: Given,
    out: Out = None,
    shuffle_blocks: Annotated[
        int | None, typer.Option(help="Shuffle the text in blocks of this many sentences.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Test behaviour only: can the model order passages of your text, or of Book-SORT?"""
    if ("text" in given) == ("booksort" in given):
        raise InputError("sort needs one thing to order. Give either --text FILE or --booksort DIR.")
    fixed: Given = {"preset": "paper", "fit": None, "heldout": (), "max_tokens": None, "steps": ["behaviour"]}
    if "booksort" in given:
        if shuffle_blocks is not None or given.keys() & {"segment_words", "max_tokens"}:
            raise InputError(
                "Book-SORT fixes its own excerpts and segments. Leave out --segment-words, --max-tokens and "
                "--shuffle-blocks."
            )
        fixed |= {"text": None, "pairs": None}
    elif shuffle_blocks is not None:
        fixed |= {"shuffle_blocks": shuffle_blocks, "steps": ["shuffled"]}
    _carry_out(fixed | given, out, dry_run)


@with_settings("model", *LOCALISATION, "no_rope", "random_init", *COMMON)
def localize(given: Given, study_file: StudyFile = None, out: Out = None, dry_run: DryRun = False) -> None:
    """Find every head's temporal directions, τ and TRS.

    In a folder that holds the trained model's run, --no-rope and --random-init are added beside it.
    """
    from reinstate._store import RunFolder

    given = _over_file(study_file, given) | {"steps": ["localize", "attention"]}
    variants = [name for name in ("no_rope", "random_init") if given.get(name)]
    if len(variants) == 1 and out is not None and (folder := RunFolder(out)).has("heads.parquet"):
        stored = folder.manifest["settings"]
        if not (stored["no_rope"] or stored["random_init"]):
            given |= {variants[0]: False, "steps": variants}
    _carry_out(given, out, dry_run)


@with_settings("preset", "model", "trust_remote_code")
def fetch(given: Given, study_file: StudyFile = None) -> None:
    """Download the model and texts of a run, for a node with no network."""
    settings, resources = resolve(_over_file(study_file, given))
    from reinstate._models.spec import describe
    from reinstate._text import fetch_source

    spec = describe(settings.model, resources.trust_remote_code)
    for source in (settings.fit, *settings.heldout, settings.text):
        if source and (path := fetch_source(source)):
            print(f"{source}: {path}")
    place = spec.fetch() or "built in code"
    print(f"{settings.model}: {place}")


def _over_file(study_file: Path | None, given: Given) -> Given:
    return (read_study_file(study_file) if study_file else {}) | given


def _refuse_quickly(given: Given) -> None:
    """A mistyped setting or path is refused before torch takes seconds to load."""
    from reinstate._text import is_builtin, read_document

    settings = resolve(given)[0]
    for source in (settings.text, settings.fit, *settings.heldout):
        if source and source != "nouns" and not is_builtin(source) and not Path(source).expanduser().is_file():
            read_document(source)


def _carry_out(given: Given, out: Path | None, dry_run: bool, report: bool = False) -> None:
    _refuse_quickly(given)
    from reinstate._study import forecast, opening, steps

    planned = opening.plan(given, out)
    if dry_run:
        for line in forecast.forecast(planned):
            paragraph(line)
        return
    for note in planned.stimuli.notes:
        tell(note)
    with concluding(opening.starting(planned, command_line()), report) as study:
        steps.run_plan(study, planned.stimuli)


COMMANDS = (run, sort, localize, fetch)
