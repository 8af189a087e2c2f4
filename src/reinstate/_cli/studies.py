"""Commands that start a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reinstate._cli.adding import STEP_INPUTS
from reinstate._cli.output import (
    command_line,
    conclude,
    conclude_comparison,
    despite_a_closed_pipe,
    paragraph,
    print_table,
    resumable,
    write_report,
)
from reinstate._errors import InputError
from reinstate._experiments import STEPS, STUDY_STEPS
from reinstate._progress import tell
from reinstate._prompts.framing import OPTIONS
from reinstate._run.flags import RESOURCES, Given, with_settings
from reinstate._run.settings import checked_steps, read_study_file, resolve

if TYPE_CHECKING:
    from reinstate._runner.plan import Plan

LOCALISATION = ("preset", "fit", "heldout", "text", "max_tokens", "max_words", "segment_words", "segments", "pairs")
PROMPT = tuple(name for name in OPTIONS if name != "intro")
COMMON = ("dtype", "yarn", "context", "quantize", "encoding", "keep_layout", "seed", *PROMPT, *RESOURCES)

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. By default, runs/MODEL-PRESET.")]
StudyFile = Annotated[Path | None, typer.Argument(metavar="STUDY.toml", help="A file of settings; flags override it.")]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", help="A hub name[@revision] or a folder. Repeat the flag for a series of checkpoints."),
]
Lengths = Annotated[
    list[int] | None,
    typer.Option("--max-tokens", help="Cut each text to this. Repeat the flag for a series of context lengths."),
]
Seeds = Annotated[
    list[int] | None,
    typer.Option("--seed", help="The root of all random draws. Repeat the flag for a series of seeds."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the files, and state the memory and work needed.")]


@with_settings("model", *LOCALISATION, "steps", "shuffle_blocks", *STEP_INPUTS, *COMMON)
def run(given: Given, study_file: StudyFile = None, out: Out = None, dry_run: DryRun = False) -> None:
    """Run the whole study, then write the report. Bare, it runs `quick` on SmolLM2-135M-Instruct."""
    from_file, notes = read_study_file(study_file)
    _carry_out(from_file | given, out, dry_run, notes, report=True)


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
    from reinstate._run.folder import RunFolder

    from_file, notes = read_study_file(study_file)
    given = from_file | given | {"steps": ["localize", "attention"]}
    variants = [name for name in ("no_rope", "random_init") if given.get(name)]
    localised = out and RunFolder(out).has("manifest.json", "heads.parquet") and RunFolder(out).manifest
    if len(variants) == 1 and localised and not localised.settings.variant:
        given |= {variants[0]: False, "steps": variants}
    _carry_out(given, out, dry_run, notes)


@with_settings("model", "preset", "heldout", "text", "max_tokens", "max_words", "segment_words", *COMMON)
def prompts(
    given: Given,
    study_file: StudyFile = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The comparison's own folder.")] = Path("runs/prompts"),
    wordings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file with a table for each wording, in place of ours.")
    ] = None,
    pairs: Annotated[int | None, typer.Option(help="Pairs in each held-out text. By default, the study's.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Compare wordings of the question on the held-out texts, and write a study file for the best."""
    from reinstate._experiments.prompts.wordings import OURS, read_wordings

    from_file, notes = read_study_file(study_file)
    given = from_file | given
    compared = read_wordings(wordings) if wordings else OURS
    sized = given if pairs is None else given | {"pairs": pairs}  # the flag does not size the study that follows
    _refuse_quickly(sized)
    from reinstate._experiments.prompts.measure import compare, plan_comparison

    planned = plan_comparison(sized, compared, out, notes)
    if dry_run:
        _forecast(planned)
        return
    with resumable():
        conclude_comparison(compare(planned, given, command_line()))


