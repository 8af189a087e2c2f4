"""Tokenises a prompt so that only the chat template's own control tokens count as such."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from reinstate._errors import InputError


class Markup(str):
    """Text from the chat template. Anywhere else, a control token's spelling is ordinary text."""


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    offsets: np.ndarray  # [tokens, 2] characters of the joined pieces
    edges: list[int]  # the character at which each piece starts, then the end

    def span(self, piece: int) -> tuple[int, int]:
        return covering(self.offsets, self.edges[piece], self.edges[piece + 1])

    def offsets_in(self, piece: int) -> np.ndarray:
        """[the piece's tokens, 2] characters of the piece."""
        start, stop = self.edges[piece : piece + 2]
        return self.offsets[slice(*self.span(piece))].clip(start, stop) - start


def covering(offsets: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """The tokens that hold any part of the characters [start, stop)."""
    return int(np.searchsorted(offsets[:, 1], start, "right")), int(np.searchsorted(offsets[:, 0], stop, "left"))


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise InputError(
                f"{type(tokenizer).__name__} gives no character offsets, which spans need. "
                "Use the model's fast tokenizer (a tokenizer.json)."
            )
        self.tokenizer = tokenizer
        added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
        self._controls = {token.content: (number, token) for number, token in added.items() if token.special}
        spellings = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def encode(self, pieces: Sequence[str]) -> Encoded:
        if any(self._control.search(piece) for piece in pieces if not isinstance(piece, Markup)):
            backend, originals = self._guarded
            pieces = [self._control.sub(self._alias, piece) if isinstance(piece, Markup) else piece for piece in pieces]
            found = backend.encode("".join(pieces), add_special_tokens=False)
            ids, offsets = [originals.get(number, number) for number in found.ids], found.offsets
        else:
            found = self.tokenizer(
                "".join(pieces), add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )
            ids, offsets = found["input_ids"], found["offset_mapping"]
        ordered = np.maximum.accumulate(np.array(offsets, dtype=np.int64).reshape(-1, 2))
        return Encoded(ids, ordered, [0, *accumulate(map(len, pieces))])

    def _alias(self, control: re.Match[str]) -> str:
        return _alias_of(self._controls[control[0]][0])

    @cached_property
    def _guarded(self) -> tuple[Tokenizer, dict[int, int]]:
        """A copy that spells control tokens out and knows each by an alias, and the aliases' true ids."""
        backend = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        backend.add_tokens(
            [
                AddedToken(_alias_of(number), lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
                for number, token in self._controls.values()
            ]
        )
        numbers = [number for number, _ in self._controls.values()]
        return backend, {backend.token_to_id(_alias_of(number)) or 0: number for number in numbers}


def _alias_of(number: int) -> str:
    return f"\ufdd0control-{number}\ufdd1"  # Unicode reserves these two for a program's inner use
