"""Decides whether steps may be replayed. A model is tried once, for a few steps, against ordinary passes.

A graph repeats a step's kernels and none of its Python. That is wrong for a model that decides in Python by a token's
position or by a tensor's value, or that moves its recurrent states. Such a model keeps to ordinary passes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from warnings import catch_warnings

import torch

from reinstate._engine import comparison, devices
from reinstate._engine.callers_hooks import has_hooks
from reinstate._engine.changes import has_callers_code
from reinstate._engine.decoding.plain import PlainSteps
from reinstate._engine.decoding.replayed import ReplayedSteps
from reinstate._engine.engine import Engine
from reinstate._engine.hooks import TokenEdit
from reinstate._engine.kernels import operators
from reinstate._engine.passes import Batch, Hook
from reinstate._engine.prefix import LayerShape, PrefixCache

_PROMPTS = [[1, 2], [3, 4], [2, 1]]
_STEPS = 4


def can_replay(engine: Engine, prefix: PrefixCache, hooks: Sequence[Hook], slots: int) -> bool:
    device = engine.layout.input_device
    on_one_card = device.type == "cuda" and all(shape.device == device for shape in engine.shapes)
    if not on_one_card or prefix.streamed or not all(isinstance(hook, TokenEdit) for hook in hooks):
        return False
    if has_hooks(engine.model) or has_callers_code(engine.model):
        return False
    if engine.replays is None:
        engine.replays = replays_alike(engine, prefix)
    if engine.replays and slots not in engine.captures:
        engine.captures[slots] = can_be_captured(engine, prefix, slots)
    return engine.replays and engine.captures[slots]


def replays_alike(engine: Engine, prefix: PrefixCache) -> bool:
    if not all(_has_kernel(shape) for shape in engine.shapes if shape.heads):
        return False
    tolerance = comparison.FP32_TOLERANCE if comparison.is_exact(engine) else comparison.HALF_TOLERANCE
    with _unless_it_fails():
        return can_be_captured(engine, prefix, len(_PROMPTS)) and _error(engine, prefix) <= tolerance
    return False


def _has_kernel(shape: LayerShape) -> bool:
    heads = (shape.key_heads, shape.heads // shape.key_heads)
    return operators.step_kernel_works(shape.device, shape.dtype, heads, (shape.key_dim, shape.value_dim))


def can_be_captured(engine: Engine, prefix: PrefixCache, slots: int) -> bool:
    """Not if a step waits for the GPU: a capture would raise, and leave the GPU's state in disorder.

    That can depend on the number of slots, by which transformers chooses the kernel for a mixture's experts.
    """
    steps = ReplayedSteps(engine, prefix, [], slots)
    with _unless_it_fails():
        steps.begin(Batch([0], _PROMPTS[:1], prefix.length))
        before = steps.recurrent.all_states()
        steps.run()
        with _never_waiting(engine.layout.input_device):
            steps.run()
        return all(old is new for old, new in zip(before, steps.recurrent.all_states(), strict=True))
    return False


def _error(engine: Engine, prefix: PrefixCache) -> float:
    rows = list(range(len(_PROMPTS)))
    found = []
    for kind in (ReplayedSteps, PlainSteps):
        steps = kind(engine, prefix, [], len(_PROMPTS))
        with comparison.one_expert(engine):
            steps.begin(Batch(rows, _PROMPTS, prefix.length))
            logits = [steps.step(dict.fromkeys(rows, 1 + step)) for step in range(_STEPS)]
        found.append(torch.cat(logits).cpu())
    return comparison.distance(*found)


@contextmanager
def _never_waiting(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    before = torch.cuda.get_sync_debug_mode()
    with catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def _unless_it_fails() -> Iterator[None]:
    """A lack of memory says nothing about the model, and is left to the caller."""
    with suppress(TypeError, ValueError, IndexError):
        try:
            yield
        except RuntimeError as failure:
            if devices.is_out_of_memory(failure):
                raise
