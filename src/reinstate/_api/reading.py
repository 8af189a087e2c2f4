"""What stands behind a `Memory`: an engine, a prefix, and the tokens that it was made from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from reinstate._api.edits import Patch, Where
from reinstate._api.targets import Edits, hooks_of, in_question
from reinstate._engine.engine import Engine
from reinstate._engine.passes import Hook, Span
from reinstate._engine.prefix import Prefix
from reinstate._engine.recorders import Head, TokenOutputs
from reinstate._errors import InputError
from reinstate._heads import head_names, parse_head
from reinstate._prompts.prompt import EncodedQuestion, PromptPrefix
from reinstate._prompts.question import Question

Questions = Question | Iterable[Question]
Heads = str | Iterable[str] | None


def listed(questions: Questions) -> list[Question]:
    asked = [questions] if isinstance(questions, Question) else list(questions)
    if not asked or not all(isinstance(question, Question) for question in asked):
        raise InputError("There is nothing to ask. Give a reinstate.Question, or a list of at least one.")
    return asked


@dataclass(frozen=True)
class Reading:
    engine: Engine
    prefix: PromptPrefix
    cache: Prefix

    def encode(self, questions: Questions) -> list[EncodedQuestion]:
        return [self.prefix.encode(question) for question in listed(questions)]

    def heads(self, heads: Heads) -> list[Head]:
        shape = (len(self.engine.shapes), self.engine.shapes[0].heads)
        names = head_names(*shape) if heads is None else [heads] if isinstance(heads, str) else list(heads)
        if not names:
            raise InputError("No head was named. Name at least one, as 'L0H0'.")
        return [parse_head(name, shape) for name in names]

    def hooks(
        self, edits: Edits, questions: Sequence[EncodedQuestion], owners: Sequence[int], more: int = 0
    ) -> list[Hook]:
        """`owners` gives each sequence's question, which `more` tokens may follow."""

        def spans_at(at: Where) -> list[list[Span]]:
            return [in_question(at, questions[owner], self.cache.length, more) for owner in owners]

        def outputs_of(patch: Patch) -> list[list[Tensor]]:
            outputs = self._unedited_outputs(patch, questions)
            return [outputs[owner] for owner in owners]

        return hooks_of(edits, self.engine, spans_at, outputs_of)

    def stop_tokens(self) -> set[int]:
        stops = getattr(getattr(self.engine.model, "generation_config", None), "eos_token_id", None)
        stops = self.prefix.prompter.encoder.tokenizer.eos_token_id if stops is None else stops
        return set(stops) if isinstance(stops, list) else {stops} - {None}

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
