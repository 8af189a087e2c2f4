"""The GPU's one-kernel RoPE and norm: they must change no result, and give way to a researcher's patch."""

import functools

import pytest
import torch
from families import FAMILIES, tiny_config, tiny_model
from transformers.models.llama import modeling_llama

from reinstate._engine import fusions
from reinstate._engine.engine import Engine
from reinstate._models.config import auto_class

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def engine_of(family, dtype=torch.bfloat16):
    model = auto_class(tiny_config(family)).from_config(tiny_config(family), dtype=dtype)
    model.load_state_dict(tiny_model(family).state_dict())
    return Engine(model.cuda())


def scores(engine):
    prefix = engine.read(range(300, 371))
    return engine.run(prefix, [[400, 401, 402], [500] * 7], [[]], torch.arange(100, 140).expand(2, -1))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", FAMILIES)
def test_fused_rope_changes_no_bit(family, dtype, monkeypatch):
    engine, lengths, rotated = engine_of(family, dtype), set(), fusions._rotated
    monkeypatch.setattr(fusions, "_rotated", lambda *given: lengths.add(given[0].shape[2]) or rotated(*given))
    found = scores(engine)
    assert lengths >= {71, 7} or family not in ("llama", "mistral", "qwen2", "qwen3")
    monkeypatch.setattr(fusions, "_rotates_as_we_do", lambda *_: False)
    assert torch.equal(found, scores(engine))


def test_the_familys_function_is_put_back():
    stock = modeling_llama.apply_rotary_pos_emb
    scores(engine_of("llama"))
    assert modeling_llama.apply_rotary_pos_emb is stock


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (modeling_llama, "apply_rotary_pos_emb"),
        (modeling_llama, "rotate_half"),
        (modeling_llama.LlamaRMSNorm, "forward"),
    ],
)
def test_a_patch_made_after_loading_takes_effect(owner, name, monkeypatch):
    engine, stock = engine_of("llama"), getattr(owner, name)
    before = scores(engine)

    @functools.wraps(stock)
    def patched(*given):
        if name == "apply_rotary_pos_emb":  # on long inputs only, so that trying it shows nothing
            return given[:2] if given[0].shape[2] > 50 else stock(*given)
        return stock(*given) / 2

    monkeypatch.setattr(owner, name, patched)
    assert (scores(engine) - before).abs().max() > 0.1
