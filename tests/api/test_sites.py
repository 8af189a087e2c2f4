"""Every site, recorded and edited, against plain hooks on one eager pass over the whole prompt."""

import functools
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from families import DEVICES, FAMILIES, tiny_model, tokenizer
from reference import assert_close
from samples import SORT, questions, story

import reinstate
from reinstate import Apply, Passage, Patch, Question, Scale, Zero

# By hand, for each family: the modules whose outputs layer 1 adds to the residual stream.
ADDED = {
    "llama": ("self_attn", "mlp"),
    "olmo2": ("post_attention_layernorm", "post_feedforward_layernorm"),
    "mixtral": ("self_attn", "mlp"),
    "qwen3_5_text": ("self_attn", "mlp"),
    "gpt_neox": ("attention", "mlp"),
    "gemma4_text": ("post_attention_layernorm", "post_feedforward_layernorm"),
}
SITES = ["L1.resid", "L1H3.q", "L1H3.k", "L1H3.v", "L1H3", "L1.attn", "L1.mlp"]


@functools.cache
def wrapped(family, device="cpu"):
    return reinstate.LanguageModel(tiny_model(family).to(device), tokenizer())


@functools.cache
def read(family, device="cpu"):
    return wrapped(family, device).read(story())


@torch.no_grad()
def by_hand(family, ids, edits=(), device="cpu"):
    """The last log probabilities, and each of SITES as [tokens, width]. edits: (site, token ranges, function)."""
    model, seen = wrapped(family, device).model, {}
    layer, file = model.base_model.layers[1], sys.modules[type(model).__module__]

    def visit(site, tensor):
        for _, spans, function in (edit for edit in edits if edit[0] == site):
            for start, stop in spans:
                tensor[start:stop] = function(tensor[start:stop].clone().cpu()).to(device)
        seen[site] = tensor.clone().cpu()

    def attention(module, query, key, value, *others, original=file.eager_attention_forward, **named):
        if module.layer_idx != 1:
            return original(module, query, key, value, *others, **named)
        group = 3 // (query.shape[1] // key.shape[1])
        for part, tensor in {"q": query[0, 3], "k": key[0, group], "v": value[0, group]}.items():
            visit(f"L1H3.{part}", tensor)
        output, weights = original(module, query, key, value, *others, **named)
        visit("L1H3", output[0, :, 3])
        seen["weights"] = weights[0, 3].cpu()
        return output, weights

    def on_output(site, _, __, output):
        visit(site, (output[0] if isinstance(output, tuple) else output)[0])

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(file, "eager_attention_forward", attention))
        stack.enter_context(layer.register_forward_pre_hook(lambda _, given: visit("L1.resid", given[0][0])))
        for site, name in zip(SITES[-2:], ADDED[family], strict=True):
            stack.enter_context(getattr(layer, name).register_forward_hook(functools.partial(on_output, site)))
        logits = model(input_ids=torch.tensor([ids], device=device), use_cache=False, logits_to_keep=1).logits
    return logits[0, -1].log_softmax(-1).cpu(), seen


def scores(family, prompt, edits=(), device="cpu"):
    return by_hand(family, prompt.input_ids, edits, device)[0][[label[0] for label in prompt.label_ids]]


def answer(prompt):
    return len(prompt.input_ids) - 1, len(prompt.input_ids)


def mixed(vectors):
    return 2 * vectors.flip(-1) + 0.5


def check(memory, question, edits, expected):
    prompt = memory.prompt(question)
    wanted = scores("llama", prompt, expected)
    assert_close(memory.ask(question, edits).to_numpy()[0], wanted, 1e-4)
    assert (wanted - scores("llama", prompt)).abs().max() > 1e-3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ADDED)
