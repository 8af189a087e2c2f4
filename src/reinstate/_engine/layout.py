"""What the engine needs to know of a model, learnt by watching one short pass and not from its family's name."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from reinstate._engine import patches
from reinstate._engine.interface import IMPLEMENTATION, STATE_ARGUMENT, unsupported
from reinstate._engine.kernels import plain
from reinstate._engine.kernels.plain import AttentionSpec, KVBlock
from reinstate._engine.prefix import LayerShape
from reinstate._errors import first_line


@dataclass(frozen=True)
class ModelLayout:
    shapes: list[LayerShape]
    layers: list[nn.Module] | None  # the decoder layers, if they could be told apart
    input_device: torch.device
    needs_eager: bool  # it has soft caps or sinks, which transformers' fused attention leaves out

    @property
    def highest_start(self) -> int:
        """The highest layer at which a pass can start: none may be skipped whose keys a later layer reuses."""
        return min((shape.reuses for shape in self.shapes if shape.reuses is not None), default=len(self.shapes) - 1)


class _Watcher:
    """Stands in for a `Pass`, and notes what each layer hands to the attention function."""

    def __init__(self) -> None:
        self.seen: list[tuple[nn.Module, LayerShape]] = []
        self.specs: list[AttentionSpec] = []
        self._tensors: list[tuple[Tensor, Tensor]] = []  # kept alive, so that equal addresses mean the same tensor

    def attend(self, module: nn.Module, query: Tensor, keys: Tensor, values: Tensor, spec: AttentionSpec) -> Tensor:
        _, _, key_heads, group, key_dim = query.shape
        same = (n for n, (k, v) in enumerate(self._tensors) if _same(k, keys) and _same(v, values))
        sizes = (key_heads * group, key_heads, key_dim, values.shape[-1])
        self.seen.append((module, LayerShape(values.device, values.dtype, *sizes, reuses=next(same, None))))
        self.specs.append(spec)
        self._tensors.append((keys, values))
        return plain.attend(query, KVBlock(keys, values, 0), spec).output.flatten(2, 3)


def examine(model: Any) -> ModelLayout:
    name, count = type(model).__name__, model.config.get_text_config().num_hidden_layers
    if model.get_output_embeddings() is None:
        raise unsupported(name, "it has no head that predicts the next token")
    device = model.get_input_embeddings().weight.device
    device = torch.device("cpu") if device.type == "meta" else device  # offloaded: accelerate moves the inputs
    watcher = _Watcher()
    tokens = torch.arange(1, 5, device=device)[None]
    with patches.running_with(model, IMPLEMENTATION), torch.no_grad():
        try:
            model(input_ids=tokens, position_ids=tokens, use_cache=False, **{STATE_ARGUMENT: watcher})
        except (TypeError, KeyError, IndexError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            cause = first_line(error)
            raise unsupported(name, f"it does not follow transformers' attention interface ({cause})") from error
    called = [getattr(module, "layer_idx", None) for module, _ in watcher.seen]
    if called != list(range(count)):
        silent = ", ".join(str(layer) for layer in range(count) if layer not in called)
        raise unsupported(
            name, f"there is no attention to read in layers {silent}" if silent else "a layer attends more than once"
        )
    shapes = [shape for _, shape in watcher.seen]
    if len({shape.heads for shape in shapes}) > 1:
        raise unsupported(name, "its layers differ in their number of heads")
    layers = _decoder_layers(model, [module for module, _ in watcher.seen])
    return ModelLayout(shapes, layers, device, any(spec.softcap or spec.sinks is not None for spec in watcher.specs))


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.data_ptr(), first.shape) == (second.device, second.data_ptr(), second.shape)


def _decoder_layers(model: nn.Module, attentions: list[nn.Module]) -> list[nn.Module] | None:
    lists = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    for layers in (list(each) for each in lists if len(each) == len(attentions)):
        if all(attention in layer.modules() for attention, layer in zip(attentions, layers, strict=True)):
            return layers
    return None
