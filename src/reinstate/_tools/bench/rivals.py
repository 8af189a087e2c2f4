"""The same trials in plain transformers, with its default fused attention."""

import inspect
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from reinstate._tools.bench.workload import Workload, timed

FULL_TRIALS = 2
_CACHED_TRIALS = 12


class Timing(NamedTuple):
    seconds: float  # for one trial
    margins: Tensor  # logp(A) − logp(B)


@torch.no_grad()
def whole_prompt(model: Any, workload: Workload) -> Timing:
    """The quicker trial counts, since the first also warms up."""
    runs = [
        timed(lambda: _margin(model, workload.prefix + question, workload, use_cache=False))  # noqa: B023
        for question in workload.questions[:FULL_TRIALS]
    ]
    return Timing(min(seconds for seconds, _ in runs), torch.tensor([margin for _, margin in runs]))


@torch.no_grad()
def cached(model: Any, workload: Workload, trials: int = _CACHED_TRIALS) -> tuple[float, Timing]:
    """Seconds to read the prefix, and trials against a cache that is cropped after each."""
    cache = DynamicCache()
    argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    caching = {"use_cache": True, argument: cache}
    reading, _ = timed(lambda: _margin(model, workload.prefix, workload, **caching))

    def trial(question: list[int]) -> float:
        margin = _margin(model, question, workload, **caching)
        cache.crop(-len(question))
        return margin

    runs = [timed(lambda: trial(question)) for question in workload.questions[:trials]]  # noqa: B023
    margins = torch.tensor([margin for _, margin in runs])
    return reading, Timing(median(seconds for seconds, _ in runs[1:]), margins)


def _margin(model: Any, ids: list[int], workload: Workload, **caching: Any) -> float:
    logits = model(input_ids=torch.tensor([ids], device=model.device), logits_to_keep=1, **caching).logits[0, -1]
    first, second = logits[workload.labels[0].tolist()].tolist()
    return first - second
