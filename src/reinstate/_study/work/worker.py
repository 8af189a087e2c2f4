"""Holds one model and one read document, and runs chunks of jobs against them."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import torch

from reinstate._api.memory import Memory
from reinstate._api.model import LanguageModel, build
from reinstate._models import placement
from reinstate._models.spec import ModelSpec, describe
from reinstate._store.partial import Arrays
from reinstate._study.settings import Resources
from reinstate._study.work.job import Source


@dataclass(frozen=True)
class Recipe:
    """All that a worker on another machine needs to hold the same model."""

    model: str
    dtype: str
    seed: int
    chat: bool
    resources: Resources


class Outcome(NamedTuple):
    arrays: Arrays
    seconds: float  # of the questions alone
    random_weights: str | None


class Worker:
    def __init__(self, recipe: Recipe, spec: ModelSpec | None = None) -> None:
        self.recipe, self._spec = recipe, spec
        self._model: tuple[bool, LanguageModel] | None = None
        self._memory: tuple[Source, Memory] | None = None

    def run(
        self, source: Source, function: Callable[..., Arrays], items: pd.DataFrame, arguments: dict[str, Any]
    ) -> Outcome:
        memory = self.memory(source)
        started = time.monotonic()
        arrays = function(memory, items, **arguments)
        weights = getattr(self.model(source.random_init).model.config, "random_weights", None)
        return Outcome(arrays, time.monotonic() - started, weights)

    def memory(self, source: Source) -> Memory:
        if self._memory is None or self._memory[0] != source:
            self._memory = None  # two prefixes may not fit
            model, recipe = self.model(source.random_init), self.recipe
            self._memory = source, model.read(source.document, intro=source.intro, chat=recipe.chat, rope=source.rope)
        return self._memory[1]

    def model(self, random_init: bool) -> LanguageModel:
        if self._model is None or self._model[0] != random_init:
            self.release()
            recipe, resources = self.recipe, self.recipe.resources
            if resources.gpu_memory:
                placement.cap_memory(placement.devices(resources.device), resources.gpu_memory)
            self._spec = self._spec or describe(recipe.model, resources.trust_remote_code)
            self._model = random_init, build(self._spec, resources.device, recipe.dtype, random_init, recipe.seed)
        return self._model[1]

    def release(self) -> None:
        if self._model is not None:
            self._memory = self._model = None
            gc.collect()
            torch.cuda.empty_cache()
