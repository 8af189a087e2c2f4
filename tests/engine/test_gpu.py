"""What only a GPU can show: half precision, the long-context kernels, and a real memory cap."""

import functools
import gc

import pytest
import torch
from families import saved, tiny_model, tokenizer
from reference import gap, token_scores
from samples import questions, story
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import reinstate
from reinstate._engine import attention, devices, host, norms, readout
from reinstate._engine.engine import Engine
from reinstate._engine.hooks import Gains
from reinstate._engine.kernels import operators, plain
from reinstate._engine.scoring import Request, score
from reinstate._tools.bench.workload import Workload

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
    pytest.mark.filterwarnings("error:The .* attention kernel cannot be used"),
]


@pytest.fixture(autouse=True)
def clean_device():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@torch.no_grad()
def own_margins(model, workload):
    prompts = torch.tensor([workload.prefix + question for question in workload.questions], device="cuda")
    logits = torch.cat([model(input_ids=some, logits_to_keep=1, use_cache=False).logits for some in prompts.split(2)])
    return logits[:, 0, workload.labels[0]].double().diff()[:, 0].cpu()


def our_margins(lm, workload):
    prefix = lm._engine.read(workload.prefix)
    return lm._engine.run(prefix, workload.questions, [[]], workload.labels)[0].double().diff()[:, 0], prefix


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_errs_at_most_twice_as_much_as_transformers_own(dtype):
    lm, workload = reinstate.load("random:llama-1b", dtype=dtype), Workload(32000, 2100, 40)
    found = {"reinstate": our_margins(lm, workload)[0], "transformers": own_margins(lm.model, workload)}
    truth = own_margins(lm.model.float(), workload)
    errors = {name: float((margins - truth).square().mean().sqrt()) for name, margins in found.items()}
    print(f"RMS margin error in {dtype}: {errors}; the margins' spread is {truth.std():.3f}")
    assert truth.std() > 5 * errors["transformers"]
    assert errors["reinstate"] <= 2 * errors["transformers"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_scores_of_many_tokens_in_half_precision_err_at_most_twice_as_much_as_transformers_own(dtype):
    lm, workload = reinstate.load("random:llama-1b", dtype=dtype), Workload(32000, 2100, 12)
    start, stems = workload.prefix, [ids[: 100 + number] for number, ids in enumerate(workload.questions)]
    requests = [Request(stem, 5, [start[:60], start[70:110], start[:1]]) for stem in stems]

    def whole_passes(model):
        found = [token_scores(model, start)]
        for stem, scored, labels in requests:
            found.append(token_scores(model, start + stem)[-scored:])
            found += [token_scores(model, start + stem + label)[-len(label) :] for label in labels]
        return torch.cat(found)

    prefix = lm._engine.read(start, logprobs=True)
    ours = torch.cat([prefix.logprobs[1:], score(lm._engine, prefix, requests, [[]])[0]])
    own, truth = whole_passes(lm.model), whole_passes(lm.model.float())
    for part in (slice(len(start) - 1), slice(len(start) - 1, None)):
        assert (ours - truth)[part].norm() <= 2 * (own - truth)[part].norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_output_head_keeps_its_sums_in_fp32(dtype):
    head = torch.nn.Linear(4096, 30_001, device="cuda", dtype=dtype)
    states = torch.randn(3, 5, 4096, device="cuda", dtype=dtype)
    with torch.no_grad():
        found = readout._in_fp32(head, head.forward, states)
        expected = states.double() @ head.weight.double().T + head.bias
    assert (found - expected).abs().max() < 1e-4
    assert readout._multiplies_into_fp32(states.device, dtype) or torch.cuda.get_device_capability() < (8, 0)


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma4_text", "gpt_oss", "llama4_text", "qwen3_5_text"])
def test_long_labels_under_edits_side_by_side_in_bf16_follow_fp32(family, tmp_path):
    model = tiny_model(family)
    for weight in model.parameters():
        weight.data *= 0.4 if weight.ndim > 1 else 1  # sharp attention would magnify rounding
    labels = [" the old ice was blue" * 8, " no door", " yes"]
    asked = [reinstate.Question("Who came to the {a}?", labels, "It is", a="ice " * count) for count in (2, 30, 33)]
    found = []
    for device, dtype in (("cuda", "bfloat16"), ("cpu", "float32")):
        lm = reinstate.load(saved(tmp_path, model), device=device, dtype=dtype)
        memory = lm.read(story(), logprobs=True)
        push = [3.0] * lm._engine.shapes[1].value_dim
        variants = {head: reinstate.Add(f"L1H{head}", push, at="all") for head in range(4)}
        answers = torch.tensor(memory.ask_each(asked, variants).to_numpy())
        tokens = torch.tensor(memory.likelihood_each(labels, variants)["logp"].to_numpy())
        found.append([each - each.mean(0) for each in (answers, tokens, memory.logprobs[1:])])
        assert len(memory.generate(["Who?", "What happens?"], (), 3, temperature=1, top_p=0.9)) == 2
    for each, truth in zip(*found, strict=True):
        assert (each - truth).norm() < 0.25 * truth.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.1), ("float16", 0.02)])