@with_settings("preset", "model", "trust_remote_code")
def fetch(given: Given, study_file: StudyFile = None) -> None:
    """Download the model and texts of a run, for a node with no network."""
    settings, resources = resolve(read_study_file(study_file)[0] | given)
    from reinstate._models.spec import describe
    from reinstate._text import fetch_source

    spec = describe(settings.model, resources.trust_remote_code)
    for source in (settings.fit, *settings.heldout, *settings.texts):
        if source and (path := fetch_source(source)):
            print(f"{source}: {path}")
    print(f"{settings.model}: {spec.fetch() or 'built in code'}")


@with_settings(
    *(name for name in (*LOCALISATION, "steps", *STEP_INPUTS, *COMMON) if name not in ("max_tokens", "seed"))
)
def series(
    given: Given,
    study_file: StudyFile = None,
    models: Models = None,
    lengths: Lengths = None,
    seeds: Seeds = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Holds a run folder for each.")] = Path("runs/series"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every run, and state the work needed.")] = False,
) -> None:
    """Repeat a study over seeds, models or context lengths, and compare the runs.

    Seeds run the preset's steps, and are pooled. Models and lengths are only localised, unless --steps names more.
    """
    from reinstate._report.lineup import shortfall
    from reinstate._report.page import check_page
    from reinstate._tools.series import members_of, plan_all

    from_file, notes = read_study_file(study_file)
    members = members_of(from_file, given, {"model": models, "max_tokens": lengths, "seed": seeds}, out)
    page = out / "report.html"
    check_page(page, named_by_user=False)
    plans = plan_all(members, notes)
    from reinstate._experiments.running import carry_out
    from reinstate._report.manuscript import write_manuscript

    flags = [flag for planned in plans if lengths and (flag := shortfall(planned.manifest))]
    for flag in flags:
        tell(f"Warning: {flag}")
    for number, planned in enumerate(plans, 1):
        tell(f"Run {number} of {len(plans)}: {planned.folder.path}")
        if dry_run:
            _forecast(planned)
            continue
        with resumable():
            write_manuscript(carry_out(planned, command_line()))
    if not dry_run:
        with despite_a_closed_pipe():
            _print_results(list(members), flags)
        write_report(list(members), page, optional=True)


def _print_results(folders: Sequence[Path], flags: Sequence[str]) -> None:
    from reinstate._report.comparison import heads_overview
    from reinstate._report.lineup import Lineup
    from reinstate._report.seeds import pooled_table, replications, same_head

    lineup = Lineup.of(folders)
    if lineup.localised:
        print_table(heads_overview(lineup))
    for runs in replications(lineup):
        print()
        print_table(pooled_table(runs))
        paragraph(same_head(runs) or "")
    for flag in flags:
        paragraph(flag)


def _refuse_quickly(given: Given) -> None:
    """A mistyped setting or path is refused before torch takes seconds to load."""
    from reinstate._text import is_builtin, read_document

    settings = resolve(given)[0]
    checked_steps(settings.steps, STUDY_STEPS)
    files = [source for source in settings.texts if not Path(source).expanduser().is_dir()]
    for source in (*files, settings.fit, *settings.heldout):
        if source and source != "nouns" and not is_builtin(source) and not Path(source).expanduser().is_file():
            read_document(source)


def _carry_out(given: Given, out: Path | None, dry_run: bool, notes: Sequence[str] = (), report: bool = False) -> None:
    _refuse_quickly(given)
    from reinstate._experiments.running import carry_out
    from reinstate._runner.plan import plan

    planned = plan(STEPS, given, out, notes)
    if dry_run:
        _forecast(planned)
        return
    for note in planned.corpus.notes:
        tell(note)
    with resumable():
        run = carry_out(planned, command_line())
    conclude(run, report)


def _forecast(planned: "Plan") -> None:
    from reinstate._runner.forecast import forecast

    for line in forecast(planned):
        paragraph(line)


COMMANDS = (run, sort, localize, prompts, series, fetch)
