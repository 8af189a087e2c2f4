"""Traces quotes, and the sentences and tokens of an answer, to their sources in one document.

1. Average the heads' attention to the document over the text's tokens.
2. Leave out the sinks: tokens that unrelated text attends to as well.
3. Take the heaviest windows as passages, and judge whether the first stands out.
4. If it does, read the first head's time code as a second opinion on the place.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from reinstate._api.memory import Memory
from reinstate._models.spec import ModelSpec
from reinstate._progress import progress
from reinstate._prompts.fitting import prompt_tokens
from reinstate._prompts.prompt import PromptPrefix
from reinstate._prompts.question import Question
from reinstate._prompts.sort import Wording
from reinstate._run.folder import RunFolder
from reinstate._run.settings import Settings
from reinstate._run.traces import TRACE_FORMAT, Entry, TimeCode, Token, Trace, Traced
from reinstate._runner.identity import spec_of
from reinstate._runner.plan import read_as_run
from reinstate._runner.stimuli import fit_text, prompter_of, wording_of
from reinstate._text import Document
from reinstate._tools.trace.passages import PassageFinder, find_sinks
from reinstate._tools.trace.reply import Reply, sentences_of
from reinstate._tools.trace.request import Request
from reinstate._tools.trace.timecode import LONGEST_PROBE, UNRELATED, Clock, length_of, quoting

_QUOTES_AT_ONCE = 64
_DIRECT = {"shots": 0, "think": 0}


def trace(run: RunFolder, request: Request, given: Mapping[str, Any]) -> Trace:
    """`given` is as for `read_as_run`."""
    settings, notes = run.manifest.settings.model_copy(update=_DIRECT), list(request.notes)
    if settings != run.manifest.settings:
        notes.append("A trace is made without the run's worked examples and thinking, which would also draw attention.")
    question = Question("{question}", question=request.question) if request.question else None
    spec = spec_of(run, given)
    whole = prompter_of(settings, spec).readable(request.document)
    document = _fitted(request, question, settings, spec)
    if len(document) < len(whole):
        notes.append(
            f"Only the first {len(document):,} of {len(whole):,} {whole.unit} were read, to fit "
            f"{request.max_tokens:,} tokens. No source beyond them can be found."
        )
    direction = run.direction(request.heads[0]) if run.has("directions.safetensors") else None
    memory = read_as_run(run, spec, given, document, **_DIRECT)
    tracer = Tracer(memory, request.heads, direction, wording_of(settings))
    if question is None:
        entries = tracer.quotes(request.quotes)
    else:
        entries = tracer.answer(question, request.max_new_tokens)
        if not entries:
            notes.append("The model's answer is empty. Ask in other words.")
        elif sum(len(entry["tokens"]) for entry in entries) == request.max_new_tokens:
            notes.append(f"The answer was stopped at {request.max_new_tokens:,} tokens; --max-new-tokens allows more.")
        if any(entry["time_code"]["place"] for entry in entries):
            notes.append(
                "The time code's stated error is that of verbatim quotes. In a paraphrase it can be far larger."
            )
    return {
        "trace_format": TRACE_FORMAT,
        "model": run.manifest.model.name,
        "heads": request.heads,
        "document": {
            "name": whole.name,
            "sha256": whole.sha256,
            "unit": whole.unit,
            "words": len(whole),
            "characters": len(whole.text),
            "words_read": len(document),
            "characters_read": len(document.text),
        },
        "question": request.question,
        "notes": notes,
        "entries": entries,
    }


def _fitted(request: Request, question: Question | None, settings: Settings, spec: ModelSpec) -> Document:
    """The text to read. What the model cannot take is refused here, before its weights load."""
    prompter, wording, document = prompter_of(settings, spec), wording_of(settings), request.document
    blank = PromptPrefix(prompter, None)
    room = max(len(blank.encode(quoting(wording, text)).ids) for text in (*request.quotes, *UNRELATED))
    if question is not None:
        room = max(room, len(blank.encode(question).ids) + request.max_new_tokens)

    def needs(prefix: PromptPrefix) -> int:
        # Two segments of half a probe's length bound one probe.
        return max(len(prefix.ids) + room, prompt_tokens(prefix, wording, LONGEST_PROBE // 2))

    shorten = "lower --max-new-tokens" if question else "shorten the longest quote"
    return fit_text(document, spec, prompter, needs, request.max_tokens, shorten)[0]


class Tracer:
    """`direction` is the first head's retrieval direction, [head_dim], or None where there is none."""

    def __init__(self, memory: Memory, heads: Sequence[str], direction: np.ndarray | None, wording: Wording) -> None:
        assert memory.document is not None
        self.memory, self.document, self.heads, self.wording = memory, memory.document, heads, wording
        sinks = find_sinks(np.stack(list(self._attention([quoting(wording, text) for text in UNRELATED]))))
        self._finder = PassageFinder(self.document, memory.token_offsets, sinks)
        self._clock = None if direction is None else Clock(memory, self.document, wording, heads[0], direction)

    def quotes(self, texts: Sequence[str]) -> list[Entry]:
        """An entry for each quote."""
        questions = [quoting(self.wording, text) for text in texts]
        entries: list[Entry] = []
        for text, question, attention in zip(texts, questions, self._attention(questions), strict=True):
            start, stop = self.memory.prompt(question).spans["quote"]
            entries.append({**self._find(text, attention, length_of(text, self.document), stop - start)})
        if self._clock is not None:
            self._date(entries, self.memory.record(questions, self.heads[0]).output[:, 0, 0].numpy())
        return entries

    def answer(self, question: Question, max_new_tokens: int) -> list[Entry]:
        """An entry for each sentence of the model's greedy answer, with its tokens."""
        reply = Reply(self.memory, question, self.heads, max_new_tokens)
        sentences, rows = sentences_of(reply.pieces), reply.attention()
        entries: list[Entry] = []
        for sentence in sentences:
            tokens: list[Token] = []
            total = np.zeros(len(self.memory.token_offsets))
            for index, attention in zip(sentence, islice(rows, len(sentence)), strict=True):
                tokens.append({"id": reply.ids[index], **self._find(reply.pieces[index], attention, 1, 1)})
                total += attention
            text = "".join(token["text"] for token in tokens)
            found = self._find(text, total / len(tokens), length_of(text, self.document), len(tokens))
            entries.append({**found, "tokens": tokens})
        if self._clock is not None and entries:
            outputs = reply.outputs()
            self._date(entries, np.stack([outputs[sentence].mean(0) for sentence in sentences]))
            self._date([token for entry in entries for token in entry["tokens"]], outputs, words=1)
        return entries

    def _attention(self, questions: Sequence[Question]) -> Iterator[np.ndarray]:
        """Each question's [document tokens], a batch at a time."""
        with progress("Tracing", len(questions), "quotes") as advance:
            for first in range(0, len(questions), _QUOTES_AT_ONCE):
                batch = self.memory.attention(questions[first : first + _QUOTES_AT_ONCE], self.heads, pooled=True)
                advance(len(batch))
                yield from (found.weights[0, 0].numpy() for found in batch)

    def _find(self, text: str, attention: np.ndarray, words: int, tokens: int) -> Traced:
        passages, clear = self._finder.find(attention, words, tokens)
        undated: TimeCode = {"projection": None, "place": None, "reason": "this run has no directions"}
        return {"text": text, "clear_source": clear, "passages": passages, "time_code": undated}

    def _date(self, findings: Sequence[Traced], outputs: np.ndarray, words: int | None = None) -> None:
        """Fills in the time codes from the head's outputs, [findings, head_dim]."""
        assert self._clock is not None
        lengths = [words or length_of(finding["text"], self.document) for finding in findings]
        if needed := [length for finding, length in zip(findings, lengths, strict=True) if finding["clear_source"]]:
            self._clock.prepare(max(needed))
        projections = (outputs @ self._clock.direction).tolist()
        for finding, length, projection in zip(findings, lengths, projections, strict=True):
            if finding["clear_source"]:
                finding["time_code"] = self._clock.read(projection, length, finding["passages"][0])
            else:  # a head that retrieves nothing still returns something, which would pass for a place
                finding["time_code"] |= {"projection": projection, "reason": "there is no source to place"}