def test_each_site_is_recorded_in_questions_and_while_reading(family, device):
    lm, asked = wrapped(family, device), questions(story())
    passages = [Passage(story(), 90, 120), Passage(story(), 3, 100), Passage(story(), 40, 42)]
    with mock.patch.object(lm._engine, "batch_tokens", 100):
        memory = lm.read(story(), record=SITES, passages=passages)
    recording, again = memory.record(asked, SITES, ["a", "answer"]), memory.values(passages, SITES)
    for number, question in enumerate(asked):
        prompt = memory.prompt(question)
        seen = by_hand(family, prompt.input_ids, device=device)[1]
        for site in SITES:
            expected = [seen[site][slice(*span)].mean(0) for span in (prompt.spans["a"], answer(prompt))]
            assert_close(recording[site][number], torch.stack(expected))
    assert recording.attention_mass[:, 0].isnan().all(0).tolist() == [site != "L1H3" for site in SITES]
    sources = [memory.prompt(SORT(passage, "x")).sources["a"] for passage in passages]
    for place, site in enumerate(SITES):
        assert_close(memory.recorded[site], torch.stack([seen[site][slice(*span)].mean(0) for span in sources]))
        stored = memory.recorded["L1H3.v" if site == "L1H3" else site]
        assert_close(again[:, place, : stored.shape[1]], stored)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ADDED)
def test_each_site_is_edited_from_its_own_layer(family, device):
    memory, asked = read(family, device), questions(story())
    variants = {site: Apply(site, mixed, at=["b", "answer"]) for site in SITES}
    table = memory.ask_each(asked, variants | {"lower": Zero("L0.mlp"), "unedited": []})
    prompt = memory.prompt(asked[0])
    unedited = scores(family, prompt, device=device)
    assert_close(table.loc["unedited"].to_numpy()[0], unedited)
    assert_close(table.loc["lower"].to_numpy(), memory.ask(asked, Zero("L0.mlp")).to_numpy())
    for site in SITES:
        expected = scores(family, prompt, [(site, [prompt.spans["b"], answer(prompt)], mixed)], device)
        assert_close(table.loc[site].to_numpy()[0], expected)
        assert (expected - unedited).abs().max() > 2e-3, site


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ADDED)
def test_each_site_is_edited_while_reading(family, device):
    lm, passage, question = wrapped(family, device), Passage(story(), 20, 120), questions(story())[0]
    prompt, stored = read(family, device).prompt(question), read(family, device).prompt(SORT(passage, "x")).sources["a"]
    for site in SITES:
        with mock.patch.object(lm._engine, "batch_tokens", 100):
            memory = lm.read(story(), Apply(site, mixed, at=passage))
        expected = scores(family, prompt, [(site, [stored], mixed)], device)
        assert_close(memory.ask(question).to_numpy()[0], expected, 1e-4)
        assert (expected - scores(family, prompt, device=device)).abs().max() > 2e-4, site


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"gemma3", "gemma4", "qwen3_5"}))  # one wrapper will do
def test_the_sites_add_up_in_every_family(family):
    """Only Gemma 4's per-layer embeddings, which are turned off here, would add more."""
    plain = {"hidden_size_per_layer_input": 0} if family.startswith("gemma4") else {}
    scaled = {"residual_multiplier": 0.3} if family.startswith("granite") else {}
    lm = reinstate.LanguageModel(tiny_model(family, **plain, **scaled), tokenizer())
    memory, asked = lm.read(story(12)), SORT("the ice", "a rope")
    names = [site for site in lm.sites if "H" not in site]
    found, layers = memory.record(asked, names, "answer"), range(lm.shape[0])
    added = [[site for site in (f"L{layer}.attn", f"L{layer}.mlp") if site in names] for layer in layers]
    assert [len(each) for each in added] == [1 if family == "nemotron_h" else 2] * len(layers)
    if family == "gemma3n_text":
        with pytest.raises(reinstate.InputError, match=r"no site L1\.resid: it keeps several residual streams"):
            memory.ask(asked, Zero("L1.resid"))
        return
    for layer in layers[:-1]:
        assert_close(found[f"L{layer}.resid"] + sum(found[site] for site in added[layer]), found[f"L{layer + 1}.resid"])
    # With all that the layers add taken away, each in a pass that starts at its own layer, the embedding is left.
    silent = [Zero(site, at="all") for each in added[:-1] for site in each]
    assert_close(memory.record(asked, names, "answer", silent)[f"L{layers[-1]}.resid"], found["L0.resid"])
    together = memory.ask_each(asked, {site: Zero(site) for site in names})
    assert_close(together.to_numpy(), [memory.ask(asked, Zero(site)).to_numpy()[0].tolist() for site in names])


