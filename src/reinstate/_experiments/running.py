"""Carries out the experiments' steps in a folder, and leaves its summary up to date."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from reinstate._api.runs import Run
from reinstate._arguments import checked
from reinstate._experiments import STEPS
from reinstate._experiments.summary import summarize
from reinstate._run.folder import RunFolder
from reinstate._run.settings import plain
from reinstate._runner.plan import Plan, plan, reopening, starting


@checked
def run_study(out: str | Path | None = None, **settings: Any) -> Run:
    """Run the study as `reinstate run` does, without the report, and open its folder.

    Each keyword is a setting of a study file. The same call resumes a run that was interrupted.
    """
    planned = plan(STEPS, settings, None if out is None else Path(out))
    call = ", ".join(f"{key}={plain(value)!r}" for key, value in {"out": planned.folder.path, **settings}.items())
    return Run(carry_out(planned, f"reinstate.run_study({call})").path)


def carry_out(planned: Plan, command: str) -> RunFolder:
    settings = planned.manifest.settings
    with starting(planned, command) as study:
        study.run(settings.steps, {name: getattr(settings, name) for step in STEPS.values() for name in step.inputs})
        study.write_json("summary", summarize(study))
    return study


def add_steps(
    run: RunFolder,
    given: Mapping[str, Any],
    command: str,
    steps: Collection[str],
    inputs: Mapping[str, Any] = {},
    arguments: Mapping[str, Any] = {},
) -> RunFolder:
    with reopening(STEPS, run, given, command) as study:
        study.run(steps, inputs, arguments)
        study.write_json("summary", summarize(study))
    return study
