"""Runs a model's RMS norms on a GPU with torch's own kernel, where transformers launches up to nine."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from reinstate._engine.patches import computation, computing, replaced

Formula = Callable[[Any, Tensor], Tensor]  # of a norm and its input, [..., width]


def _textbook(norm: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden, norm.weight.shape, norm.weight, _epsilon(norm))


def _zero_centred(norm: Any, hidden: Tensor) -> Tensor:
    """Scales by 1 + weight. That sum is never formed, since half precision would round a small weight away."""
    normed = rms_norm(hidden, norm.weight.shape, None, _epsilon(norm))
    return torch.addcmul(normed, normed, norm.weight)


def _epsilon(norm: nn.Module) -> Any:
    return getattr(norm, "variance_epsilon", getattr(norm, "eps", None))


def fusable(model: nn.Module) -> dict[nn.Module, Formula]:
    norms = [module for module in model.modules() if type(module).__name__.endswith("RMSNorm")]
    on_gpu = [norm for norm in norms if any(weight.is_cuda for weight in norm.parameters())]
    return {norm: formula for norm in on_gpu if (formula := formula_of(norm))}


def formula_of(norm: nn.Module) -> Formula | None:
    """Found by trial, on a small input that shows the epsilon, and with weights that tell the formulas apart."""
    weight = getattr(norm, "weight", None)
    if not (isinstance(_epsilon(norm), float) and isinstance(weight, Tensor) and weight.ndim == 1):
        return None
    if len(inspect.signature(type(norm).forward).parameters) != 2:  # it takes a gate too
        return None
    ramp = torch.linspace(-1, 2, len(weight), device=weight.device).to(weight.dtype)
    sample = torch.stack([ramp, ramp.flip(0) / 1000])[None]
    with replaced(norm, "weight", ramp):
        expected = computation(norm)(sample).to(weight.dtype)
        for formula in (_textbook, _zero_centred):
            if torch.allclose(formula(norm, sample), expected, rtol=0.02, atol=1e-4):
                return formula
    return None


@contextmanager
def fusing(formulas: Mapping[nn.Module, Formula]) -> Iterator[None]:
    """Runs each norm by its formula, except any that a researcher has patched."""

    def fused(norm: Any, original: Callable[..., Tensor], hidden: Tensor) -> Tensor:
        if hidden.dtype != norm.weight.dtype:
            return original(hidden)
        return formulas[norm](norm, hidden)

    with ExitStack() as stack:
        for norm in formulas:
            original = computation(norm)
            # A patch may copy the name of the function that it wraps, but not its globals.
            if getattr(original, "__globals__", {}).get("__name__") == type(norm).__module__:
                stack.enter_context(computing(norm, partial(fused, norm, original)))
        yield
