"""Greedy text with heads' temporal directions scaled, beside the unedited text. Writes nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reinstate._api.edits import Scale
from reinstate._api.runs import Run
from reinstate._engine.rope import check_one_regime
from reinstate._errors import InputError
from reinstate._heads import in_model_order
from reinstate._models.spec import ModelSpec
from reinstate._progress import progress
from reinstate._prompts.fitting import cut_to_fit
from reinstate._prompts.prompt import PromptPrefix
from reinstate._prompts.question import ALL, Question, escaped
from reinstate._study.manifest import settings_of, spec_of
from reinstate._study.opening import model_of, read_as_run
from reinstate._study.settings import Settings
from reinstate._study.stimuli import prompter_of
from reinstate._text import Document, load_source


class Request(NamedTuple):
    ask: str
    text: str | None  # none: the test document
    heads: Sequence[str]  # none: the top head
    alphas: Sequence[float]
    max_new_tokens: int


def run(path: Path, request: Request, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` is as for `model_of`, and may also hold `max_tokens` and `encoding`."""
    folder = Run(path)
    settings, model = settings_of(folder.manifest), folder.manifest["model"]
    named = request.heads or [folder.table("heads").sort_values("trs", ascending=False, kind="stable")["head"].iloc[0]]
    heads = in_model_order(named, (model["layers"], model["heads"]))
    directions = {head: folder.direction(head) for head in heads}
    question = Question(escaped(request.ask))
    whole = load_source(request.text, encoding=given.get("encoding")) if request.text else folder.document()
    spec = spec_of(path, given)
    document = _fitted(whole, question, request.max_new_tokens, given.get("max_tokens"), settings, spec)
    memory = read_as_run(model_of(path, spec, given), document, settings)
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


def _fitted(
    document: Document, question: Question, new_tokens: int, limit: int | None, settings: Settings, spec: ModelSpec
) -> Document:
    """The text, cut if that was asked for, and refused if it leaves no room for the question and the reply."""
    prompter, context = prompter_of(settings, spec), spec.context

    def needs(prefix: PromptPrefix) -> int:
        return len(prefix.ids) + len(prefix.encode(question).ids) + new_tokens

    if limit:
        limit = min(limit, context or limit)
        if needs(PromptPrefix(prompter, document.cut(1))) > limit:
            raise InputError(
                f"The question and {new_tokens:,} new tokens leave no room for the text in {limit:,} tokens. "
                "Raise --max-tokens, or lower --max-new-tokens."
            )
        document = cut_to_fit(document, prompter, limit, needs)
    prefix = PromptPrefix(prompter, document)
    if context is not None and needs(prefix) > context:
        raise InputError(
            f"{document.name}, the question and the reply need {needs(prefix):,} tokens, and the context of "
            f"{spec.name} is {context:,}. Cut the text with --max-tokens {context}, or lower --max-new-tokens."
        )
    check_one_regime(spec.text_config, len(prefix.ids), needs(prefix))
    return document
