"""Records chosen heads over chosen spans, for `Memory`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reinstate._api.reading import Heads, Questions, Reading
from reinstate._api.results import Attention, Recording
from reinstate._api.targets import Edits
from reinstate._engine.engine import require_finite
from reinstate._engine.passes import Hook
from reinstate._engine.recorders import AttentionProfiles, Head, SpanMeans, mean_values
from reinstate._errors import InputError
from reinstate._heads import head_name
from reinstate._progress import progress
from reinstate._prompts.prompt import EncodedQuestion
from reinstate._prompts.question import Passage


def record(
    reading: Reading, questions: Questions, heads: Heads, spans: str | Sequence[str] | None, edits: Edits
) -> Recording:
    encoded, chosen = reading.encode(questions), reading.heads(heads)
    names, layers = _span_names(spans, encoded), sorted({layer for layer, _ in chosen})
    asked = torch.tensor([[question.spans[name] for name in names] for question in encoded])  # [N, S, 2]
    sources = torch.tensor([[question.sources.get(name, (0, 0)) for name in names] for question in encoded])
    region = reading.prefix.document_span if reading.prefix.document else None
    recorder = SpanMeans(reading.cache, layers, asked, sources, region)
    _observe(reading, encoded, names, edits, recorder)
    output, from_document, mass = (_select(result, layers, chosen, 2) for result in recorder.results())
    lengths = sources.diff()[..., 0].double()
    # The token at position p sees p + 1 keys, and the sum of 1 / (p + 1) over a span is a difference of digammas.
    uniform = lengths * torch.digamma(asked.double() + 1).diff()[..., 0] / asked.diff()[..., 0]
    return Recording(
        [head_name(*head) for head in chosen],
        names,
        output,
        from_document,
        require_finite(mass).masked_fill(lengths[..., None] == 0, torch.nan),
        uniform.float().masked_fill(lengths == 0, torch.nan),
    )


def values(reading: Reading, passages: Sequence[Passage], heads: Heads) -> Tensor:
    chosen = reading.heads(heads)
    layers, spans = sorted({layer for layer, _ in chosen}), [reading.prefix.source(passage) for passage in passages]
    if not spans:
        raise InputError("No passage was given. Give at least one.")
    return _select(mean_values(reading.cache, layers, spans), layers, chosen, 1)


def attention(
    reading: Reading,
    questions: Questions,
    heads: Heads,
    spans: str | Sequence[str] | None,
    edits: Edits,
    by_token: bool,
    pooled: bool,
) -> list[Attention]:
    if reading.prefix.document is None:
        raise InputError("No document was read, so there is nothing to attend to. Read one.")
    encoded = reading.encode(questions)
    names = _span_names(spans, encoded)
    rows = [[row for name in names for row in _rows(question, name, by_token)] for question in encoded]
    ranges = [[span for _, span, _ in each] for each in rows]
    recorder = AttentionProfiles(reading.heads(heads), ranges, reading.prefix.document_span, pooled)
    _observe(reading, encoded, names, edits, recorder)
    return [
        Attention(require_finite(weights), [row[0] for row in each], np.array([row[2] for row in each]))
        for weights, each in zip(recorder.profiles, rows, strict=True)
    ]


def _rows(question: EncodedQuestion, name: str, by_token: bool) -> list[tuple[str, tuple[int, int], Sequence[int]]]:
    """Each row's span name, tokens and characters."""
    (start, stop), offsets = question.spans[name], question.offsets[name]
    if by_token:
        return [(name, (token, token + 1), offsets[token - start]) for token in range(start, stop)]
    return [(name, (start, stop), (offsets[0, 0], offsets[-1, 1]))]


def _observe(reading: Reading, encoded: list[EncodedQuestion], names: list[str], edits: Edits, recorder: Hook) -> None:
    hooks, start = reading.hooks(edits, encoded, range(len(encoded))), reading.cache.length
    # Later tokens cannot change the spans. An edit may still expect to see its own span whole.
    stops = [None if hooks else max(question.spans[name][1] for name in names) - start for question in encoded]
    sequences = [question.ids[:stop] for question, stop in zip(encoded, stops, strict=True)]
    with progress("Recording", len(sequences), "questions") as advance:
        reading.engine.run(reading.cache, sequences, [[*hooks, recorder]], None, advance)


def _span_names(spans: str | Sequence[str] | None, encoded: list[EncodedQuestion]) -> list[str]:
    names = list(encoded[0].spans) if spans is None else [spans] if isinstance(spans, str) else list(spans)
    if not names or any(name not in question.spans for name in names for question in encoded):
        raise InputError(f"Not every question has the spans {names}. Name fields that all of them have.")
    return names


def _select(result: Tensor, layers: list[int], chosen: list[Head], axis: int) -> Tensor:
    """Turns the [layers, heads] axes into one axis of the chosen heads, with no copy when those are all."""
    flat = result.flatten(axis, axis + 1)
    index = [layers.index(layer) * result.shape[axis + 1] + head for layer, head in chosen]
    return flat if index == list(range(flat.shape[axis])) else flat.index_select(axis, torch.tensor(index))
