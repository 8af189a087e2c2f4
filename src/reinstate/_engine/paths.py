"""The effect of an edit of one head along single paths: into a later head's query, key or value, an MLP, or the logits.

The edit changes what its layer adds to the residual stream. That change is shown to one reader alone, which answers
with a change of its own output; everything after the reader then runs freely. A reader's change takes a pass through
one layer, and is found for all heads of the layer at once. It is exact. What it does to the answer is either measured,
by a pass from that layer on, or estimated for all readers together, by one backward pass.

A path is named by the site that it enters: q, k or v of a head, a layer's `mlp`, the `attn` of a recurrent layer, or
the last layer's output, which stands for the logits.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from reinstate._engine.engine import Engine, Forward, Sequences, require_finite, slopes_of
from reinstate._engine.hooks import Visit
from reinstate._engine.passes import Batch, SiteHook
from reinstate._engine.prefix import PrefixCache
from reinstate._engine.sites import Sites
from reinstate._heads import ATTN, LAYER_OUTPUT, MLP, OUTPUT, QKV, RESID, Site


def estimate_paths(
    engine: Engine, prefix: PrefixCache, sequences: Sequences, labels: Tensor, edit: SiteHook, paths: Sequence[Site]
) -> Tensor:
    """[sequences, paths]: each path's first-order effect on logp(first label) − logp(second)."""
    found = torch.zeros(len(sequences), len(paths))

    def work(batch: Batch, forward: Forward) -> None:
        gains: dict[Site, Tensor] = {}

        def add(kind: Site, change: Tensor, output: Tensor) -> None:
            """Adds the change times a gain of zero for each sequence and head, which autograd follows."""
            shape = (len(change), 1, *change.shape[2:-1], 1)
            gains[kind] = torch.zeros(shape, device=output.device, requires_grad=True)
            output += (gains[kind] * change.to(output.device)).to(output.dtype)

        changes = _changes(engine.sites, forward, edit, paths)
        hooks = [Visit(_output_of(kind), partial(add, kind, change)) for kind, change in changes]
        with torch.enable_grad():
            scores = forward(hooks)
            slopes = slopes_of((scores[:, 0] - scores[:, 1]).sum(), gains, engine.shapes[0].dtype)
        columns = [slopes[path._replace(head=None)].flatten(1)[:, path.head or 0] for path in paths]
        found[batch.rows] = torch.stack(columns, 1)

    engine.each_batch(prefix, sequences, labels, work, backward=True)
    return require_finite(found)


def run_paths(
    engine: Engine, prefix: PrefixCache, sequences: Sequences, labels: Tensor, edit: SiteHook, paths: Sequence[Site]
) -> Tensor:
    """[sequences, 2 + paths, labels] log probabilities: unedited, with the edit along all paths, and along each."""
    found = torch.zeros(len(sequences), 2 + len(paths), labels.shape[1])

    def work(batch: Batch, forward: Forward) -> None:
        found[batch.rows, 1] = forward([edit]).cpu()
        for kind, change in _changes(engine.sites, forward, edit, paths):
            for place, path in enumerate(paths):
                if path._replace(head=None) == kind:
                    own = change if path.head is None else change[:, :, path.head]
                    found[batch.rows, 2 + place] = forward([Visit(_output_of(path), partial(_add, own))]).cpu()
        found[batch.rows, 0] = forward([]).cpu()

    engine.each_batch(prefix, sequences, labels, work)
    return require_finite(found)


def _changes(sites: Sites, forward: Forward, edit: SiteHook, paths: Sequence[Site]) -> Iterator[tuple[Site, Tensor]]:
    """From the lowest layer up, each kind of path with the change of its readers' output, [B, L, (heads,) width]."""

    def seen(layer: int, parts: Sequence[str], *hooks: SiteHook) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}

        def keep(part: str, tensor: Tensor) -> None:
            found[part] = tensor.clone()

        forward([*hooks, *(Visit(Site(layer, part), partial(keep, part)) for part in parts)], scored=False)
        return found

    def holding(layer: int, part: str, values: Tensor) -> Visit:
        return Visit(Site(layer, part), lambda tensor: tensor.copy_(values))

    first, wanted = edit.site.layer, {(path.layer, path.part) for path in paths}
    own = [ATTN, MLP] if (first, MLP) in wanted else [ATTN]
    clean, edited = seen(first, own), seen(first, own, edit)
    if MLP in own:
        yield Site(first, MLP), edited[MLP] - clean[MLP]
    written = (edited[ATTN].float() - clean[ATTN]) * sites.carry(first, ATTN)
    for layer in range(first + 1, len(sites.shapes)):
        shown = Visit(Site(layer, RESID), partial(_add, written))
        of_heads, of_layer = ([part for part in parts if (layer, part) in wanted] for parts in (QKV, (ATTN, MLP)))
        held = [ATTN] if MLP in of_layer and sites.has(Site(layer, ATTN)) else []  # the MLP alone is to see the change
        if of_heads or of_layer:
            clean = seen(layer, list({*of_layer, *held, *([OUTPUT] if of_heads else [])}))
        moved = seen(layer, of_heads, shown) if of_heads else {}
        for part, values in moved.items():
            yield Site(layer, part), seen(layer, [OUTPUT], holding(layer, part, values))[OUTPUT] - clean[OUTPUT]
        for part in of_layer:
            others = [holding(layer, other, clean[other]) for other in held if other != part]
            yield Site(layer, part), seen(layer, [part], shown, *others)[part] - clean[part]
        written = written * sites.carry(layer)
    if (last := (len(sites.shapes) - 1, LAYER_OUTPUT)) in wanted:
        yield Site(*last), written


def _output_of(path: Site) -> Site:
    return path._replace(part=OUTPUT) if path.part in QKV else path


def _add(change: Tensor, tensor: Tensor) -> None:
    """In half precision it rounds at random, since a change of under half a step would otherwise always be lost."""
    total = tensor.float() + change.to(tensor.device)
    if tensor.itemsize < 4 and change.dtype != tensor.dtype:
        step = torch.finfo(tensor.dtype).eps * total.abs().log2().floor().exp2()
        generator = torch.Generator(tensor.device).manual_seed(0)
        total += step * (torch.rand(total.shape, generator=generator, device=tensor.device) - 0.5)
    tensor.copy_(total)
