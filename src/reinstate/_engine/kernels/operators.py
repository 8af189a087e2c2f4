"""torch's fused attention operators that return the log-sum-exp.

They are private, so they live in this one file, and each is tried on a small case before it is trusted.
All tensors here are [batch, heads, tokens, head_dim], with as many key heads as query heads.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from reinstate._errors import first_line
from reinstate._notes import note

Kernel = Callable[..., tuple[Tensor, ...]]

_aten = torch.ops.aten
_FLASH_LARGEST_HEAD = 256
_CUDNN_FROM = 2048  # queries and keys; flash is quicker below
_CUDNN_TILE = 128  # queries, and keys; with a ragged last tile of keys, cuDNN masks every tile
_CUDNN_STEP = 512  # cuDNN builds a plan for each new shape, so lengths are rounded up to this


def _cpu(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    return _aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal, scale=scale)


def _cpu_backward(*tensors: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    return _aten._scaled_dot_product_flash_attention_for_cpu_backward(*tensors, 0.0, causal, scale=scale)


def _flash(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    return _aten._scaled_dot_product_flash_attention(q, k, v, 0.0, causal, scale=scale)[:2]


def _flash_backward(*tensors: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    _, q, k, *_ = tensors
    unused = torch.empty(2, dtype=torch.uint64, device=q.device)  # dropout's random state
    return _aten._scaled_dot_product_flash_attention_backward(
        *tensors, None, None, q.shape[2], k.shape[2], 0.0, causal, unused, unused, scale=scale
    )


def _efficient(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    output, lse = _aten._scaled_dot_product_efficient_attention(q, k, v, None, True, 0.0, causal, scale=scale)[:2]
    return output, lse[..., : q.shape[2]]


def _rounded_up(tensor: Tensor, most: int | None = None) -> Tensor:
    extra = -tensor.shape[2] % _CUDNN_STEP
    extra = extra if most is None else min(extra, most - tensor.shape[2])
    return pad(tensor, (0, 0, 0, extra)) if extra else tensor


def _end_of_wave(queries: int, heads: int, processors: int) -> int:
    """The most queries that need no more waves than these. In a wave, each multiprocessor computes one tile."""
    waves = math.ceil(math.ceil(queries / _CUDNN_TILE) * heads / processors)
    return waves * processors // heads * _CUDNN_TILE


def _cudnn(q: Tensor, k: Tensor, v: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    length = q.shape[2]
    if causal:  # only the added queries can see the added keys
        q, k, v = _rounded_up(q), _rounded_up(k), _rounded_up(v)
    else:
        processors = torch.cuda.get_device_properties(q.device).multi_processor_count
        q = _rounded_up(q, _end_of_wave(length, q.shape[0] * q.shape[1], processors))
    output, lse = _aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, causal, scale=scale)[:2]
    return output[:, :, :length], lse.reshape(q.shape[:3])[:, :, :length]


def _cudnn_backward(*tensors: Tensor, scale: float, causal: bool) -> tuple[Tensor, ...]:
    gradient, q, k, v, output, lse = tensors
    queries, keys = q.shape[2], k.shape[2]
    gradient, q, output, lse = (_rounded_up(tensor).contiguous() for tensor in (gradient, q, output, lse[..., None]))
    if causal:
        k, v = _rounded_up(k), _rounded_up(v)
    unused = torch.zeros((), dtype=torch.int64, device=q.device)  # dropout's random state
    of_q, of_k, of_v = _aten._scaled_dot_product_cudnn_attention_backward(
        gradient, q, k, v, output, lse, unused, unused, None, None, None, q.shape[2], k.shape[2], 0.0, causal,
        scale=scale,
    )  # fmt: skip
    return of_q[:, :, :queries], of_k[:, :, :keys], of_v[:, :, :keys]


_FORWARD: dict[str, Kernel] = {"cpu": _cpu, "cudnn": _cudnn, "flash": _flash, "efficient": _efficient}
_BACKWARD: dict[str, Kernel] = {"cpu": _cpu_backward, "cudnn": _cudnn_backward, "flash": _flash_backward}


def choose(like: Tensor, queries: int, keys: int, backward: bool = False) -> Kernel | None:
    """The quickest working kernel for tensors of this device, dtype and head_dim, if there is one.

    Forward: (q, k, v, scale=, causal=) -> output, lse. Backward: (gradient, q, k, v, output, lse, scale=, causal=).
    """
    if like.device.type == "cpu":
        names = ["cpu"]
    elif like.device.type != "cuda":
        names = []
    elif like.dtype == torch.float32:
        names = ["efficient"]
    else:
        names = ["cudnn", "flash", "efficient"] if min(queries, keys) >= _CUDNN_FROM else ["flash", "efficient"]
    kernels = _BACKWARD if backward else _FORWARD
    for name in names:
        if name == "flash" and like.shape[-1] > _FLASH_LARGEST_HEAD:
            continue
        if name in kernels and _works(name, backward, like.device, like.dtype, like.shape[-1]):
            return kernels[name]
    return None


def quickest_keys(kernel: Kernel, keys: int) -> int:
    """How many of these unmasked keys to give the kernel in one call."""
    return keys - keys % _CUDNN_TILE if kernel in (_cudnn, _cudnn_backward) else keys


@functools.cache
def fused_merge(device: torch.device, dtype: torch.dtype) -> Kernel | None:
    """(output, lse, output, lse) -> output, lse: the fused join of two results, if it works on this device."""
    if device.type != "cuda" or dtype == torch.float32:
        return None
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(2, 2, 4, 3, 5, 128, generator=generator).to(device, dtype).permute(0, 3, 4, 1, 2, 5)
    lses = torch.randn(2, 3, 5, 2, 4, generator=generator).to(device)
    try:
        from reinstate._engine.kernels.merge import merge_states

        output, lse = merge_states(outputs[0], lses[0], outputs[1].contiguous(), lses[1])
        expected = (outputs * lses.softmax(0)[..., None]).sum(0)
        if torch.allclose(output.float(), expected, 0.01, 0.01) and torch.allclose(lse, lses.logsumexp(0), 0, 1e-4):
            return merge_states
        reason = "its result is wrong"
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # Triton may be missing, or lack a C compiler
        reason = first_line(failure)
    note(f"The Triton attention kernel cannot be used ({reason}). A slower one takes over.")
    return None


@functools.cache
def _works(name: str, backward: bool, device: torch.device, dtype: torch.dtype, head_dim: int) -> bool:
    try:
        error = max(_error(name, backward, device, dtype, head_dim, causal) for causal in (False, True))
        if error < (1e-3 if dtype == torch.float32 else 5e-2):
            return True
        reason = f"its result is off by {error:.2g}"
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AttributeError, TypeError, ValueError) as failure:
        reason = first_line(failure)
    note(f"The {name} attention kernel cannot be used ({reason}). A slower one takes over.")
    return False


def _error(name: str, backward: bool, device: torch.device, dtype: torch.dtype, head_dim: int, causal: bool) -> float:
    """The kernel's largest relative error against autograd on the textbook formula."""
    generator = torch.Generator().manual_seed(0)
    queries, keys, scale = 72, 72 if causal else 100, head_dim**-0.5
    with torch.inference_mode(False), torch.enable_grad():
        given = [torch.randn(1, 2, n, head_dim, generator=generator).to(dtype) for n in (queries, queries, keys, keys)]
        q, k, v = (tensor.float().clone().requires_grad_() for tensor in given[1:])
        scores = q @ k.mT * scale
        if causal:
            scores = scores.masked_fill(torch.ones(queries, keys, dtype=torch.bool).triu(1), -torch.inf)
        output, lse = scores.softmax(-1) @ v, scores.logsumexp(-1)
        expected = torch.autograd.grad(output, (q, k, v), given[0].float()) if backward else (output, lse)
    with torch.no_grad():
        inputs = [*given, output.to(dtype), lse] if backward else given[1:]
        kernel = (_BACKWARD if backward else _FORWARD)[name]
        found = kernel(*(tensor.detach().to(device) for tensor in inputs), scale=scale, causal=causal)
        errors = [(a.cpu().float() - b).norm() / b.norm() for a, b in zip(found, expected, strict=True)]
        return float(torch.stack(errors).nan_to_num(nan=torch.inf).max())
