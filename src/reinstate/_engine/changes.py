"""Notices what a caller has done to a model: added hooks, switched adapters, replaced modules or changed weights."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import nn

_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "merged_adapters", "scaling")  # as peft's layers keep it


class ModelState(NamedTuple):
    """Equal for as long as the caller has not changed the model."""

    structure: list[Any]  # modules, hooks, adapters, dtypes and devices
    weights: list[int]  # torch's count of each weight's changes in place


def _hook_tables(model: nn.Module) -> list[dict[int, Any]]:
    everywhere = [getattr(nn.modules.module, f"_global{name}") for name in _HOOKS]
    return [*everywhere, *(getattr(module, name) for module in model.modules() for name in _HOOKS)]


def _callers_hooks(table: dict[int, Any]) -> list[int]:
    """transformers and `kernels` add hooks of their own, which change nothing."""
    origins = {key: str(getattr(hook, "__module__", "")).partition(".")[0] for key, hook in table.items()}
    return [key for key, origin in origins.items() if origin not in ("transformers", "kernels")]


def has_hooks(model: nn.Module) -> bool:
    return any(map(_callers_hooks, _hook_tables(model)))


@contextmanager
def without_hooks(model: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        for table in filter(None, _hook_tables(model)):
            stack.callback(table.update, dict(table))
            table.clear()
        yield


def state_of(model: nn.Module) -> ModelState:
    structure: list[Any] = [key for table in _hook_tables(model) if table for key in _callers_hooks(table)]
    for module in model.modules():
        own = vars(module)
        adapters = [repr(own[name]) for name in _ADAPTER_STATE if name in own]
        structure.append((id(module), type(module).forward, own.get("forward"), adapters))
    weights = [weight for weight in model.parameters() if not weight.is_meta]  # offloaded ones are made anew each time
    structure += [(weight.dtype, weight.device, weight.shape) for weight in weights]
    return ModelState(structure, [weight._version for weight in weights if not weight.is_inference()])
