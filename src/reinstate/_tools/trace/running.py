"""Carries out a request with a run's model and prompt."""

from collections.abc import Mapping
from typing import Any

from reinstate._models.spec import ModelSpec
from reinstate._prompts.fitting import prompt_tokens
from reinstate._prompts.prompt import PromptPrefix
from reinstate._prompts.question import Question
from reinstate._run.folder import RunFolder
from reinstate._run.settings import Settings
from reinstate._run.traces import TRACE_FORMAT, Trace
from reinstate._runner.identity import spec_of
from reinstate._runner.plan import read_as_run
from reinstate._runner.stimuli import fit_text, prompter_of, wording_of
from reinstate._text import Document
from reinstate._tools.trace.quoting import UNRELATED, quoting
from reinstate._tools.trace.request import Request
from reinstate._tools.trace.timecode import LONGEST_PROBE
from reinstate._tools.trace.tracer import Tracer


def trace(run: RunFolder, request: Request, given: Mapping[str, Any]) -> Trace:
    """`given` is as for `read_as_run`."""
    settings, whole, notes = run.manifest.settings, request.document, list(request.notes)
    question = Question("{question}", question=request.question) if request.question else None
    spec = spec_of(run, given)
    document = _fitted(request, question, settings, spec)
    if len(document) < len(whole):
        notes.append(
            f"Only the first {len(document):,} of {len(whole):,} {whole.unit} were read, to fit "
            f"{request.max_tokens:,} tokens. No source beyond them can be found."
        )
    direction = run.direction(request.heads[0]) if run.has("directions.safetensors") else None
    memory = read_as_run(run, spec, given, document)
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
    return fit_text(document, spec, prompter, needs, request.max_tokens, shorten).document or document
