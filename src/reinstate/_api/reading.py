"""What stands behind a `Memory`: an engine, a prefix, and the tokens that it was made from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reinstate._api.edits import Edits, Patch, Where, as_list, hooks_of, in_question
from reinstate._engine.changes import ModelState
from reinstate._engine.engine import Engine
from reinstate._engine.passes import Hook, Span
from reinstate._engine.prefix import PrefixCache
from reinstate._engine.recorders import Head, TokenOutputs
from reinstate._engine.selfcheck import SelfCheck
from reinstate._errors import InputError
from reinstate._heads import head_names, parse_head
from reinstate._notes import note
from reinstate._prompts.prompt import EncodedQuestion, PromptPrefix
from reinstate._prompts.question import Question

Questions = Question | Iterable[Question]
Heads = str | Iterable[str] | None


@dataclass(frozen=True)
class Reading:
    engine: Engine
    check: SelfCheck
    model_state: ModelState  # when the document was read
    prefix: PromptPrefix
    cache: PrefixCache

    def encode(self, questions: Questions, more: int = 0) -> list[EncodedQuestion]:
        """Tokenises questions that are about to run, and checks the model for them and for `more` tokens."""
        encoded = [self.prefix.encode(question) for question in as_list(questions)]
        if not encoded:
            raise InputError("There is nothing to ask. Give a reinstate.Question, or a list of at least one.")
        longest = self.cache.length + max(len(question.ids) for question in encoded) + more
        if self.check.before_use(longest) != self.model_state:
            note(
                "The model's hooks, adapters or weights have changed since the document was read, so the change acts "
                "on the questions alone, unlike in a whole pass. Read the document again to apply it throughout."
            )
        return encoded

    def heads(self, heads: Heads) -> list[Head]:
        counts = [shape.heads for shape in self.engine.shapes]
        names = head_names(counts) if heads is None else as_list(heads)
        if not names:
            raise InputError("No head was named. Name at least one, as 'L0H0'.")
        return [parse_head(name, counts) for name in names]

    def hooks(
        self, edits: Edits, questions: Sequence[EncodedQuestion], owners: Sequence[int], more: int = 0
    ) -> list[Hook]:
        """`owners` gives each sequence's question, which `more` tokens may follow."""

        def spans_at(at: Where) -> list[list[Span]]:
            return [in_question(at, questions[owner], self.cache.length, more) for owner in owners]

        def outputs_of(patch: Patch) -> list[list[Tensor]]:
            outputs = self._unedited_outputs(patch, questions)
            return [outputs[owner] for owner in owners]

        return hooks_of(edits, self.engine.shapes, spans_at, questions=owners, outputs_of=outputs_of)

    def stop_tokens(self) -> set[int]:
        """A tuned model often keeps its base's generation config, so the tokenizer's own end counts too."""
        stops = getattr(getattr(self.engine.model, "generation_config", None), "eos_token_id", None)
        return {*as_list(stops), self.prefix.prompter.encoder.tokenizer.eos_token_id} - {None}

    def _unedited_outputs(self, patch: Patch, questions: Sequence[EncodedQuestion]) -> list[list[Tensor]]:
        sources, start = self.encode(patch.source), self.cache.length
        if not isinstance(patch.source, Question) and len(sources) != len(questions):
            raise InputError(f"Patch has {len(sources)} sources for {len(questions)} questions. Give one for each.")
        recorder = TokenOutputs(*self.heads(patch.head)[0])
        self.engine.run(self.cache, [source.ids for source in sources], [[recorder]], None)
        outputs = []
        for number, question in enumerate(questions):
            row = number % len(sources)
            at = list(question.spans) or None if patch.at is None else patch.at  # fields pair up by name
            spans = in_question(at, sources[row], start)
            outputs.append([recorder.outputs[row][first - start : last - start] for first, last in spans])
        return outputs


class Continuations:
    """Scores labels of several tokens with an engine that looks one token ahead.

    There is a sequence for each question, and one more for each proper prefix of a label.
    """

    def __init__(self, questions: Sequence[EncodedQuestion]) -> None:
        if not all(question.labels for question in questions):
            raise InputError("A question has no labels to compare. Give some, as labels=[' yes', ' no'].")
        width = max(len(question.labels) for question in questions)
        self.shape = (len(questions), width)
        self.owners: list[int] = []
        self.sequences: list[list[int]] = []
        tokens = []  # [sequences, labels]: each label's next token, or −1 if it does not start with this prefix
        for owner, question in enumerate(questions):
            starts = dict.fromkeys(tuple(label[:n]) for label in question.labels for n in range(len(label)))
            for start in map(list, starts):
                self.owners.append(owner)
                self.sequences.append(question.ids + start)
                following = [label[len(start) :] if label[: len(start)] == start else [] for label in question.labels]
                tokens.append([rest[0] if rest else -1 for rest in following] + [-1] * (width - len(following)))
        self._counted = torch.tensor(tokens) >= 0
        self.labels = torch.tensor(tokens).clamp(min=0)

    def total(self, scores: Tensor) -> Tensor:
        """[variants, sequences, labels] to [variants, questions, labels]."""
        return torch.zeros(len(scores), *self.shape).index_add_(1, torch.tensor(self.owners), scores * self._counted)
