"""Tiny models of many families, with weights large enough that attention is sharp and a broken engine shows."""

import functools
import json
from copy import deepcopy

import pytest
import torch
from transformers import AutoConfig

from reinstate._models.config import auto_class
from reinstate._models.tokenizer import builtin_tokenizer

WINDOW = 24
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]

_ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_SHARING = {
    "num_hidden_layers": 5,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention", "sliding_attention", "full_attention"],
    "sliding_window": WINDOW,
    "head_dim": 8,
    "hidden_size_per_layer_input": 4,
    "vocab_size_per_layer_input": 40000,
    "pad_token_id": 0,
}
_DELTA_NET = {
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention", "full_attention", "full_attention", "linear_attention"],
    "head_dim": 16,
    **{f"linear_{name}": 8 for name in ("key_head_dim", "value_head_dim")},
    **{f"linear_{name}": 2 for name in ("num_key_heads", "num_value_heads")},
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_LATE_SCALING = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "original_max_position_embeddings": 64}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS = {  # the text model, and the wrapper's own settings
    "gemma3": (
        "gemma3_text",
        {"vision_config": _VISION | {"image_size": 28, "patch_size": 14}, "mm_tokens_per_image": 4},
    ),
    "gemma4": ("gemma4_text", {"vision_config": _VISION | {"num_key_value_heads": 2, "position_embedding_size": 8}}),
    "gemma4_unified": ("gemma4_unified_text", {}),  # its masks look up which tokens belong to an image
    "qwen3_5": ("qwen3_5_text", {"vision_config": {"depth": 1, "hidden_size": 16, "num_heads": 2}}),
    "mistral3": ("ministral3", {"vision_config": _VISION | {"model_type": "pixtral", "head_dim": 8, "image_size": 32}}),
}
FAMILIES = {
    "llama": {"head_dim": 16},  # not hidden size / heads
    "mistral": {"sliding_window": WINDOW},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0, **_ALTERNATING},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 9, **_ALTERNATING},
    "gemma3": {},
    "gemma3n_text": _SHARING | {"laurel_rank": 4, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0, 0.0]},
    "gemma4_text": _SHARING | {"global_head_dim": 16},
    "gemma4": {},
    "gemma4_unified_text": {"head_dim": 8, "global_head_dim": 16, "pad_token_id": 0, **_ALTERNATING},
    "gemma4_unified": {},
    "ministral3": {"head_dim": 8, "rope_parameters": _LATE_SCALING | {"llama_4_scaling_beta": 0.5}},
    "mistral3": {},
    "qwen3_5_text": _DELTA_NET,
    "qwen3_5": {},
    "qwen3_next": _DELTA_NET | {"mlp_only_layers": [0, 1, 2, 3]},
    "nemotron_h": {
        "num_hidden_layers": 5,
        "layers_block_type": ["mamba", "attention", "mlp", "attention", "mamba"],
        **{
            "head_dim": 8,
            "mamba_num_heads": 4,
            "mamba_head_dim": 8,
            "ssm_state_size": 8,
            "n_groups": 1,
            "chunk_size": 16,
        },
    },
    "granitemoehybrid": _MAMBA
    | _EXPERTS
    | {"layer_types": ["attention", "mamba", "attention"], "shared_intermediate_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention", "full_attention"]},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},  # attention and Mamba side by side in every layer
    "llama4_text": _EXPERTS
    | {"head_dim": 8, "intermediate_size_mlp": 48, "attention_chunk_size": WINDOW, "no_rope_layers": [1, 0, 1]}
    | {"floor_scale": 16, "attn_scale": 0.5},
    "deepseek_v2": {"num_key_value_heads": 4, "q_lora_rank": None, "kv_lora_rank": 16, "first_k_dense_replace": 3}
    | {"qk_nope_head_dim": 8, "qk_rope_head_dim": 8, "v_head_dim": 8},
    "laguna": {"head_dim": 8, "num_attention_heads_per_layer": [4, 6, 4], "mlp_layer_types": ["dense"] * 3},
    "stablelm": {},  # hands no keyword arguments down to its attention
    "olmo3": _ALTERNATING,
    "phi3": {},
    "olmo2": {},
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {},
    "gpt_oss": {"head_dim": 16, **_ALTERNATING, **_EXPERTS},
    "mixtral": _EXPERTS,
    "granite": {"attention_multiplier": 0.5, "logits_scaling": 2.0},  # not one that we list
}


@functools.cache
def tokenizer():
    return builtin_tokenizer()


def tiny_config(family, **changes):
    if family in WRAPPERS:
        text, settings = WRAPPERS[family]
        return AutoConfig.for_model(family, text_config=tiny_config(text, **changes).to_dict(), **deepcopy(settings))
    sizes = {"vocab_size": len(tokenizer()), "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "max_position_embeddings": 2048, "pad_token_id": None, "bos_token_id": None}
    sizes |= {"eos_token_id": tokenizer().eos_token_id}
    grouped = {} if family in ("gpt2", "gpt_neox") else {"num_key_value_heads": 2}
    return AutoConfig.for_model(family, **deepcopy(sizes | grouped | FAMILIES.get(family, {}) | changes))


def tiny_model(family, **changes):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        config = tiny_config(family, **changes)
        model = auto_class(config).from_config(config, attn_implementation="eager")
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(0, 0.25)
            else:
                weight += torch.randn_like(weight) * (2 if "sinks" in name else 0.1)
    return model.eval()


def saved(folder, model, with_tokenizer=None, **config):
    """A checkpoint folder, with these keys written over its config.json."""
    model.save_pretrained(folder)
    (with_tokenizer or tokenizer()).save_pretrained(folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder
