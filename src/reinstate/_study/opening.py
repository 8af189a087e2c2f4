"""Starts a run in a folder, or opens one that exists, and leaves its summary up to date."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reinstate._api.memory import Memory
from reinstate._api.model import LanguageModel
from reinstate._engine.rope import has_rope
from reinstate._errors import InputError
from reinstate._models import placement
from reinstate._models.spec import ModelSpec, describe
from reinstate._prompts.prompt import INTRO
from reinstate._results import summarize
from reinstate._store import RunFolder
from reinstate._store.claim import has_results, sole_writer
from reinstate._study.manifest import continues, manifest_of, require_same_weights, spec_of, versions
from reinstate._study.settings import BEHAVIOURAL, Resources, Settings, resolve
from reinstate._study.stimuli import Stimuli
from reinstate._study.study import Study
from reinstate._study.work.pools import LocalPool, RayPool, require_ray, uses_ray, working_device
from reinstate._study.work.scheduler import Scheduler
from reinstate._study.work.worker import Recipe, Worker
from reinstate._text import Document


@dataclass(frozen=True)
class Plan:
    """A run that has passed every check that needs no weights."""

    stimuli: Stimuli
    resources: Resources
    folder: RunFolder
    manifest: dict[str, Any]


def plan(given: Mapping[str, Any], out: Path | None) -> Plan:
    """Writes nothing. With `fit` set to None, the run is of behaviour only."""
    settings, resources = resolve(given)
    if uses_ray(resources):
        require_ray()
    device = working_device(resources)
    spec = describe(settings.model, resources.trust_remote_code)
    if settings.no_rope and not has_rope(spec.text_config):
        raise InputError(f"{spec.name} has no rotary position embedding to turn off. Leave out --no-rope.")
    stimuli = Stimuli(settings, spec)
    if settings.booksort is not None:
        if settings.steps != ("behaviour",):
            raise InputError("Book-SORT is a test of behaviour only. Run it with `reinstate sort --booksort`.")
        stimuli.add_booksort()
    else:
        localises = settings.fit is not None or not set(settings.steps) <= BEHAVIOURAL
        stimuli.add_test("pairs" in given, shuffled=localises or "shuffled" in settings.steps)
        if localises:
            stimuli.add_localisation()
    slug = "".join(c if c.isalnum() or c in "._" else "-" for c in Path(settings.model).name)
    folder = RunFolder(out or Path("runs") / f"{slug}-{settings.preset}")
    dtype = settings.dtype
    if dtype == "auto" and folder.exists and has_results(folder):  # the same command goes on, on any machine
        dtype = folder.manifest["model"]["dtype"]
    manifest = manifest_of(stimuli, placement.choose_dtype(spec, dtype, device))
    continues(folder, manifest)
    return Plan(stimuli, resources, folder, manifest)


@contextmanager
def starting(planned: Plan, command: str) -> Iterator[Study]:
    folder, stimuli = planned.folder, planned.stimuli
    with sole_writer(folder.path):
        if not continues(folder, planned.manifest):
            folder.write_json("manifest", planned.manifest)
        documents = dict(stimuli.documents)
        if stimuli.uncut is not None:  # people may have judged passages beyond the cut
            documents[f"uncut/{stimuli.uncut.name}"] = stimuli.uncut
        for name, document in documents.items():
            if folder.text(f"documents/{name}") != document.text:
                folder.write_text(f"documents/{name}", document.text)
        with _working(folder, stimuli.spec, planned.resources, command) as study:
            yield study


@contextmanager
def reopening(path: Path, given: Mapping[str, Any], command: str) -> Iterator[Study]:
    """`given` may hold resources, and `model` for a model folder that has moved."""
    spec, resources = spec_of(path, given), resolve(given)[1]
    with sole_writer(path), _working(RunFolder(path), spec, resources, command) as study:
        yield study


def model_of(path: Path, spec: ModelSpec, given: Mapping[str, Any]) -> LanguageModel:
    """A run's model, for work that writes nothing to its folder. `given` is as for `reopening`."""
    manifest = RunFolder(path).manifest
    worker = Worker(_recipe(manifest, spec, resolve(given)[1]), spec)
    model = worker.model(manifest["settings"]["random_init"])
    if "random_weights" in manifest["model"]:
        require_same_weights(path, manifest["model"]["random_weights"], model.model.config.random_weights)
    return model


def read_as_run(model: LanguageModel, document: Document, settings: Settings) -> Memory:
    return model.read(document, intro=settings.intro or INTRO, chat=settings.chat, rope=not settings.no_rope)


def _recipe(manifest: dict[str, Any], spec: ModelSpec, resources: Resources) -> Recipe:
    settings, name = manifest["settings"], spec.source or spec.name
    return Recipe(name, manifest["model"]["dtype"], settings["seed"], settings["chat"], resources)


@contextmanager
def _working(folder: RunFolder, spec: ModelSpec, resources: Resources, command: str) -> Iterator[Study]:
    manifest = folder.manifest
    recipe = _recipe(manifest, spec, resources)
    with closing(RayPool(recipe) if uses_ray(resources) else LocalPool(recipe, spec)) as pool:
        study = Study(folder, spec, Scheduler(pool))
        yield study
        if command not in study.manifest["commands"]:
            study.update_manifest(commands=[*study.manifest["commands"], command])
        if newer := [f"{name} {now}" for name, now in versions().items() if manifest["versions"].get(name) != now]:
            study.note(f"Part of this run was made with {', '.join(newer)}.")
        folder.write_json("summary", summarize(folder))