@pytest.mark.parametrize("site", SITES)
def test_edits_act_on_generated_tokens(site):
    memory, question = read("llama"), Question("Who came?")
    ids, start = memory.prompt(question).input_ids, memory._reading.cache.length
    for _ in range(3):
        ids.append(int(by_hand("llama", ids, [(site, [(start, len(ids))], lambda each: 50 * mixed(each))])[0].argmax()))
    reply = memory.generate(question, Apply(site, lambda each: 50 * mixed(each)), 3)
    assert reply == tokenizer().decode(ids[-3:]) != memory.generate(question, max_new_tokens=3)


def test_a_field_called_answer_keeps_its_name():
    memory, question = read("llama"), Question("Is {answer} right?", [" yes", " no"], "Well,", answer="the ice")
    check(
        memory,
        question,
        Zero("L1H3", at="answer"),
        [("L1H3", memory.prompt(question).spans.values(), torch.zeros_like)],
    )
    assert_close(memory.record(question, "L1H3", "answer").output, memory.record(question, "L1H3").output, 0)


def test_scale_takes_the_subspace_that_its_rows_span():
    memory, question = read("llama"), questions(story())[0]
    rows = torch.randn(2, 32, generator=torch.Generator().manual_seed(0))
    projection, spans = torch.linalg.pinv(rows) @ rows, memory.prompt(question).spans.values()
    edit = Scale("L1.mlp", [*rows, rows.sum(0)], 4)
    check(memory, question, edit, [("L1.mlp", spans, lambda each: each + 3 * each @ projection)])


def test_patch_takes_tensors():
    memory, asked = read("llama"), questions(story())
    vectors = 3 * torch.randn(3, 40, 32, generator=torch.Generator().manual_seed(0))
    prompt = memory.prompt(asked[1])
    a, b = prompt.spans["a"], prompt.spans["b"]
    for source, (for_a, for_b) in [
        (vectors[0, 0].numpy(), vectors[0, [0, 0]]),
        (vectors[:, 0], vectors[1, [0, 0]]),
        (vectors[:, :2], vectors[1, :2]),
    ]:
        expected = [("L1.resid", [a], lambda _, v=for_a: v), ("L1.resid", [b], lambda _, v=for_b: v)]
        assert_close(memory.ask(asked, Patch("L1.resid", source)).to_numpy()[1], scores("llama", prompt, expected))
    tokens = vectors[0, : b[1] - b[0]]
    check(memory, asked[1], Patch("L1.attn", tokens, at="b", by_token=True), [("L1.attn", [b], lambda _: tokens)])
    passages = [Passage(story(), 60, 110), Passage(story(), 3, 50)]
    sources = memory.prompt(SORT(*passages)).sources.values()
    expected = [("L1.mlp", [span], lambda _, v=v: v) for span, v in zip(sources, vectors[0], strict=False)]
    check(wrapped("llama").read(story(), Patch("L1.mlp", vectors[0, :2], at=passages)), asked[0], [], expected)


def test_patch_takes_another_memory_or_a_source_under_edits():
    lm, memory, question = wrapped("llama"), read("llama"), questions(story())[0]
    other = lm.read(story().shuffled().cut(90))
    theirs, ours = other.prompt(SORT(*(field.text for field in question.fields.values()))), memory.prompt(question)
    donor = by_hand("llama", theirs.input_ids)[1]["L1H3"][slice(*theirs.spans["a"])]
    check(memory, question, Patch("L1H3", other, at="a", by_token=True), [("L1H3", [ours.spans["a"]], lambda _: donor)])
    query = by_hand("llama", ours.input_ids, [("L1.resid", [answer(ours)], mixed)])[1]["L1H3.q"][-1]
    path = Patch("L1H3.q", question, at="answer", edits=Apply("L1.resid", mixed, at="answer"))
    check(memory, question, path, [("L1H3.q", [answer(ours)], lambda _: query)])


