"""The extra `hybrid` installs flash-linear-attention, whose kernels are for half precision on a GPU."""

import functools
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from families import DEVICES, saved, tiny_model
from samples import questions, story
from transformers.integrations.hub_kernels import use_kernel_func_from_hub_with_fallback
from transformers.models.qwen3_5 import modeling_qwen3_5

import reinstate

with_the_extra = pytest.mark.skipif(not torch.cuda.is_available() or not find_spec("fla"), reason="no GPU, or no extra")

REAL_SIZES = {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    model = tiny_model("qwen3_5_text", **REAL_SIZES)
    for name, weight in model.named_parameters():
        if "A_log" in name:
            weight.data -= 6  # a slow decay, so that the questions depend on the state after the text
        elif weight.ndim == 2:
            weight.data *= 2 / weight.shape[1] ** 0.5
    return saved(tmp_path_factory.mktemp("hybrid"), model)


def read(checkpoint, device, dtype):
    return reinstate.load(checkpoint, device=device, dtype=dtype).read(story(), logprobs=True)


def gradient(memory):
    return memory.gradient(questions(story()), torch.ones(4, 4, 16))


def error(found, expected):
    return float((found - expected).norm() / (expected - expected.mean()).norm())


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("device", DEVICES)
def test_an_installed_kernel_serves_only_forward_passes_in_half_precision_on_a_gpu(
    checkpoint, device, dtype, monkeypatch
):
    plain = modeling_qwen3_5.apply_mask_to_padding_states  # any function of a recurrent layer would do
    with_gradients = []

    @functools.wraps(plain)
    def kernel(*given, **named):
        with_gradients.append(torch.is_grad_enabled())
        return plain(*given, **named)

    monkeypatch.setitem(sys.modules, "quick_kernels", SimpleNamespace(mask=kernel))
    installed = use_kernel_func_from_hub_with_fallback("mask", "quick_kernels")(plain)
    monkeypatch.setattr(modeling_qwen3_5, "apply_mask_to_padding_states", installed)
    lm = reinstate.load(checkpoint, device=device, dtype=dtype)
    gradient(lm.read(story()))
    assert set(with_gradients) == ({False} if (device, dtype) == ("cuda", "bfloat16") else set())
    with_gradients.clear()
    lm.model(torch.tensor([[1, 2, 3]], device=device))
    assert with_gradients  # outside the engine, transformers chooses as before


@with_the_extra
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.05), ("float32", 1e-4)])
def test_the_kernels_give_the_numbers_of_the_plain_code(checkpoint, dtype, tolerance):
    def measured(memory):
        variants = {"plain": [], "edited": reinstate.Zero("L1H0", at="all")}
        continued = memory.likelihood_each([story().text[:400], story().text[400:600]], variants)["logp"]
        return memory.logprobs[1:], torch.tensor(continued.to_numpy()), memory.record(questions(story())).output

    found = measured(read(checkpoint, "cuda", dtype))
    expected = measured(read(checkpoint, "cpu", "float32"))
    errors = list(map(error, found, expected))
    print(f"Relative errors in {dtype}: {errors}")
    assert max(errors) < tolerance


@with_the_extra
def test_a_gradient_after_a_reading_by_the_kernels_is_that_of_the_plain_code(checkpoint):
    found = gradient(read(checkpoint, "cuda", "bfloat16"))
    expected = gradient(read(checkpoint, "cpu", "float32"))
    assert error(found, expected) < 0.15
