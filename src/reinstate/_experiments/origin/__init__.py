"""Where does the code come from? Localisation is repeated in a subfolder, with RoPE off or with random weights."""

from typing import TYPE_CHECKING

from reinstate._experiments.localize import LOCALIZE
from reinstate._run.manifest import Manifest
from reinstate._run.steps import Step

if TYPE_CHECKING:
    from reinstate._run.folder import RunFolder

FOLDERS = {"no_rope": "no-rope", "random_init": "random-init"}


def _repeat(variant: str, title: str) -> Step:
    def has_run(run: "RunFolder") -> bool:
        if run.manifest.settings.variant == variant:
            return LOCALIZE.is_done(run)
        return run.has(*(f"{FOLDERS[variant]}/{file}" for file in (*LOCALIZE.files, "manifest.json", "summary.json")))

    def skip(manifest: Manifest) -> str | None:
        if manifest.settings.variant:
            return "This run has RoPE off or random weights itself, so it is not repeated with either."
        if variant == "no_rope" and not manifest.model.rope:
            return "The model has no rotary position embedding, so the repeat with RoPE off does not apply."
        if variant == "random_init" and manifest.model.quantized:
            return "The model is quantised and cannot be given random weights, so that repeat is skipped."
        return None

    return Step(
        variant,
        title,
        LOCALIZE.reads,
        files=(),
        needs=("localize",),
        passes=LOCALIZE.passes,
        disk=LOCALIZE.disk,
        also_writes=(FOLDERS[variant],),
        has_run=has_run,
        reloads=True,
        skip=skip,
    )


STEPS = (_repeat("no_rope", "RoPE off"), _repeat("random_init", "Random weights"))
