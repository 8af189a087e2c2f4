"""Made `surface.json` and `0.1.0.tar.xz`. It runs only with release 0.1.0 (commit 32fdd49) on the path:

    PYTHONPATH=RELEASE/src:tests python -m released.record

Never make these files again with later code: they are the record of what users already have.
"""

import json
import os
import re
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from command import invoke, succeed
from reinstate._study.work import scheduler, worker

import reinstate
from released import surface
from released.stored import HERE, PRESET_RUNS, RESUMED_STEPS, STUDY

# For each half-finished folder, how the name of the interrupted job begins.
INTERRUPTED = {"localize": "record", "intervene": "ask [\"('L", "estimate": "gradient", "sweep": "ask ['remove"}


def simulated_people(trials):
    """Five simulated participants, who are right three times in four."""
    generator = np.random.default_rng(0)
    rows = pd.concat([trials.sample(12, random_state=each).assign(participant=f"p{each}") for each in range(5)])
    right = generator.random(len(rows)) < 0.75
    return rows[["participant", "segment_a", "segment_b"]].assign(
        response=np.where(rows["a_is_first"] == right, "A", "B")
    )


def interrupt(folder, job_name):
    """Stops the study as Ctrl-C would, once the job has finished two chunks."""
    take, run, taken = scheduler._Progress.take, worker.Worker.run, []

    def take_few(state, count):
        taken.append(state.job.name)
        return take(state, 2)

    def run_or_stop(*chunk):
        if sum(name.startswith(job_name) for name in taken) > 2:
            raise KeyboardInterrupt
        return run(*chunk)

    with patch.object(scheduler._Progress, "take", take_few), patch.object(worker.Worker, "run", run_or_stop):
        assert invoke(*STUDY, "--steps", ",".join(RESUMED_STEPS), "--out", folder).status == 130


def without_bulk(entry):
    return None if Path(entry.name).name in ("figures", "report.html", ".lock") else entry


os.chdir(tempfile.mkdtemp())
succeed(*STUDY, "--steps", "all", "--out", "finished")
succeed("tasks", "finished", "--items", 4, "--task", "last", "--task", "closer", "--task", "presence")
simulated_people(reinstate.Run("finished").table("trials").query("condition == 'intact'")).to_csv(
    "simulated.csv", index=False
)
succeed("humans", "finished", "simulated.csv")
for name, job_name in INTERRUPTED.items():
    interrupt(name, job_name)
with tarfile.open(HERE / "0.1.0.tar.xz", "w:xz") as archive:
    for name in ("finished", *INTERRUPTED):
        archive.add(name, filter=without_bulk)

story = reinstate.document("story:lighthouse")
recorded = {
    "signatures": surface.signatures(),
    "fields": surface.fields(),
    "attributes": surface.attributes(reinstate.load("planted", device="cpu"), "finished"),
    "commands": {command: surface.usage(command) for command in surface.commands()},
    "presets": {
        preset: reinstate.run_study(preset, preset=preset, **given).manifest["settings"]
        for preset, given in PRESET_RUNS.items()
    },
    "draws": {
        "pairs": reinstate.pairs(story, 12, 10, seed=7).to_dict("list"),
        "segments": [passage.start for passage in reinstate.segments(story, 12, 10, seed=7)],
        "shuffled": story.shuffled(seed=7).sha256,
    },
}
# The innermost lists stand on one line each.
text = re.sub(r"\[\n[^\[\]{}]*?\n *\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(recorded, indent=1))
(HERE / "surface.json").write_text(text + "\n")
