"""Moves values that no question attends to into ordinary host memory, while the GPU goes on reading.

Only pinned memory can receive a copy without stalling the GPU, but pinning gigabytes takes longer than the reading.
So a piece lands in a small pinned block, which torch reuses, and a thread copies it from there.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

_MOST_UNDER_WAY = 3  # each holds a pinned block
_THREAD = ThreadPoolExecutor(1)  # one, so that a piece that is read again overwrites its first try


class Offloader:
    def __init__(self) -> None:
        self._under_way: deque[Future[None]] = deque()

    def copy(self, target: Tensor, source: Tensor) -> None:
        """`source` may change at once. `target` is complete only after `wait`."""
        if not source.is_cuda:
            target.copy_(source)
            return
        self.wait(leaving=_MOST_UNDER_WAY - 1)
        pinned = source.to("cpu", non_blocking=True)
        landed = torch.cuda.current_stream(source.device).record_event()
        self._under_way.append(_THREAD.submit(_copy_once_landed, target, pinned, landed))

    def wait(self, leaving: int = 0) -> None:
        while len(self._under_way) > leaving:
            self._under_way.popleft().result()


@torch.inference_mode()  # the caller may have made `target` in this mode, which a thread does not inherit
def _copy_once_landed(target: Tensor, pinned: Tensor, landed: torch.cuda.Event) -> None:
    landed.synchronize()
    target.copy_(pinned)
