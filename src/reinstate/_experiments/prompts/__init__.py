"""Which wording of the question does the model answer best? They are compared on the held-out texts alone."""

from reinstate._run.steps import Step

STEPS = (
    Step(
        "prompts",
        "",  # it has a folder of its own, so no other run lacks it
        reads=("heldout",),
        files=("prompt_trials.parquet", "prompts.parquet"),
        also_writes=("best.toml",),
        extends=True,  # best.toml follows the latest command's settings
        in_study=False,
    ),
)
