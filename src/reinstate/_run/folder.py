"""Reading and writing one run folder. docs/formats.md describes its files."""

import functools
import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pydantic_core
import safetensors.numpy
from filelock import FileLock, Timeout
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from reinstate._atomic import write_atomically
from reinstate._errors import InputError, first_line
from reinstate._heads import parse_head
from reinstate._notes import note
from reinstate._run.manifest import FORMAT, Manifest, Role
from reinstate._text import Document
from reinstate._text.document import restored, structure_of

Content = TypeVar("Content")
Record = TypeVar("Record", bound=BaseModel)
Arrays = dict[str, np.ndarray]

_SEGMENTS_AT_ONCE = 16


def per_run(derive: Callable[["RunFolder"], Content]) -> Callable[["RunFolder"], Content]:
    """Keeps what a function derives from a run, until something is written to the run."""

    @functools.wraps(derive)
    def derived(run: "RunFolder") -> Content:
        known = run._derived  # a write, which may be on another thread, replaces it
        if derive not in known:
            known[derive] = derive(run)
        return known[derive]

    return derived


class RunFolder:
    """Files are named without their suffix, except in `has`. A reader refuses a file that is absent or damaged."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._derived: dict[object, Any] = {}

    @property
    def exists(self) -> bool:
        return self.has("manifest.json")

    @property
    @per_run
    def manifest(self) -> Manifest:
        content = self.json("manifest") if self.exists else None
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise InputError(
                f"{self.path} is not a run folder: it has no manifest.json of ours. "
                "Name a folder that `reinstate run`, `sort` or `localize` wrote."
            )
        if content["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {content['format']}, and this release reads up to {FORMAT}. Upgrade reinstate."
            )
        return self.record("manifest", Manifest)

    def has(self, *files: str) -> bool:
        return all((self.path / file).exists() for file in files)

    def table(self, name: str) -> pd.DataFrame:
        with self._reading(f"{name}.parquet") as path:
            return pd.read_parquet(path)

    def table_if_any(self, name: str) -> pd.DataFrame | None:
        return self.table(name) if self.has(f"{name}.parquet") else None

    def json(self, name: str) -> Any:
        with self._reading(f"{name}.json") as path:
            return json.loads(path.read_bytes())

    def record(self, name: str, kind: type[Record]) -> Record:
        with self._reading(f"{name}.json") as path:
            return kind.model_validate_json(path.read_bytes())

    def tensors(self, name: str) -> Arrays:
        with self._reading(f"{name}.safetensors") as path:
            return safetensors.numpy.load_file(path)

    def text(self, name: str) -> str:
        with self._reading(f"{name}.txt") as path:
            return path.read_bytes().decode()

    def document(self, name: str) -> Document:
        """One of the manifest's documents, checked against its hash."""
        with suppress(InputError):
            if (found := self.stored_document(name)).sha256 == self.manifest.documents[name].sha256:
                return found
        raise InputError(
            f"{self.path}/documents/{name}.txt was changed or lost, or the .json beside it. "
            "Restore it, or start a new run."
        )

    def stored_document(self, file: str) -> Document:
        """What `write_document` stored under documents/, such as "uncut/NAME". It is not checked."""
        text, name = self.text(f"documents/{file}"), file.removeprefix("uncut/")
        if not self.has(f"documents/{file}.json"):
            return _restored(text, name, None)
        with self._reading(f"documents/{file}.json") as path:
            return _restored(text, name, path.read_text("utf-8"))

    def documents(self, role: Role) -> list[Document]:
        return [self.document(name) for name in self.manifest.names(role)]

    def only(self, role: Role) -> Document:
        """The one document in this role, or the first of several test texts."""
        if not (names := self.manifest.names(role)):
            raise InputError(
                f"{self.path} has no {role} document, which this needs. "
                "Use a folder that `reinstate run` or `reinstate localize` made."
            )
        return self.document(names[0])

    def first_text(self, choice: str) -> Document:
        """The test text, for a caller who could have named one of several with `choice`."""
        if len(names := self.manifest.names("test")) > 1:
            note(f"Of the run's {len(names):,} test texts the first, {names[0]}, is used; {choice} names another.")
        return self.only("test")

    def ranked_heads(self) -> pd.DataFrame:
        """heads.parquet, highest TRS first."""
        return self.table("heads").sort_values("trs", ascending=False, kind="stable")

    @property
    @per_run
    def top_head(self) -> str:
        return self.ranked_heads()["head"].iloc[0]

    @property
    @per_run
    def directions(self) -> Arrays:
        """By phase: [layers, heads, head_dim]."""
        return self.tensors("directions")

    def direction(self, head: str, phase: str = "retrieval") -> np.ndarray:
        """[head_dim]."""
        return self.directions[phase][parse_head(head, self.manifest.model.counts)]

    def recorded_heldout(self) -> list[str]:
        """The held-out documents whose vectors are still there: they are large, and people delete them."""
        return [name for name in self.manifest.names("heldout") if self.has(f"representations/{name}.safetensors")]

    def positions(self, document: str) -> np.ndarray:
        with self._reading(f"representations/{document}.safetensors") as path, safe_open(path, "np") as file:
            return file.get_tensor("position")

    def vectors(self, document: str, phase: str, layers: slice = slice(None)) -> Iterator[np.ndarray]:
        """[segments, layers, heads, head_dim], a few segments at a time: at 5,120 heads a document is gigabytes."""
        segments = len(self.positions(document))
        for start in range(0, segments, _SEGMENTS_AT_ONCE):
            # Closing the file frees the pages that were mapped.
            with self._reading(f"representations/{document}.safetensors") as path, safe_open(path, "np") as file:
                part = file.get_slice(phase)[start : min(start + _SEGMENTS_AT_ONCE, segments), layers]
            yield part

    def head_vectors(self, document: str, phase: str, head: str) -> np.ndarray:
        """[segments, head_dim]."""
        layer, index = parse_head(head)
        return np.concatenate([part[:, 0, index] for part in self.vectors(document, phase, slice(layer, layer + 1))])

    def write(self, file: str, content: bytes) -> None:
        self._derived = {}
        write_atomically(self.path / file, content)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        buffer = io.BytesIO()
        table.to_parquet(buffer, index=False)
        self.write(f"{name}.parquet", buffer.getvalue())

    def append(self, name: str, rows: pd.DataFrame, order: list[str]) -> None:
        """Adds rows to a table. Sorting makes it the same whichever step or worker came first."""
        self.write_table(name, pd.concat([self.table_if_any(name), rows]).sort_values(order, kind="stable"))

    def write_json(self, name: str, content: Any) -> None:
        """Records may stand anywhere in `content`. An infinite number, such as an absent limit, becomes null."""
        text = pydantic_core.to_json(content, indent=2, inf_nan_mode="null", fallback=lambda record: record.as_json())
        self.write(f"{name}.json", text + b"\n")

    def write_tensors(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        # safetensors stores a strided array's raw buffer, which would scramble it.
        contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        self.write(f"{name}.safetensors", safetensors.numpy.save(contiguous))

    def write_text(self, name: str, text: str) -> None:
        self._write_if_changed(f"{name}.txt", text.encode())

    def write_document(self, file: str, document: Document) -> None:
        """Its text, and beside it its layout, paragraphs and turns."""
        self._write_if_changed(f"documents/{file}.json", structure_of(document).encode())
        self.write_text(f"documents/{file}", document.text)

    def _write_if_changed(self, file: str, content: bytes) -> None:
        if not self.has(file) or (self.path / file).read_bytes() != content:
            self.write(file, content)

    def update_manifest(self, **changes: Any) -> None:
        self.write_json("manifest", self.manifest.model_copy(update=changes))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second writer out. The operating system frees the lock when its process dies, if it has flock."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing to {self.path}. Wait for it, or choose another --out. If that job is "
                f"gone, as can happen on a file system without flock, delete {lock.lock_file}."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot lock {lock.lock_file}: {error.strerror}. Choose another --out.") from error
        self._derived.clear()  # the last writer may have finished since we looked
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _reading(self, file: str) -> Iterator[Path]:
        path = self.path / file
        if not path.is_file():
            raise InputError(f"{self.path} has no {file}. Check the name, or run the step that writes it.")
        try:
            yield path
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise InputError(
                f"{path} cannot be read ({first_line(error)}). Restore it, or delete it and repeat the command that "
                "made it."
            ) from error


_restored = functools.lru_cache(maxsize=16)(restored)
