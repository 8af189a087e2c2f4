"""Streaming the prefix, and running out of memory."""

import pytest
import torch
from families import DEVICES, tiny_model, tokenizer
from reference import assert_close, gap
from samples import questions, story

import reinstate
from reinstate._engine import budget, host


def everything(lm):
    memory, asked = lm.read(story()), questions(story()) * 4
    recording, edits = memory.record(asked), {"low": reinstate.Zero("L0H1"), "high": reinstate.Zero("L2H0", at="all")}
    return [
        torch.tensor(memory.ask_each(asked, edits).to_numpy()),
        recording.output,
        recording.attention_mass,
        memory.values([asked[0].fields["a"]]),
        memory.gradient(asked, torch.ones(lm.shape)),
        *(each.weights for each in memory.attention(asked, ["L0H1", "L2H2"])),
    ]


def assert_same(found, expected):
    for each, reference in zip(found, expected, strict=True):
        assert_close(each, reference, 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("streamed", [{0, 1, 2}, {0, 2}, {1}])
def test_a_streamed_prefix_gives_the_same_results(streamed, device, monkeypatch):
    lm = reinstate.LanguageModel(tiny_model("llama").to(device), tokenizer())
    expected = everything(lm)
    monkeypatch.setattr(budget, "layers_to_stream", lambda *_: streamed)
    lm._engine.batch_tokens = 70
    assert lm.read(story())._reading.cache.streamed == streamed
    assert_same(everything(lm), expected)


def limit_tokens(lm, limit):
    failures = []

    def allocate(_, arguments):
        if arguments[0].shape[:2].numel() > limit:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory.")

    lm.model.model.layers[1].mlp.register_forward_pre_hook(allocate)
    return failures


def test_running_out_of_memory_shrinks_the_batch_and_goes_on():
    lm = reinstate.LanguageModel(tiny_model("llama"), tokenizer())
    expected, failures = everything(lm), limit_tokens(lm, 150)
    assert_same(everything(lm), expected)
    assert failures


def test_what_never_fits_is_refused():
    lm = reinstate.LanguageModel(tiny_model("llama"), tokenizer())
    limit_tokens(lm, 5)
    with pytest.raises(reinstate.InputError, match=r"ran out of memory.*--max-tokens"):
        lm.read(story())


def test_a_prefix_that_fits_nowhere_is_refused_before_the_pass(monkeypatch):
    lm = reinstate.LanguageModel(tiny_model("llama"), tokenizer())
    passes = limit_tokens(lm, 0)
    monkeypatch.setattr(host, "free_bytes", lambda: 1000)
    with pytest.raises(reinstate.InputError, match=r"needs .* GiB of host memory"):
        lm.read(story())
    assert not passes


def test_ten_times_the_questions_make_no_larger_batch():
    lm, sizes = reinstate.LanguageModel(tiny_model("llama"), tokenizer()), []
    lm.model.model.layers[0].register_forward_pre_hook(lambda _, given: sizes.append(given[0].shape[:2].numel()))
    memory = lm.read(story())
    sizes.clear()
    memory.ask(questions(story()) * 200)
    assert len(sizes) > 10
    assert max(sizes) <= 2048


@pytest.mark.parametrize("family", ["mistral", "falcon_h1"])
def test_a_piece_that_ran_out_of_memory_leaves_no_trace_in_windows_or_recurrent_states(family):
    model, fresh, failures = tiny_model(family), tiny_model(family), []

    def allocate(_, given):
        if given[0].shape[1] > 100:
            failures.append(1)
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.model.layers[2].register_forward_pre_hook(allocate)
    assert gap(reinstate.LanguageModel(model, tokenizer()), fresh) < 1e-3
    assert failures
