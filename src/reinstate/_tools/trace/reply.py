"""A greedy answer, its sentences, and the attention that produced each of its tokens.

`Memory.generate` returns text, and text tokenised again need not be the tokens that were generated. So this one file
reaches past `Memory` to the engine.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from reinstate._api.memory import Memory
from reinstate._engine.engine import require_finite
from reinstate._engine.passes import Hook, View
from reinstate._engine.prefix import padded_shape
from reinstate._engine.recorders import AttentionProfiles, Head
from reinstate._progress import progress
from reinstate._prompts.question import Question
from reinstate._text import boundaries

_TOKENS_AT_ONCE = 32


class _Queries(Hook):
    """Keeps the heads' layers as the pass saw them, from which any token's attention can be worked out later."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self.layers = {layer for layer, _ in heads}
        self.views: dict[int, View] = {}

    def __call__(self, view: View) -> None:
        self.views[view.layer] = replace(view, query=view.query.clone(), output=view.output.clone())


class Reply:
    """Row i of every result belongs to the position just before token i: the one whose logits chose it.

    Attributes:
        ids: The generated tokens, without the one that ended the answer.
        pieces: Each token's text. Joined, they are what `Memory.generate` returns.
    """

    def __init__(self, memory: Memory, question: Question, heads: Sequence[str], max_new_tokens: int) -> None:
        reading = memory._reading
        engine, prefix, asked = reading.engine, reading.cache, reading.encode(question)[0].ids
        with progress("Answering", max_new_tokens, "tokens") as advance:
            [self.ids] = engine.generate(prefix, [asked], [], max_new_tokens, reading.stop_tokens(), advance)
        self.pieces = pieces_of(self.ids, reading.prefix.prompter.encoder.tokenizer)
        self._heads, self._document = reading.heads(heads), reading.prefix.document_span
        self._asked, self._start, self._head_dim = len(asked), prefix.length, padded_shape(engine.shapes)[2]
        self._queries = _Queries(self._heads)
        engine.run(prefix, [asked + self.ids[:-1]], [[self._queries]], None)

    def outputs(self) -> np.ndarray:
        """[tokens, head_dim]: the first head's output."""
        layer, head = self._heads[0]
        output = self._queries.views[layer].output[0, self._asked - 1 :, head][: len(self.ids)]
        return require_finite(pad(output.float(), (0, self._head_dim - output.shape[1]))).cpu().numpy()

    def attention(self) -> Iterator[np.ndarray]:
        """Each token's [document tokens], the mean of the heads. Only a few rows exist at a time."""
        positions = self._start + self._asked - 1 + np.arange(len(self.ids))
        for first in range(0, len(positions), _TOKENS_AT_ONCE):
            spans = [(position, position + 1) for position in positions[first : first + _TOKENS_AT_ONCE].tolist()]
            recorder = AttentionProfiles(self._heads, [spans], self._document, pooled=True)
            with torch.no_grad():
                for layer in sorted(self._queries.views):
                    recorder(self._queries.views[layer])
            yield from require_finite(recorder.profiles[0])[:, 0].numpy()


def pieces_of(ids: list[int], tokenizer: Any) -> list[str]:
    """A character of several tokens goes to the last of them, and leaves the others empty."""
    answer, edges = tokenizer.decode(ids, skip_special_tokens=True), [0]
    for count in range(1, len(ids) + 1):
        so_far = tokenizer.decode(ids[:count], skip_special_tokens=True)
        while not answer.startswith(so_far):  # it ends within a character
            so_far = so_far[:-1]
        edges.append(max(edges[-1], len(so_far)))
    return [answer[start:end] for start, end in pairwise(edges)]


def sentences_of(pieces: Sequence[str]) -> list[range]:
    """Ranges of tokens that cover them all. A line ends a sentence too, unless it has no letter yet, as in "1."."""
    answer = "".join(pieces)
    if not answer.strip():
        return []
    ends = list(accumulate(map(len, pieces)))
    edges = [0]
    for start in _sentence_starts(answer):
        token = int(np.searchsorted(ends, start, "right"))
        while token and not pieces[token - 1]:  # the first bytes of this token's character
            token -= 1
        if _has_letter(pieces[edges[-1] : token]) and _has_letter(pieces[token:]):
            edges.append(token)
    return [range(start, stop) for start, stop in pairwise([*edges, len(pieces)])]


def _sentence_starts(answer: str) -> list[int]:
    starts = []
    for line in re.finditer(r"\S.*", answer):
        # A word is added, or a line of one sentence would pass for text without punctuation.
        text = re.sub(r"\s", " ", line[0]) + " X"
        words = boundaries.word_offsets(text, boundaries.unit_of(text))[0]
        found = words[boundaries.sentence_starts(text, words)]
        starts += (line.start() + found[found < len(line[0])]).tolist()
    return starts


def _has_letter(pieces: Sequence[str]) -> bool:
    return any(character.isalpha() for piece in pieces for character in piece)
