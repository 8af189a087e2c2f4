"""Splits a prompt into the prefix that all questions share and the question, with the token spans of both."""

from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from reinstate._errors import InputError
from reinstate._prompts.encoder import Encoded, Encoder, Reply, covering
from reinstate._prompts.frame import frame, open_ending
from reinstate._prompts.question import Passage, Question, pieces, require_fields, text_of
from reinstate._text import Document

Span = tuple[int, int]

INTRO = "Read the following text. You will be asked about the order of its passages.\n\n{document}"

_OPENINGS = ("Which", "x", "1", "“", "中", ".", "(")  # ways for a question to start; the prefix must suit them all
_ANCHOR = 200  # a question is tokenised after this many of the prefix's last characters, as context


@dataclass(frozen=True)
class EncodedQuestion:
    """Spans count tokens from the start of the whole prompt."""

    ids: list[int]
    labels: list[list[int]]
    spans: dict[str, Span]
    sources: dict[str, Span]  # of the fields that are passages of the document
    offsets: dict[str, np.ndarray]  # [span's tokens, 2] characters of the field's text


class Prompter:
    """A tokenizer, its chat template and the words that introduce a document."""

    def __init__(self, tokenizer: Any, intro: str = INTRO, chat: bool = True) -> None:
        require_fields(intro, ["document"], "intro")
        self.encoder = Encoder(tokenizer)
        self.leading, self.before, self.after = frame(tokenizer, chat)
        self.open_ending = open_ending(tokenizer, chat)
        parts = pieces(intro.strip())
        split = 1 + [name for _, name in parts].index("document")
        self.opening, closing = ("".join(literal for literal, _ in side) for side in (parts[:split], parts[split:]))
        self.closing = closing + "\n\n"


class PromptPrefix:
    """The tokens that all questions about one document share. With no document, its place stays empty."""

    def __init__(self, prompter: Prompter, document: Document | None) -> None:
        self.prompter, self.document = prompter, document
        text = document.text if document else ""
        opening = prompter.opening if document else prompter.opening.rstrip()
        message = opening + text + prompter.closing
        self._anchor = [message[-_ANCHOR:]] if len(message) > _ANCHOR else [prompter.before, message]
        tails = [prompter.encoder.encode([*self._anchor, start]) for start in _OPENINGS]
        self._anchor_ids = _common_start([tail.ids for tail in tails])
        whole = prompter.encoder.encode([prompter.before, opening, text, prompter.closing, _OPENINGS[0]])
        overlap = tails[0].ids[len(self._anchor_ids) - 1 :]
        if not self._anchor_ids or whole.ids[-len(overlap) :] != overlap:
            raise InputError(
                "This tokenizer cannot split the prompt after the document. Add a sentence to the intro's end."
            )
        self.ids = prompter.leading + whole.ids[: len(whole.ids) - len(overlap) + 1]
        first, last = (edge + len(prompter.leading) for edge in whole.span(2)) if document else (0, 0)
        self.document_span: Span = (first, min(last, len(self.ids)))
        self.offsets = whole.offsets_in(2)[: self.document_span[1] - first]  # [document's tokens, 2] its characters
        if document:
            prompter.encoder.check_round_trip(document.name, text, whole.ids[slice(*whole.span(2))])
        self._labels: dict[tuple[tuple[str, ...], str], tuple[list[int], list[list[int]]]] = {}

    def source(self, passage: Passage) -> Span:
        """The passage's tokens in the prefix."""
        document = self.document
        if (
            not document
            or passage.stop > len(document)
            or document.passage(passage.start, passage.stop) != passage.text
        ):
            raise InputError(
                f"Words {passage.start} to {passage.stop} of the text that was read are not {passage.text[:40]!r}. "
                "Draw passages and pairs from `memory.document`, which is the text after any cut."
            )
        first, last = covering(self.offsets, *document.chars(passage.start, passage.stop))
        return self.document_span[0] + first, self.document_span[0] + last

    def encode(self, question: Question) -> EncodedQuestion:
        texts, places = list(self._anchor), {}
        # A label without a space of its own follows the template's, as the words of a reply do.
        has_words = question.reply or any(not label[0].isspace() for label in question.labels)
        after = self.prompter.after if has_words else self.prompter.open_ending
        for template, kind, ending in ((question.template, str, after), (question.reply, Reply, "")):
            for literal, name in pieces(template):
                texts.append(kind(literal))
                if name is not None:
                    places[name] = len(texts)
                    texts.append(text_of(question.fields[name]))
            texts.append(ending)
        encoded, known = self.prompter.encoder.encode(texts), len(self._anchor_ids)
        if encoded.ids[:known] != self._anchor_ids:
            raise InputError(f"The start of {question!r} merges with the text before it. Start it with a word.")
        shift = len(self.ids) - known
        spans = {name: encoded.span(place) for name, place in places.items()}
        if empty := [name for name, (first, last) in spans.items() if first >= last]:
            raise InputError(f"The tokenizer drops all of {question.fields[empty[0]]!r}. Give text that it can read.")
        lead, labels = self._label_ids(question, texts, encoded)
        passages = {name: field for name, field in question.fields.items() if isinstance(field, Passage)}
        return EncodedQuestion(
            encoded.ids[known:] + lead,
            labels,
            {name: (first + shift, last + shift) for name, (first, last) in spans.items()},
            {name: self.source(passage) for name, passage in passages.items()} if self.document else {},
            {name: encoded.offsets_in(place) for name, place in places.items()},
        )

    def _label_ids(self, question: Question, texts: list[str], encoded: Encoded) -> tuple[list[int], list[list[int]]]:
        """The tokens that all labels start with, which join the question, and the rest of each. Found in context."""
        key = (question.labels, "".join(texts)[-_ANCHOR // 8 :])
        if key not in self._labels:
            labels = []
            for label in question.labels:
                ids = self.prompter.encoder.encode([*texts, Reply(label)]).ids
                if ids[: len(encoded.ids)] != encoded.ids or len(ids) == len(encoded.ids):
                    raise InputError(
                        f"The label {label!r} merges with the end of the reply {question.reply!r}. "
                        "End the reply with a word, and start each label with a space."
                    )
                labels.append(ids[len(encoded.ids) :])
            if len(set(map(tuple, labels))) < len(labels):
                raise InputError(f"The tokenizer reads some of the labels {question.labels} alike. Choose others.")
            lead = _common_start([label[:-1] for label in labels]) if len(labels) > 1 else []
            self._labels[key] = lead, [label[len(lead) :] for label in labels]
        return self._labels[key]


def _common_start(sequences: list[list[int]]) -> list[int]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))]
