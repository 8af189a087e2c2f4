"""Steps in slots, which a GPU replays, against transformers' own decoding. On a CPU they run without the graph."""

import pytest
import torch
from families import DEVICES, WINDOW, tiny_model, tokenizer
from samples import story

import reinstate
from reinstate._engine import decoding
from reinstate._engine.decoding import Decoding, check, generate, replayed
from reinstate._engine.decoding.plain import PlainSteps
from reinstate._engine.engine import Engine
from reinstate._engine.kernels import operators, plain
from reinstate._engine.passes import Batch

PREFIX = list(range(50, 90))
PROMPTS = [list(range(100 + 9 * row, 103 + 9 * row + row % 4)) for row in range(7)]
STOPS = range(0, 40_000, 12)  # so that replies end at different times


@pytest.fixture
def steps_run(monkeypatch):
    """Lets a CPU use slots too, and lists how many replies each step in slots had."""
    counts = []
    step = replayed.ReplayedSteps.step

    def counting(self, tokens):
        counts.append(len(tokens))
        return step(self, tokens)

    def can_replay(engine, prefix, hooks, slots):
        on_gpu = engine.layout.input_device.type == "cuda"
        allowed = check.can_replay(engine, prefix, hooks, slots) if on_gpu else check.replays_alike(engine, prefix)
        counts.clear()
        return allowed

    monkeypatch.setattr(replayed.ReplayedSteps, "step", counting)
    monkeypatch.setattr(replayed, "_SPARE_TOKENS", 4)  # so that the slots have to grow
    monkeypatch.setattr(decoding, "can_replay", can_replay)
    return counts


def own_reply(model, prompt, limit):
    ids = torch.tensor([PREFIX + prompt], device=model.device)
    found = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, do_sample=False, eos_token_id=list(STOPS)
    )
    return [token for token in found[0, ids.shape[1] :].tolist() if token not in STOPS]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma4_text", "gpt2", "deepseek_v2", "qwen3_5_text", "lfm2"])
def test_a_waiting_reply_takes_the_slot_of_one_that_has_ended(family, device, steps_run):
    model = tiny_model(family, tie_word_embeddings=False).to(device)  # tied, it would repeat one token
    engine = Engine(model)
    prefix = engine.read(PREFIX)
    limit = WINDOW + 4
    engine.batch_tokens = 3 * (limit + 6)  # three slots
    found = generate(engine, prefix, PROMPTS, [], Decoding(limit, set(STOPS)))
    assert found == [own_reply(model, prompt, limit) for prompt in PROMPTS]
    assert len(set(map(len, found))) > 2
    assert steps_run[0] == 3 and steps_run == sorted(steps_run, reverse=True)  # no slot idles while a reply waits


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_edits_act_in_slots_as_in_ordinary_passes(family, device, steps_run, monkeypatch):
    memory = reinstate.LanguageModel(tiny_model(family).to(device), tokenizer()).read(story(40))
    asked = [reinstate.Question("Who came to the {a}", (), a="ice " * count) for count in (1, 2, 5)]
    edits = [
        reinstate.Scale("L1H1", torch.ones(16), -3, at="all"),
        reinstate.Zero("L0H2.k", at="others"),
        reinstate.Add("L2.resid", torch.linspace(-4, 4, 32), at="answer"),
        reinstate.Zero("L1.mlp", at="a"),
    ]
    found = memory.generate(asked, edits, 12)
    assert steps_run or (family, device) == ("gpt_oss", "cuda")  # in fp32 its experts wait for the GPU
    assert found != memory.generate(asked, edits[:2], 12)
    monkeypatch.setattr(decoding, "can_replay", lambda *_: False)
    assert found == memory.generate(asked, edits, 12)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_counts_its_position_in_python_keeps_to_ordinary_passes(device, monkeypatch):
    model = tiny_model("llama").to(device)
    engine = Engine(model)
    prefix = engine.read(PREFIX)
    with engine.attached(prefix):
        assert check.replays_alike(engine, prefix)
        attention = type(model.model.layers[0].self_attn)
        forward = attention.forward

        def scaled_by_length(self, hidden_states, past_key_values, **others):
            factor = 1 + past_key_values.get_seq_length() // 8192  # as Llama 4's is: 1 for a long time
            return forward(self, hidden_states * factor, past_key_values=past_key_values, **others)

        monkeypatch.setattr(attention, "forward", scaled_by_length)
        assert not check.replays_alike(engine, prefix)


