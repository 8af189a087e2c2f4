"""Changes to one head's output, before the output projection.

`at` says which tokens change. In a question: the name of a field, several names, "others" (the tokens of no
field) or "all"; by default every field, or all tokens if it has none. While reading: passages of the document,
by default the whole of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from reinstate._engine.hooks import SpanEdit, SpansByRow, TokenEdit
from reinstate._engine.passes import Hook
from reinstate._errors import InputError
from reinstate._prompts.question import Passage, Question

Where = str | Passage | Sequence[str] | Sequence[Passage] | None


@dataclass(frozen=True)
class Site:
    """Where an edit was resolved to act."""

    layer: int
    head: int
    head_dim: int
    spans: SpansByRow
    outputs_of: Callable[["Patch"], list[list[Tensor]]]  # for each row and span, its source's [tokens, head_dim]


@dataclass(frozen=True, eq=False)
class Edit:
    """The base of `Scale`, `Zero`, `Patch` and `Apply`."""

    head: str
    _: KW_ONLY
    at: Where = None

    def _hook(self, site: Site) -> Hook:
        raise InputError("Edit itself changes nothing. Use Scale, Zero, Patch or Apply.")


@dataclass(frozen=True, eq=False)
class Scale(Edit):
    """Replace the output o by o + (alpha − 1)·(⟨o, w⟩ − centre)·w, where w is `direction` at unit length.

    alpha = 0 removes the direction. With `along`, a change of the same size goes along that direction instead.
    """

    direction: Any
    alpha: float = 0.0
    _: KW_ONLY
    centre: float = 0.0
    along: Any = None

    def _hook(self, site: Site) -> Hook:
        both = [self.direction, self.direction if self.along is None else self.along]
        on = cache(torch.stack([unit_directions(each, (site.head_dim,)) for each in both]).to)

        def change(output: Tensor) -> Tensor:
            read, write = on(output.device)
            return output + (self.alpha - 1) * ((output * read).sum(-1, keepdim=True) - self.centre) * write

        return TokenEdit(site.layer, site.head, site.spans, change)


@dataclass(frozen=True, eq=False)
class Zero(Edit):
    """Replace the output by zero."""

    def _hook(self, site: Site) -> Hook:
        return TokenEdit(site.layer, site.head, site.spans, torch.zeros_like)


@dataclass(frozen=True, eq=False)
class Patch(Edit):
    """Replace the output by what the unedited head returns in the same fields of another question.

    `source` is one question, or one for each question asked. Every token gets the mean over the source's field;
    with `by_token` it gets its own counterpart, which needs fields of equal length.
    """

    source: Question | Sequence[Question]
    _: KW_ONLY
    by_token: bool = False

    def _hook(self, site: Site) -> Hook:
        outputs = site.outputs_of(self)
        for spans, sources in zip(site.spans, outputs, strict=True):
            lengths, given = [stop - start for start, stop in spans], [len(source) for source in sources]
            if len(lengths) != len(given) or (self.by_token and lengths != given):
                raise InputError(
                    f"Patch cannot put spans of {given} tokens into spans of {lengths}. "
                    "Give sources with the same fields, and leave by_token off unless their lengths agree."
                )

        def change(output: Tensor, row: int, span: int) -> Tensor:
            source = outputs[row][span]
            return source if self.by_token else source.mean(0).expand_as(output)

        return SpanEdit(site.layer, site.head, site.spans, change)


@dataclass(frozen=True, eq=False)
class Apply(Edit):
    """Replace the output by `function(output)`, fp32 [tokens, head_dim] on the layer's device.

    It is called once for each span of each question. A document that is being read comes in consecutive pieces.
    """

    function: Callable[[Tensor], Tensor]

    def _hook(self, site: Site) -> Hook:
        def change(output: Tensor, row: int, span: int) -> Tensor:
            changed = self.function(output)
            if not isinstance(changed, Tensor) or changed.shape != output.shape:
                found = list(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
                raise InputError(f"Apply's function returned {found}. Return a tensor of shape {list(output.shape)}.")
            return changed

        return SpanEdit(site.layer, site.head, site.spans, change)


def unit_directions(given: Any, shape: tuple[int, ...]) -> Tensor:
    directions = given.detach().cpu().float() if isinstance(given, Tensor) else torch.tensor(given, dtype=torch.float32)
    if directions.shape != shape:
        raise InputError(f"A direction of shape {list(directions.shape)} does not fit this model. Give {list(shape)}.")
    directions = directions / directions.norm(dim=-1, keepdim=True)
    if not directions.isfinite().all():
        raise InputError("A direction is zero or not finite. Give one that has a length.")
    return directions
