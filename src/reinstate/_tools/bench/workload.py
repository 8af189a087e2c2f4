"""A prefix and questions of SORT's proportions, and a clock."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")

QUESTION_TOKENS = 170
_SEGMENT_TOKENS = 65
_SEGMENT_STARTS = (24, 94)


class Workload:
    def __init__(self, vocabulary: int, context: int, trials: int) -> None:
        generator = torch.Generator().manual_seed(0)
        prefix = torch.randint(vocabulary, (context,), generator=generator)
        questions = torch.randint(vocabulary, (trials, QUESTION_TOKENS), generator=generator)
        extent = torch.tensor([0, _SEGMENT_TOKENS])
        self.region = (8, context - 2)
        self.sources = torch.randint(8, context - _SEGMENT_TOKENS - 2, (trials, 2, 1), generator=generator) + extent
        self.spans = (context + torch.tensor(_SEGMENT_STARTS)[:, None] + extent).expand(trials, 2, 2)
        for slot, start in enumerate(_SEGMENT_STARTS):
            quoted = self.sources[:, slot, :1] + torch.arange(_SEGMENT_TOKENS)
            questions[:, start : start + _SEGMENT_TOKENS] = prefix[quoted]
        self.prefix: list[int] = prefix.tolist()
        self.questions: list[list[int]] = questions.tolist()
        self.labels = torch.tensor([10, 11]).expand(trials, 2)


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds, and what the work returned."""
    _synchronise()
    started = time.perf_counter()
    result = work()
    _synchronise()
    return time.perf_counter() - started, result


def _synchronise() -> None:
    for gpu in range(torch.cuda.device_count() * torch.cuda.is_initialized()):
        torch.cuda.synchronize(gpu)
