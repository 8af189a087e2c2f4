"""Which heads carry order, and which of them reinstate it from a segment's source?"""

from reinstate._run.manifest import Manifest
from reinstate._run.steps import Step


def _segments(manifest: Manifest) -> int:
    return manifest.settings.segments * len(manifest.names("fit", "heldout"))


def _disk(manifest: Manifest) -> int:
    """Three fp32 vectors for each segment and head."""
    model = manifest.model
    return 3 * 4 * _segments(manifest) * model.layers * model.heads * model.head_dim


LOCALIZE = Step(
    "localize",
    "Localisation",
    reads=("fit", "heldout"),
    files=("heads.parquet", "directions.safetensors", "localization.json", "segments.parquet"),
    also_writes=("representations",),
    passes=_segments,
    disk=_disk,
)
STEPS = (LOCALIZE,)
