"""The formulas by which a GPU runs RMS norms, against the norms' own code."""

import pytest
import torch
from families import tiny_model
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from reinstate._engine.norms import formula_of


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)])
@pytest.mark.parametrize("family", ["llama", "gpt_oss", "gemma3_text", "gemma4_text", "qwen3_5_text"])
def test_a_norms_formula_gives_what_the_norm_gives(family, dtype, tolerance):
    norm = tiny_model(family).model.norm.to(dtype)
    hidden = torch.randn(3, 5, 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    found = formula_of(norm)(norm, hidden)
    exact = norm.float()(hidden.float())
    assert found.dtype == dtype
    assert torch.allclose(found.float(), exact, rtol=tolerance, atol=0)


class SquaredWeight(LlamaRMSNorm):
    def forward(self, hidden):
        return self.weight * super().forward(hidden)


class EpsilonOutsideTheRoot(LlamaRMSNorm):
    def forward(self, hidden):
        return self.weight * hidden / (hidden.square().mean(-1, keepdim=True).sqrt() + self.variance_epsilon)


@pytest.mark.parametrize("kind", [SquaredWeight, EpsilonOutsideTheRoot])
def test_a_norm_that_only_resembles_a_formula_keeps_its_own_code(kind):
    assert formula_of(kind(32)) is None
