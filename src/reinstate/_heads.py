"""Head names such as L8H11, counted from zero."""

import re
from collections.abc import Iterable, Sequence

from reinstate._errors import InputError


def head_name(layer: int, head: int) -> str:
    return f"L{layer}H{head}"


def head_names(counts: Sequence[int]) -> list[str]:
    """Every head of a model with this many in each layer. A hybrid has none in its recurrent layers."""
    return [head_name(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def parse_head(name: str, counts: Sequence[int] = ()) -> tuple[int, int]:
    """The (layer, head) of a name. If each layer's number of heads is given, that head must exist."""
    match = re.fullmatch(r"L([0-9]+)H([0-9]+)", str(name).strip(), re.IGNORECASE)
    if not match:
        raise InputError(f"{name!r} is not a head's name. Write the layer and the head, from zero, as in L8H11.")
    layer, head = int(match[1]), int(match[2])
    if counts and (layer >= len(counts) or head >= counts[layer]):
        names, layers = head_names(counts), [str(number) for number, count in enumerate(counts) if count]
        only = "" if all(counts) else f" Only layers {', '.join(layers)} have attention heads."
        raise InputError(
            f"This model has no head {head_name(layer, head)}. Choose one from {names[0]} to {names[-1]}.{only}"
        )
    return layer, head


def in_model_order(names: Iterable[str], counts: Sequence[int]) -> list[str]:
    """Checked, spelled properly, and once each."""
    return [head_name(*head) for head in sorted({parse_head(name, counts) for name in names})]