@pytest.mark.parametrize("device", DEVICES)
def test_a_router_that_rounding_flips_does_not_keep_a_mixture_from_replaying(device, monkeypatch):
    model = tiny_model("mixtral").to(device, torch.bfloat16)
    engine = Engine(model)
    prefix = engine.read(PREFIX)
    router = type(model.model.layers[0].mlp.gate)
    forward = router.forward

    def flipping(self, hidden):
        *others, chosen = forward(self, hidden)
        return *others, torch.randint_like(chosen, 4)

    monkeypatch.setattr(router, "forward", flipping)
    with engine.attached(prefix):
        assert check.replays_alike(engine, prefix)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_a_mixture_in_half_precision_has_the_logits_of_ordinary_passes_in_slots(family, device):
    engine = Engine(tiny_model(family).to(device, torch.bfloat16))
    prefix = engine.read(PREFIX)
    rows = list(range(len(PROMPTS)))

    def logits(kind):
        steps = kind(engine, prefix, [], len(rows))
        steps.begin(Batch(rows, [prompt[:3] for prompt in PROMPTS], prefix.length))
        return torch.cat([steps.step({row: 7 * row + step for row in rows}) for step in range(5)]).float()

    with engine.attached(prefix):
        assert check.replays_alike(engine, prefix)
        found = logits(replayed.ReplayedSteps)
        expected = logits(PlainSteps)
    errors = (found - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.median() < 0.05  # rounding flips a router in a few rows


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_model_that_waits_for_the_gpu_only_in_large_batches_replays_the_small_ones(steps_run, monkeypatch):
    model = tiny_model("llama", tie_word_embeddings=False).cuda()
    engine = Engine(model)
    prefix = engine.read(PREFIX)
    mlp = type(model.model.layers[0].mlp)
    forward = mlp.forward

    def waiting(self, hidden):
        if len(hidden) > 4:
            hidden.sum().item()
        return forward(self, hidden)

    monkeypatch.setattr(mlp, "forward", waiting)
    monkeypatch.setattr(check, "has_callers_code", lambda _: False)
    for prompts in (PROMPTS[:2], PROMPTS):
        found = generate(engine, prefix, prompts, [], Decoding(12, set(STOPS)))
        assert found == [own_reply(model, prompt, 12) for prompt in prompts]
        assert bool(steps_run) == (len(prompts) == 2)


def test_a_reply_that_has_ended_leaves_ordinary_passes():
    model = tiny_model("qwen3_5_text")
    engine = Engine(model)
    prefix = engine.read(PREFIX)
    rows = []
    model.model.embed_tokens.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    found = generate(engine, prefix, PROMPTS, [], Decoding(20, set(STOPS)))
    assert rows[0] == len(PROMPTS) > rows[-1]
    assert found == [own_reply(model, prompt, 20) for prompt in PROMPTS]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(
    ("slots", "group", "dims", "reach", "softcap"),
    [
        (1, 4, (128, 128), None, None),
        (64, 4, (128, 128), None, None),
        (9, 7, (64, 64), 100, None),
        (5, 2, (256, 256), 700, 5.0),
        (33, 1, (192, 128), None, None),
        (40, 2, (512, 512), None, None),
    ],
)
def test_the_kernel_for_slots_matches_plain_attention(slots, group, dims, reach, softcap):
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        return 1.5 * torch.randn(shape, generator=generator).cuda().bfloat16()

    shared = [random(5003, 2, dim) for dim in dims]
    own = [random(slots, 600, 2, dim) for dim in dims]
    lengths = torch.randint(600, (slots,), generator=generator).cuda()
    firsts = None if reach is None else 5003 + lengths - reach
    spec = plain.AttentionSpec(dims[0] ** -0.5, softcap=softcap)
    given = (random(slots, 2, group, dims[0]), shared, own, lengths, firsts, spec)
    found = operators.step_kernel(lengths.device)(*given)
    expected = plain.attend_in_slots(*given)
    assert (found.output - expected.output).float().norm() < 0.01 * expected.output.float().norm()
    assert (found.lse - expected.lse).abs().max() < 0.01
