"""Carries out the experiments' steps in a folder, and leaves its summary up to date."""

from collections.abc import Collection, Mapping
from typing import Any

from reinstate._experiments import STEPS
from reinstate._experiments.summary import summarize
from reinstate._run.folder import RunFolder
from reinstate._runner.plan import Plan, reopening, starting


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
