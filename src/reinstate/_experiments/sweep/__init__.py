"""Does any other head matter? Each head's removal is estimated from one backward pass, then run exactly for some."""

from reinstate._run.manifest import Manifest
from reinstate._run.steps import Step

BY_ESTIMATE, BY_TRS, AT_RANDOM = 24, 8, 8
GRADIENT_PASSES = 4


def _passes(manifest: Manifest) -> float:
    settings, model = manifest.settings, manifest.model
    exact = min(sum(model.counts), BY_ESTIMATE + BY_TRS + AT_RANDOM)
    return 2 * min(settings.sweep_pairs, manifest.pairs) * (GRADIENT_PASSES + exact / 2)


STEPS = (
    Step(
        "sweep",
        "The sweep",
        reads=("test",),
        files=("sweep.parquet", "sweep_trials.parquet"),
        needs=("localize", "behaviour"),
        passes=_passes,
        inputs=("sweep_pairs",),
        extends=True,
        pools=True,
        command="reinstate sweep DIR",
    ),
)
