"""How an experiment declares its steps, and what follows from a list of them. docs/architecture.md has an example."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from reinstate._run.manifest import Manifest, Role

if TYPE_CHECKING:  # it imports pandas, which `--help` does without
    from reinstate._run.folder import RunFolder

_READING_ORDER = ("fit", "heldout", "test", "shuffled")


@dataclass(frozen=True)
class Step:
    """The work is done by the function of the same name in the experiment's measure.py.

    Attributes:
        title: Names the step in the list of those that have not run. Without one it is never listed.
        reads: The roles of the documents that the model reads. "excerpt" means that Book-SORT may replace the test.
        files: Its results. It has run if all are there.
        needs: Steps that run before it, unless they have run.
        passes: Its cost for a dry run, in unedited questions.
        disk: Bytes that it stores, where those matter.
        also_writes: Further files and folders, which may be deleted and are made again if a step needs them.
        has_run: A further test, for steps that share a file.
        inputs: Settings that this step alone reads, and that each command may give anew. The step keeps their values
            with its results, and adds to those or refuses. Any other setting is fixed for the whole run.
        extends: It is called even if it has run, since a command may ask for more.
        follows: It runs with either of these steps once both have run.
        reloads: It changes the model, so it comes after all other steps.
        skip: Why it does not apply to a run, if it does not.
        in_study: Whether `steps` can name it, and `all` includes it.
        command: The command that adds it to the folder DIR, if that is not `add`.
    """

    name: str
    title: str
    reads: tuple[Role, ...]
    files: tuple[str, ...]
    needs: tuple[str, ...] = ()
    passes: Callable[[Manifest], float] = lambda _: 0
    disk: Callable[[Manifest], float] = lambda _: 0
    also_writes: tuple[str, ...] = ()
    has_run: Callable[["RunFolder"], bool] = lambda _: True
    inputs: tuple[str, ...] = ()
    extends: bool = False
    follows: tuple[str, ...] = ()
    reloads: bool = False
    skip: Callable[[Manifest], str | None] = lambda _: None
    in_study: bool = True
    command: str | None = None
    package: str = field(default="", repr=False)  # filled in by the list of experiments

    @property
    def owns(self) -> tuple[str, ...]:
        return (*self.files, *self.also_writes)

    def is_done(self, run: "RunFolder") -> bool:
        return run.has(*self.files) and self.has_run(run)


Steps = Mapping[str, Step]


class Request(NamedTuple):
    """What an experiment's command asks for."""

    step: str
    inputs: Mapping[str, Any] = {}  # values for the step's `inputs`
    arguments: Mapping[str, Any] = {}  # keywords for its function in measure.py


def schedule(steps: Steps, wanted: Collection[str]) -> list[Step]:
    """The wanted steps, with those that they need or that follow them, in the order that reads each document once."""
    ordered: dict[str, Step] = {}

    def add(step: Step) -> None:
        for need in step.needs:
            add(steps[need])
        ordered.setdefault(step.name, step)

    for step in sorted(steps.values(), key=_place):
        if step.name in wanted or set(step.follows) & set(wanted):
            add(step)
    return list(ordered.values())


def _place(step: Step) -> tuple[bool, int]:
    places = [place for place, role in enumerate(_READING_ORDER) if role in step.reads]
    return step.reloads, min(places, default=len(_READING_ORDER))
