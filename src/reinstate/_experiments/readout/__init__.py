"""Can the test pairs be ordered by the top head's projection alone? The behaviour's figure shows the answer."""

from reinstate._run.steps import Step

STEPS = (
    Step(
        "readout",
        "The top head's readout",
        reads=("test",),
        files=("readout.parquet",),
        needs=("localize", "behaviour"),
        passes=lambda manifest: manifest.pairs,  # two trials, which on average stop half way up
        pools=True,
        has_run=lambda run: not run.has("heads.parquet") or run.top_head in set(run.table("readout")["head"]),
    ),
)