def test_the_estimate_in_half_precision_follows_the_one_in_fp32(dtype, tolerance):
    lm, workload = reinstate.load("random:llama-1b", dtype=dtype), Workload(32000, 30_000, 4)
    gains = Gains(torch.full(lm.shape, lm.shape[2] ** -0.5), workload.spans.tolist())

    def estimate(engine):
        return engine.differentiate(engine.read(workload.prefix), workload.questions, gains, workload.labels)

    found, truth = estimate(lm._engine), estimate(Engine(lm.model.float()))
    print(f"Relative error of the estimate in {dtype}: {(found - truth).norm() / truth.norm():.3f}")
    assert (found - truth).norm() < tolerance * truth.norm()


@pytest.mark.parametrize(("batch", "length", "keys"), [(3, 170, 700), (9, 171, 5003), (1, 2500, 4096), (12, 175, 2100)])
def test_half_precision_kernels_match_plain_attention_forward_and_backward(batch, length, keys):
    generator, spec = torch.Generator().manual_seed(0), plain.AttentionSpec(128**-0.5)
    shapes = [(batch, length, 2, 4, 128)] * 2 + [(batch, length, 2, 128)] * 2 + [(1, keys, 2, 128)] * 2
    upstream, *given = (1.5 * torch.randn(shape, generator=generator).cuda().bfloat16() for shape in shapes)
    query, own_keys, own_values = (tensor.clone().requires_grad_() for tensor in given[:3])
    found, _ = attention.Differentiable.apply(
        query, own_keys, own_values, lambda: [plain.KVBlock(*given[3:], keys)], spec
    )
    exact = [tensor.float().requires_grad_() for tensor in given]
    all_keys, all_values = (torch.cat([exact[n + 2].expand(batch, -1, -1, -1), exact[n]], 1) for n in (1, 2))
    hidden = torch.ones(length, keys + length, device="cuda", dtype=torch.bool).triu(keys + 1)[:, None, None]
    scores = (torch.einsum("blhgd,bkhd->blhgk", exact[0], all_keys) * spec.scale).masked_fill(hidden, -torch.inf)
    expected = torch.einsum("blhgk,bkhd->blhgd", scores.softmax(-1), all_values)
    ours = (found, *torch.autograd.grad(found, (query, own_keys, own_values), upstream))
    for each, truth in zip(ours, (expected, *torch.autograd.grad(expected, exact[:3], upstream.float())), strict=True):
        assert (each - truth).norm() < 0.02 * truth.norm()


@pytest.mark.parametrize(
    ("key_dim", "value_dim", "window", "length"),
    [
        (128, 128, 1024, 170),
        (64, 64, 128, 170),
        (256, 256, 512, 2500),
        (192, 128, None, 2100),
        (192, 128, None, 30),
        (512, 512, None, 170),
    ],
)
def test_kernels_for_windows_and_other_sizes_of_head_match_plain_attention(key_dim, value_dim, window, length):
    generator, spec = torch.Generator().manual_seed(0), plain.AttentionSpec(key_dim**-0.5, window)

    def random(*shape):
        return 1.5 * torch.randn(shape, generator=generator).cuda().bfloat16()

    query = random(3, length, 2, 2, key_dim)
    assert window is None or operators.choose_windowed(query)
    for rows, keys, offset in ((1, 2200, 2200), (3, length, 0)):
        block = plain.KVBlock(random(rows, keys, 2, key_dim), random(rows, keys, 2, value_dim), offset)
        found, expected = attention.attend(query, block, spec), plain.attend(query, block, spec)
        assert (found.output - expected.output).norm() < 0.02 * expected.output.norm()
        assert (found.lse - expected.lse).abs().max() < 0.05


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_wide_heads_attend_to_a_long_prefix_in_parts(dtype):
    generator, spec = torch.Generator().manual_seed(0), plain.AttentionSpec(512**-0.5)
    shapes = [(24, 170, 4, 2, 512), (1, 40_003, 4, 512), (1, 40_003, 4, 512)]
    query, keys, values = (1.5 * torch.randn(shape, generator=generator).to("cuda", dtype) for shape in shapes)
    block = plain.KVBlock(keys, values, 40_003)
    assert operators.choose(query, 512, 8160, 40_003) is operators._wide
    found, expected = attention.attend(query, block, spec), plain.attend(query, block, spec)
    assert (found.output - expected.output).float().norm() < 0.01 * expected.output.float().norm()
    assert (found.lse - expected.lse).abs().max() < 0.01


