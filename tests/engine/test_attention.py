"""Faults in attention that have given wrong numbers in similar tools."""

from unittest import mock

import pytest
import torch
from families import DEVICES, WINDOW, tiny_model, tokenizer
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close, eager
from samples import questions, story
from transformers import AttentionInterface

import reinstate
from reinstate._engine import attention
from reinstate._engine.engine import Engine
from reinstate._engine.kernels import operators, plain

LABELS = torch.arange(100, 140)


def tokens(count, seed=0):
    return torch.randint(300, 3000, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def scores(engine, prefix, sequences):
    return engine.run(prefix, sequences, [[]], LABELS.expand(len(sequences), -1))[0]


def expected(model, ids):
    return eager(model, ids).logp[-1, LABELS]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gemma3_text", "gpt_oss", "llama4_text"])
@pytest.mark.parametrize("length", [WINDOW - 1, WINDOW, WINDOW + 1, 3 * WINDOW])
def test_split_and_whole_prompts_agree_around_the_window(family, length, device):
    model = tiny_model(family).to(device)
    engine, start = Engine(model), tokens(length)
    prefix, asked = engine.read(start), [tokens(count, count) for count in (1, 2, 2 * WINDOW)]
    together = scores(engine, prefix, asked)
    for question, in_padded_batch in zip(asked, together, strict=True):
        assert_close(in_padded_batch, expected(model, start + question))
        assert_close(scores(engine, prefix, [question])[0], in_padded_batch, 1e-4)


@pytest.mark.parametrize(
    ("family", "without"),
    [
        ("mistral", {"sliding_window": None}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma3_text", {"query_pre_attn_scalar": 16}),
        ("gpt_oss", {}),
    ],
)
def test_each_feature_moves_the_reference_by_100_tolerances(family, without):
    plain_model = tiny_model(family, **without)
    for name, weight in plain_model.named_parameters():
        if "sinks" in name:
            weight.data.fill_(-1e4)
    ids = tokens(3 * WINDOW)
    assert (eager(tiny_model(family), ids).logp - eager(plain_model, ids).logp).abs().max() > 0.1


@pytest.mark.parametrize(
    "family", ["llama", "mistral", "gpt_oss", "gemma4_text", "llama4_text", "qwen3_5_text", "nemotron_h", "lfm2"]
)
def test_reading_in_pieces_changes_nothing(family):
    model = tiny_model(family)
    engine, start, question = Engine(model), tokens(100), tokens(5, 1)
    engine.batch_tokens = 17
    assert_close(scores(engine, engine.read(start), [question])[0], expected(model, start + question))


def test_a_later_token_never_changes_an_earlier_output():
    memory = reinstate.LanguageModel(tiny_model("llama"), tokenizer()).read(story())
    asked = [reinstate.Question("First {a} then {b}", a="the ice", b=end) for end in ("a ferry", "nine old clocks")]
    first, second = memory.record(asked).output
    assert_close(first[0], second[0], 1e-6)
    assert (first[1] - second[1]).abs().max() > 0.1


def test_an_edit_leaves_the_heads_siblings_alone():
    memory = reinstate.LanguageModel(tiny_model("llama"), tokenizer()).read(story())
    heads, asked = [f"L1H{head}" for head in range(4)], questions(story())
    before, after = (memory.record(asked, heads, edits=edits).output for edits in ([], reinstate.Zero("L1H2")))
    assert before[:, :, 2].abs().max() > 0.1
    assert not after[:, :, 2].any()
    assert_close(after[:, :, [0, 1, 3]], before[:, :, [0, 1, 3]], 1e-5)


def test_questions_leave_the_prefix_as_it_was():
    memory = reinstate.LanguageModel(tiny_model("llama"), tokenizer()).read(story())
    first, second, _ = questions(story())
    before = memory.ask(first)
    memory.ask(second, reinstate.Zero("L0H0", at="all"))
    memory.generate("What happens?", max_new_tokens=3)
    assert memory.ask(first).equals(before)


@pytest.mark.parametrize("family", ["phi3", "gpt2", "gpt_neox"])
def test_the_prefix_holds_keys_and_values_and_no_fused_tensor(family):
    model = tiny_model(family)
    key_heads = getattr(model.config, "num_key_value_heads", 4)
    assert Engine(model).read(tokens(50)).nbytes == 50 * 3 * 2 * key_heads * 8 * 4


def test_an_unknown_attention_argument_is_refused():
    model = tiny_model("llama")
    layer = model.model.layers[1].self_attn
    layer.register_forward_pre_hook(lambda _, args, named: (args, named | {"alibi": 1.0}), with_kwargs=True)
    with pytest.raises(reinstate.InputError, match="takes alibi"):
        reinstate.LanguageModel(model, tokenizer())


def test_a_layer_that_never_calls_for_attention_is_refused_by_name():
    model = tiny_model("llama")
    model.model.layers[1].self_attn.forward = lambda hidden_states, **_: (hidden_states, None)
    with pytest.raises(reinstate.InputError, match=r"LlamaForCausalLM.*layers 1"):
        reinstate.LanguageModel(model, tokenizer())


def test_a_model_that_the_engine_misreads_is_refused():
    model = tiny_model("llama")

    def novel(module, _, result):  # an architecture that does something else in its own attention
        return result if module.config._attn_implementation == "reinstate" else (1.1 * result[0], result[1])

    model.model.layers[0].self_attn.register_forward_hook(novel)
    with pytest.raises(reinstate.InputError, match="does not reproduce LlamaForCausalLM"):
        reinstate.LanguageModel(model, tokenizer())
    assert "reinstate" in AttentionInterface()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 40), st.integers(1, 3), st.integers(1, 3))
