"""Prepares a run's documents and checks them against the model, all before any weight loads."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from reinstate._engine.rope import check_one_regime
from reinstate._errors import InputError
from reinstate._models.spec import ModelSpec
from reinstate._prompts.fitting import cut_at_sentence, cut_to_fit, prompt_tokens
from reinstate._prompts.prompt import INTRO, Prompter, PromptPrefix
from reinstate._prompts.segments import disjoint_starts, most_pairs, pairs
from reinstate._prompts.sort import Wording
from reinstate._seeds import stream
from reinstate._study.settings import NOUNS, Settings
from reinstate._tables import read_booksort
from reinstate._text import Document, load_source

_FEWEST_SEGMENTS = 8
_OPENING = 2000  # characters
_UNSHUFFLED = ("nouns:", "hansard:")  # as in the paper; any other text may be a story, whose topics drift with time


def wording_of(settings: Settings) -> Wording:
    given = {name: getattr(settings, name) for name in ("question", "reply", "labels")}
    return Wording(**{name: value for name, value in given.items() if value is not None})


def prompter_of(settings: Settings, spec: ModelSpec) -> Prompter:
    return Prompter(spec.tokenizer, settings.intro or INTRO, settings.chat)


@dataclass
class Stimuli:
    """`settings` ends up resolved: with the prompt spelled out, and with a number of pairs that fits."""

    settings: Settings
    spec: ModelSpec
    documents: dict[str, Document] = field(default_factory=dict)
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)  # the manifest's `documents`
    uncut: Document | None = None  # the test document, if it was cut
    booksort_pairs: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        self.wording = wording_of(self.settings)
        self._update(intro=self.settings.intro or INTRO, **vars(self.wording))
        self.prompter = prompter_of(self.settings, self.spec)
        labels = PromptPrefix(self.prompter, None).encode(self.wording("x", "y")).labels
        if any(len(label) > 1 for label in labels):
            raise InputError(
                f"The labels {self.wording.labels} are not one token each in this model. Set other `labels`."
            )
        self._sources: dict[str, str] = {}
        self._cuts: dict[str, list[str]] = {}  # by reason
        self._reductions: list[str] = []

    @property
    def notes(self) -> list[str]:
        cuts = [f"Texts were cut to fit {reason}: {'; '.join(texts)}." for reason, texts in self._cuts.items()]
        return cuts + self._reductions

    def add_localisation(self) -> None:
        settings = self.settings
        if settings.fit is None or not settings.heldout:
            raise InputError("Localisation needs a document to fit on and one to hold out. Give --fit and --heldout.")
        for role, source in [("fit", settings.fit), *(("heldout", each) for each in settings.heldout)]:
            source = NOUNS if source == "nouns" and not Path(source).exists() else source
            shuffle = not source.startswith(_UNSHUFFLED)
            whole = self._load(source)
            document = self.fitted(whole, shuffle)
            document = self._shuffled(document) if shuffle else document
            room = len(disjoint_starts(document, settings.segment_words))
            if room < _FEWEST_SEGMENTS:
                raise InputError(
                    f"{source} has room for {room} separate segments of {settings.segment_words} {document.unit}, and "
                    f"localisation needs {_FEWEST_SEGMENTS}. Give a longer text or limit, or shorten --segment-words."
                )
            if room < settings.segments:
                self._reductions.append(f"{document.name} has room for {room} of the {settings.segments} segments.")
            self._add(document, role, whole)

    def add_test(self, pairs_were_given: bool, shuffled: bool = True) -> None:
        """Without `shuffled`, a text that cannot be shuffled or has too few pairs after it is no fault."""
        if self.settings.text is None or self.settings.pairs is None:
            raise InputError("There is nothing to order. Give --text and a number of --pairs.")
        whole = self._load(self.settings.text)
        context = self.spec.context
        if context and not (self.settings.max_tokens or self.settings.max_words) and len(whole) > 2 * context:
            raise InputError(  # tokenising a very long text just to refuse it would be slow
                f"{whole.name} has {len(whole):,} {whole.unit}, and the context of {self.spec.name} is "
                f"{context:,} tokens. Cut it with --max-tokens {context}."
            )
        document = self.fitted(whole, shuffle=True)  # the same cut, whether or not the shuffled text is asked
        self.uncut = whole if len(document) < len(whole) else None
        versions = {"test": document}
        if shuffled or (self._can_shuffle(document) and self._fits(self._shuffled(document))):
            versions["shuffled"] = self._shuffled(document)
        checked = list(versions.values()) if shuffled else [document]
        room = min(most_pairs(version, self.settings.segment_words) for version in checked)
        if not pairs_were_given and 0 < room < self.settings.pairs:
            self._reductions.append(f"{document.name} has room for {room} of the {self.settings.pairs} pairs.")
            self._update(pairs=room)
        for version in checked:
            pairs(version, self.settings.pairs, self.settings.segment_words)  # refuses, saying how many fit
        for role, version in versions.items():
            self._add(version, role, whole)

    def add_booksort(self) -> None:
        """Book-SORT's own pairs: all of them, or a sample of `pairs`."""
        excerpts = read_booksort(self.settings.booksort or "")
        by_name = {excerpt.document.name: excerpt.document for excerpt in excerpts}
        table = pd.concat(
            [excerpt.pairs.assign(document=excerpt.document.name) for excerpt in excerpts], ignore_index=True
        )
        count = self.settings.pairs or len(table)
        if count > len(table):
            raise InputError(f"{self.settings.booksort} holds {len(table):,} pairs. Lower --pairs, or leave it out.")
        table = table.iloc[sorted(stream(self.settings.seed, "booksort").choice(len(table), count, replace=False))]
        for side in ("earlier", "later"):
            places = zip(table["document"], table[side], table[f"{side}_words"], strict=True)
            table = table.assign(**{f"{side}_text": [by_name[name].passage(at, at + n) for name, at, n in places]})
        self._update(pairs=count, segment_words=int(table["segment_words"].max()))
        for name in table["document"].unique():
            self._add(by_name[name], "excerpt", by_name[name])
        lengths = table["document"].map(lambda name: len(by_name[name]))
        table = table.assign(pair=range(count), document_words=lengths)
        self.booksort_pairs = table.drop(columns=["earlier_words", "later_words"]).reset_index(drop=True)

    def fitted(self, whole: Document, shuffle: bool) -> Document:
        """Cut first and shuffled afterwards, so that both versions hold the same words."""
        settings, context = self.settings, self.spec.context
        document = cut_at_sentence(whole, settings.max_words) if settings.max_words else whole
        reason = f"the limit of {settings.max_words or 0:,} {whole.unit}"
        if settings.max_tokens is not None:
            limit, before = min(settings.max_tokens, context or settings.max_tokens), len(document)
            document = cut_to_fit(
                document,
                self.prompter,
                limit,
                self._needs,
                lambda cut: [self._shuffled(cut)] if shuffle and self._can_shuffle(cut) else [],
            )
            if len(document) < before:
                reason = f"{'the limit' if limit == settings.max_tokens else 'the model’s context'} of {limit:,} tokens"
        if len(document) < len(whole):
            was = f"{len(whole):,}" + f" {whole.unit}" * (whole.unit != document.unit)  # a text may change script
            self._cuts.setdefault(reason, []).append(f"{whole.name} from {was} to {len(document):,} {document.unit}")
        return document

    def _needs(self, prefix: PromptPrefix) -> int:
        return prompt_tokens(prefix, self.wording, self.settings.segment_words)

    def _fits(self, document: Document) -> bool:
        context = self.spec.context
        return context is None or self._needs(PromptPrefix(self.prompter, document)) <= context

    def _can_shuffle(self, document: Document) -> bool:
        return len(document.sentence_starts) > self.settings.shuffle_blocks

    def _shuffled(self, document: Document) -> Document:
        return document.shuffled(self.settings.shuffle_blocks, self.settings.seed)

    def _load(self, source: str) -> Document:
        document = load_source(source, encoding=self.settings.encoding, seed=self.settings.seed)
        opening = document.text[:_OPENING]  # texts that open alike would be cut to the same one
        for earlier, other in self._sources.items():
            if opening.startswith(earlier) or earlier.startswith(opening):
                raise InputError(
                    f"{source} opens with the same text as {other}. The fitting, held-out and test documents must "
                    "differ; choose them with --fit, --heldout and --text."
                )
        self._sources[opening] = source
        taken = {name.lower().removesuffix("-shuffled") for name in self.documents}
        names = (document.name if n == 1 else f"{document.name}-{n}" for n in range(1, len(taken) + 2))
        return document.renamed(next(name for name in names if name.lower().removesuffix("-shuffled") not in taken))

    def _add(self, document: Document, role: str, whole: Document) -> None:
        prefix, context = PromptPrefix(self.prompter, document), self.spec.context
        needed = self._needs(prefix)
        if context is not None and needed > context:
            remedy = (
                "Choose a model with a longer context." if role == "excerpt" else f"Cut it with --max-tokens {context}."
            )
            raise InputError(
                f"{document.name} and a question need {needed:,} tokens, and the context of {self.spec.name} "
                f"is {context:,}. {remedy}"
            )
        check_one_regime(self.spec.text_config, len(prefix.ids), needed)
        self.documents[document.name] = document
        self.entries[document.name] = {
            "role": role,
            "sha256": document.sha256,
            "source_sha256": whole.sha256,
            "words": len(document),
            "tokens": len(prefix.offsets),
            "unit": document.unit,
        }

    def _update(self, **changes: Any) -> None:
        self.settings = self.settings.model_copy(update=changes)
