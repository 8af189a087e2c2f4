import numpy as np
import pytest
import torch
from families import tiny_model, tokenizer
from reference import assert_close, eager

import reinstate
from reinstate import Question, Wording
from reinstate._api.reply import pieces_of
from reinstate._tools.trace.sentences import sentences_of
from reinstate._tools.trace.tracer import Tracer

QUESTION = Question("Who drove the tram?")
HEADS, LAYERS, INDICES = ["L2H3", "L1H0", "L1H2"], [2, 1, 1], [3, 0, 2]
NEW_TOKENS = 40


@pytest.fixture(scope="module", params=["llama", "gpt_oss"])
def answered(request, story):
    """A memory, with transformers' own answer and the heads' attention and outputs as it chose each token."""
    model = tiny_model(request.param)
    memory = reinstate.LanguageModel(model, tokenizer()).read(story.cut(150))
    prompt = memory.prompt(QUESTION).input_ids
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=NEW_TOKENS, do_sample=False)[0, len(prompt) :].tolist()
    reference, choosing = eager(model, prompt + ids), slice(len(prompt) - 1, -1)
    whole = memory.prompt(Question("{all_of_it}", all_of_it=reinstate.Passage(memory.document, 0, 150)))
    attention = reference.attention[LAYERS, INDICES].mean(0)[choosing, slice(*whole.sources["all_of_it"])]
    return memory, ids, attention, reference.outputs[2, choosing, 3]


def test_the_answer_and_its_attention_are_those_of_transformers(answered, request):
    memory, ids, attention, outputs = answered
    reply = memory.reply(QUESTION, max_new_tokens=NEW_TOKENS)
    answer = "".join(reply.pieces)
    if request.node.callspec.id == "llama":  # an answer with which tokenising again would show
        assert tokenizer().encode(answer, add_special_tokens=False) != ids
    assert reply.ids == ids
    assert answer == memory.generate(QUESTION, max_new_tokens=NEW_TOKENS)
    assert_close(memory.attention(reply, HEADS, reply.spans, pooled=True)[0].weights[:, 0], attention, 1e-5)
    assert_close(memory.record(reply, HEADS[0], reply.spans).output[0, :, 0], outputs)


def test_a_reply_keeps_its_thought_and_belongs_to_its_text(story):
    lm = reinstate.LanguageModel(tiny_model("llama"), tokenizer())
    with pytest.warns(UserWarning):  # the model has no thinking block, and its thought is cut off
        memory = lm.read(story.cut(30), think=3)
        reply, asked = memory.reply(QUESTION, max_new_tokens=4), memory.prompt(QUESTION).input_ids
    assert memory.prompt(reply).input_ids == asked + reply.ids[:-1]
    with pytest.raises(reinstate.InputError, match="cannot share a call"):
        memory.record([reply, QUESTION], spans="answer")
    with pytest.raises(reinstate.InputError, match="another text"):
        lm.read(story.cut(31)).record(reply)


def test_sentences_and_tokens_get_their_own_rows(answered, monkeypatch):
    memory, ids, attention, outputs = answered
    monkeypatch.setattr(
        "reinstate._tools.trace.tracer.find_sinks", lambda unrelated: np.zeros(unrelated.shape[1], bool)
    )
    monkeypatch.setattr("reinstate._tools.trace.tracer.sentences_of", lambda _: [range(7), range(7, NEW_TOKENS)])
    monkeypatch.setattr("reinstate._tools.trace.tracer._ROWS_AT_ONCE", 32)
    direction, ends = np.eye(16)[0], memory.token_offsets[:, 1]
    entries = Tracer(memory, HEADS, direction, Wording()).answer(QUESTION, NEW_TOKENS)
    tokens = [token for entry in entries for token in entry["tokens"]]
    assert [token["id"] for token in tokens] == ids
    rows = [slice(7), slice(7, None), *(slice(row, row + 1) for row in range(NEW_TOKENS))]
    for finding, row in zip([*entries, *tokens], rows, strict=True):
        best = finding["passages"][0]
        inside = (ends >= best["start"]) & (ends <= best["end"])  # a lone space goes with the next word
        assert best["mass"] == pytest.approx(attention[row].mean(0).numpy()[inside].sum(), abs=1e-4)
        assert finding["time_code"]["projection"] == pytest.approx(outputs[row, 0].mean().item(), abs=1e-3)


def test_an_answer_that_ends_at_once_is_empty(story):
    model = tiny_model("llama")
    memory = reinstate.LanguageModel(model, tokenizer()).read(story.cut(150))
    model.generation_config.eos_token_id = memory.reply(QUESTION, max_new_tokens=1).ids
    assert Tracer(memory, HEADS, np.ones(16), Wording()).answer(QUESTION, 5) == []


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. Orlov left.", " “Why?” she asked.", " Nobody knew"],
        ["Two things:\n\n", "1. A hamper.\n", "2. A wardrobe"],
        ["The  cafe\u0301   shut.", " It rained.", " Then\u200b  he left"],
        ["他走了。", "她问为什么。"],
        ["It " + "went on and " * 15 + "stopped 🚋."],
    ],
)
def test_tokens_fall_into_sentences(sentences):
    pieces = pieces_of(tokenizer().encode("".join(sentences), add_special_tokens=False), tokenizer())
    found = sentences_of(pieces)
    assert ["".join(pieces[index] for index in sentence) for sentence in found] == sentences
    assert all(pieces[sentence[-1]] for sentence in found)  # no character's first bytes are left behind
