"""Reading and writing the files of one run folder."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from reinstate._atomic import write_atomically
from reinstate._errors import InputError

FORMAT = 1

Content = TypeVar("Content")


class RunFolder:
    """Readers return None for a file whose step has not run."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    @property
    def exists(self) -> bool:
        return (self.path / "manifest.json").is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        manifest = self.json("manifest")
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format"), int):
            raise InputError(
                f"{self.path} is not a run folder: it has no manifest.json of ours. "
                "Name a folder that `reinstate run`, `sort` or `localize` wrote."
            )
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{self.path} has format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Upgrade reinstate."
            )
        return manifest

    def child(self, name: str) -> "RunFolder | None":
        child = RunFolder(self.path / name)
        return child if child.exists else None

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    def table(self, name: str) -> pd.DataFrame | None:
        return self._read(f"{name}.parquet", pd.read_parquet)

    def json(self, name: str) -> dict[str, Any] | None:
        return self._read(f"{name}.json", lambda path: json.loads(path.read_bytes()))

    def tensors(self, name: str) -> dict[str, np.ndarray] | None:
        return self._read(f"{name}.safetensors", safetensors.numpy.load_file)

    def text(self, name: str) -> str | None:
        return self._read(f"{name}.txt", lambda path: path.read_bytes().decode())

    def directions(self) -> dict[str, np.ndarray] | None:
        return self.tensors("directions")

    def representations(self, document: str) -> dict[str, np.ndarray]:
        arrays = self.tensors(f"representations/{document}")
        if arrays is None:
            raise InputError(f"{self.path} has no representations of {document!r}. Repeat the command that made it.")
        return arrays

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        buffer = io.BytesIO()
        table.to_parquet(buffer, index=False)
        write_atomically(self.path / f"{name}.parquet", buffer.getvalue())

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
        write_atomically(self.path / f"{name}.json", f"{text}\n".encode())

    def write_tensors(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        # safetensors stores a strided array's raw buffer, which would scramble it.
        contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        write_atomically(self.path / f"{name}.safetensors", safetensors.numpy.save(contiguous))

    def write_text(self, name: str, text: str) -> None:
        write_atomically(self.path / f"{name}.txt", text.encode())

    def _read(self, file: str, parse: Callable[[Path], Content]) -> Content | None:
        path = self.path / file
        if not path.is_file():
            return None
        try:
            return parse(path)
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Restore it, or delete it and repeat the command that made it."
            ) from error
