"""manifest.json: what identifies a run, and how it was made."""

import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from reinstate._errors import InputError
from reinstate._models.spec import ModelSpec, describe
from reinstate._prompts.frame import frame
from reinstate._store import FORMAT, RunFolder
from reinstate._store.claim import differences, has_results, refuse_foreign
from reinstate._study.settings import IDENTITY, Settings
from reinstate._study.stimuli import Stimuli

_LIBRARIES = ("reinstate", "torch", "transformers", "tokenizers", "accelerate", "numpy", "scipy", "pandas")


def manifest_of(stimuli: Stimuli, dtype: str) -> dict[str, Any]:
    spec = stimuli.spec
    manifest = {
        "format": FORMAT,
        "settings": stimuli.settings.model_dump(),
        "seeds": {"root": stimuli.settings.seed},
        "model": {
            "name": spec.name,
            "revision": spec.revision,
            "source": spec.source,
            "dtype": dtype,
            **dict(zip(("layers", "heads", "head_dim"), spec.shape, strict=True)),
            "context": spec.context,
            "frame": _frame(spec, stimuli.settings.chat),
        },
        "documents": stimuli.entries,
        "notes": stimuli.notes,
        "versions": versions(),
        "commands": [],
    }
    return json.loads(json.dumps(manifest))


def settings_of(manifest: dict[str, Any]) -> Settings:
    stored = manifest["settings"]
    return Settings(**{key: stored[key] for key in stored.keys() & Settings.model_fields.keys()})


def spec_of(path: Path, given: Mapping[str, Any]) -> ModelSpec:
    """The very model that a run was made with. `given` may hold `trust_remote_code`, and `model` if it has moved."""
    manifest = RunFolder(path).manifest
    model = manifest["model"]
    name = str(given.get("model") or model["source"] or model["name"])
    spec = describe(name, bool(given.get("trust_remote_code")))
    if (spec.revision or spec.name) != (model["revision"] or model["name"]):
        raise InputError(
            f"{path} was made with {model['name']} at {model['revision']}, and {spec.name} is now at "
            f"{spec.revision}: its weights, config or tokenizer differ. Point --model at the original, or start "
            "a new run."
        )
    if (now := _frame(spec, manifest["settings"]["chat"])) != model["frame"]:
        raise InputError(
            f"The chat template of {spec.name} gave {model['frame']} when {path} was made, and now gives {now}. "
            "Go back to the libraries in its manifest.json, or start a new run."
        )
    return spec


def require_same_weights(path: Path, recorded: str | None, found: str | None) -> None:
    if recorded != found:
        raise InputError(
            f"The seed gives other random weights here than those that {path} was made with. "
            "Continue on the same kind and number of devices, or start a new run."
        )


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def continues(folder: RunFolder, manifest: dict[str, Any]) -> bool:
    """Whether the folder holds this run already. Refuses one that holds results of another."""
    refuse_foreign(folder)
    if not folder.exists:
        return False
    found = differences(_identity(folder.manifest), _identity(manifest))
    if found and has_results(folder):
        more = f"; and {len(found) - 4} more" if len(found) > 4 else ""
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(found[:4])}{more}. "
            "Choose another --out, or repeat that run's settings."
        )
    return has_results(folder)


def _frame(spec: ModelSpec, chat: bool) -> list[int | str]:
    leading, before, after = frame(spec.tokenizer, chat)
    return [*leading, str(before), str(after)]


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    model, settings, documents = manifest["model"], manifest["settings"], manifest["documents"]
    return {
        # A folder may move, and a hub model may be named with or without its revision.
        "the model": model["revision"] or model["name"],
        "dtype": model["dtype"],
        **{key: settings.get(key) for key in IDENTITY},
        "the chat template": model["frame"],
        **{
            f"the {entry['role']} document {name}": f"{entry['words']} {entry['unit']}, hash {entry['sha256'][:12]}"
            for name, entry in documents.items()
        },
    }
