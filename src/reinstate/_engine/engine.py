"""Reads a prefix once, and then runs sequences against it, in batches that fit in memory.

Here they are scored at their last token, or differentiated. `scoring` scores them at any tokens, and `decoding`
generates text.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from reinstate._engine import budget, norms, patches, rope
from reinstate._engine.batching import Batcher, Group, Load, Variants, common_opening, even_share, groups_of
from reinstate._engine.callers_hooks import CallersHook, has_hooks, only_watching
from reinstate._engine.hooks import Gains
from reinstate._engine.interface import IMPLEMENTATION, call
from reinstate._engine.kernels.plain import KVBlock
from reinstate._engine.layout import examine
from reinstate._engine.passes import Batch, EarlyExit, Hook, Pass
from reinstate._engine.prefix import PrefixCache, padded_shape
from reinstate._engine.readout import Readout
from reinstate._engine.recurrent import RecurrentCache, forked
from reinstate._engine.resuming import Passes, ResumePoint
from reinstate._engine.sites import Sites
from reinstate._errors import InputError

Advance = Callable[[int], None]
Sequences = Sequence[Sequence[int]]
Key = TypeVar("Key")

_READ_TOKENS = 16384
_ROUND_PIECE = 1024  # tokens: pieces of round sizes reuse the kernels' plans
_FP16_LOSS_SCALES = (1024, 128, 16, 1)


def ignore(_: int) -> None:
    """Progress that nobody watches."""


class Forward(Protocol):
    def __call__(self, hooks: Sequence[Hook], scored: bool = True) -> Tensor:
        """One pass of a batch: log probabilities, [B, labels]. Unless `scored`, it ends at its last hook."""


class Engine:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.batch_tokens: int | None = None  # None: as many as fit
        self.watching_hooks: dict[int, CallersHook] = {}  # the caller's hooks that the checks saw change nothing
        self.examine()

    @patches.torch_defaults()
    def examine(self) -> None:
        """Learns the model's layout. It is called again when the caller has changed the model."""
        model = self.model
        self.layout = examine(model)
        self.shapes = self.layout.shapes
        self.sites = Sites(model, self.layout)
        self.rotary = rope.rotary_modules(model)
        self.shortcuts = self.layout.layers is not None  # start at a layer; skip the last layer's other tokens
        self.vocabulary = len(model.get_input_embeddings().weight)
        self.bytes_per_token = budget.working_bytes_per_token(self.config, self.shapes[0].dtype)
        self.replays: bool | None = None  # whether steps of decoding can be replayed; None until that is tried
        self.captures: dict[int, bool] = {}  # whether a graph can hold such a step, by its number of slots
        self._norms = norms.fusable(model)
        self._batcher = Batcher(self.shapes)
        self._readout = Readout(model, self.layout)

    def plan(self, tokens: int, layers: int | None = None) -> set[int]:
        """The layers whose prefix must be streamed. Refuses a prefix that the context or the memory cannot hold."""
        self.check_length(tokens, tokens)
        return budget.layers_to_stream(self.shapes[:layers], tokens, self.bytes_per_token)

    def read(
        self,
        ids: Sequence[int],
        hooks: Sequence[Hook] = (),
        rotate: bool = True,
        advance: Advance = ignore,
        layers: int | None = None,
        grad: bool = False,
        logprobs: bool = False,
    ) -> PrefixCache:
        """The one pass over a prefix, a piece at a time. `advance` counts tokens.

        With `layers` only that many run. Such a reading serves its hooks, and no question can follow it.
        With `grad`, hooks may take gradients between two sites. With `logprobs`, the prefix keeps each token's.
        """
        if not rotate and not self.rotary:
            raise InputError("This model has no rotary position embedding to turn off. Leave rope on (no --no-rope).")
        self.check_tokens(ids)
        self._batcher.known_to_overflow.clear()
        streamed = self.plan(len(ids), layers)
        prefix = PrefixCache(self.shapes[:layers], len(ids), streamed, rotate, RecurrentCache(config=self.model.config))
        hooks = [hook for hook in hooks if min(hook.layers) < len(prefix.shapes)]
        if logprobs:
            prefix.logprobs = torch.full((len(ids),), torch.nan)

        def read_piece(start: int, room: int) -> int:
            size = min(room, _READ_TOKENS)
            if size > _ROUND_PIECE:
                size -= size % _ROUND_PIECE
            piece = ids[start : start + size]
            following = ids[start + 1 : start + size + 1]  # the tokens that this piece predicts
            last = self._last_layer_read(prefix, hooks, layers, predicting=logprobs or start + size >= len(ids))
            state = Pass(prefix, Batch([0], [piece], start, all_scored=logprobs), hooks, reading=True, stop_after=last)
            cache = forked(prefix.recurrent)
            states = self.final_states(state, cache=cache)
            if last is None:
                prefix.last_state = states[0, -1].clone()
            if prefix.logprobs is not None and following:
                found = self.log_probabilities(states[0], torch.arange(len(following)), torch.tensor(following))
                prefix.logprobs[start + 1 : start + size + 1] = found
            prefix.commit(cache)
            advance(len(piece))
            return len(piece)

        with self.attached(prefix), torch.set_grad_enabled(grad):
            self.work_through(prefix, Load(len(ids), len(ids), 1, self.bytes_per_token), read_piece)
        return prefix

    def run(
        self,
        prefix: PrefixCache,
        sequences: Sequences,
        variants: Variants,
        labels: Tensor | None,
        advance: Advance = ignore,
    ) -> Tensor:
        """[variants, sequences, labels] log probabilities of the next token, each variant with its own hooks.

        labels: [sequences, labels] token ids. With None, each pass ends at its last hook.
        """
        found = torch.zeros(len(variants), len(sequences), 0 if labels is None else labels.shape[1])

        def run_batch(members: list[int], prefix: PrefixCache, batch: Batch, copies: int) -> None:
            passes = self.passes(prefix, [batch], resuming=len(members) > 1)
            if labels is None:
                for index in members:
                    passes.run(variants[index], scored=False)
            else:
                for numbers, [logits] in passes.each([variants[index] for index in members], copies):
                    for number, own in zip(numbers, logits.chunk(len(numbers)), strict=True):
                        found[members[number], batch.rows] = _log_probabilities(own, labels[batch.rows]).cpu()
            advance(len(batch.rows) * len(members))

        with self.attached(prefix):
            for group in self.groups(prefix, sequences, variants):
                work = functools.partial(run_batch, group.members)
                self._in_batches(prefix, sequences, group, labels, self.bytes_per_token, work)
        return require_finite(found)

    def each_batch(
        self,
        prefix: PrefixCache,
        sequences: Sequences,
        labels: Tensor,
        work: Callable[[Batch, Forward], None],
        backward: bool = False,
    ) -> None:
        """For work whose passes depend on each other. It may be repeated for a batch that ran out of memory."""

        def run_batch(prefix: PrefixCache, batch: Batch, _copies: int) -> None:
            passes = self.passes(prefix, [batch], resuming=True)

            def forward(hooks: Sequence[Hook], scored: bool = True) -> Tensor:
                [logits] = passes.run(hooks, scored)
                return _log_probabilities(logits, labels[batch.rows]) if scored else logits

            work(batch, forward)

        cost = self.bytes_per_token * (len(self.shapes) if backward else 2)  # twice, for what the work keeps
        with self.attached(prefix):
            self._in_batches(prefix, sequences, Group([0], shared=0), labels, cost, run_batch)

    def differentiate(
        self,
        prefix: PrefixCache,
        sequences: Sequences,
        gains: Gains,
        labels: Tensor,
        advance: Advance = ignore,
        weights: Tensor | None = None,
    ) -> Tensor:
        """[sequences, layers, heads]: the derivative of logp(first label) − logp(second) in each head's gain.

        With `weights`, [sequences, labels], it is the derivative of that weighted sum of the log probabilities.
        """
        found = torch.zeros(len(sequences), *padded_shape(self.shapes)[:2])
        weights = torch.tensor([1.0, -1.0]).expand(len(sequences), 2) if weights is None else weights

        def run_batch(prefix: PrefixCache, batch: Batch, _copies: int) -> None:
            try:
                logits = self.forward(Pass(prefix, batch, [gains]))
                scores = _log_probabilities(logits, labels[batch.rows])
                total = (scores * weights[batch.rows].to(scores.device)).sum()
                for layer, slopes in slopes_of(total, gains.leaves, self.shapes[0].dtype).items():
                    found[batch.rows, layer, : slopes.shape[1]] = slopes
            finally:
                gains.leaves.clear()
            advance(len(batch.rows))

        with self.attached(prefix), torch.enable_grad():
            [group] = self.groups(prefix, sequences, [[gains]])
            self._in_batches(prefix, sequences, group, labels, self.bytes_per_token * len(self.shapes), run_batch)
        return require_finite(found)

    def check_length(self, prefix_tokens: int, prompt_tokens: int) -> None:
        context = rope.context_length(self.config)
        if context is not None and prompt_tokens > context:
            raise InputError(
                f"The prompt has {prompt_tokens:,} tokens, and the model's context is {context:,}. "
                "Cut the text with max_tokens (--max-tokens), leaving room for the question."
            )
        rope.check_one_regime(self.config, prefix_tokens, prompt_tokens)

    def check_tokens(self, ids: Sequence[int]) -> None:
        largest = max(ids)
        if largest >= self.vocabulary:
            raise InputError(
                f"The prompt holds token {largest:,}, and the model has embeddings for only {self.vocabulary:,}. "
                "Use the tokenizer that it was trained with, or a checkpoint saved after resizing its embeddings."
            )

    @contextmanager
    def attached(self, prefix: PrefixCache) -> Iterator[None]:
        """Sets the model up for our passes. All of the methods below need it."""
        threshold = rope.longrope_threshold(self.config)
        horizon = threshold if threshold is not None and prefix.length >= threshold else None
        with ExitStack() as stack:
            stack.enter_context(patches.torch_defaults())
            stack.enter_context(patches.running_with(self.model, IMPLEMENTATION))
            stack.enter_context(rope.adjusted(self.rotary, prefix.rope, horizon))
            stack.enter_context(norms.fusing(self._norms))
            stack.enter_context(only_watching(self.watching_hooks))
            yield

    def forward(self, state: Pass, resume: ResumePoint | None = None, cache: RecurrentCache | None = None) -> Tensor:
        """[B, vocabulary] logits after each sequence; empty if the pass was told to stop early."""
        with suppress(EarlyExit), self._readout.last_tokens_only(state.batch):
            return self._call(state, resume, cache)[:, 0]
        return torch.empty(0)

    def step(self, state: Pass, ids: Tensor, positions: Tensor, cache: RecurrentCache) -> Tensor:
        """As `forward`, for one token in each row. ids, positions: [B, 1], on the device."""
        with self.sites.attached(state.hooks, state.batch), self._readout.last_tokens_only(state.batch):
            return call(self.model, ids, cache, state, positions)[:, 0]

    def final_states(
        self, state: Pass, resume: ResumePoint | None = None, cache: RecurrentCache | None = None
    ) -> Tensor:
        """As `forward`, but [B, L, width]: what reaches the output head. It holds at the scored tokens only."""
        found: list[Tensor] = []
        with suppress(EarlyExit), self._readout.stopping_at_head(found.append):
            self._call(state, resume, cache)
        return found[0] if found else torch.empty(0)

    def log_probabilities(self, states: Tensor, places: Tensor, tokens: Tensor) -> Tensor:
        """[T]: that of each token after the final state at its place. states: [N, width]; the others: [T]."""
        return self._readout.log_probabilities(states, places, tokens, may_skip=self.shortcuts)

    def passes(self, prefix: PrefixCache, batches: Sequence[Batch], resuming: bool, to_states: bool = False) -> Passes:
        forward = self.final_states if to_states else self.forward
        return Passes(forward, self.layout, prefix, batches, resuming and self.shortcuts)

    def groups(self, prefix: PrefixCache, sequences: Sequences, variants: Variants) -> list[Group]:
        """A caller's own hooks see whole questions, so with those no opening is shared."""
        opening = 0 if has_hooks(self.model) else common_opening(sequences)
        return groups_of(variants, sequences, opening, prefix)

    def opened(self, prefix: PrefixCache, opening: Sequence[int]) -> Callable[[], PrefixCache]:
        """Gives the prefix followed by these tokens. They run at the first call, where a lack of memory is met."""

        @functools.cache
        def followed() -> PrefixCache:
            if not opening:
                return prefix
            blocks: dict[int, KVBlock] = {}
            recurrent = forked(prefix.recurrent)
            self.final_states(Pass(prefix, Batch([0], [opening], prefix.length), generated=blocks), cache=recurrent)
            return prefix.followed_by(blocks, recurrent)

        return followed

    def work_through(self, prefix: PrefixCache, load: Load, work: Callable[[int, int], int]) -> None:
        """Calls work(items done, room in tokens), which returns how many more it did, until all are done."""
        self._batcher.work_through(prefix, load, work, self.batch_tokens)

    def _call(self, state: Pass, resume: ResumePoint | None, cache: RecurrentCache | None) -> Tensor:
        batch = state.batch
        if cache is None:
            cache = forked(state.prefix.recurrent, len(batch.rows))
        cache.length = batch.start
        state.trim_last_layer = self.shortcuts
        state.known = resume.attention if resume else {}
        ids = batch.once("ids", self.layout.input_device, batch.padded)
        with ExitStack() as stack:
            stack.enter_context(self.sites.attached(state.hooks, batch, state.stop_after))
            if resume is not None and resume.layer and self.layout.layers:
                stack.enter_context(patches.skipping(self.layout.layers[: resume.layer], resume.layer_input))
            return call(self.model, ids, cache, state)

    def _last_layer_read(
        self, prefix: PrefixCache, hooks: Sequence[Hook], layers: int | None, predicting: bool
    ) -> int | None:
        """How far a piece must run. None stands for the whole model."""
        if layers:
            return layers - 1
        if predicting or self.layout.recurrent:  # every recurrent layer must see the whole prefix
            return None
        return max([prefix.last_stored_layer, *(max(hook.layers) for hook in hooks)])

    def _in_batches(
        self,
        prefix: PrefixCache,
        sequences: Sequences,
        group: Group,
        labels: Tensor | None,
        cost: int,
        work: Callable[[PrefixCache, Batch, int], None],
    ) -> None:
        """Longest first, so that like lengths share a batch and a lack of memory shows at once.

        `work` gets the prefix with the group's opening, a batch, and how many copies of that batch would fit.
        """
        self.check_length(prefix.length, prefix.length + max(map(len, sequences)))
        self.check_tokens([*map(max, sequences), 0 if labels is None else int(labels.max())])
        opened = self.opened(prefix, sequences[0][: group.shared])
        rests = [sequence[group.shared :] for sequence in sequences]
        order = sorted(range(len(rests)), key=lambda row: -len(rests[row]))
        longest = len(rests[order[0]])
        cost += 2 * prefix.recurrent.nbytes // longest  # each sequence has its own recurrent states, old and new

        def next_batch(done: int, room: int) -> int:
            count = even_share(len(order) - done, room // len(rests[order[done]]))
            rows = order[done : done + count]
            batch = Batch(rows, [rests[row] for row in rows], prefix.length + group.shared)
            work(opened(), batch, room // (count * batch.length))
            return count

        tokens = sum(map(len, rests)) * len(group.members)
        self.work_through(prefix, Load(len(order), tokens, longest, cost), next_batch)


def _log_probabilities(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(1, labels.to(logits.device))


def slopes_of(total: Tensor, leaves: dict[Key, Tensor], dtype: torch.dtype) -> dict[Key, Tensor]:
    """For each leaf. Gradients underflow in fp16, so it gets the largest loss scale that stays finite."""
    for scale in _FP16_LOSS_SCALES if dtype == torch.float16 else (1,):
        scaled = torch.autograd.grad(scale * total, list(leaves.values()), retain_graph=scale > 1)
        slopes = {layer: slope.cpu() / scale for layer, slope in zip(leaves, scaled, strict=True)}
        if all(slope.isfinite().all() for slope in slopes.values()):
            break
    return slopes


def require_finite(result: Tensor) -> Tensor:
    if not result.isfinite().all():
        raise InputError("The model gave values that are not finite. Use dtype float32 or bfloat16, or a weaker edit.")
    return result
