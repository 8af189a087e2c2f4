"""What kind of head is it? Every head's scores for the known kinds, and its attention by lag in tokens."""

from reinstate._run.steps import Step

STEPS = (
    Step(
        "profile",
        "What kind of head it is",
        reads=("test",),
        files=("profile.parquet", "profile_lags.parquet", "profile_facts.parquet"),
        needs=("localize",),
        also_writes=("documents/profile",),
        in_study=False,
        command="reinstate profile DIR",
    ),
)
