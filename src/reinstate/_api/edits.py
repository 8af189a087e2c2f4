"""Changes to one head's output, before the output projection.

`at` says which tokens change. In a question: the name of a field, several names, "others" (the tokens of no
field) or "all"; by default every field, or all tokens if it has none. While reading: passages of the document,
by default the whole of it.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reinstate._arguments import Finite, checked
from reinstate._engine.hooks import SpanEdit, SpansByRow, TokenEdit
from reinstate._engine.passes import Hook, Span
from reinstate._engine.prefix import LayerShape, padded_shape
from reinstate._errors import InputError
from reinstate._heads import parse_head
from reinstate._prompts.prompt import EncodedQuestion, PromptPrefix
from reinstate._prompts.question import ALL, OTHERS, Passage, Question

Where = str | Passage | Sequence[str] | Sequence[Passage] | None


@dataclass(frozen=True)
class Target:
    """The head and the tokens on which an edit acts, for each row that the engine runs."""

    layer: int
    head: int
    head_dim: int
    padded_dim: int  # the size of the model's largest heads
    spans: SpansByRow
    questions: Sequence[int | None] = (None,)  # each row's question; None while reading
    outputs_of: Callable[["Patch"], list[list[Tensor]]] | None = None  # by row and span, its source's [tokens, D]


@checked
@dataclass(frozen=True, eq=False)
class Edit:
    """The base of `Scale`, `Zero`, `Patch` and `Apply`."""

    head: str
    _: KW_ONLY
    at: Where = None

    def _hook(self, target: Target) -> Hook:
        raise InputError("Edit itself changes nothing. Use Scale, Zero, Patch or Apply.")


@checked
@dataclass(frozen=True, eq=False)
class Scale(Edit):
    """Replace the output o by o + (alpha − 1)·(⟨o, w⟩ − centre)·w, where w is `direction` at unit length.

    alpha = 0 removes the direction. With `along`, a change of the same size goes along that direction instead.
    """

    direction: Any
    alpha: Finite = 0.0
    _: KW_ONLY
    centre: Finite = 0.0
    along: Any = None

    def _hook(self, target: Target) -> Hook:
        both = [self.direction, self.direction if self.along is None else self.along]
        sizes = [(target.head_dim,), (target.padded_dim,)]
        on_device = cache(unit_length(torch.stack([as_directions(each, sizes)[: target.head_dim] for each in both])).to)

        def change(output: Tensor) -> Tensor:
            read, write = on_device(output.device)
            return output + (self.alpha - 1) * ((output * read).sum(-1, keepdim=True) - self.centre) * write

        return TokenEdit(target.layer, target.head, target.spans, change)


@checked
@dataclass(frozen=True, eq=False)
class Zero(Edit):
    """Replace the output by zero."""

    def _hook(self, target: Target) -> Hook:
        return TokenEdit(target.layer, target.head, target.spans, torch.zeros_like)


@checked
@dataclass(frozen=True, eq=False)
class Patch(Edit):
    """Replace the output by what the unedited head returns in the same fields of another question.

    `source` is one question, or one for each question asked. Every token gets the mean over the source's field;
    with `by_token` it gets its own counterpart, which needs fields of equal length.
    """

    source: Question | Sequence[Question]
    _: KW_ONLY
    by_token: bool = False

    def _hook(self, target: Target) -> Hook:
        if target.outputs_of is None:
            raise InputError("Patch copies between questions, so it cannot act while reading. Use Apply there.")
        outputs = target.outputs_of(self)
        for spans, sources in zip(target.spans, outputs, strict=True):
            lengths, given = [stop - start for start, stop in spans], [len(source) for source in sources]
            if len(lengths) != len(given) or (self.by_token and lengths != given):
                raise InputError(
                    f"Patch cannot put spans of {given} tokens into spans of {lengths}. "
                    "Give sources with the same fields, and leave by_token off unless their lengths agree."
                )

        def change(output: Tensor, row: int, span: int) -> Tensor:
            source = outputs[row][span]
            return source if self.by_token else source.mean(0).expand_as(output)

        return SpanEdit(target.layer, target.head, target.spans, change)


@checked
@dataclass(frozen=True, eq=False)
class Apply(Edit):
    """Replace the output by `function(output)`, fp32 [tokens, head_dim] on the layer's device.

    It is called once for each span of each question. A document that is being read comes in consecutive pieces.
    The calls come in any order, and may be repeated. A function that requires a second argument, or the keyword
    `question`, is also given the index of the question in the list that was asked, or None while reading.
    """

    function: Callable[..., Tensor]

    def _hook(self, target: Target) -> Hook:
        function = _taking_index(self.function)

        def change(output: Tensor, row: int, span: int) -> Tensor:
            changed = function(output, target.questions[row])
            if not isinstance(changed, Tensor) or changed.shape != output.shape:
                found = list(changed.shape) if isinstance(changed, Tensor) else type(changed).__name__
                raise InputError(f"Apply's function returned {found}. Return a tensor of shape {list(output.shape)}.")
            return changed

        return SpanEdit(target.layer, target.head, target.spans, change)


Edits = Edit | Sequence[Edit]


def _taking_index(function: Callable[..., Tensor]) -> Callable[[Tensor, int | None], Tensor]:
    """Parameters with defaults do not count, since `lambda output, scale=scale: ...` is how a loop binds a value."""
    required = []
    with suppress(ValueError):  # torch's own functions have no signature
        parameters = inspect.signature(function).parameters.values()
        required = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(required) > 2:
        raise InputError("Apply's `function` requires too many arguments. Take the output, and perhaps `question`.")
    if len(required) < 2:
        return lambda output, _: function(output)
    if required[1].kind is inspect.Parameter.KEYWORD_ONLY:
        return lambda output, index: function(output, **{required[1].name: index})
    return function


def as_directions(given: Any, shapes: Sequence[tuple[int, ...]]) -> Tensor:
    """An fp32 copy on the CPU, which must have one of these shapes."""
    try:
        directions = given.detach() if isinstance(given, Tensor) else torch.tensor(np.array(given, dtype=np.float32))
    except (TypeError, ValueError) as error:
        raise InputError(f"A {type(given).__name__} cannot be a `direction`. Give an array of numbers.") from error
    if tuple(directions.shape) not in shapes:
        shape = list(directions.shape)
        raise InputError(f"A `direction` of shape {shape} does not fit this model. Give {list(shapes[0])}.")
    return directions.to("cpu", torch.float32, copy=True)


def unit_length(directions: Tensor) -> Tensor:
    directions = directions / directions.norm(dim=-1, keepdim=True)
    if not directions.isfinite().all():
        raise InputError("A direction is zero or not finite. Give one that has a length.")
    return directions


def in_question(at: Where, question: EncodedQuestion, start: int, more: int = 0) -> list[Span]:
    """The tokens that `at` names, each once. The question begins at `start`, and `more` tokens follow it."""
    stop = start + len(question.ids) + more
    names = list(dict.fromkeys(as_list(at))) if at is not None else list(question.spans) or [ALL]
    if names == [ALL]:
        return [(start, stop)]
    if names == [OTHERS]:
        edges = [start, *(edge for span in sorted(question.spans.values()) for edge in span), stop]
        return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]
    if not names or not all(name in question.spans for name in names):
        raise InputError(f"The question has no span {at!r}. Choose among {list(question.spans)}, or 'all' or 'others'.")
    spans, reached = {}, start
    for name in sorted(names, key=question.spans.__getitem__):  # a token that two fields share goes to the first
        first, last = question.spans[name]
        spans[name], reached = (max(first, reached), last), last
    return [spans[name] for name in names]


def in_document(at: Where, prefix: PromptPrefix) -> list[Span]:
    """The tokens that `at` names. Passages that overlap become one span."""
    if prefix.document is None:
        raise InputError("There is no document to edit. Give one, or pass the edits to the questions.")
    if at is None or at == ALL:
        return [prefix.document_span]
    passages = as_list(at)
    if not passages or not all(isinstance(passage, Passage) for passage in passages):
        raise InputError(f"While reading, at={at!r} names no tokens. Give passages of the document, or leave it out.")
    spans: list[Span] = []
    for first, last in sorted(map(prefix.source, passages)):
        if spans and first < spans[-1][1]:
            first, last = spans[-1][0], max(last, spans.pop()[1])
        spans.append((first, last))
    return spans


def hooks_of(
    edits: Edits, shapes: Sequence[LayerShape], spans_at: Callable[[Where], SpansByRow], **rows: Any
) -> list[Hook]:
    """`rows` are the last fields of `Target`."""
    hooks, padded = [], padded_shape(shapes)
    for edit in as_list(edits):
        layer, head = parse_head(edit.head, [shape.heads for shape in shapes])
        hooks.append(edit._hook(Target(layer, head, shapes[layer].value_dim, padded[2], spans_at(edit.at), **rows)))
    return hooks


def as_list(given: object) -> list:
    """One thing, or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
