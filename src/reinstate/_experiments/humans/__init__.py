"""How does the model compare with people? It is asked their pairs."""

from reinstate._run.steps import Step

STEPS = (
    Step(
        "humans", "", reads=("test",), files=("humans.parquet", "humans.json"), extends=True, pools=True, in_study=False
    ),
)
