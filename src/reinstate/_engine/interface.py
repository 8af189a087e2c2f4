"""The two functions through which transformers hands every family's attention to the engine."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from reinstate._engine.kernels.plain import AttentionSpec
from reinstate._errors import InputError

IMPLEMENTATION = "reinstate"
STATE_ARGUMENT = "reinstate_pass"

# Arguments that reach the attention function and cannot change an eager result.
_HARMLESS = frozenset(
    {
        "cache_position",
        "labels",
        "logits_to_keep",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "use_cache",
    }
)
_FAR = 2**24


def unsupported(model: str, reason: str) -> InputError:
    return InputError(
        f"{model} is not supported: {reason}. Choose a decoder-only model with softmax attention in every layer."
    )


def _describe_mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **arguments: Any) -> Tensor:
    """An empty tensor whose shape is (0, 0, 1 if the pattern is unknown to us, the window or 0).

    No mask is built. The description is a 4-D tensor because models pass only those through untouched.
    """
    reach = local_size or _FAR
    query, key = torch.tensor([[0, 0, reach, reach + 1, reach], [0, 1, 1, 2, 0]])
    first = torch.zeros_like(query)
    try:
        pattern = None if arguments.get("use_vmap") else mask_function(first, first, query, key).tolist()
    except IndexError:  # an overlay that looks tokens up
        pattern = None
    known = pattern == [True, False, True, True, not local_size]
    return torch.empty(0, 0, int(not known), local_size or 0)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """query: [B, H * G, L, D]; key, value: [B, H, L, D]. Returns the heads' output, [B, L, H * G, D]."""
    name = type(module).__name__
    state = others.pop(STATE_ARGUMENT, None)
    if state is None:
        raise unsupported(name, "it does not pass keyword arguments on to its attention function")
    unknown = sorted(argument for argument, given in others.items() if given is not None and argument not in _HARMLESS)
    if unknown or dropout:
        raise unsupported(name, f"its attention takes {', '.join(unknown) or 'dropout'}, which the engine would ignore")
    if not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        raise unsupported(name, "its attention is not causal")
    if attention_mask is not None:
        if attention_mask.ndim != 4 or attention_mask.shape[:3] != (0, 0, 0):
            raise unsupported(name, "its attention mask is neither causal nor a sliding window")
        sliding_window = attention_mask.shape[3] or None  # eager attention follows the mask, not the argument
    spec = AttentionSpec(
        query.shape[-1] ** -0.5 if scaling is None else scaling, sliding_window, softcap or None, s_aux
    )
    grouped = query.transpose(1, 2).unflatten(2, (key.shape[1], -1))
    # Some families leave the keys in fp32 after RoPE.
    return state.attend(
        module, grouped.to(value.dtype), key.transpose(1, 2).to(value.dtype), value.transpose(1, 2), spec
    ), None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _describe_mask)
