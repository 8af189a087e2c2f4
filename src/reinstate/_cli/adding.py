"""Commands that add to a run: `add`, and those of the experiments."""

import functools
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from reinstate._cli.output import command_line, conclude_addition, resumable
from reinstate._experiments import STUDY_STEPS, modules
from reinstate._run.flags import (
    RESOURCES,
    Command,
    Folder,
    Given,
    MovedModel,
    opened,
    parameters_of,
    with_model,
    with_parameters,
    with_settings,
)
from reinstate._run.settings import checked_steps, resolve

_STEPS_HELP = f"all, or any of: {', '.join(STUDY_STEPS)}."


@with_settings(*RESOURCES)
def add(
    given: Given,
    folder: Folder,
    steps: Annotated[list[str], typer.Argument(metavar="STEP...", help=_STEPS_HELP)],
    model: MovedModel = None,
) -> None:
    """Run further steps of the study in an existing folder."""
    _add(folder, with_model(given, model), checked_steps(resolve({"steps": ",".join(steps)})[0].steps, STUDY_STEPS))


def _adding(command: Command) -> Command:
    """An experiment's command returns a request. This adds what all share: DIR, --model and the resources."""

    @functools.wraps(command)
    def run(given: Given, folder: Folder, model: MovedModel = None, **own: Any) -> None:
        step, inputs, arguments = command(**own)
        _add(folder, with_model(given, model), [step], inputs=inputs, arguments=arguments)

    given, folder, _, model, *_ = parameters_of(add.__wrapped__)  # type: ignore[attr-defined]
    parameters = [given, folder, *parameters_of(command), model.replace(kind=model.KEYWORD_ONLY)]
    return with_settings(*RESOURCES)(with_parameters(run, parameters))


def _add(folder: Path, given: Given, steps: Collection[str], **request: Any) -> None:
    run = opened(folder)
    from reinstate._experiments.running import add_steps

    before = run.manifest
    with resumable():
        run = add_steps(run, given, command_line(), steps, **request)
    conclude_addition(run, steps, before, request.get("arguments", {}).get("heads", ()))


COMMANDS = (add, *(_adding(module.COMMAND) for module in modules("command")))
