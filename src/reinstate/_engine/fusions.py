"""One-kernel versions of a stock model's small operations on a GPU, used only where they match the model's own.

Researchers patch these very operations, before loading or after, so whatever is not stock is left alone.
"""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from reinstate._engine import patches
from reinstate._engine.prefix import LayerShape

_ROTATION = "apply_rotary_pos_emb"  # a function in each family's file, since no module applies RoPE


class Fusions:
    def __init__(self, model: nn.Module, shape: LayerShape) -> None:
        self._shape = shape
        self._norms = [module for module in model.modules() if _is_plain_norm(module)]
        half_on_gpu = shape.device.type == "cuda" and shape.dtype != torch.float32
        fusable = half_on_gpu and not getattr(model, "use_kernels", False)  # the caller's hub kernels stay in use
        self._files = {type(module).__module__ for module in model.modules() if fusable}

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as stack:
            for norm in self._norms:
                if _is_stock(patches.computation(norm), type(norm).__module__):
                    stack.enter_context(_fused_norm(norm))
            for file in self._files:
                rotation = getattr(sys.modules.get(file), _ROTATION, None)
                if _is_stock(rotation, file) and _rotates_as_we_do(rotation, self._shape):
                    stack.enter_context(_fused_rotation(file, rotation))
            yield


def _is_stock(function: Any, file: str) -> bool:
    """By its globals, which unlike its name do not pass to a wrapper."""
    if isinstance(function, nn.Module):  # the `kernels` package turns a function that it could replace into a module
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return getattr(function, "__globals__", {}).get("__name__") == file


def _is_plain_norm(module: nn.Module) -> bool:
    weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
    named_so = type(module).__name__.endswith("RMSNorm") and isinstance(epsilon, float)
    if not (named_so and isinstance(weight, Tensor) and weight.is_cuda and weight.ndim == 1):
        return False
    sample = torch.linspace(-1, 2, 2 * len(weight), device=weight.device).view(1, 2, -1).to(weight.dtype)
    with torch.no_grad():
        return torch.allclose(module(sample), rms_norm(sample, weight.shape, weight, epsilon), rtol=0.02, atol=1e-4)


def _fused_norm(module: Any) -> AbstractContextManager[None]:
    original = patches.computation(module)

    def forward(hidden: Tensor) -> Tensor:
        if hidden.dtype != module.weight.dtype:
            return original(hidden)
        return rms_norm(hidden, module.weight.shape, module.weight, module.variance_epsilon)

    return patches.computing(module, forward)


def _rotates_as_we_do(original: Any, shape: LayerShape) -> bool:
    """Bit for bit, since every model of the family shares the function that we replace."""
    generator = torch.Generator().manual_seed(0)
    sizes = [(2, heads, 5, shape.key_dim) for heads in (shape.heads, shape.key_heads)] + [(1, 5, shape.key_dim)] * 2
    given = [torch.randn(size, generator=generator).to(shape.device, shape.dtype) for size in sizes]
    try:
        return all(torch.equal(*pair) for pair in zip(original(*given), _rotated(*given), strict=True))
    except Exception:  # another signature, no memory, or no Triton, which operators.py reports
        return False


def _fused_rotation(file: str, original: Any) -> AbstractContextManager[None]:
    def rotation(*given: Any, **named: Any) -> tuple[Tensor, ...]:
        return _rotated(*given) if not named and _suits_the_kernel(given) else original(*given, **named)

    return patches.replaced(sys.modules[file], _ROTATION, rotation)


def _suits_the_kernel(given: Sequence[Any]) -> bool:
    if len(given) != 4 or not all(isinstance(each, Tensor) and not each.requires_grad for each in given):
        return False
    query, keys, cos, sin = given
    alike = query.is_cuda and query.ndim == 4 and len({(each.dtype, each.device) for each in given}) == 1
    return alike and cos.shape == sin.shape == (1, *query.shape[2:]) == (1, *keys.shape[2:])


def _rotated(query: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    from reinstate._engine.kernels.triton_rope import rotate

    return rotate(query, cos, sin), rotate(keys, cos, sin)
