"""The trained model beside itself with RoPE off, and with random weights."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from reinstate._errors import InputError
from reinstate._heads import parse_head
from reinstate._results.sample import Section
from reinstate._stats import scores_with_direction
from reinstate._stats.intervals import estimate
from reinstate._store import RunFolder

_SCORES = ("tau_enc", "tau_ret", "trs")


def origin_section(run: RunFolder, variant: str | None, seed: int) -> Section | None:
    section: Section = dict.fromkeys(("trained", "no_rope", "random_init"))
    section[variant or "trained"] = _overview(run)
    if variant is None:
        no_rope, random_init = run.child("no-rope"), run.child("random-init")
        section["no_rope"], section["random_init"] = _overview(no_rope), _overview(random_init)
        if no_rope and section["no_rope"] and section["trained"]:
            section["no_rope"]["original_head"] = _original_head(run, no_rope, section["trained"]["top_head"], seed)
    return section if section["no_rope"] or section["random_init"] else None


def _overview(run: RunFolder | None) -> Section | None:
    info = run.json("localization") if run else None
    if info is None:
        return None
    return {
        "top_head": info["top"]["head"],
        **{key: info["top"][key] for key in (*_SCORES, "attention_mass")},
        "significant_heads": len(info["significant_heads"]),
        "reinstating_heads": len(info["reinstating_heads"]),
        "dominant": info["dominant"],
        "thresholds": info["thresholds"],
        "original_head": None,
    }


def _original_head(trained: RunFolder, no_rope: RunFolder, name: str, seed: int) -> Section:
    """The trained model's top head with RoPE off, along its old direction and along a refitted one."""
    layer, head = parse_head(name)
    files = [no_rope.path / "representations" / f"{document}.safetensors" for document in _heldout_names(no_rope)]
    heldout = [_read_head(file, layer, head) for file in files] if all(file.is_file() for file in files) else []
    section: Section = {"head": name, "frozen": None, "refitted": None}
    for key, run in (("frozen", trained), ("refitted", no_rope)):
        if heldout and (directions := run.directions()):
            section[key] = scores_with_direction(heldout, 0, 0, directions["retrieval"][layer, head], seed)
    if section["refitted"] is None and (heads := no_rope.table("heads")) is not None:  # the vectors were deleted
        row = heads.set_index("head").loc[name]
        section["refitted"] = {key: estimate(row[key], np.nan, np.nan) for key in _SCORES}
    return section


def _heldout_names(run: RunFolder) -> list[str]:
    if (segments := run.table("segments")) is not None:
        return segments.loc[segments["role"] == "heldout", "document"].unique().tolist()
    return [name for name, document in run.manifest.get("documents", {}).items() if document["role"] == "heldout"]


def _read_head(file: Path, layer: int, head: int) -> dict[str, np.ndarray]:
    """One head's vectors [segments, 1, 1, head_dim], leaving the file's other gigabytes on the disk."""
    try:
        with safe_open(file, "np") as tensors:
            phases = ("encoding", "retrieval")
            vectors = {phase: tensors.get_slice(phase)[:, layer : layer + 1, head : head + 1] for phase in phases}
            return vectors | {"position": tensors.get_tensor("position")}
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{file} cannot be read ({error}). Restore it, or delete it and repeat the command that made it."
        ) from error
