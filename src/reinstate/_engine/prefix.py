"""The one copy of a prefix's keys and values, on its layers' devices or streamed from host memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reinstate._engine.host import pinned_bytes


@dataclass(frozen=True)
class LayerShape:
    """What one layer's attention was seen to receive."""

    device: torch.device
    dtype: torch.dtype
    heads: int
    key_heads: int
    key_dim: int
    value_dim: int

    @property
    def bytes_per_token(self) -> int:
        return self.key_heads * (self.key_dim + self.value_dim) * self.dtype.itemsize

    def host_bytes(self, tokens: int) -> int:
        sizes = [tokens * self.key_heads * dim * self.dtype.itemsize for dim in (self.key_dim, self.value_dim)]
        return sum(map(pinned_bytes, sizes) if self.device.type == "cuda" else sizes)

    def allocate(self, tokens: int, on_host: bool = False) -> list[Tensor]:
        """Keys and values, [tokens, H, D] each. Tokens come first, so that any run of them is contiguous."""
        device, pinned = ("cpu", self.device.type == "cuda") if on_host else (self.device, False)
        return [
            torch.empty(tokens, self.key_heads, dim, dtype=self.dtype, device=device, pin_memory=pinned)
            for dim in (self.key_dim, self.value_dim)
        ]


class Prefix:
    def __init__(self, shapes: Sequence[LayerShape], length: int, streamed: Collection[int], rope: bool) -> None:
        self.shapes, self.length, self.rope = shapes, length, rope
        self.streamed = set(streamed)
        self._stored = [shape.allocate(length, layer in streamed) for layer, shape in enumerate(shapes)]
        self._stages: dict[LayerShape, _Stage] = {}
        for layer in streamed:
            self._stage(layer)

    @property
    def nbytes(self) -> int:
        return sum(tensor.untyped_storage().nbytes() for pair in self._stored for tensor in pair)

    def write(self, layer: int, start: int, keys: Tensor, values: Tensor) -> None:
        """keys, values: [L, H, D]. They are copied, since either may be a view of a larger tensor."""
        for stored, new in zip(self._stored[layer], (keys, values), strict=True):
            stored[start : start + len(new)].copy_(new, non_blocking=new.is_cuda)

    def read(self, layer: int, stop: int) -> list[Tensor]:
        """The first `stop` keys and values on the layer's device. Valid until another layer is read."""
        if layer in self.streamed:
            tensors = self._stage(layer).take(layer, self._stored[layer], stop)
        else:
            tensors = [stored[:stop] for stored in self._stored[layer]]
        upcoming = min((other for other in self.streamed if other > layer), default=None)
        if upcoming is not None:
            self._stage(upcoming).send(upcoming, self._stored[upcoming], stop)
        return tensors

    def spill(self) -> bool:
        """Frees device memory by moving some layers to the host. False if none is left to move."""
        resident = [
            layer
            for layer, shape in enumerate(self.shapes)
            if layer not in self.streamed and shape.device.type == "cuda"
        ]
        for layer in resident[::3]:
            moved = self.shapes[layer].allocate(self.length, on_host=True)
            self._stored[layer] = [host.copy_(held) for host, held in zip(moved, self._stored[layer], strict=True)]
            self.streamed.add(layer)
        return bool(resident)

    def _stage(self, layer: int) -> "_Stage":
        shape = self.shapes[layer]
        if shape not in self._stages:
            self._stages[shape] = _Stage(shape, self.length)
        return self._stages[shape]


class _Stage:
    """Two device buffers: one is attended to while a side stream fills the other."""

    def __init__(self, shape: LayerShape, length: int) -> None:
        self.buffers = [shape.allocate(length) for _ in range(2)]
        self.holds: list[tuple[int, int] | None] = [None, None]  # (layer, tokens)
        self.in_use = 0
        self.stream = torch.cuda.Stream(shape.device) if shape.device.type == "cuda" else None
        if self.stream is not None:
            for buffer in (*self.buffers[0], *self.buffers[1]):
                buffer.record_stream(self.stream)  # if we are dropped mid-copy, the memory is not reused early

    def send(self, layer: int, stored: list[Tensor], stop: int) -> None:
        if (layer, stop) in self.holds:
            return
        spare = 1 - self.in_use
        if self.stream is not None:  # earlier work may still read the spare buffer, or write the host's copy
            self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))
        with torch.cuda.stream(self.stream):
            for buffer, source in zip(self.buffers[spare], stored, strict=True):
                buffer[:stop].copy_(source[:stop], non_blocking=True)
        self.holds[spare] = (layer, stop)

    def take(self, layer: int, stored: list[Tensor], stop: int) -> list[Tensor]:
        self.send(layer, stored, stop)
        slot = self.holds.index((layer, stop))
        if slot != self.in_use and self.stream is not None:
            torch.cuda.current_stream(self.stream.device).wait_stream(self.stream)
        self.in_use = slot
        return [buffer[:stop] for buffer in self.buffers[slot]]
