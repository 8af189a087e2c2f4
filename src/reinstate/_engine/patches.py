"""Temporary changes to a stock model and to torch's settings. Each is undone on leaving."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from transformers.integrations import hub_kernels, moe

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
def torch_defaults() -> Iterator[None]:
    """Sets aside the caller's autocast, inference mode, default dtype and device, TF32 and compilation."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.compiler.set_stance("force_eager"))  # compiled code would not see our patches
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        with suppress(RuntimeError):  # torch cannot say, if the precision was set for single backends
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def running_with(model: nn.Module, implementation: str | None) -> Iterator[None]:
    """Evaluation mode, no gradients for the weights, and this attention function (None keeps the model's)."""
    with ExitStack() as stack:
        stack.enter_context(_optional_kernels_where_they_suit(model))
        for module in model.modules():
            if module.training:
                stack.enter_context(replaced(module, "training", False))
        for parameter in model.parameters():
            if parameter.requires_grad:
                stack.callback(_require_grad, parameter)
                parameter.requires_grad_(False)
        if implementation is not None:
            configs = {id(module.config): module.config for module in model.modules() if hasattr(module, "config")}
            for config in configs.values():
                if hasattr(config, "_attn_implementation"):
                    stack.enter_context(replaced(config, "_attn_implementation_internal", implementation))
        yield


def _optional_kernels_where_they_suit(model: nn.Module) -> AbstractContextManager[None]:
    """transformers runs flash-linear-attention and its like once they are installed, unless a model is being exported.

    Their kernels need a GPU, round fp32 to TF32, and on some cards have no backward pass. There the plain code runs.
    """
    suit = any(weight.is_cuda and weight.dtype in (torch.bfloat16, torch.float16) for weight in model.parameters())
    return replaced(hub_kernels, "is_torchdynamo_exporting", lambda: not suit or torch.is_grad_enabled())


def free_launches() -> AbstractContextManager[None]:
    """For passes that a graph replays, where a launch costs nothing, as in compiled code.

    Otherwise transformers saves launches in a mixture by copying an expert's weights for each token.
    """
    return replaced(moe, "is_torchdynamo_compiling", lambda: True)


def _require_grad(parameter: Tensor) -> None:
    with torch.inference_mode(parameter.is_inference()):  # torch refuses otherwise, for a model built in that mode
        parameter.requires_grad_(True)


def computation(module: nn.Module) -> Callable[..., Any]:
    return getattr(module, "_old_forward", module.forward)


def computing(module: nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[None]:
    """Replaces what a module computes, inside accelerate's wrapper, which brings offloaded weights in."""
    return replaced(module, "_old_forward" if hasattr(module, "_hf_hook") else "forward", forward)


def cloned(output: Any) -> Any:
    """A layer's output, safe from a later layer or hook that writes to it in place."""
    return tree_map_only(Tensor, Tensor.clone, output)


@contextmanager
def skipping(layers: Sequence[nn.Module], output: Any) -> Iterator[None]:
    """These layers return the output that the last of them gave before. Their hooks have acted on it, so none runs."""
    fresh = cloned(output)
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(replaced(layer, "_compiled_call_impl", lambda *_, **__: fresh))  # replaces __call__
        yield