def test_patching_while_reading_from_an_edited_memory_carries_its_edit_over():
    lm, question = wrapped("llama"), questions(story())[0]
    edited = lm.read(story(), Apply("L1.resid", mixed))
    with mock.patch.object(lm._engine, "batch_tokens", 70):
        patched = lm.read(story(), Patch("L1.resid", edited, by_token=True))
    check(patched, question, [], [("L1.resid", [edited._reading.prefix.document_span], mixed)])


def test_attention_to_the_questions_own_tokens():
    memory, asked = read("llama"), questions(story())
    start = memory._reading.cache.length
    found = memory.attention(asked, "L1H3", ["a", "answer"], own_tokens=True)
    for each, prompt in zip(found, map(memory.prompt, asked), strict=True):
        weights = by_hand("llama", prompt.input_ids)[1]["weights"]
        rows = torch.stack([weights[slice(*prompt.spans["a"])].mean(0), weights[-1]])
        assert_close(each.own[:, 0], rows[:, start:], 1e-5)
        assert_close(each.weights[:, 0], rows[:, slice(*memory._reading.prefix.document_span)], 1e-5)
        assert "".join(each.own_tokens) == tokenizer().decode(prompt.input_ids[start:])
    [alone] = (
        wrapped("llama").read(None).attention(Question("Who came?"), "L1H3", "all", by_token=True, own_tokens=True)
    )
    assert torch.equal(alone.own[:, 0] > 0, torch.ones_like(alone.own[:, 0]).tril() > 0)


def test_a_piece_that_ran_out_of_memory_is_recorded_once():
    lm, failures = reinstate.LanguageModel(tiny_model("llama"), tokenizer()), []
    passages = [Passage(story(), 0, 120), Passage(story(), 100, 110)]
    expected = lm.read(story(), record=SITES, passages=passages).recorded

    def allocate(vectors):
        if len(vectors) > 60:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return vectors

    found = lm.read(story(), Apply("L2.resid", allocate), record=SITES, passages=passages).recorded
    assert failures
    for site in SITES:
        assert_close(found[site], expected[site], 1e-4)


@pytest.mark.parametrize(
    ("family", "edit", "message"),
    [
        ("llama", Zero("L3.mlp"), r"no site L3\.mlp"),
        ("llama", Zero("L0.q"), "or another site's"),
        ("qwen3_5_text", Zero("L0H0.q"), r"no site L0H0\.q.*Only layers 1, 2"),
        ("gemma4_text", Zero("L3H0.k"), r"L3H0\.k cannot be edited, since its layer reuses layer 1's"),
        ("llama", Patch("L0.mlp", torch.ones(16)), r"shape \[16\] does not fit L0\.mlp, of width 32"),
        ("llama", Patch("L0H0", torch.ones(32)), "does not fit"),
        ("llama", Patch("L0H0", torch.ones(2, 16)), "in each of 3 questions"),
        ("llama", Patch("L0H0", torch.ones(5, 16), by_token=True), "does not fit"),
        ("llama", Scale("L0.mlp", torch.ones(32, 2)), r"shape \[32, 2\]"),
        ("llama", Scale("L0H0", torch.eye(16)[:2], centre=1), "`centre`"),
        ("llama", Scale("L0H0", torch.eye(16)[:2], along=torch.ones(16)), "`along`"),
    ],
)
def test_what_does_not_fit_is_refused(family, edit, message):
    with pytest.raises(reinstate.InputError, match=message):
        read(family).ask(questions(story()), edit)