@pytest.mark.parametrize(
    "family", ["gemma3_text", "gemma4_text", "gpt_oss", "llama4_text", "deepseek_v2", "qwen3_5_text", "nemotron_h"]
)
def test_each_kind_of_model_in_bf16_follows_fp32(family, tmp_path):
    model = tiny_model(family)
    for weight in model.parameters():
        weight.data *= 0.4 if weight.ndim > 1 else 1  # sharp attention would magnify rounding
    found = []
    for device, dtype in (("cuda", "bfloat16"), ("cpu", "float32")):
        memory = reinstate.load(saved(tmp_path, model), device=device, dtype=dtype).read(story())
        asked = questions(story())
        found.append([memory.record(asked).output, memory.values([asked[0].fields["a"]])])
        assert len(memory.generate(["Who?", "What happens?"], max_new_tokens=3)) == 2
    for each, truth in zip(*found, strict=True):
        assert (each - truth).norm() < 0.15 * truth.norm()


def test_a_windowed_layer_holds_only_its_window_on_the_gpu():
    engine = Engine(tiny_model("mistral", max_position_embeddings=10**6).cuda())
    engine.read(range(100))
    before, prefix = torch.cuda.memory_allocated(), engine.read([5, 6, 7] * 10_000)
    assert torch.cuda.memory_allocated() - before < prefix.length * 2 * 8 * 4  # one layer's keys


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_windowed_layers_values_all_reach_the_host_though_little_is_pinned(mode):
    model = tiny_model("mistral", max_position_embeddings=10**6)
    ids = torch.randint(100, (20_000,), generator=torch.Generator().manual_seed(0)).tolist()
    expected, engine = Engine(model).read(ids), Engine(model.cuda())
    engine.batch_tokens = 512
    host.release_pinned()
    pinned = torch.cuda.host_memory_stats()["allocated_bytes.current"]
    with mode():
        found = engine.read(ids)
    for layer in reversed(engine.layout.attention_layers):  # the last copy is the likeliest to be late
        torch.testing.assert_close(found.values(layer), expected.values(layer), atol=0.02, rtol=0)
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] - pinned < found.values(0).nbytes / 2


def test_a_long_run_needs_no_math_kernel_and_its_memory_is_linear():
    lm, peaks = reinstate.load("random:small", dtype="bfloat16"), []
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        for context, trials in ((50_000, 192), (100_000, 192), (100_000, 1920)):
            torch.cuda.reset_peak_memory_stats()
            assert our_margins(lm, Workload(32000, context, trials))[0].std() > 0
            peaks.append(torch.cuda.max_memory_allocated())
    print(f"Peak GiB at 50k tokens, 100k, and 100k with ten times the questions: {[peak / 2**30 for peak in peaks]}")
    assert peaks[1] < 2 * peaks[0]
    assert peaks[2] < 1.1 * peaks[1]


def test_under_a_cap_the_prefix_streams_and_the_margins_stay():
    lm, workload = reinstate.load("random:llama-1b", dtype="bfloat16"), Workload(32000, 60_000, 16)
    expected = our_margins(lm, workload)[0]
    gc.collect()
    torch.cuda.empty_cache()
    devices.cap_memory([torch.device("cuda", 0)], 4.2)
    found, prefix = our_margins(lm, workload)
    assert prefix.streamed
    assert (found - expected).abs().max() < 0.25 * expected.std()


def test_weights_in_host_memory_give_the_same_answers(tmp_path):
    tiny_model("llama").save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm"], 0)
    places |= dict.fromkeys(["model.layers.1", "model.layers.2", "lm_head"], "cpu")
    variants = {"plain": [], "edited": reinstate.Zero("L1H0")}
    found, expected = (
        reinstate.load(tmp_path, device=device).read(story()).ask_each(questions(story()), variants)
        for device in (places, "cpu")
    )
    assert (found - expected).abs().to_numpy().max() < 1e-3


def test_norms_are_fused_unless_they_are_patched(monkeypatch):
    lm, stock, fused = reinstate.LanguageModel(tiny_model("llama").cuda(), tokenizer()), LlamaRMSNorm.forward, []
    monkeypatch.setattr(norms, "rms_norm", lambda *given: fused.append(1) or torch.nn.functional.rms_norm(*given))
    assert gap(lm, lm.model) < 1e-3
    assert fused
    patched = functools.wraps(stock)(lambda norm, hidden: stock(norm, hidden) / (1 + (hidden.shape[1] > 2)))
    monkeypatch.setattr(LlamaRMSNorm, "forward", patched)
    assert gap(lm, lm.model) < 1e-3
