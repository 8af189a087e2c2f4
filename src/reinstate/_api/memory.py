"""A document that a model has read, and all that can be asked of it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from reinstate._api import observing
from reinstate._api.answers import Continuations
from reinstate._api.edits import unit_directions
from reinstate._api.reading import Heads, Questions, Reading, listed
from reinstate._api.results import Attention, Prompt, Recording
from reinstate._api.targets import Edits, in_question
from reinstate._engine.hooks import Gains
from reinstate._errors import InputError
from reinstate._progress import progress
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

    def prompt(self, question: Question) -> Prompt:
        """The tokens of the whole prompt, with its spans."""
        [encoded] = self._reading.encode(question)
        return Prompt(self._reading.prefix.ids + encoded.ids, encoded.labels, encoded.spans, encoded.sources)

    def ask(self, questions: Questions, edits: Edits = ()) -> pd.DataFrame:
        """A row per question and a column per label: its log probability. The edits act together."""
        return self.ask_each(questions, {0: edits}).droplevel("variant")

    def ask_each(self, questions: Questions, variants: Mapping[Hashable, Edits]) -> pd.DataFrame:
        """As `ask`, once for each named set of edits, indexed by (variant, question).

        This is quicker than a loop, since each variant starts at the lowest layer that it edits.
        """
        reading, asked = self._reading, listed(questions)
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
            table[:, number, [labels.index(label) for label in question.labels]] = scores[
                :, number, : len(question.labels)
            ]
        names = pd.Index(list(variants), tupleize_cols=False)
        index = pd.MultiIndex.from_product([names, range(len(asked))], names=["variant", "question"])
        return pd.DataFrame(table.reshape(-1, len(labels)), index, labels)

    def judge(self, pairs: pd.DataFrame, edits: Edits = (), wording: Wording | None = None) -> pd.DataFrame:
        """Ask which segment of each pair came first, in both label orders. The rows are those of trials.parquet."""
        trials = trials_of(pairs)
        answers = self.ask(questions_of(trials, self.document, wording or Wording()), edits).to_numpy()
        return trials.assign(logp_a=answers[:, 0], logp_b=answers[:, 1])

    def record(self, questions: Questions, heads: Heads = None, spans: Spans = None, edits: Edits = ()) -> Recording:
        """The heads' mean output and attention mass over each span. By default: all heads, and all fields."""
        return observing.record(self._reading, questions, heads, spans, edits)

    def values(self, passages: Sequence[Passage], heads: Heads = None) -> Tensor:
        """[passages, heads, head_dim]: the heads' mean value vectors over passages of the document: R_enc."""
        return observing.values(self._reading, passages, heads)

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
        return observing.attention(self._reading, questions, heads, spans, edits, by_token, pooled)

    def gradient(self, questions: Questions, directions: Any, at: Spans = None) -> Tensor:
        """[questions, layers, heads]: the derivative of logp(first label) − logp(second) in every head's `Scale`.

        `directions` is [layers, heads, head_dim]. The derivative is taken in alpha, at 1, in one backward pass.
        """
        reading = self._reading
        encoded, shapes = reading.encode(questions), reading.engine.shapes
        if any([len(label) for label in question.labels] != [1, 1] for question in encoded):
            raise InputError("A gradient needs two labels of one token each. Choose shorter labels, as ' A' and ' B'.")
        gains = Gains(
            unit_directions(directions, (len(shapes), shapes[0].heads, shapes[0].value_dim)),
            [in_question(at, question, reading.cache.length) for question in encoded],
        )
        labels = torch.tensor([question.labels for question in encoded])[..., 0]
        with progress("Differentiating", len(encoded), "questions") as advance:
            return reading.engine.differentiate(reading.cache, [q.ids for q in encoded], gains, labels, advance)

    def generate(self, question: Question | str, edits: Edits = (), max_new_tokens: int = 64) -> str:
        """The model's greedy reply. Edits at "all" or "others" also act on the tokens that it generates."""
        if isinstance(question, str):
            question = Question(escaped(question))
        reading = self._reading
        [encoded] = reading.encode(question)
        hooks = reading.hooks(edits, [encoded], [0], max_new_tokens)
        ids = reading.engine.generate(reading.cache, encoded.ids, hooks, max_new_tokens, reading.stop_tokens())
        decode: Callable[..., str] = reading.prefix.prompter.encoder.tokenizer.decode
        return decode(ids, skip_special_tokens=True)
