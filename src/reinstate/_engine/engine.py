"""The engine's four verbs: read, run, differentiate and generate."""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from reinstate._engine import budget, patches, rope
from reinstate._engine.anatomy import examine
from reinstate._engine.contract import IMPLEMENTATION, STATE_ARGUMENT
from reinstate._engine.fusions import Fusions
from reinstate._engine.hooks import Gains
from reinstate._engine.passes import Batch, Finished, Hook, Pass
from reinstate._engine.plain import Attended, Part
from reinstate._engine.prefix import Prefix
from reinstate._errors import InputError

Advance = Callable[[int], None]
Sequences = Sequence[Sequence[int]]

_READ_TOKENS = 16384
_FP16_BOOSTS = (1024, 128, 16, 1)


def _ignore(_: int) -> None:
    """Progress that nobody watches."""


@dataclass
class _Checkpoint:
    """An unedited batch, stopped just after one layer's attention."""

    layer: int = 0
    layer_input: Any = None
    attention: dict[int, Attended] = field(default_factory=dict)


class Engine:
    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config.get_text_config()
        self.anatomy = examine(model)
        self.shapes = self.anatomy.shapes
        self.rotary = rope.rotary_modules(model)
        self.shortcuts = self.anatomy.layers is not None  # start at a layer; skip the last layer's other tokens
        self.batch_tokens: int | None = None  # None: as many as fit
        self._fusions = Fusions(model, self.shapes[0])
        self._bytes_per_token = budget.working_bytes_per_token(self.config, self.shapes[0].dtype)
        self._known_to_overflow: dict[int, int] = {}  # by bytes per token

    def read(
        self, ids: Sequence[int], hooks: Sequence[Hook] = (), rotate: bool = True, advance: Advance = _ignore
    ) -> Prefix:
        """The one pass over a prefix, a piece at a time. `advance` counts tokens."""
        if not rotate and not self.rotary:
            raise InputError("This model has no rotary position embedding to turn off. Leave out --no-rope.")
        self._check_length(len(ids), len(ids))
        self._known_to_overflow.clear()
        streamed = budget.layers_to_stream(self.shapes, len(ids), self._bytes_per_token)
        prefix = Prefix(self.shapes, len(ids), streamed, rotate)

        def read_piece(start: int, room: int) -> int:
            size = min(room, _READ_TOKENS)
            piece = ids[start : start + (size - size % 1024 or size)]  # round sizes reuse the kernels' plans
            self._forward(Pass(prefix, Batch([0], [piece], start), hooks, reading=True))
            advance(len(piece))
            return len(piece)

        with self._attached(prefix), torch.no_grad():
            self._in_pieces(prefix, len(ids), 1, self._bytes_per_token, read_piece)
        return prefix

    def run(
        self,
        prefix: Prefix,
        sequences: Sequences,
        variants: Sequence[Sequence[Hook]],
        labels: Tensor | None,
        advance: Advance = _ignore,
    ) -> Tensor:
        """[variants, sequences, labels] log probabilities of the next token, each variant with its own hooks.

        labels: [sequences, labels] token ids. With None, each pass ends at its last hook.
        """
        found = torch.zeros(len(variants), len(sequences), 0 if labels is None else labels.shape[1])
        lowest = [min((min(hook.layers) for hook in hooks), default=len(self.shapes) - 1) for hooks in variants]

        def run_batch(batch: Batch) -> None:
            checkpoint = _Checkpoint()
            for index in sorted(range(len(variants)), key=lowest.__getitem__):
                hooks = variants[index]
                if self.shortcuts and len(variants) > 1:
                    checkpoint = self._advance(checkpoint, lowest[index], prefix, batch)
                last = max(max(hook.layers) for hook in hooks) if labels is None else None
                state = Pass(prefix, batch, hooks, stop_after=last, known=checkpoint.attention)
                logits = self._forward(state, checkpoint)
                if labels is not None:
                    found[index, batch.rows] = _log_probabilities(logits, labels[batch.rows]).cpu()
            advance(len(batch.rows) * len(variants))

        with self._attached(prefix), torch.no_grad():
            self._in_batches(prefix, sequences, self._bytes_per_token, run_batch)
        return require_finite(found)

    def differentiate(
        self, prefix: Prefix, sequences: Sequences, gains: Gains, labels: Tensor, advance: Advance = _ignore
    ) -> Tensor:
        """[sequences, layers, heads]: the derivative of logp(first label) − logp(second) in each head's gain."""
        found = torch.zeros(len(sequences), len(self.shapes), self.shapes[0].heads)

        def run_batch(batch: Batch) -> None:
            try:
                scores = _log_probabilities(self._forward(Pass(prefix, batch, [gains])), labels[batch.rows])
                found[batch.rows] = _slopes((scores[:, 0] - scores[:, 1]).sum(), gains.leaves, self.shapes[0].dtype)
            finally:
                gains.leaves.clear()
            advance(len(batch.rows))

        with self._attached(prefix), torch.inference_mode(False), torch.enable_grad():
            self._in_batches(prefix, sequences, self._bytes_per_token * len(self.shapes), run_batch)
        return require_finite(found)

    def generate(
        self, prefix: Prefix, sequence: Sequence[int], hooks: Sequence[Hook], limit: int, stops: Collection[int]
    ) -> list[int]:
        """Up to `limit` greedy tokens, without the one that stops them."""
        start, generated = prefix.length, list[int]()
        self._check_length(prefix.length, start + len(sequence) + limit - 1)
        carried: dict[int, Part] = {}
        with self._attached(prefix), torch.no_grad():
            while len(generated) < limit:
                logits = self._forward(Pass(prefix, Batch([0], [sequence], start), hooks, carried=carried))
                token = int(logits[0].argmax())
                require_finite(logits[0, token])
                if token in stops:
                    break
                generated.append(token)
                start, sequence = start + len(sequence), [token]
        return generated

    def _check_length(self, prefix_tokens: int, prompt_tokens: int) -> None:
        context = rope.context_length(self.config)
        if context is not None and prompt_tokens > context:
            raise InputError(
                f"The prompt has {prompt_tokens:,} tokens, and the model's context is {context:,}. "
                "Cut the text with --max-tokens (max_tokens= in Python), leaving room for the question."
            )
        rope.check_one_regime(self.config, prefix_tokens, prompt_tokens)

    @contextmanager
    def _attached(self, prefix: Prefix) -> Iterator[None]:
        threshold = rope.longrope_threshold(self.config)
        horizon = threshold if threshold is not None and prefix.length >= threshold else None
        with ExitStack() as stack:
            stack.enter_context(patches.running_with(self.model, IMPLEMENTATION))
            stack.enter_context(rope.adjusted(self.rotary, prefix.rope, horizon))
            stack.enter_context(self._fusions.applied())
            yield

    def _forward(self, state: Pass, checkpoint: _Checkpoint | None = None) -> Tensor:
        """[B, vocabulary] logits after each sequence; empty if the pass was told to stop early."""
        batch, device = state.batch, self.anatomy.input_device
        length = batch.length
        state.trim_last_layer = self.shortcuts
        ids = batch.once("ids", device, batch.padded)
        positions = torch.arange(batch.start, batch.start + length, device=device)[None]
        with ExitStack() as stack, suppress(Finished):
            stack.enter_context(patches.last_logits_in_fp32(self.model.get_output_embeddings(), batch))
            if checkpoint is not None and checkpoint.layer and self.anatomy.layers:
                stack.enter_context(patches.skipping(self.anatomy.layers[: checkpoint.layer], checkpoint.layer_input))
            output = self.model(input_ids=ids, position_ids=positions, use_cache=False, **{STATE_ARGUMENT: state})
            return output.logits[:, 0]
        return torch.empty(0)

    def _advance(self, checkpoint: _Checkpoint, layer: int, prefix: Prefix, batch: Batch) -> _Checkpoint:
        """Moves the checkpoint up to `layer`. All moves together cost at most one pass."""
        if layer in checkpoint.attention:
            return checkpoint
        reached = _Checkpoint(layer)
        state = Pass(prefix, batch, stop_after=layer, known=checkpoint.attention)
        with ExitStack() as stack:
            if layer and self.anatomy.layers:
                below = self.anatomy.layers[layer - 1]
                stack.enter_context(
                    below.register_forward_hook(lambda _, __, out: setattr(reached, "layer_input", out))
                )
            self._forward(state, checkpoint)
        reached.attention = state.known
        return reached

    def _in_batches(self, prefix: Prefix, sequences: Sequences, cost: int, work: Callable[[Batch], None]) -> None:
        """Longest first, so that like lengths share a batch and a lack of memory shows at once."""
        order = sorted(range(len(sequences)), key=lambda row: -len(sequences[row]))
        longest = max(map(len, sequences), default=1)
        self._check_length(prefix.length, prefix.length + longest)

        def next_batch(done: int, room: int) -> int:
            left = len(order) - done
            batches = -(-left // max(1, room // len(sequences[order[done]])))
            rows = order[done : done - (-left // batches)]  # even batches: a small last one would run slowly
            work(Batch(rows, [sequences[row] for row in rows], prefix.length))
            return len(rows)

        self._in_pieces(prefix, len(order), longest, cost, next_batch, sum(map(len, sequences)))

    def _in_pieces(
        self, prefix: Prefix, total: int, fewest: int, cost: int, work: Callable[[int, int], int], tokens: int = 0
    ) -> None:
        """Calls work(done, room in tokens) until `total` is done. Out of memory, it tries less, then frees more."""
        room = self.batch_tokens or budget.batch_tokens(self.shapes, cost)
        room = min(room, self._known_to_overflow.get(cost, 2 * room) // 2)
        done = 0
        while done < total:
            try:
                done += work(done, max(room, 1))
                continue
            except RuntimeError as error:
                if not budget.is_out_of_memory(error):
                    raise
            gc.collect()  # outside the handler, whose traceback holds the failed pass's tensors
            torch.cuda.empty_cache()
            room = min(room, tokens or total)
            if room >= 2 * max(fewest, 32):
                self._known_to_overflow[cost] = room
                room //= 2
            elif not prefix.spill():
                raise InputError(
                    f"The device ran out of memory on {max(room, fewest):,} tokens, with the whole document in host "
                    "memory. Free the device, use a larger one, or read less with --max-tokens."
                )


def _log_probabilities(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.float().log_softmax(-1).gather(1, labels.to(logits.device))


def _slopes(margin: Tensor, leaves: list[Tensor], dtype: torch.dtype) -> Tensor:
    """[B, layers, heads]. Gradients through a long prefix vanish in fp16, so they get the largest boost that fits."""
    for boost in _FP16_BOOSTS if dtype == torch.float16 else (1,):
        by_layer = torch.autograd.grad(boost * margin, leaves, retain_graph=boost > 1)
        slopes = torch.stack([slope.cpu() for slope in by_layer], 1) / boost
        if slopes.isfinite().all():
            break
    return slopes


def require_finite(result: Tensor) -> Tensor:
    if not result.isfinite().all():
        raise InputError(
            "The model gave values that are not finite. Try --dtype float32 or bfloat16, or a weaker edit."
        )
    return result
