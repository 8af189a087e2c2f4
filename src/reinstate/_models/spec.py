"""All that can be known of a model without loading its weights."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from reinstate._engine.contract import unsupported
from reinstate._engine.rope import context_length
from reinstate._errors import InputError, first_line
from reinstate._models import files
from reinstate._models.fingerprint import fingerprint
from reinstate._models.planted import build_planted
from reinstate._models.shapes import shape_config
from reinstate._models.tokenizer import builtin_tokenizer

RANDOM = "random:"
PLANTED = "planted"

_NOT_ATTENTION = ("linear", "mamba", "conv", "recurrent", "hybrid")


@dataclass
class ModelSpec:
    name: str
    revision: str | None
    config: Any
    tokenizer: Any
    trust_remote_code: bool = False
    source: str | None = None  # a folder or a pinned hub name; None for a model that is built in code

    @property
    def text_config(self) -> Any:
        return self.config.get_text_config()

    @property
    def context(self) -> int | None:
        return context_length(self.text_config)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Layers, query heads and head_dim."""
        config = self.text_config
        head_dim = getattr(config, "v_head_dim", None) or getattr(config, "head_dim", None)
        return (
            config.num_hidden_layers,
            config.num_attention_heads,
            head_dim or config.hidden_size // config.num_attention_heads,
        )

    @property
    def prefix_numbers_per_token(self) -> int:
        layers, heads, head_dim = self.shape
        return 2 * layers * (getattr(self.text_config, "num_key_value_heads", None) or heads) * head_dim

    @property
    def quantized(self) -> bool:
        """Whether the weights are stored in fewer than 16 bits. Such a model cannot be given random weights."""
        return any(getattr(config, "quantization_config", None) for config in (self.config, self.text_config))

    def fetch(self) -> Path | None:
        """Downloads all that a run needs, and returns the model's folder. None for a model that is built in code."""
        return files.locate(self.source, weights=True) if self.source else None

    @cached_property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.skeleton(torch.float32).parameters())

    def skeleton(self, dtype: torch.dtype) -> Any:
        """The model with real buffers, so RoPE's frequencies stay fp32, and with weights that take no memory."""
        with torch.random.fork_rng(devices=[]), init_empty_weights(include_buffers=False):
            config = type(self.config).from_dict(self.config.to_dict())  # building a model writes to its config
            model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=self.trust_remote_code)
        model.tie_weights()
        return model


def describe(name: str, trust_remote_code: bool = False) -> ModelSpec:
    """Reads the config and the tokenizer, and refuses what the config already rules out."""
    if name == PLANTED:
        model, tokenizer = build_planted()
        digest = hashlib.sha256(b"".join(weight.numpy().tobytes() for weight in _coarse_weights(model)))
        return ModelSpec(name, f"weights-{digest.hexdigest()[:16]}", model.config, tokenizer)
    if name.startswith(RANDOM):
        return ModelSpec(name, None, shape_config(name.removeprefix(RANDOM)), builtin_tokenizer())
    folder = files.locate(name, weights=False)
    config = _read_config(name, folder, trust_remote_code)
    refuse_unsuitable(name, config)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise InputError(
            f"The tokenizer of {name} does not load ({first_line(error)[:200]}). Save it with the model."
        ) from error
    if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 2:  # transformers builds an empty one from no files
        raise InputError(f"{name} has no tokenizer. Save it beside the model with tokenizer.save_pretrained.")
    if Path(name).expanduser().is_dir():
        return ModelSpec(name, fingerprint(folder), config, tokenizer, trust_remote_code, str(folder.resolve()))
    return ModelSpec(name, folder.name, config, tokenizer, trust_remote_code, f"{name.partition('@')[0]}@{folder.name}")


def refuse_unsuitable(name: str, config: Any) -> None:
    text = config.get_text_config()
    architectures = getattr(config, "architectures", None) or []
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if getattr(config, "is_encoder_decoder", False):
        raise unsupported(name, "it is an encoder-decoder model")
    if masked:
        raise unsupported(name, "it is an encoder-only model")
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not getattr(config, "auto_map", None):
        raise unsupported(name, f"it is no causal language model ({', '.join(architectures) or config.model_type})")
    kinds = [str(kind) for key in ("layer_types", "layers_block_type") for kind in getattr(text, key, None) or ()]
    others = sorted({kind for kind in kinds if any(word in kind for word in _NOT_ATTENTION)})
    if others or not getattr(text, "num_attention_heads", None):
        raise unsupported(name, f"it is a recurrent or hybrid model ({', '.join(others) or config.model_type} layers)")


def _read_config(name: str, folder: Path, trust_remote_code: bool) -> Any:
    try:
        raw = json.loads((folder / "config.json").read_bytes())
        needs_code = "auto_map" in raw and raw.get("model_type") not in transformers.CONFIG_MAPPING
        if trust_remote_code or not needs_code:
            return AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise InputError(
            f"The config of {name} does not load ({first_line(error)[:200]}). A newer transformers may read it."
        ) from error
    raise InputError(f"{name} brings Python code of its own. Read it, and pass --trust-remote-code to let it run.")


def _coarse_weights(model: Any) -> list[torch.Tensor]:
    """Signs alone, which are the same on every processor."""
    return [(parameter.detach() > 1e-4).to(torch.uint8) for parameter in model.parameters()]
