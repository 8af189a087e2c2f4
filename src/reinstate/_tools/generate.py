"""Greedy text with heads' temporal directions scaled, beside the unedited text. Writes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reinstate._api.edits import Scale
from reinstate._heads import in_model_order
from reinstate._progress import progress
from reinstate._prompts.prompt import PromptPrefix
from reinstate._prompts.question import ALL, Question, escaped
from reinstate._run.folder import RunFolder
from reinstate._runner.identity import spec_of
from reinstate._runner.plan import read_as_run
from reinstate._runner.stimuli import fit_text, prompter_of
from reinstate._text import load_source


class Request(NamedTuple):
    ask: str
    text: str | None  # none: the test document
    heads: Sequence[str]  # none: the top head
    alphas: Sequence[float]
    max_new_tokens: int


def generate(run: RunFolder, request: Request, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` is as for `read_as_run`, and may also hold `max_tokens` and `encoding`."""
    heads = in_model_order(request.heads or [run.top_head], run.manifest.model.shape)
    directions, question = {head: run.direction(head) for head in heads}, Question(escaped(request.ask))
    whole = load_source(request.text, encoding=given.get("encoding")) if request.text else run.only("test")

    def needs(prefix: PromptPrefix) -> int:
        return len(prefix.ids) + len(prefix.encode(question).ids) + request.max_new_tokens

    spec, limit = spec_of(run, given), given.get("max_tokens")
    fitted = fit_text(whole, spec, prompter_of(run.manifest.settings, spec), needs, limit, "lower --max-new-tokens")
    document = fitted.document or whole
    memory = read_as_run(run, spec, given, document)
    alphas = list(dict.fromkeys(alpha + 0.0 for alpha in request.alphas))
    variants = [[], *([Scale(head, directions[head], alpha, at=ALL) for head in heads] for alpha in alphas)]
    texts = []
    with progress("Generating", len(variants), "replies") as advance:
        for edits in variants:
            texts.append(memory.generate(question, edits, request.max_new_tokens))
            advance(1)
    return {
        "question": request.ask,
        "document": {"name": document.name, "words": len(document), "uncut_words": len(whole), "unit": document.unit},
        "heads": heads,
        "unedited": texts[0],
        "edited": [{"alpha": alpha, "text": text} for alpha, text in zip(alphas, texts[1:], strict=True)],
    }
