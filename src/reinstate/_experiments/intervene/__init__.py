"""Does the answer depend on a head's temporal direction? It is scaled at the segments' tokens, beside controls."""

from dataclasses import replace
from typing import NamedTuple

from reinstate._run.manifest import Manifest
from reinstate._run.settings import Settings
from reinstate._run.steps import Step

_PAPER_ALPHAS = (0.0, 1.75)  # removal, and the paper's best amplification
_FURTHER_CONTROLS = ("matched_random", "mean_kept", "other_tokens")


class Intervention(NamedTuple):
    heads: str  # joined by commas
    direction: str
    draw: int
    alpha: float


def planned(settings: Settings, condition: str, heads: str, significant: list[str]) -> list[Intervention]:
    """Along a whole curve, controls run only at removal and at the paper's amplification."""
    main = alphas = sorted({float(alpha) + 0.0 for alpha in settings.alphas})  # the sum turns -0.0 into 0.0
    if len(alphas) > 2:
        main = [alpha for alpha in alphas if alpha in _PAPER_ALPHAS] or [alphas[0], alphas[-1]]
    if condition == "shuffled":
        return [Intervention(heads, "temporal", 0, alpha) for alpha in main]
    edits = [Intervention(heads, "temporal", 0, alpha) for alpha in alphas]
    edits += [Intervention(heads, "random", k, alpha) for k in range(settings.random_directions) for alpha in main]
    if settings.controls:
        edits += [Intervention(heads, control, 0, main[0]) for control in _FURTHER_CONTROLS]
        if len(significant) > 1:
            edits += [Intervention(",".join(significant), "temporal", 0, alpha) for alpha in main]
    return edits


def _passes(manifest: Manifest, condition: str) -> int:
    """A pair is two trials, and an edit on average starts half way up."""
    return manifest.pairs * len(planned(manifest.settings, condition, "top", []))


_INTACT = Step(
    "intervene",
    "Interventions",
    reads=("test",),
    files=("interventions.parquet",),
    needs=("localize", "behaviour"),
    passes=lambda manifest: _passes(manifest, "intact"),
    inputs=("alphas", "random_directions", "controls"),
    extends=True,
    pools=True,
)
_SHUFFLED = replace(
    _INTACT,
    name="intervene_shuffled",
    title="",
    reads=("shuffled",),
    needs=(),
    follows=("intervene", "shuffled"),
    passes=lambda manifest: _passes(manifest, "shuffled"),
    in_study=False,
)
STEPS = (_INTACT, _SHUFFLED)
