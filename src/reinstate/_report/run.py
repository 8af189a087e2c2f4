"""A run folder as the report's sections see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open

from reinstate._errors import InputError
from reinstate._results import summarize
from reinstate._store import RunFolder

VARIANTS = {"no_rope": "RoPE off", "random_init": "random weights"}
_SEGMENTS_AT_ONCE = 16


class Run:
    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.manifest = self.folder.manifest
        self.model: dict[str, Any] = self.manifest.get("model", {})
        self.documents: dict[str, dict[str, Any]] = self.manifest.get("documents", {})

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Made from the tables, since summary.json is behind them after an interrupted command."""
        return summarize(self.folder)

    @cached_property
    def heads(self) -> pd.DataFrame | None:
        return self.folder.table("heads") if self.summary["localization"] else None

    @property
    def shape(self) -> tuple[int | None, int | None]:
        return self.model.get("layers"), self.model.get("heads")

    @property
    def name(self) -> str:
        model = str(self.model.get("name", self.folder.path.resolve().name))
        variants = [words for key, words in VARIANTS.items() if self.manifest["settings"].get(key)]
        return ", ".join([model, *variants])

    @property
    def never_trained(self) -> bool:
        name = str(self.model.get("name"))
        return name == "planted" or name.startswith("random:")

    def documents_with(self, *roles: str) -> list[str]:
        return [name for name, document in self.documents.items() if document["role"] in roles]

    def unit(self, *documents: str) -> str:
        """What positions are counted in: in the named documents, or else in those of the test."""
        names = documents or self.documents_with("test", "shuffled", "excerpt")
        units = {self.documents.get(name, {}).get("unit", "words") for name in names}
        return " or ".join(sorted(units or {"words"}, reverse=True))

    def recorded_heldout(self) -> list[str]:
        """The held-out documents whose vectors are still there: they are large, and people delete them."""
        names = self.documents_with("heldout") if self.folder.has("directions.safetensors") else []
        return [name for name in names if self.folder.has(f"representations/{name}.safetensors")]

    def positions(self, document: str) -> np.ndarray:
        with self._representations(document) as tensors:
            return tensors.get_tensor("position")

    def vectors(self, document: str, phase: str, layer: int | None = None) -> Iterator[np.ndarray]:
        """[segments, layers, heads, head_dim], a few segments at a time: at 5,120 heads a document is gigabytes."""
        layers = slice(None) if layer is None else slice(layer, layer + 1)
        segments = len(self.positions(document))
        for start in range(0, segments, _SEGMENTS_AT_ONCE):
            with self._representations(document) as tensors:  # closing the file frees the pages that were mapped
                part = tensors.get_slice(phase)[start : min(start + _SEGMENTS_AT_ONCE, segments), layers]
            yield part

    @contextmanager
    def _representations(self, document: str) -> Iterator[Any]:
        file = self.folder.path / "representations" / f"{document}.safetensors"
        try:
            with safe_open(file, "np") as tensors:
                yield tensors
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{file} cannot be read ({error}). Restore it, or delete it and repeat the command that made it."
            ) from error
