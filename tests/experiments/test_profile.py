"""`profile` agrees with eager attention matrices, and finds the heads whose kind is known."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from command import succeed
from families import DEVICES, tiny_model, tokenizer
from reference import eager

import reinstate
from reinstate._engine import token_attention
from reinstate._experiments.profile import measure
from reinstate._experiments.profile.facts import FACTS, draw_facts, with_facts
from reinstate._experiments.profile.figures import sections
from reinstate._experiments.profile.results import LAGS, findings
from reinstate._run.folder import RunFolder

STORY = reinstate.document("story:tram")


def attention_of(model, ids):
    """[heads, tokens, tokens]."""
    found = eager(model, ids)
    return found.attention[found.present]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "family", ["gpt2", "gemma2", "gpt_oss", "llama4_text", "gemma4_text", "qwen3_5_text", "laguna"]
)
def test_every_measure_equals_the_eager_attention_matrix(family, device, monkeypatch):
    monkeypatch.setattr(token_attention, "_KEYS_AT_ONCE", 50)
    model, facts = tiny_model(family).to(device), draw_facts(STORY, 0)[:2]
    document = with_facts(STORY.cut(50), facts)
    memory = reinstate.LanguageModel(model, tokenizer()).read(document)

    tokens = np.random.default_rng(0).permutation(5000)[:100].tolist()
    found, matrix = measure._repeat(memory, pd.DataFrame([[1, *tokens]])), attention_of(model, [1, *tokens, *tokens])
    expected = [matrix[:, 101:, 1:101].diagonal(lag, 1, 2).mean(1) for lag in LAGS.tolist()]
    np.testing.assert_allclose(found["by_lag"][0], torch.stack(expected), atol=1e-4)
    np.testing.assert_allclose(found["previous"][0], matrix[:, 101:, 100:].diagonal(0, 1, 2).mean(1), atol=1e-4)

    a, b = (reinstate.Passage(document, start, start + 5) for start in (3, len(document) - 8))
    trial = pd.DataFrame([{"segment_a": a.text, "segment_b": b.text, "position_a": a.start, "position_b": b.start}])
    prompt = memory.prompt(reinstate.Wording()(a, b))
    quoted, sources = (np.r_[slice(*each["a"]), slice(*each["b"])] for each in (prompt.spans, prompt.sources))
    expected = attention_of(model, prompt.input_ids)[:, quoted[:, None], sources[:, None] + LAGS].mean(1)
    np.testing.assert_allclose(measure._quote(memory, trial, reinstate.Wording())["by_lag"][0], expected.T, atol=1e-4)

    # A random model has few hits, so the most attended positions themselves are compared.
    prompts, reading = [memory.prompt(fact.question(document)) for fact in facts], memory._reading
    answers = [torch.arange(*prompt.spans["secret"]) - 1 for prompt in prompts]
    recorder = token_attention.MostAttended(reading.engine.shapes, answers)
    reading.engine.run(reading.cache, [each.input_ids[reading.cache.length :] for each in prompts], [[recorder]], None)
    hits = measure._retrieve(memory, pd.DataFrame(facts))["hits"]
    for prompt, answer, places, counted in zip(prompts, answers, recorder.results(), hits, strict=True):
        expected = attention_of(model, prompt.input_ids)[:, answer].argmax(-1)
        assert torch.equal(places.T, expected)
        assert counted.tolist() == (expected == torch.arange(*prompt.sources["secret"])).sum(1).tolist()


def chat(story=STORY):
    lines = [story.passage(start, start + 40) for start in range(0, 400, 40)]
    return reinstate.Document.from_messages(
        [{"role": ("user", "assistant")[number % 2], "content": line} for number, line in enumerate(lines)]
    )


@pytest.mark.parametrize(
    "document",
    [
        STORY,
        chat(),
        reinstate.Document.from_text("".join(f"if step == {n}:\n    go({n})\n" for n in range(60)), "code", True),
        reinstate.Document.from_text("".join(f"第{n}天，电车停在山下，没有人下车。" for n in range(200)), "zh"),
        reinstate.document("nouns:all"),
    ],
    ids=lambda document: document.name,
)
def test_facts_are_spread_over_a_text_and_change_nothing_else(document):
    facts = draw_facts(document, 0)
    hidden = with_facts(document, facts)
    depths = [fact.question(hidden).fields["secret"].start / len(hidden) for fact in facts]
    np.testing.assert_allclose(depths, (np.arange(FACTS) + 0.5) / FACTS, atol=0.06)
    rest = hidden.text
    for fact in facts:
        rest = rest.replace(fact.sentence, "")
    assert (rest.replace(" ", "") if document.unit == "characters" else rest) == document.text
    assert [turn.role for turn in hidden.turns] == [turn.role for turn in document.turns]


def test_a_text_that_fills_the_context_makes_room_and_a_second_call_does_nothing(folder, command, forbid_weights):
    printed, run = command("profile", folder), reinstate.Run(folder)
    table = run.table("profile")
    assert list(table) == ["head", "duplicate_token", "induction", "previous_token", "retrieval", "trs"]
    assert table[["head", "trs"]].equals(run.table("heads")[["head", "trs"]])
    assert "To make room for its facts" in printed and "does not score as" in printed
    forbid_weights()
    assert command("profile", folder) == printed


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_chat_with_examples_and_thinking_is_profiled_without_those(make_run, command, tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps(chat(reinstate.document("story:glacier")).messages))
    folder = make_run(text=file, steps="localize", segment_words=6, pairs=3, shots=1, think=2)
    command("profile", folder)
    run = reinstate.Run(folder)
    document = run.document("profile/chat")
    memory = run.read(document, shots=0, think=0, device="cpu")
    expected = measure._retrieve(memory, pd.DataFrame(draw_facts(run.document(), 0)))
    assert len(document.turns) > 2
    np.testing.assert_allclose(run.table("profile_facts").query("head == 'L0H0'")["depth"], expected["depth"])
    np.testing.assert_array_equal(run.table("profile_facts")["hits"], expected["hits"].T.ravel())


def test_the_planted_head_attends_to_the_quoted_token(tmp_path):
    sizes = {"max_words": 400, "segments": 10, "segment_words": 12, "pairs": 4, "heldout": "story:tram"}
    reinstate.run_study(tmp_path, model="planted", steps="localize", device="cpu", **sizes)
    succeed("profile", tmp_path, "--device", "cpu")
    run = RunFolder(tmp_path)
    assert findings(run)[1].answer.startswith("L1H1 attends most to the same token")
    [section] = sections(run)
    curve = section.parts[-1].data.query("stimulus == 'quoted'").set_index("lag")["value"]
    assert curve[0] > 0.5 and curve.drop(0).max() < 0.05


def test_gpt2_has_the_published_heads(gpt2, tmp_path, monkeypatch):
    """Wang et al. (2022). The localisation that `profile` needs is as small as it can be."""
    monkeypatch.setattr(measure, "_DRAWS", 3)
    monkeypatch.setattr(measure, "_QUOTES", 3)
    sizes = {"max_words": 220, "segments": 8, "segment_words": 4, "pairs": 2, "heldout": "story:tram"}
    reinstate.run_study(tmp_path, model=gpt2, steps="localize", device="cpu", question="{a}\n{b}", **sizes)
    succeed("profile", tmp_path, "--device", "cpu")
    table = reinstate.Run(tmp_path).table("profile").set_index("head")
    rank = table.rank(ascending=False)
    assert rank["induction"][["L5H5", "L6H9"]].max() <= 5 and table["induction"][["L5H5", "L6H9"]].min() > 0.7
    assert rank["previous_token"]["L4H11"] == 1 and rank["previous_token"]["L2H2"] <= 6
    # L0H10 prefers nearer copies than these, which stand 100 tokens back.
    assert rank["duplicate_token"][["L3H0", "L0H1"]].max() <= 3 and rank["duplicate_token"]["L0H10"] <= 20
    assert table["retrieval"].max() > 0.5 and table["induction"][table["retrieval"].idxmax()] > 0.25
