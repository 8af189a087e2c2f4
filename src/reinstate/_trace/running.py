"""Carries out a request with a run's model and prompt."""

from collections.abc import Mapping
from typing import Any

from reinstate._api.runs import Run
from reinstate._engine.rope import check_one_regime
from reinstate._errors import InputError
from reinstate._models.spec import ModelSpec
from reinstate._prompts.fitting import cut_to_fit, prompt_tokens
from reinstate._prompts.prompt import PromptPrefix
from reinstate._prompts.question import Question
from reinstate._store import RunFolder
from reinstate._study.manifest import settings_of, spec_of
from reinstate._study.opening import model_of, read_as_run
from reinstate._study.settings import Settings
from reinstate._study.stimuli import prompter_of, wording_of
from reinstate._text import Document
from reinstate._trace.quoting import UNRELATED, quoting
from reinstate._trace.record import TRACE_FORMAT, Trace
from reinstate._trace.request import Request
from reinstate._trace.timecode import LONGEST_PROBE
from reinstate._trace.tracer import Tracer


def trace(run: Run, request: Request, given: Mapping[str, Any]) -> Trace:
    """`given` is as for `model_of`."""
    settings, whole, notes = settings_of(run.manifest), request.document, list(request.notes)
    question = Question("{question}", question=request.question) if request.question else None
    spec = spec_of(run.path, given)
    document = _fitted(request, question, settings, spec)
    if len(document) < len(whole):
        notes.append(
            f"Only the first {len(document):,} of {len(whole):,} {whole.unit} were read, to fit "
            f"{request.max_tokens:,} tokens. No source beyond them can be found."
        )
    direction = run.direction(request.heads[0]) if RunFolder(run.path).has("directions.safetensors") else None
    memory = read_as_run(model_of(run.path, spec, given), document, settings)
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
        "model": run.manifest["model"]["name"],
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

    context, limit = spec.context, request.max_tokens
    if (bound := min(filter(None, (context, limit)), default=None)) and len(blank.ids) + room >= bound:
        what, remedy = (
            ("question and its answer", "Lower --max-new-tokens") if question else ("longest quote", "Shorten it")
        )
        raise InputError(
            f"Of {bound:,} tokens, the {what} would take {len(blank.ids) + room:,}, which leaves none for the text. "
            f"{remedy}{', or raise --max-tokens' if bound != context else ''}."
        )
    if limit is not None:
        document = cut_to_fit(document, prompter, limit, needs)
    prefix = PromptPrefix(prompter, document.cut(8 * context) if context else document)  # as no token holds 8 words
    if context is not None and needs(prefix) > context:
        raise InputError(
            f"{document.name!r} has {len(document):,} {document.unit}, too many for the {context:,} tokens of "
            f"{spec.name}'s context. Read only its start with --max-tokens {context}, or give a shorter text."
        )
    check_one_regime(spec.text_config, len(prefix.ids), needs(prefix))
    return document
