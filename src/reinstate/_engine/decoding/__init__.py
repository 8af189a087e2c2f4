"""Generates replies after a prefix, many at a time.

Replies join in groups of like length. A group's first pass takes as many tokens as its shortest prompt has, so none is
padded. After that each step takes one token of every running reply, and until a prompt ends, that is the prompt's next.
A reply that ends leaves at once. `replayed` makes the steps where it can, and `plain` elsewhere.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from torch import Tensor

from reinstate._engine import devices
from reinstate._engine.batching import Load, Sequences
from reinstate._engine.decoding.check import can_replay
from reinstate._engine.decoding.plain import PlainSteps
from reinstate._engine.decoding.replayed import ReplayedSteps
from reinstate._engine.decoding.sampling import GREEDY, Sampler, Sampling
from reinstate._engine.engine import Advance, Engine, ignore, require_finite
from reinstate._engine.hooks import SpanEdit
from reinstate._engine.passes import Batch, Hook
from reinstate._engine.prefix import PrefixCache

_REPLIES_AT_ONCE = 128  # long ones, if there is memory for them; beyond that, a step's time grows with its replies
_WORTH_REPLAYING = 8  # steps


@dataclass(frozen=True)
class Decoding:
    """How replies are made."""

    limit: int  # the most tokens in one
    stops: Collection[int] = ()  # tokens that end one, and are no part of it
    sampling: Sampling = GREEDY


@dataclass
class _Reply:
    row: int  # which of the caller's prompts
    tokens: list[int]  # the prompt's, and those generated so far
    left: int  # the tokens that it may still generate
    fed: int = 0  # the tokens that have run


def generate(
    engine: Engine,
    prefix: PrefixCache,
    prompts: Sequences,
    hooks: Sequence[Hook],
    decoding: Decoding,
    advance: Advance = ignore,
) -> list[list[int]]:
    """The tokens of each prompt's reply. `advance` counts tokens."""
    longest = max(map(len, prompts)) + decoding.limit
    engine.check_length(prefix.length, prefix.length + longest - 1)
    engine.check_tokens([max(prompt) for prompt in prompts])
    if not decoding.limit:
        return [[] for _ in prompts]
    decoder = _Decoder(prompts, hooks, decoding, prefix.length, advance)

    def decode_the_rest(done: int, room: int) -> int:
        replies = min(len(prompts) - len(decoder.replies), max(1, room // longest))
        if decoding.limit >= _WORTH_REPLAYING and can_replay(engine, prefix, hooks, replies):
            decoder.finish(ReplayedSteps(engine, prefix, hooks, replies))
        else:
            decoder.finish(PlainSteps(engine, prefix, hooks, replies))
        return len(prompts) - done

    most = max(_REPLIES_AT_ONCE * longest, devices.sizes(engine.layout.input_device).batch_tokens)
    cost = _bytes_of_reply(engine, prefix, longest, decoding.limit) // longest
    with engine.attached(prefix):
        engine.work_through(prefix, Load(len(prompts), longest * len(prompts), longest, cost, most), decode_the_rest)
    return [decoder.replies[row] for row in range(len(prompts))]


def _bytes_of_reply(engine: Engine, prefix: PrefixCache, tokens: int, generated: int) -> int:
    first_pass = (tokens - generated) * engine.bytes_per_token
    keys_and_values = tokens * sum(shape.bytes_per_token for shape in engine.shapes)
    logits = 4 * engine.vocabulary
    return first_pass + 2 * keys_and_values + 3 * prefix.recurrent.nbytes + 8 * logits  # each with its passing copies


class _Decoder:
    """Keeps the replies that have ended, so that after a lack of memory only the others start again."""

    def __init__(
        self, prompts: Sequences, hooks: Sequence[Hook], decoding: Decoding, start: int, advance: Advance
    ) -> None:
        self.replies: dict[int, list[int]] = {}
        self._prompts = prompts
        self._decoding = decoding
        self._start = start
        self._advance = advance
        # The ends of longer prompts are fed token by token, which an edit of whole spans cannot bear.
        self._spread = 0 if any(isinstance(hook, SpanEdit) for hook in hooks) else decoding.limit

    def finish(self, steps: PlainSteps | ReplayedSteps) -> None:
        rows = [row for row in range(len(self._prompts)) if row not in self.replies]
        rows.sort(key=lambda row: len(self._prompts[row]))
        waiting = deque(_Reply(row, list(self._prompts[row]), self._decoding.limit) for row in rows)
        running: list[_Reply] = []
        sampler = Sampler(self._decoding.sampling, self._prompts)
        while waiting or running:
            moved = self._joining(waiting, steps.room([reply.row for reply in running]))
            if moved:
                logits = self._begin(steps, moved)
                running += moved
            else:
                moved = running
                logits = self._step(steps, moved)
            self._choose(sampler, moved, logits)
            running = [reply for reply in running if reply.left]

    def _joining(self, waiting: deque[_Reply], room: int) -> list[_Reply]:
        """Takes the next replies whose prompts are of a like length."""
        longest = len(waiting[0].tokens) + self._spread if waiting else 0
        alike = list(takewhile(lambda reply: len(reply.tokens) <= longest, islice(waiting, room)))
        return [waiting.popleft() for _ in alike]

    def _begin(self, steps: PlainSteps | ReplayedSteps, replies: list[_Reply]) -> Tensor:
        shortest = len(replies[0].tokens)
        for reply in replies:
            reply.fed = shortest
        rows = [reply.row for reply in replies]
        return steps.begin(Batch(rows, [reply.tokens[:shortest] for reply in replies], self._start))

    def _step(self, steps: PlainSteps | ReplayedSteps, replies: list[_Reply]) -> Tensor:
        tokens = {reply.row: reply.tokens[reply.fed] for reply in replies}
        for reply in replies:
            reply.fed += 1
        return steps.step(tokens)

    def _choose(self, sampler: Sampler, replies: list[_Reply], logits: Tensor) -> None:
        """Gives a next token to those replies that have run all of theirs. logits: [replies, vocabulary]."""
        due = [index for index, reply in enumerate(replies) if reply.fed == len(reply.tokens)]
        logits = logits[due]
        require_finite(logits.amax(-1))
        chosen = sampler.choose(logits, [replies[index].row for index in due])
        for index, token in zip(due, chosen, strict=True):
            reply = replies[index]
            ended = token in self._decoding.stops
            if not ended:
                reply.tokens.append(token)
            spent = reply.left if ended else 1
            reply.left -= spent
            if not reply.left:
                self.replies[reply.row] = reply.tokens[len(self._prompts[reply.row]) :]
            self._advance(spent)
