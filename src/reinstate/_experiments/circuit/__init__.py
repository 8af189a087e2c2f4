"""Which components write the code that a head stores, and which read what it returns?"""

from reinstate._run.manifest import Manifest
from reinstate._run.steps import Step

TABLES = ("circuit", "circuit_segments", "circuit_trials")
EMBED, REMAINDER, LOGITS = "embed", "remainder", "logits"  # components that are no site
UNEDITED, ALL_PATHS = "unedited", "all"  # rows of the trials and segments that belong to no one component

LEADING_WRITERS, ROUNDS, RANDOM_SETS, LEADING_READERS = 8, 3, 5, 16
ALONE, TOGETHER, RANDOM = "alone", "together", "random"  # the other kinds of rows of the segments

PAIRS = 150  # at most, by default; a third screen the paths, and the others confirm the leaders
SCREENING_PASSES = 8


def default_pairs(manifest: Manifest) -> int:
    return min(max(manifest.settings.pairs or PAIRS, 12), PAIRS)


STEPS = (
    Step(
        "circuit",
        "The head's writers and readers",
        reads=("heldout",),
        files=tuple(f"{name}.parquet" for name in TABLES),
        also_writes=("circuits",),
        needs=("localize",),
        passes=lambda manifest: 2 * default_pairs(manifest) * (SCREENING_PASSES + LEADING_READERS) / 3,
        extends=True,
        in_study=False,
        command="reinstate circuit DIR",
    ),
)