def test_kernels_match_plain_attention(batch, length, keys, heads, group):
    generator, spec = torch.Generator().manual_seed(0), plain.AttentionSpec(0.7)
    query = torch.randn(batch, length, heads, group, 8, generator=generator)
    for rows, count, offset in ((1, keys, keys), (batch, length, 0)):
        part = plain.KVBlock(*torch.randn(2, rows, count, heads, 8, generator=generator), offset)
        for found, reference in zip(attention.attend(query, part, spec), plain.attend(query, part, spec), strict=True):
            assert_close(found, reference, 1e-4)


def test_keys_that_are_cut_at_a_whole_tile_give_the_same_answers_and_gradients(monkeypatch):
    memory, asked = reinstate.LanguageModel(tiny_model("llama"), tokenizer()).read(story()), questions(story())

    def results():
        recording = memory.record(asked)
        return memory.ask(asked).to_numpy(), recording.from_document, memory.gradient(asked, torch.ones(3, 4, 16))

    expected, sizes = results(), set()
    monkeypatch.setattr(operators, "quickest_keys", lambda _, keys: sizes.add(keys) or keys - keys % 64 or keys)
    for found, reference in zip(results(), expected, strict=True):
        assert_close(found, reference, 1e-4)
    assert 128 in sizes


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(1, 70_000), st.integers(1, 64), st.integers(1, 160))
def test_rounding_the_queries_up_drops_none_and_starts_no_further_wave(queries, heads, processors):
    def waves(count):
        return len(range(0, len(range(0, count, 128)) * heads, processors))

    end = operators._end_of_wave(queries, heads, processors)
    rounded = operators._rounded_up(torch.empty(1, 1, queries, 1), end).shape[2]
    assert queries <= rounded < queries + 512
    assert waves(queries) == waves(rounded) == waves(end) < waves(end + 1)


