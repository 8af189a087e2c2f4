"""A run folder that is open for writing, with the model that fills it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from reinstate._errors import InputError
from reinstate._heads import in_model_order, parse_head
from reinstate._models.spec import ModelSpec
from reinstate._prompts.prompt import INTRO
from reinstate._store import RunFolder
from reinstate._store.partial import Arrays, Partial
from reinstate._study.manifest import require_same_weights, settings_of
from reinstate._study.stimuli import wording_of
from reinstate._study.work.job import Job, Source
from reinstate._study.work.scheduler import Scheduler
from reinstate._text import Document


class Study:
    """Steps take one of these. Each returns at once if its result is already in the folder."""

    def __init__(self, folder: RunFolder, spec: ModelSpec, scheduler: Scheduler) -> None:
        self.folder, self.spec, self.scheduler = folder, spec, scheduler
        self.manifest = folder.manifest
        self.settings = settings_of(self.manifest)
        self.wording, self.intro = wording_of(self.settings), self.settings.intro or INTRO
        self.layers, self.heads_per_layer = self.manifest["model"]["layers"], self.manifest["model"]["heads"]
        self._partial = Partial(folder)
        self._documents: dict[str, Document] = {}

    def names(self, role: str) -> list[str]:
        return [name for name, entry in self.manifest["documents"].items() if entry["role"] == role]

    def only(self, role: str) -> str:
        """The name of the one document in this role."""
        if not self.names(role):
            raise InputError(
                f"{self.folder.path} has no {role} document, which this step needs. "
                "Use a folder that `reinstate run` or `reinstate localize` made."
            )
        return self.names(role)[0]

    def document(self, name: str) -> Document:
        if name not in self._documents:
            text = self.folder.text(f"documents/{name}")
            document = Document.from_text(text, name) if text else None
            if document is None or document.sha256 != self.manifest["documents"][name]["sha256"]:
                raise InputError(
                    f"{self.folder.path}/documents/{name}.txt was changed or lost. Restore it, or start a new run."
                )
            self._documents[name] = document
        return self._documents[name]

    def source(self, document: Document | None, intro: str | None = None) -> Source:
        return Source(document, intro or self.intro, not self.settings.no_rope, self.settings.random_init)

    def table(self, name: str) -> pd.DataFrame:
        """A table that an earlier step has written."""
        table = self.folder.table(name)
        if table is None:
            raise InputError(f"{self.folder.path} has no {name}.parquet. Repeat the command that made the folder.")
        return table

    def append(self, name: str, rows: pd.DataFrame, order: list[str]) -> None:
        """Adds rows to a table. Sorting makes it the same whichever step or worker came first."""
        table = pd.concat([each for each in (self.folder.table(name), rows) if each is not None])
        self.folder.write_table(name, table.sort_values(order, kind="stable"))

    def checked_heads(self, names: Sequence[str]) -> list[str]:
        return in_model_order(names, (self.layers, self.heads_per_layer))

    def passes_from(self, head: str) -> float:
        """The cost of a pass that starts at this head's layer."""
        return 1 - parse_head(head)[0] / self.layers

    def each(self, title: str, jobs: Sequence[Job]) -> Iterator[tuple[Job, Arrays]]:
        """Each job with its result, as they complete. Store a result before asking for the next."""
        for job, arrays in self.scheduler.run(title, jobs, self._partial, self._check_weights) if jobs else ():
            yield job, arrays
            self.scheduler.forget(job, self._partial)

    @contextmanager
    def all_of(self, title: str, jobs: Sequence[Job]) -> Iterator[list[Arrays]]:
        """The jobs' results in order. Store them inside the block; until it ends, they can be resumed."""
        results = dict(self.scheduler.run(title, jobs, self._partial, self._check_weights))
        yield [results[job] for job in jobs]
        for job in jobs:
            self.scheduler.forget(job, self._partial)

    def note(self, sentence: str) -> None:
        if sentence not in self.manifest["notes"]:
            self.update_manifest(notes=[*self.manifest["notes"], sentence])

    def update_manifest(self, **changes: Any) -> None:
        self.manifest |= changes
        self.folder.write_json("manifest", self.manifest)

    def _check_weights(self, found: str | None) -> None:
        recorded = self.manifest["model"].get("random_weights")
        if recorded is None and found is not None:
            self.update_manifest(model=self.manifest["model"] | {"random_weights": found})
        else:
            require_same_weights(self.folder.path, recorded, found)
