from typing import Annotated

import typer

from reinstate._run.steps import Request


def circuit(
    head: Annotated[str | None, typer.Option(help="The head, as L8H11. By default, the top one.")] = None,
    pairs: Annotated[
        int | None, typer.Option(min=6, help="Pairs to find the readers on. By default, the run's number up to 150.")
    ] = None,
) -> Request:
    """Find the components that write a head's time code, and those that read what it returns."""
    return Request("circuit", arguments={"head": head, "count": pairs})


COMMAND = circuit
