"""What all experiments together say of a run: its summary, its findings, and the steps that it lacks."""

import shlex
from typing import Any

from reinstate._experiments import STEPS, STUDY_STEPS, modules
from reinstate._figures.wording import Finding
from reinstate._run.folder import RunFolder
from reinstate._run.steps import schedule


def summarize(run: RunFolder) -> dict[str, Any]:
    """The contents of summary.json, plain values first. docs/formats.md describes its keys."""
    summary: dict[str, Any] = {"variant": run.manifest.settings.variant}
    summary["steps"] = {name: STEPS[name].is_done(run) for name in STUDY_STEPS}
    for results in modules("results"):
        summary |= results.summary(run)
    return {key: value for key, value in summary.items() if isinstance(value, str | float | bool)} | summary


def findings(run: RunFolder) -> list[Finding]:
    """The main questions, always and in order; then the others whose steps have run."""
    found = [finding for results in modules("results") for finding in results.findings(run)]
    further = [finding for finding in found if not finding.heading and finding.verdict != "not_run"]
    return [finding for finding in found if finding.heading] + further


def missing_steps(run: RunFolder) -> dict[str, str]:
    """By its title, the command for each step that has not run and that the folder's documents allow."""
    manifest, missing = run.manifest, {}
    for name, step in STEPS.items():
        roles = {role for each in schedule(STEPS, [name]) if not each.follows for role in each.reads} - {"excerpt"}
        if not step.title or step.is_done(run) or step.skip(manifest):
            continue
        if all(map(manifest.names, roles)):
            missing[step.title] = step.command or f"reinstate add DIR {name}"
        elif manifest.names("test"):
            missing["Steps that need more documents"] = "reinstate run --model MODEL --out ANOTHER_FOLDER"
    for results in modules("results"):
        missing |= results.further_work(run) if hasattr(results, "further_work") else {}
    filled = {"DIR": str(run.path), "MODEL": manifest.model.name}
    return {title: shlex.join(filled.get(word, word) for word in line.split()) for title, line in missing.items()}
