"""Hooks that change heads' output."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from reinstate._engine.passes import Hook, Span, View, earliest

SpansByRow = Sequence[Sequence[Span]]


def token_mask(owner: Hook, spans: SpansByRow, view: View) -> Tensor:
    """[B, L]: the tokens of this batch that lie in their row's spans."""
    batch = view.batch

    def make() -> Tensor:
        mask = torch.zeros(len(batch.rows), batch.length, dtype=torch.bool).numpy()
        for index, row in enumerate(batch.rows):
            for start, stop in spans[row]:
                mask[index, max(0, start - batch.start) : max(0, stop - batch.start)] = True
        return torch.from_numpy(mask)

    return batch.once((owner, "mask"), view.output.device, make)


class TokenEdit(Hook):
    """Changes one head's output token by token. `change` maps fp32 [B, L, D] to the same."""

    def __init__(self, layer: int, head: int, spans: SpansByRow, change: Callable[[Tensor], Tensor]) -> None:
        self.layers, self.head, self.spans, self.change = (layer,), head, spans, change
        self.first_token = earliest(spans)

    def __call__(self, view: View) -> None:
        output = view.output[:, :, self.head]
        changed = self.change(output.float()).to(output.dtype)
        output.copy_(torch.where(token_mask(self, self.spans, view)[..., None], changed, output))


class SpanEdit(Hook):
    """Changes one head's output span by span: change(fp32 [tokens, D], row, span's index) gives the same shape."""

    def __init__(self, layer: int, head: int, spans: SpansByRow, change: Callable[[Tensor, int, int], Tensor]) -> None:
        self.layers, self.head, self.spans, self.change = (layer,), head, spans, change
        self.first_token = earliest(spans)

    def __call__(self, view: View) -> None:
        batch = view.batch
        for index, row in enumerate(batch.rows):
            for number, (start, stop) in enumerate(self.spans[row]):
                first, last = max(0, start - batch.start), min(stop - batch.start, len(batch.sequences[index]))
                if first < last:
                    output = view.output[index, first:last, self.head]
                    output.copy_(self.change(output.to(torch.float32, copy=True), row, number))


class Gains(Hook):
    """Scales every head's direction by a gain that autograd follows. directions: [layers, heads, D], padded.

    The gain is 1 + `excess`, which is [sequences, layers, heads] and zero unless a finite difference is being taken.
    """

    def __init__(self, directions: Tensor, spans: SpansByRow, excess: Tensor | None = None) -> None:
        self.layers = [layer for layer, each in enumerate(directions) if each.any()]
        self.directions, self.spans, self.first_token = directions, spans, earliest(spans)
        self.excess = torch.zeros(len(spans), *directions.shape[:2]) if excess is None else excess
        self.leaves: dict[int, Tensor] = {}  # by layer: the current batch's excess, [B, heads]

    def __call__(self, view: View) -> None:
        output, batch = view.output, view.batch
        heads, head_dim = output.shape[2:]
        direction = batch.once(self, output.device, lambda: self.directions)[view.layer, :heads, :head_dim]
        # At a gain of 1 the edit adds nothing, so nothing flows back through the projection itself.
        projection = (output.detach() * direction).sum(-1) * token_mask(self, self.spans, view)[..., None]
        excess = batch.once((self, "excess"), output.device, lambda: self.excess[batch.rows])[:, view.layer, :heads]
        self.leaves[view.layer] = leaf = excess.clone().requires_grad_()
        output += ((leaf[:, None] * projection)[..., None] * direction).to(output.dtype)
