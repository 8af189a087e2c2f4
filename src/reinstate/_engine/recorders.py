"""Hooks that record sites, and where heads attend, without building an attention matrix.

Beside the shapes of kernels/plain.py: N sequences, S spans in each, T prefix tokens.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reinstate._engine.passes import Batch, Hook, SiteHook, Span, View, earliest
from reinstate._engine.prefix import PrefixCache, padded_shape
from reinstate._heads import Site

Head = tuple[int, int]

_KEY_BLOCK = 128
_QUERY_BLOCK = 64
_VALUES_AT_ONCE = 16384  # tokens


class _AsyncCopies:
    """Copies results to the host one layer late, so that the GPU never waits for us."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Tensor, tuple, Tensor, torch.cuda.Event | None]] = []

    def put(self, *deliveries: tuple[Tensor, tuple, Tensor]) -> None:
        sent = []
        for target, index, value in deliveries:
            arrived = None
            copy = value.to("cpu", non_blocking=value.is_cuda)
            if value.is_cuda:
                arrived = torch.cuda.current_stream(value.device).record_event()
            sent.append((target, index, copy, arrived))
        self.flush()
        self.waiting = sent

    def flush(self) -> None:
        for target, index, copy, arrived in self.waiting:
            if arrived is not None:
                arrived.synchronize()
            target[index] = copy
        self.waiting = []


class SpanMeans(Hook):
    """Means over each span's tokens, for every head of the chosen layers.

    spans, sources: [N, S, 2] token ranges in the question, and in the prefix (empty where a span has no source).
    """

    def __init__(
        self, prefix: PrefixCache, layers: Sequence[int], spans: Tensor, sources: Tensor, region: Span | None
    ) -> None:
        self.layers: Sequence[int] = layers
        self.region, self.spans, self.sources = region, spans, sources
        self.first_token = int(spans.min())
        shape = (*spans.shape[:2], len(layers), *padded_shape(prefix.shapes)[1:])
        self._results = torch.zeros(shape), torch.zeros(shape), torch.zeros(shape[:-1])
        self._copies = _AsyncCopies()

    def results(self) -> tuple[Tensor, Tensor, Tensor]:
        """The output and its part from the region, [N, S, layers, heads, D]; the source's attention mass."""
        self._copies.flush()
        return self._results

    def __call__(self, view: View) -> None:
        batch, device = view.batch, view.output.device
        spans = batch.once((self, "spans"), device, lambda: self.spans[batch.rows] - batch.start)
        tokens = torch.arange(view.output.shape[1], device=device)
        inside = (tokens >= spans[..., :1]) & (tokens < spans[..., 1:])
        weights = inside / inside.sum(-1, keepdim=True)  # [B, S, L]
        heads, head_dim = view.output.shape[2:]
        index = (batch.rows, slice(None), self.layers.index(view.layer), slice(heads))
        outputs = (view.output, view.from_region)
        means = [
            (target, (*index, slice(head_dim)), (weights @ output.flatten(2).float()).unflatten(2, output.shape[2:]))
            for target, output in zip(self._results, outputs, strict=False)
            if output is not None
        ]
        self._copies.put(*means, (self._results[2], index, self._mass(view, spans)))

    def _mass(self, view: View, spans: Tensor) -> Tensor:
        """[B, S, heads]: exp(score − lse), summed over the source's keys and averaged over the span's queries."""
        batch, device = view.batch, spans.device
        sources = batch.once((self, "sources"), device, lambda: self.sources[batch.rows])
        longest_span, longest_source = (int(each[batch.rows].diff().max()) for each in (self.spans, self.sources))
        tokens = spans[..., :1] + torch.arange(longest_span, device=device)  # [B, S, l]
        asking = (torch.arange(len(spans), device=device)[:, None, None], tokens.clamp(max=view.query.shape[1] - 1))
        query, lse = view.query[asking].movedim(3, 2), view.lse[asking].movedim(3, 2)  # [B, S, H, l, G(, D)]
        rows = query.to(torch.float32, memory_format=torch.contiguous_format).flatten(3, 4)
        held, first_held = view.prefix_keys()
        mass = torch.zeros_like(lse)
        for first in range(0, longest_source, _KEY_BLOCK):
            places = sources[..., :1] + torch.arange(first, min(longest_source, first + _KEY_BLOCK), device=device)
            keys = held[(places - first_held).clamp(0, len(held) - 1)].float().permute(0, 1, 3, 4, 2)  # [B, S, H, D, k]
            scores = view.spec.cap(rows @ keys).unflatten(3, lse.shape[3:]).sub_(lse[..., None])
            positions = batch.start + tokens[..., None]
            counted = view.spec.sees(positions, positions - places[:, :, None])  # [B, S, l, k]
            counted &= (places < sources[..., 1:])[:, :, None] & (tokens < spans[..., 1:])[..., None]
            mass += scores.masked_fill_(~counted[:, :, None, :, None], -torch.inf).exp_().sum(-1)
        return mass.sum(3).flatten(2) / spans.diff()


