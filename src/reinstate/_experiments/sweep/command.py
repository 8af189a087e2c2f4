from typing import Annotated

import typer

from reinstate._run.flags import Heads
from reinstate._run.steps import Request


def sweep(
    exact: Annotated[bool, typer.Option("--exact", help="Run every head exactly, or every head named.")] = False,
    heads: Heads = None,
    pairs: Annotated[
        int | None, typer.Option(min=1, help="How many of the test pairs to use. By default, 200.")
    ] = None,
) -> Request:
    """Remove every head's direction in turn: estimated for all heads, and run exactly for the likeliest."""
    return Request("sweep", arguments={"heads": heads or (), "every_head": exact, "pairs": pairs})


COMMAND = sweep
