"""Turns an edit's `at` into token ranges, and edits into the engine's hooks."""

from collections.abc import Callable, Sequence

from torch import Tensor

from reinstate._api.edits import Edit, Patch, Site, Where
from reinstate._engine.engine import Engine
from reinstate._engine.passes import Hook, Span
from reinstate._errors import InputError
from reinstate._heads import parse_head
from reinstate._prompts.prompt import EncodedQuestion, PromptPrefix
from reinstate._prompts.question import ALL, OTHERS, Passage

Edits = Edit | Sequence[Edit]


def in_question(at: Where, question: EncodedQuestion, start: int, more: int = 0) -> list[Span]:
    """`start` is the question's first position; `more` tokens, such as generated ones, follow it."""
    stop = start + len(question.ids) + more
    names = list(question.spans) or [ALL] if at is None else _listed(at)
    if names == [ALL]:
        return [(start, stop)]
    if names == [OTHERS]:
        edges = [start, *(edge for span in sorted(question.spans.values()) for edge in span), stop]
        return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]
    if not names or not all(name in question.spans for name in names):
        raise InputError(f"The question has no span {at!r}. Choose among {list(question.spans)}, or 'all' or 'others'.")
    return [question.spans[name] for name in names]


def in_document(at: Where, prefix: PromptPrefix) -> list[Span]:
    if prefix.document is None:
        raise InputError("There is no document to edit. Give one, or pass the edits to the questions.")
    if at is None or at == ALL:
        return [prefix.document_span]
    passages = _listed(at)
    if not passages or not all(isinstance(passage, Passage) for passage in passages):
        raise InputError(f"While reading, at={at!r} names no tokens. Give passages of the document, or leave it out.")
    return [prefix.source(passage) for passage in passages]


def hooks_of(
    edits: Edits,
    engine: Engine,
    spans_at: Callable[[Where], list[list[Span]]],
    outputs_of: Callable[[Patch], list[list[Tensor]]] | None = None,
) -> list[Hook]:
    hooks = []
    for edit in _listed(edits):
        if not isinstance(edit, Edit):
            raise InputError(f"{edit!r} is not an edit. Use Scale, Zero, Patch or Apply.")
        layer, head = parse_head(edit.head, (len(engine.shapes), engine.shapes[0].heads))
        site = Site(layer, head, engine.shapes[0].value_dim, spans_at(edit.at), outputs_of or _no_sources)
        hooks.append(edit._hook(site))
    return hooks


def _no_sources(_: Patch) -> list[list[Tensor]]:
    raise InputError("Patch copies between questions, so it cannot act while reading. Use Apply there.")


def _listed(given: object) -> list:
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
