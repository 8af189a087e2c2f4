"""One run for each of several checkpoints, context lengths or seeds, in subfolders of one folder."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reinstate._errors import InputError
from reinstate._experiments import STEPS, STUDY_STEPS
from reinstate._run.folder import RunFolder
from reinstate._run.settings import checked_steps, resolve

if TYPE_CHECKING:
    from reinstate._runner.plan import Plan

Members = dict[Path, dict[str, Any]]  # each run's folder and settings, in the series' order


def members_of(
    from_file: Mapping[str, Any], given: Mapping[str, Any], repeatable: Mapping[str, Sequence[Any] | None], out: Path
) -> Members:
    """`repeatable` holds the values of each flag that a series can vary. Refuses what can be refused without torch."""
    flags = {name: values for name, values in repeatable.items() if values}
    varied = [name for name, values in flags.items() if len(values) > 1]
    if len(varied) != 1:
        raise InputError("A series varies one thing. Repeat exactly one of --model, --max-tokens and --seed.")
    [name] = varied
    values = flags[name]
    if repeated := [value for k, value in enumerate(values) if value in values[:k]]:
        raise InputError(f"--{name.replace('_', '-')} {repeated[0]} is given twice. Give each once.")
    if RunFolder(out).exists:
        raise InputError(f"{out} holds a run, and a series needs a folder to keep its runs in. Choose another --out.")
    # Seeds repeat the whole study. Otherwise a file's steps are set aside, as for `localize`.
    own_steps = {} if name == "seed" else {"steps": ["localize"]}
    shared = {**from_file, **own_steps, **given, **{flag: first for flag, (first, *_) in flags.items()}}
    if name == "model":
        folders = {model: _folder_name(model, values) for model in values}
    elif name == "max_tokens":
        folders = {length: f"{length}-tokens" for length in sorted(values)}
    else:
        folders = {seed: f"seed-{seed}" for seed in values}
    members = {out / folder: shared | {name: value} for value, folder in folders.items()}
    for settings in members.values():
        steps = checked_steps(resolve(settings)[0].steps, STUDY_STEPS)
        if name != "seed" and "localize" not in steps:
            raise InputError("A series compares localisations. Add localize to --steps.")
    return members


def plan_all(members: Members, notes: Sequence[str]) -> list["Plan"]:
    """Every check of every run, so that the last one's fault does not wait for hours of work. Writes nothing."""
    from reinstate._runner.plan import plan

    plans = []
    varies_length = len({settings.get("max_tokens") for settings in members.values()}) > 1
    for folder, settings in members.items():
        try:
            plans.append(planned := plan(STEPS, settings, folder, notes))
        except InputError as error:
            raise InputError(f"For {folder.name}: {error}") from error
        model = planned.manifest.model
        if varies_length and model.context is not None and settings["max_tokens"] > model.context:
            raise InputError(
                f"--max-tokens {settings['max_tokens']} is past the context of {model.name}. "
                f"Give lengths of at most {model.context}."
            )
    return plans


def _folder_name(model: str, models: Sequence[str]) -> str:
    """The last part of the model's name, and a hash of the whole where two end alike."""
    name = _last_part(model)
    alike = sum(_last_part(other).lower() == name.lower() for other in models) > 1
    return f"{name}-{hashlib.sha256(model.encode(errors='replace')).hexdigest()[:6]}" if alike else name


def _last_part(model: str) -> str:
    name, at, revision = model.partition("@")
    return re.sub(r"[^\w.]+", "-", f"{Path(name).name}{at}{revision}").strip("-.")[-80:] or "model"
