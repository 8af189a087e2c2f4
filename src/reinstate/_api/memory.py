"""A document that a model has read, and all that can be asked of it. Every tensor returned is fp32, on the CPU."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from reinstate._api.edits import Edits, as_directions, as_list, in_question, unit_length
from reinstate._api.reading import Continuations, Heads, Questions, Reading
from reinstate._api.results import Attention, Prompt, Recording
from reinstate._arguments import Index, checked
from reinstate._engine.engine import require_finite
from reinstate._engine.hooks import Gains
from reinstate._engine.passes import Hook, Span
from reinstate._engine.patches import torch_defaults
from reinstate._engine.prefix import padded_shape
from reinstate._engine.recorders import AttentionProfiles, Head, SpanMeans, mean_values
from reinstate._errors import InputError
from reinstate._heads import head_name
from reinstate._progress import progress
from reinstate._prompts.prompt import EncodedQuestion
from reinstate._prompts.question import Passage, Question, escaped
from reinstate._prompts.sort import Wording, questions_of, trials_of
from reinstate._text import Document

Spans = str | Sequence[str] | None


class Memory:
    """Made by `LanguageModel.read`. No question changes it; drop it to free its memory."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    @property
    def document(self) -> Document | None:
        """The text that was read, after any cut."""
        return self._reading.prefix.document

    @property
    def token_offsets(self) -> np.ndarray:
        """[document tokens, 2]: each token's [start, end) characters in `document.text`."""
        return self._reading.prefix.offsets

    def __repr__(self) -> str:
        return f"Memory({self.document!r}, {self._reading.cache.length:,} tokens)"

    @checked
    def prompt(self, question: Question) -> Prompt:
        """The tokens of the whole prompt, with its spans."""
        encoded = self._reading.prefix.encode(question)
        return Prompt(self._reading.prefix.ids + encoded.ids, encoded.labels, encoded.spans, encoded.sources)

    @checked
    def ask(self, questions: Questions, edits: Edits = ()) -> pd.DataFrame:
        """A row per question and a column per label: its log probability. The edits act together."""
        return self.ask_each(questions, {0: edits}).droplevel("variant")

    @checked
    @torch_defaults()
    def ask_each(self, questions: Questions, variants: Mapping[Hashable, Edits]) -> pd.DataFrame:
        """As `ask`, once for each named set of edits, indexed by (variant, question).

        This is quicker than a loop, since each variant starts at the lowest layer that it edits.
        """
        reading, asked = self._reading, as_list(questions)
        if not variants:
            raise InputError("There are no variants. Give at least one, as {'unedited': []}.")
        encoded = reading.encode(asked)
        rows = Continuations(encoded)
        more = max(len(label) for question in encoded for label in question.labels) - 1
        hooks = [reading.hooks(edits, encoded, rows.owners, more) for edits in variants.values()]
        with progress("Asking", len(rows.sequences) * len(hooks), "questions") as advance:
            scores = rows.total(reading.engine.run(reading.cache, rows.sequences, hooks, rows.labels, advance))
        labels = list(dict.fromkeys(label for question in asked for label in question.labels))
        table = np.full((len(hooks), len(asked), len(labels)), np.nan)
        for number, question in enumerate(asked):
            columns = [labels.index(label) for label in question.labels]
            table[:, number, columns] = scores[:, number, : len(columns)]
        names = pd.Index(list(variants), tupleize_cols=False)
        index = pd.MultiIndex.from_product([names, range(len(asked))], names=["variant", "question"])
        return pd.DataFrame(table.reshape(-1, len(labels)), index, labels)

    @checked
    def judge(self, pairs: pd.DataFrame, edits: Edits = (), wording: Wording | None = None) -> pd.DataFrame:
        """Ask which segment of each pair came first, in both label orders. The rows are those of trials.parquet."""
        trials = trials_of(pairs)
        answers = self.ask(questions_of(trials, self.document, wording or Wording()), edits).to_numpy()
        return trials.assign(logp_a=answers[:, 0], logp_b=answers[:, 1])

    @checked
    @torch_defaults()
    def record(self, questions: Questions, heads: Heads = None, spans: Spans = None, edits: Edits = ()) -> Recording:
        """The heads' mean output and attention mass over each span. By default: all heads, and all fields."""
        reading = self._reading
        encoded, chosen = reading.encode(questions), reading.heads(heads)
        names, layers = _span_names(spans, encoded), sorted({layer for layer, _ in chosen})
        asked = torch.tensor([[question.spans[name] for name in names] for question in encoded])  # [N, S, 2]
        sources = torch.tensor([[question.sources.get(name, (0, 0)) for name in names] for question in encoded])
        region = reading.prefix.document_span if reading.prefix.document else None
        recorder = SpanMeans(reading.cache, layers, asked, sources, region)
        self._observe(encoded, names, edits, recorder)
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

    @checked
    @torch_defaults()
    def values(self, passages: Sequence[Passage], heads: Heads = None) -> Tensor:
        """[passages, heads, head_dim]: the heads' mean value vectors over passages of the document: R_enc."""
        if not passages:
            raise InputError("There are no `passages`. Give at least one.")
        reading = self._reading
        chosen, spans = reading.heads(heads), [reading.prefix.source(passage) for passage in passages]
        layers = sorted({layer for layer, _ in chosen})
        return _select(mean_values(reading.cache, layers, spans), layers, chosen, 1)

    @checked
    @torch_defaults()
    def attention(
        self,
        questions: Questions,
        heads: Heads,
        spans: Spans = None,
        edits: Edits = (),
        *,
        by_token: bool = False,
        pooled: bool = False,
    ) -> list[Attention]:
        """For each question, the heads' attention to every token of the document, from each span.

        `by_token` gives a row to each token of the spans. `pooled` averages the heads, leaving an axis of size 1.
        """
        reading = self._reading
        if reading.prefix.document is None:
            raise InputError("No document was read, so there is nothing to attend to. Read one.")
        encoded = reading.encode(questions)
        names = _span_names(spans, encoded)
        rows = [[row for name in names for row in _rows(question, name, by_token)] for question in encoded]
        ranges = [[span for _, span, _ in each] for each in rows]
        recorder = AttentionProfiles(reading.heads(heads), ranges, reading.prefix.document_span, pooled)
        self._observe(encoded, names, edits, recorder)
        return [
            Attention(require_finite(weights), [row[0] for row in each], np.array([row[2] for row in each]))
            for weights, each in zip(recorder.profiles, rows, strict=True)
        ]

    @checked
    @torch_defaults()
    def gradient(self, questions: Questions, directions: Any, at: Spans = None) -> Tensor:
        """[questions, layers, heads]: the derivative of logp(first label) − logp(second) in every head's `Scale`.

        `directions` is [layers, heads, head_dim]. The derivative is taken in alpha, at 1, in one backward pass.
        A model whose backward pass disagrees with a finite difference is refused.
        """
        reading = self._reading
        encoded, shapes = reading.encode(questions), reading.engine.shapes
        if any([len(label) for label in question.labels] != [1, 1] for question in encoded):
            raise InputError("A gradient needs two labels of one token each. Choose shorter labels, as ' A' and ' B'.")
        directions = as_directions(directions, [padded_shape(shapes)])
        for layer, shape in enumerate(shapes):
            own = unit_length(directions[layer, : shape.heads, : shape.value_dim])
            directions[layer] = pad(
                own, (0, directions.shape[2] - shape.value_dim, 0, directions.shape[1] - shape.heads)
            )
        gains = Gains(directions, [in_question(at, question, reading.cache.length) for question in encoded])
        reading.check.before_gradient()
        labels = torch.tensor([question.labels for question in encoded])[..., 0]
        with progress("Differentiating", len(encoded), "questions") as advance:
            return reading.engine.differentiate(reading.cache, [q.ids for q in encoded], gains, labels, advance)

    @overload
    def generate(self, question: Question | str, edits: Edits = (), max_new_tokens: int = 64) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def generate(
        self, question: Sequence[Question | str], edits: Edits = (), max_new_tokens: int = 64
    ) -> list[str]: ...

    @checked
    @torch_defaults()
    def generate(
        self, question: Question | str | Sequence[Question | str], edits: Edits = (), max_new_tokens: Index = 64
    ) -> str | list[str]:
        """The model's greedy reply; for a list of questions, a list of replies, which are generated in batches.

        Edits at "all" or "others" also act on the tokens that it generates.
        """
        reading = self._reading
        asked = [Question(escaped(each)) if isinstance(each, str) else each for each in as_list(question)]
        encoded = reading.encode(asked, max_new_tokens)
        hooks = reading.hooks(edits, encoded, range(len(encoded)), max_new_tokens)
        with progress("Generating", len(encoded) * max_new_tokens, "tokens") as advance:
            sequences, stops = [each.ids for each in encoded], reading.stop_tokens()
            generated = reading.engine.generate(reading.cache, sequences, hooks, max_new_tokens, stops, advance)
        replies = [reading.prefix.prompter.encoder.tokenizer.decode(ids, skip_special_tokens=True) for ids in generated]
        return replies[0] if isinstance(question, Question | str) else replies

    def _observe(self, encoded: list[EncodedQuestion], names: list[str], edits: Edits, recorder: Hook) -> None:
        reading = self._reading
        hooks, start = reading.hooks(edits, encoded, range(len(encoded))), reading.cache.length
        # Later tokens cannot change the spans, so they are left out, unless an edit needs to see its own span whole.
        stops = [None if hooks else max(question.spans[name][1] for name in names) - start for question in encoded]
        sequences = [question.ids[:stop] for question, stop in zip(encoded, stops, strict=True)]
        with progress("Recording", len(sequences), "questions") as advance:
            reading.engine.run(reading.cache, sequences, [[*hooks, recorder]], None, advance)


def _rows(question: EncodedQuestion, name: str, by_token: bool) -> list[tuple[str, Span, Sequence[int]]]:
    """Each row's span name, tokens and characters."""
    (start, stop), offsets = question.spans[name], question.offsets[name]
    if by_token:
        return [(name, (token, token + 1), offsets[token - start]) for token in range(start, stop)]
    return [(name, (start, stop), (offsets[0, 0], offsets[-1, 1]))]


def _span_names(spans: Spans, encoded: list[EncodedQuestion]) -> list[str]:
    names = list(encoded[0].spans) if spans is None else as_list(spans)
    if not names or any(name not in question.spans for name in names for question in encoded):
        raise InputError(f"Not every question has the spans {names}. Name fields that all of them have.")
    return names


def _select(result: Tensor, layers: list[int], chosen: list[Head], axis: int) -> Tensor:
    """Turns the [layers, heads] axes into one axis of the chosen heads, with no copy when those are all."""
    flat = result.flatten(axis, axis + 1)
    index = [layers.index(layer) * result.shape[axis + 1] + head for layer, head in chosen]
    return flat if index == list(range(flat.shape[axis])) else flat.index_select(axis, torch.tensor(index))