class SiteRecorder(SiteHook):
    """One site over each row's spans: their means, or with `by_token` all of their tokens.

    A document comes in pieces. What a piece adds is kept under its first position, so one that is run again after a
    lack of memory replaces its own part.
    """

    def __init__(self, site: Site, spans: Sequence[Sequence[Span]], width: int, by_token: bool = False) -> None:
        super().__init__(site, spans)
        self.width, self.by_token = width, by_token
        self._parts: dict[tuple[int, int], dict[int, Tensor]] = {}  # by row and position, then by span

    def results(self) -> list[list[Tensor]]:
        """By row and span: [1, width], or [tokens, width]."""
        found = [[[torch.zeros(0, self.width)] for _ in spans] for spans in self.spans]
        for (row, _), parts in sorted(self._parts.items()):
            for number, part in parts.items():
                found[row][number].append(part)
        return [[torch.cat(each) if self.by_token else torch.cat(each).sum(0, True) for each in row] for row in found]

    def visit(self, tensor: Tensor, batch: Batch) -> None:
        overlaps = list(batch.overlaps(self.spans))
        self._parts.update({(row, batch.start): {} for row in batch.rows})
        if not overlaps:
            return
        if self.by_token:
            parts = [tensor[index, tokens] for index, _, _, tokens in overlaps]
        else:
            lengths = [self.spans[row][number][1] - self.spans[row][number][0] for _, row, number, _ in overlaps]
            parts = [tensor[index, tokens].sum(0, True, dtype=torch.float32) for index, _, _, tokens in overlaps]
        on_host = torch.cat(parts).float().cpu()
        on_host = on_host if self.by_token else on_host / torch.tensor(lengths)[:, None]
        for (_, row, number, _), part in zip(overlaps, on_host.split([len(part) for part in parts]), strict=True):
            self._parts[row, batch.start][number] = part


class AttentionProfiles(Hook):
    """Chosen heads' attention over a range of the prefix, averaged over each span's tokens.

    `profiles[row]` is [spans, heads, range]. With `pooled` it is [spans, 1, range], the mean of the heads. The last
    axis goes on with the first `own` tokens of the sequence itself.
    """

    def __init__(
        self, heads: Sequence[Head], spans: Sequence[Sequence[Span]], over: Span, pooled: bool, own: int = 0
    ) -> None:
        self.layers, self.heads = {layer for layer, _ in heads}, heads
        self.spans, self.over, self.pooled, self.own = spans, over, pooled, own
        self.first_token = 0 if own else earliest(spans)
        columns = over[1] - over[0] + own
        self.profiles = [torch.zeros(len(each), 1 if pooled else len(heads), columns) for each in spans]

    def __call__(self, view: View) -> None:
        batch, (first, last) = view.batch, self.over
        group, device = view.query.shape[3], view.query.device
        if view.layer == min(self.layers):  # a batch that ran out of memory comes again
            for row in batch.rows:
                self.profiles[row].zero_()
        held, first_held = view.prefix_keys()
        seen = min(max(first, first_held), last)  # keys before this are outside every question's window
        in_prefix, own = torch.arange(seen, last, device=device), min(self.own, batch.length)
        places = torch.cat([in_prefix, batch.start + torch.arange(own, device=device)])
        for slot, (layer, head) in enumerate(self.heads):
            if layer != view.layer:
                continue
            shared = held[:, head // group][in_prefix - first_held].float()  # [range, D]
            query, lse = (each[:, :, head // group, head % group] for each in (view.query, view.lse))
            for index, row in enumerate(batch.rows):
                keys = torch.cat([shared, view.keys[index, :own, head // group].float()]) if own else shared
                found = torch.zeros(len(self.spans[row]), len(keys), device=device)
                for number, (start, stop) in enumerate(self.spans[row]):
                    for positions in torch.arange(start, stop, device=device).split(_QUERY_BLOCK):
                        tokens = positions - batch.start
                        scores = view.spec.cap(query[index, tokens].float() @ keys.T) - lse[index, tokens, None]
                        if own or view.spec.window is not None:
                            scores.masked_fill_(
                                ~view.spec.sees(positions[:, None], positions[:, None] - places), -torch.inf
                            )
                        found[number] += scores.exp_().sum(0) / (stop - start)
                column, among = (0, len(self.heads)) if self.pooled else (slot, 1)
                self.profiles[row][:, column, seen - first : seen - first + len(keys)] += found.cpu() / among


def mean_values(prefix: PrefixCache, layers: Sequence[int], spans: Sequence[Span]) -> Tensor:
    """[spans, layers, heads, D]: each query head's value vectors, averaged over ranges of the prefix."""
    means = torch.zeros(len(spans), len(layers), *padded_shape(prefix.shapes)[1:])
    lengths = torch.tensor(spans).diff()[:, 0]
    group_sizes = (lengths.cumsum(0) // _VALUES_AT_ONCE).unique_consecutive(return_counts=True)[1].tolist()
    groups = [
        (rows, torch.cat([torch.arange(*spans[row]) for row in rows.tolist()]), lengths[rows])
        for rows in torch.arange(len(spans)).split(group_sizes)
    ]
    for slot, layer in enumerate(layers):
        values, shape = prefix.values(layer), prefix.shapes[layer]
        for rows, tokens, counts in groups:
            wanted = values[tokens].to(shape.device).float()
            found = torch.segment_reduce(wanted, "mean", lengths=counts.to(shape.device)).cpu()
            by_query_head = found.repeat_interleave(shape.heads // shape.key_heads, 1)
            means[rows, slot, : shape.heads, : shape.value_dim] = by_query_head
    return means
