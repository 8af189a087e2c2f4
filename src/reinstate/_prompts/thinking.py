"""How a model's thought is opened, recognised as finished, and closed."""

import re
from bisect import bisect_left

from reinstate._notes import note
from reinstate._prompts.encoder import Encoder, Markup
from reinstate._prompts.frame import open_ending, thinking_block


class Thinking:
    """The prompt runs: the question, `opening`, up to `limit` generated tokens, `gap`, `closing`, the reply."""

    def __init__(self, encoder: Encoder, chat: bool, limit: int) -> None:
        self.limit, self._tokenizer = limit, encoder.tokenizer
        if (block := thinking_block(encoder.tokenizer, chat)) is None:
            note(
                f"The model has no thinking block, so with think it writes freely for up to {limit:,} tokens, and "
                "the reply follows after a blank line."
            )
        opening, closing = block or (open_ending(encoder.tokenizer, chat), "\n\n")
        self.opening, self.closing = Markup(opening), Markup(closing.lstrip())
        self.gap = closing.removesuffix(self.closing)
        self._end = re.split(r"(?<=[>\]▷])", self.closing.strip())[0]  # the first tag, with which the model stops
        tokens = encoder.encode([Markup(self._end)]).ids
        self.stops = set(tokens if len(tokens) == 1 else ())

    def finished(self, generated: list[int]) -> list[int]:
        """The tokens before the closing tag, which no stop token catches if it is spelled in several."""
        thought, found, _ = self.text(generated).partition(self._end) if self._end else ("", "", "")
        if not found:
            if len(generated) == self.limit:
                note(f"Some thoughts were cut off at the limit of {self.limit:,} tokens. A larger think allows more.")
            return generated

        def reaches_tag(count: int) -> bool:
            return len(self.text(generated[:count])) > len(thought)

        return generated[: bisect_left(range(1, len(generated) + 1), True, key=reaches_tag)]

    def needs_gap(self, thought: list[int]) -> bool:
        """A model that ends its own thought has usually written the white space before the tag."""
        return not self.text(thought).endswith(self.gap)

    def text(self, thought: list[int]) -> str:
        return self._tokenizer.decode(thought, clean_up_tokenization_spaces=False)
