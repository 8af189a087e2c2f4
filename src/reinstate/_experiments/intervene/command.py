from reinstate._run.flags import Given, Heads, with_settings
from reinstate._run.settings import resolve
from reinstate._run.steps import Request

_INPUTS = ("alphas", "random_directions", "controls")


@with_settings(*_INPUTS)
def intervene(given: Given, heads: Heads = None) -> Request:
    """Scale the temporal direction of the named heads together, by default the top one, beside controls."""
    settings = resolve({"preset": "paper", **given})[0]
    return Request("intervene", {name: getattr(settings, name) for name in _INPUTS}, {"heads": heads or ()})


COMMAND = intervene
