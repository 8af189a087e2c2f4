"""Where do the leading heads attend, and does the top one bring back a passage's neighbours, as people do?"""

from reinstate._run.steps import Step

STEPS = (
    Step(
        "attention",
        "Where the leading heads attend",
        reads=("heldout",),
        files=("attention.parquet", "attention_map.parquet"),
        needs=("localize",),
        passes=lambda manifest: manifest.settings.segments,
        has_run=lambda run: not run.has("heads.parquet") or run.top_head in set(run.table("attention_map")["head"]),
    ),
)
