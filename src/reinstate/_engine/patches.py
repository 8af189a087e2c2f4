"""Temporary changes to a stock model. Each is undone on leaving, so a wrapped model stays as it was."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from reinstate._engine.passes import Batch

_VOCABULARY_BLOCK = 16384
_ABSENT = object()


@contextmanager
def replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    vars(owner)[name] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            del vars(owner)[name]
        else:
            vars(owner)[name] = before


@contextmanager
def running_with(model: nn.Module, implementation: str | None) -> Iterator[None]:
    """Evaluation mode, no gradients for the weights, and this attention function (None keeps the model's)."""
    with ExitStack() as stack:
        for module in model.modules():
            if module.training:
                stack.enter_context(replaced(module, "training", False))
        for parameter in model.parameters():
            if parameter.requires_grad:
                stack.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        if implementation is not None:
            configs = (getattr(module, "config", None) for module in model.modules())
            for config in {
                id(config): config for config in configs if hasattr(config, "_attn_implementation")
            }.values():
                stack.enter_context(replaced(config, "_attn_implementation_internal", implementation))
        yield


def computation(module: nn.Module) -> Callable[..., Any]:
    return getattr(module, "_old_forward", module.forward)


def computing(module: nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[None]:
    """Replaces what a module computes, inside accelerate's wrapper, which brings offloaded weights in."""
    return replaced(module, "_old_forward" if hasattr(module, "_hf_hook") else "forward", forward)


def last_logits_in_fp32(head: nn.Module, batch: Batch) -> AbstractContextManager[None]:
    """The output head sees last tokens only, and gives fp32, so the family's own cap or scale runs in fp32 too."""
    original = computation(head)

    def forward(hidden: Tensor) -> Tensor:
        last = hidden[batch.last_tokens(hidden.device)][:, None]  # [B, 1, hidden]
        if type(head) is not nn.Linear or head.weight.dtype == torch.float32:
            return original(last).float()
        blocks = head.weight.split(_VOCABULARY_BLOCK)
        logits = torch.cat([linear(last.detach().float(), block.float()) for block in blocks], -1)
        if head.bias is not None:
            logits += head.bias
        if last.requires_grad:  # through the stored weights, so that autograd keeps no fp32 copy of them
            rounded = original(last)
            logits = logits + (rounded - rounded.detach())
        return logits

    return computing(head, forward)


@contextmanager
def skipping(layers: Sequence[nn.Module], output: Any) -> Iterator[None]:
    """These layers do no work and return the output that the last of them gave before."""
    fresh = output.clone() if isinstance(output, Tensor) else output  # in case a layer adds to its input in place
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(replaced(layer, "forward", lambda *_, **__: fresh))
        yield