def test_a_kernel_that_is_wrong_is_dropped_aloud(monkeypatch):
    model, start, right = tiny_model("llama"), tokens(30), operators._cpu
    monkeypatch.setitem(operators._FORWARD, "cpu", lambda *a, **k: (right(*a, **k)[0], right(*a, **k)[1] * 2))
    operators._works.cache_clear()
    try:
        with pytest.warns(UserWarning, match="cpu attention kernel cannot be used"):
            engine = Engine(model)
            found = scores(engine, engine.read(start), [[7, 8]])[0]
    finally:
        operators._works.cache_clear()
    assert_close(found, expected(model, [*start, 7, 8]))


def test_a_windows_work_grows_linearly_with_the_text(monkeypatch):
    scored, cap = [], plain.AttentionSpec.cap
    monkeypatch.setattr(
        plain.AttentionSpec, "cap", lambda spec, products: scored.append(products.numel()) or cap(spec, products)
    )
    engine, totals = Engine(tiny_model("mistral", max_position_embeddings=10**5)), []
    for length in (4096, 16384):
        scored.clear()
        engine.read(tokens(length))
        totals.append(sum(scored))
    assert 0 < totals[1] < 4.2 * totals[0]


def test_keys_with_a_large_common_part_leave_the_gradient_accurate():
    generator = torch.Generator().manual_seed(0)
    query, upstream = torch.randn(2, 1, 6, 1, 1, 8, generator=generator)
    keys, values = torch.randn(2, 1, 46, 1, 8, generator=generator)
    keys += 3000
    prefix, query = plain.KVBlock(keys[:, :40], values[:, :40], 40), query.requires_grad_()
    found = attention.Differentiable.apply(
        query, keys[:, 40:], values[:, 40:], lambda: [prefix], plain.AttentionSpec(1)
    )
    products = query[0, :, 0, 0].double() @ keys[0, :, 0].double().T
    exact = products.masked_fill(torch.ones(6, 46).triu(41).bool(), -torch.inf).softmax(-1) @ values[0, :, 0].double()
    slopes = (torch.autograd.grad(output.view_as(query), query, upstream)[0] for output in (found[0], exact.float()))
    assert_close(*slopes, 1e-4)


def flash_in_plain_torch(q, k, v, scale, left, right):
    """What torch's windowed kernel is documented to compute."""
    assert left >= 0 <= right <= k.shape[1]
    k, v = (each.repeat_interleave(q.shape[2] // k.shape[2], 2) for each in (k, v))
    lag = torch.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1] - torch.arange(k.shape[1])
    scores = (torch.einsum("blhd,bkhd->bhlk", q, k) * scale).masked_fill((lag > left) | (lag < -right), -torch.inf)
    return torch.einsum("bhlk,bkhd->blhd", scores.softmax(-1), v), scores.logsumexp(-1)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 20), st.integers(0, 9), st.booleans(), st.booleans())
def test_windows_and_chunks_match_a_mask_however_they_are_cut_up(length, keys, window, gap, chunked, own):
    generator, (keys, offset) = torch.Generator().manual_seed(0), (length, 0) if own else (keys, keys + gap)
    query = torch.randn(2, length, 2, 2, 8, generator=generator)
    block = plain.KVBlock(*torch.randn(2, 2 if own else 1, keys, 2, 8, generator=generator), offset)
    with mock.patch.object(operators, "choose_windowed", lambda _: flash_in_plain_torch):
        found = attention.attend(query, block, plain.AttentionSpec(0.7, window, chunked=chunked, start=offset + 3))
    asking, asked = torch.arange(length)[:, None] + offset + 3, torch.arange(keys) + 3
    visible = (asked <= asking) & (asked // window == asking // window if chunked else asking - asked < window)
    scores = (torch.einsum("blhgd,bkhd->blhgk", query, block.keys) * 0.7).masked_fill(
        ~visible[:, None, None], -torch.inf
    )
    assert_close(found.output, torch.einsum("blhgk,bkhd->blhgd", scores.softmax(-1).nan_to_num(), block.values), 1e-4)
    assert_close(found.lse.clamp(min=-1e4), scores.logsumexp(-1).clamp(min=-1e4), 1e-4)
