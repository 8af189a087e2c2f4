"""Each kind of edit, against plain hooks on an eager pass."""

import copy

import numpy as np
import pytest
import torch
from families import tiny_model, tokenizer
from reference import assert_close, eager, label_scores, scaling
from samples import SORT, questions, story

import reinstate
from reinstate import Apply, Passage, Patch, Question, Scale, Zero

W, V = torch.nn.functional.normalize(torch.randn(2, 16, generator=torch.Generator().manual_seed(0)), dim=1)


@pytest.fixture(scope="module")
def lm():
    return reinstate.LanguageModel(tiny_model("llama"), tokenizer())


@pytest.fixture(scope="module")
def memory(lm):
    return lm.read(story())


def check(lm, memory, question, edits, by_hand):
    prompt = memory.prompt(question)
    expected = label_scores(lm.model, prompt, by_hand)
    assert_close(memory.ask(question, edits).to_numpy()[0], expected, 1e-5)
    assert (expected - label_scores(lm.model, prompt)).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("edit", "function"),
    [
        (Zero("L0H1"), torch.zeros_like),
        (Scale("L0H1", 5 * W.numpy()), scaling(W, 0)),
        (Scale("L0H1", W.tolist(), 3, centre=2.0), lambda o: o + 2 * ((o @ W) - 2)[:, None] * W),
        (Scale("L0H1", W, 3, along=V), lambda o: o + 2 * (o @ W)[:, None] * V),
        (Apply("L0H1", lambda o: 3 * o.flip(0)), lambda o: 3 * o.flip(0)),
    ],
)
def test_an_edit_acts_on_both_segments(lm, memory, edit, function):
    question = questions(story())[1]
    check(lm, memory, question, edit, [(0, 1, memory.prompt(question).spans.values(), function)])


@pytest.mark.parametrize("at", ["a", "all", "others"])
def test_at_names_the_tokens(lm, memory, at):
    question, start = questions(story())[0], memory._reading.cache.length
    prompt = memory.prompt(question)
    a, b, end = prompt.spans["a"], prompt.spans["b"], len(prompt.input_ids)
    spans = {"a": [a], "all": [(start, end)], "others": [(start, a[0]), (a[1], b[0]), (b[1], end)]}[at]
    check(lm, memory, question, Zero("L1H2", at=at), [(1, 2, spans, torch.zeros_like)])


@pytest.mark.parametrize("by_token", [False, True])
def test_patch_copies_another_trials_output(lm, memory, by_token):
    question, source = SORT("the ice the", "a the"), SORT("of to and", "in it")
    target, donor = memory.prompt(question), memory.prompt(source)
    outputs = eager(lm.model, donor.input_ids).outputs[0, :, 3]
    parts = {slot: outputs[slice(*donor.spans[slot])] for slot in "ab"}
    by_hand = [(0, 3, [target.spans[s]], lambda _, s=s: parts[s] if by_token else parts[s].mean(0)) for s in "ab"]
    check(lm, memory, question, Patch("L0H3", source, by_token=by_token), by_hand)


def test_an_edit_while_reading_changes_storage_and_not_the_question(lm):
    passage, question = Passage(story(), 3, 110), questions(story())[0]
    lm._engine.batch_tokens = 50
    try:
        memory = lm.read(story(), Scale("L0H1", W, -9, at=passage))
    finally:
        lm._engine.batch_tokens = None
    stored = memory.prompt(SORT(passage, "x")).sources["a"]
    check(lm, memory, question, [], [(0, 1, [stored], scaling(W, -9))])


def test_labels_of_several_tokens_get_their_joint_probability(lm, memory):
    labels = [" yes", " zqxv wibble", " zqxv wobble", " no"]
    question = Question("Is {a} there?", labels, "Answer:", a=Passage(story(), 3, 9))
    prompt, found = memory.prompt(question), memory.ask([question, SORT("x", "y")])
    assert max(map(len, prompt.label_ids)) > 2
    for label, ids in zip(labels, prompt.label_ids, strict=True):
        logp = eager(lm.model, prompt.input_ids + ids[:-1]).logp[-len(ids) :]
        assert found.loc[0, label] == pytest.approx(float(logp[range(len(ids)), ids].sum()), abs=1e-3)
    assert np.isnan(found.loc[1, " yes"])


def test_a_wrapped_model_is_left_as_it_was():
    model = tiny_model("llama").train()
    model.set_attn_implementation("sdpa")

    def state():
        modules = [
            (sorted(vars(m)), m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
        ]
        weights = [(weight.requires_grad, weight.grad, float(weight.detach().sum())) for weight in model.parameters()]
        return copy.deepcopy((modules, weights, model.config._attn_implementation, model.config.to_dict()))

    before = state()
    memory = reinstate.LanguageModel(model, tokenizer()).read(story(), rope=False)
    memory.ask_each(questions(story()), {0: Zero("L1H0"), 1: Zero("L2H0")})
    memory.gradient(questions(story()), torch.ones(3, 4, 16))
    with pytest.raises(ZeroDivisionError):
        memory.ask(questions(story()), Apply("L1H0", lambda _: 1 / 0))
    assert state() == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (Zero("L3H0"), "no head L3H0"),
        (Zero("first"), "not a head's name"),
        (Zero("L0H0", at="c"), "no span 'c'"),
        (Scale("L0H0", [1, 2]), r"Give \[16\]"),
        (Scale("L0H0", [0] * 16), "zero or not finite"),
        (Apply("L0H0", lambda output: output[0]), "Return a tensor of shape"),
        (Apply("L0H0", lambda output: output * torch.nan), "not finite"),
        (Patch("L0H0", SORT("x", "y"), by_token=True), "leave by_token off"),
        ("L0H0", "not an edit"),
    ],
)
def test_faulty_edits_are_refused(memory, edit, message):
    with pytest.raises(reinstate.InputError, match=message):
        memory.ask(questions(story()), edit)


def test_pairs_of_another_text_are_refused(memory):
    with pytest.raises(reinstate.InputError, match=r"memory.document"):
        memory.judge(reinstate.pairs(reinstate.document("story:tram"), 4, 10))
