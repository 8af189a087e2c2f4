"""A training and its folder: resuming, checkpoints, validation and the finished model."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from reinstate._atomic import UNFINISHED, write_atomically
from reinstate._errors import InputError, first_line
from reinstate._seeds import stream
from reinstate._store.claim import differences, sole_writer
from reinstate._tools.train.batches import QUESTIONS, Corpus
from reinstate._tools.train.recipe import LOG_EVERY, STAGES, LogEntry, Recipe
from reinstate._tools.train.trainer import Trainer

RECORD = "training.json"
_STATE = "resume.safetensors"
_SAVE_SECONDS = 60
_REVIEW_SHARE = 0.25  # of the steps, which draw from any stage so far
_VALIDATION_BATCHES = 16
VALIDATION_PAIRS = _VALIDATION_BATCHES * STAGES[-1].texts * QUESTIONS


class Training:
    """Call `advance` until `finished`."""

    def __init__(self, folder: Path, recipe: Recipe, corpus: Corpus, device: torch.device) -> None:
        self.folder, self.recipe, self.corpus = folder, recipe, corpus
        self.record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
        self.trainer = Trainer(recipe, corpus, device)
        self.step = recipe.steps if self.finished else 0
        self.log: list[LogEntry] = []
        self._saved_at = time.monotonic()
        if not self.finished and (folder / _STATE).exists():
            with torch.cuda.stream(self.trainer.stream):
                self._resume()

    @property
    def finished(self) -> bool:
        return "validation_accuracy" in self.record

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:0{len(str(self.recipe.steps))}}"

    def advance(self) -> None:
        """One step. Its batch depends on the seed, the step and the stage alone, so no generator needs saving."""
        generator = stream(self.recipe.seed, f"training step {self.step}")
        stage = self.recipe.stage(self.step, self.log)
        drawn = generator.integers(stage + 1) if generator.random() < _REVIEW_SHARE else stage
        with torch.cuda.stream(self.trainer.stream):
            self.trainer.step(self.corpus.draw(STAGES[drawn], generator), self.recipe.learning_rate(self.step))
            self.step += 1
            if self.step % LOG_EVERY == 0:
                self.log.append(LogEntry(self.step, stage, *(self.trainer.totals / LOG_EVERY).tolist()))
                self.trainer.totals.zero_()
            if self.step in self.recipe.checkpoint_steps:
                self._export(self.checkpoint(self.step))
            if self.step == self.recipe.steps:
                self._finish()
            elif time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._save()

    def _save(self) -> None:
        progress = json.dumps({"step": self.step, "log": self.log})
        write_atomically(self.folder / _STATE, safetensors.torch.save(self.trainer.state(), {"progress": progress}))
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        path = self.folder / _STATE
        try:
            with safetensors.safe_open(path, "pt") as file:
                progress = json.loads(file.metadata()["progress"])
            self.trainer.restore(safetensors.torch.load_file(path))
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Delete it to train from the start.") from error
        self.step, self.log = progress["step"], [LogEntry(*entry) for entry in progress["log"]]

    def _export(self, folder: Path) -> None:
        """Weights are stored in bf16, as a GPU multiplied by them, and the config asks for arithmetic in fp32."""
        model, draft = self.trainer.model, self.folder / UNFINISHED
        weights = {name: weight.detach().to("cpu", torch.bfloat16) for name, weight in model.named_parameters()}
        write_atomically(folder / "model.safetensors", safetensors.torch.save(weights, {"format": "pt"}))
        for path in map(Path, self.corpus.tokenizer.save_pretrained(draft)):
            if path.exists():
                write_atomically(folder / path.name, path.read_bytes())
        shutil.rmtree(draft)
        model.config.dtype, model.config.architectures = torch.float32, [type(model).__name__]
        write_atomically(folder / "config.json", model.config.to_json_string().encode())  # last: it makes a model

    def _finish(self) -> None:
        self._export(self.folder)
        generator = stream(0, "validation")  # the same pairs for every seed
        batches = (self.corpus.draw(STAGES[-1], generator, validation=True) for _ in range(_VALIDATION_BATCHES))
        accuracy = np.mean([self.trainer.evaluate(batch)[0] for batch in batches])
        self.record |= {"validation_accuracy": float(accuracy), "log": [entry._asdict() for entry in self.log]}
        _write_record(self.folder, self.record)
        (self.folder / _STATE).unlink(missing_ok=True)


@contextmanager
def opened(folder: Path, recipe: Recipe, corpus: Corpus, device: torch.device) -> Iterator[Training]:
    """Starts a training in an empty folder, or resumes the same training in its own."""
    identity = asdict(recipe) | {"texts": corpus.hashes}
    _refuse_foreign(folder, identity)  # before the lock, which would leave a file in a stranger's folder
    with sole_writer(folder):
        _refuse_foreign(folder, identity)
        if not (folder / RECORD).exists():
            _write_record(folder, {"recipe": identity, "sources": recipe.texts})
        yield Training(folder, recipe, corpus, device)


def _refuse_foreign(folder: Path, identity: dict[str, Any]) -> None:
    if not any(not path.name.startswith(".") for path in folder.glob("*")):
        return
    try:
        changes = differences(json.loads((folder / RECORD).read_bytes())["recipe"], identity)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{folder} holds other files than a training's. Choose a new or empty --out.") from None
    if changes:
        change = "its texts differ" if changes[0].startswith("texts") else changes[0]
        raise InputError(f"{folder} holds another training: {change}. Repeat its command, or choose another --out.")


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    write_atomically(folder / RECORD, json.dumps(record, indent=1).encode())
