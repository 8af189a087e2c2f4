"""Single paths and the split of a projection, against plain hooks and the model's own weights."""

import functools
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from families import DEVICES, tiny_model, tokenizer
from reference import assert_close
from samples import questions, story
from transformers import CONFIG_MAPPING

import reinstate
from reinstate._engine.attribution import split_projection
from reinstate._engine.paths import _add, estimate_paths, run_paths
from reinstate._heads import LAYER_OUTPUT, Site, parse_site

# By hand: the modules whose outputs a layer adds to the residual stream, and the layer of the head that is edited.
FAMILIES = {
    "llama": ("self_attn", "mlp", 0),
    "olmo2": ("post_attention_layernorm", "post_feedforward_layernorm", 0),
    "gpt_neox": ("attention", "mlp", 0),
    "qwen3_5_text": ("self_attn", "mlp", 1),
}

# Beam shrinks the residual stream at each addition, so a layer passes on its input, attention and MLP by three factors.
HAS_BEAM = pytest.mark.skipif("beam" not in CONFIG_MAPPING, reason="this transformers has no Beam")


@functools.cache
def read(family, device="cpu", dtype=torch.float32):
    plain = {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0} if family == "gemma4_text" else {}
    model = tiny_model(family, **plain)
    for layer in model.base_model.layers if family == "gemma4_text" else ():
        layer.layer_scalar.fill_(0.7)
    for layer in model.base_model.layers if family == "beam" else ():
        torch.nn.init.zeros_(layer.self_attn.gate_proj.weight)  # no path leads into an output gate
    return reinstate.LanguageModel(model.to(device, dtype), tokenizer()).read(story(40))


def direction(memory, site):
    width = memory._reading.engine.sites.width(site)
    return torch.nn.functional.normalize(torch.randn(width, generator=torch.Generator().manual_seed(0)), dim=0)


def arguments(memory, layer, alpha):
    reading, asked = memory._reading, questions(story(70))[1:]
    asked = [reinstate.Wording()(*(field.text for field in each.fields.values())) for each in asked]
    encoded, edit = reading.encode(asked), f"L{layer}H1"
    [[hook]] = reading.hooks(
        [reinstate.Scale(edit, direction(memory, parse_site(edit)), alpha, at="all")], asked, encoded
    )
    labels = torch.tensor([each.labels for each in encoded])[..., 0]
    return asked, (reading.engine, reading.cache, [each.ids for each in encoded], labels, hook)


def paths_above(memory, layer):
    named = [f"L{layer}.mlp", *(f"L{layer + 1}{part}" for part in ("H2.q", "H2.k", "H3.v", ".mlp"))]
    return [*map(parse_site, named), Site(len(memory._reading.engine.shapes) - 1, LAYER_OUTPUT)]


@torch.no_grad()
def eager(model, family, ids, changes):
    """The last log probabilities, and all that was seen. changes: {(layer, part): function of that tensor}."""
    seen, file = {}, sys.modules[type(model).__module__]

    def visit(key, tensor):
        seen[key] = changes.get(key, lambda same: same)(tensor.clone())
        return seen[key].clone()

    def attention(module, *given, original=file.eager_attention_forward, **named):
        """Every query head gets keys and values of its own."""
        whole = (each.repeat_interleave(given[0].shape[1] // each.shape[1], 1) for each in given[:3])
        changed = [visit((module.layer_idx, part), each) for part, each in zip("qkv", whole, strict=True)]
        with mock.patch.object(module, "num_key_value_groups", 1, create=True):
            output, weights = original(module, *changed, *given[3:], **named)
        return visit((module.layer_idx, "output"), output), weights

    def on_output(key, _, __, output):
        return (visit(key, output[0]), *output[1:]) if isinstance(output, tuple) else visit(key, output)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(file, "eager_attention_forward", attention))
        for number, layer in enumerate(model.base_model.layers):
            modules = [
                getattr(layer, FAMILIES[family][0], None) or layer.linear_attn,
                getattr(layer, FAMILIES[family][1]),
            ]
            for part, module in zip(("attn", "mlp", LAYER_OUTPUT), (*modules, layer), strict=True):
                stack.enter_context(module.register_forward_hook(functools.partial(on_output, (number, part))))
        logits = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False, logits_to_keep=1).logits
    return logits[0, -1].log_softmax(-1).cpu(), seen


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_path_equals_path_patching_by_hand(family, device):
    memory, layer = read(family, device), FAMILIES[family][2]
    (asked, given), paths = arguments(memory, layer, -9), paths_above(memory, layer)
    paths += [Site(3, "attn")] if family == "qwen3_5_text" else []
    found, prompt, start = run_paths(*given, paths)[1], memory.prompt(asked[1]), memory._reading.cache.length
    run = functools.partial(eager, given[0].model, family, prompt.input_ids)
    unit, labels = direction(memory, Site(layer, "output", 1)).to(device), given[3][1]

    def edit(output):
        output[0, start:, 1] -= 10 * (output[0, start:, 1] @ unit)[:, None] * unit
        return output

    (unedited, clean), (edited, after) = run({}), run({(layer, "output"): edit})
    written = after[layer, "attn"] - clean[layer, "attn"]
    expected = [unedited, edited]
    for path in paths:
        key, shown = path[:2], {(path.layer - 1, LAYER_OUTPUT): lambda stream: stream + written}
        if path.part == LAYER_OUTPUT:
            wanted = clean[key] + written
        elif path.part == "mlp":
            held = {(path.layer, "attn"): lambda _, path=path: clean[path.layer, "attn"]}
            wanted = after[key] if path.layer == layer else run(shown | held)[1][key]
        else:
            wanted = run(shown)[1][key]
        if path.head is not None:
            wanted = torch.where(torch.arange(4, device=device)[:, None, None] == path.head, wanted, clean[key])
        expected.append(run({key: lambda _, wanted=wanted: wanted})[0])
    expected = torch.stack(expected)[:, labels]
    assert_close(found, expected, 1e-4)
    moved = (expected[2:] - expected[0]).abs().amax(1) > 5e-4
    assert moved.tolist() == [family != "gpt_neox", *[True] * (len(paths) - 1)]  # a parallel MLP cannot see the head


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "layer"),
    [("llama", 0), ("qwen3_5_text", 1), ("gemma4_text", 1), ("nemotron_h", 1), pytest.param("beam", 0, marks=HAS_BEAM)],
)
def test_for_a_small_edit_the_estimates_are_the_effects_and_add_up(family, layer, device):
    memory = read(family, device)
    sites, given = memory._reading.engine.sites, arguments(memory, layer, 0.98)[1]
    later = [site for site in sites.all() if site.layer > layer and sites.is_own(site)]
    paths = [site for site in later if site.part in ("q", "k", "v", "mlp") or not sites.shapes[site.layer].heads]
    paths = [path for path in [Site(layer, "mlp"), *paths] if sites.has(path) and path.part != "resid"]
    paths.append(Site(len(sites.shapes) - 1, LAYER_OUTPUT))
    estimates, preference = estimate_paths(*given, paths), -run_paths(*given, paths[::4]).diff()[..., 0]
    exact = preference[:, 1:] - preference[:, :1]
    assert (estimates[:, ::4] - exact[:, 1:]).norm() < 0.05 * exact[:, 1:].norm()
    assert (estimates.sum(1) - exact[:, 0]).norm() < 0.05 * exact[:, 0].norm()


def split(memory, value, components, spans):
    reading = memory._reading
    unit = direction(memory, value)
    return split_projection(
        reading.engine, reading.prefix.ids, True, value, unit, components, spans, [], lambda _: None
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_projection_is_split_as_the_weights_say(device):
    memory, spans = read("llama", device), [(20, 30), (25, 65)]
    model, value = memory._reading.engine.model, parse_site("L2H3.v")
    with mock.patch.object(memory._reading.engine, "batch_tokens", 40):
        found = split(memory, value, list(map(parse_site, ["L0.resid", "L0H2", "L1H1", "L1.mlp"])), spans)
    seen, layers = eager(model, "llama", memory._reading.prefix.ids, {})[1], model.model.layers
    stream = seen[1, LAYER_OUTPUT][0]
    scale = (stream.square().mean(1) + model.config.rms_norm_eps).rsqrt()
    reads = (
        direction(memory, value).to(device) @ layers[2].self_attn.v_proj.weight[16:] * layers[2].input_layernorm.weight
    )
    written = [
        model.model.embed_tokens.weight[memory._reading.prefix.ids],
        seen[0, "output"][0, :, 2] @ layers[0].self_attn.o_proj.weight[:, 32:48].T,
        seen[1, "output"][0, :, 1] @ layers[1].self_attn.o_proj.weight[:, 16:32].T,
        seen[1, "mlp"][0],
        stream,
    ]
    by_token = torch.stack([each @ reads * scale for each in written], 1).detach().cpu()
    assert_close(found, torch.stack([by_token[slice(*span)].mean(0) for span in spans]), 1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "family",
    [
        "olmo2",
        "gemma4_text",
        "gpt_neox",
        "qwen3_5_text",
        "nemotron_h",
        "deepseek_v2",
        pytest.param("beam", marks=HAS_BEAM),
    ],
)
def test_the_parts_add_up_to_the_projection_and_the_heads_to_their_layer(family, device):
    memory = read(family, device)
    sites = memory._reading.engine.sites
    layer = max(layer for layer, shape in enumerate(sites.shapes) if shape.heads)
    whole = [Site(0, "resid"), *(site for site in sites.all() if site.layer < layer and site.part in ("attn", "mlp"))]
    heads = [Site(1, "output", head) for head in range(4)]
    found = split(memory, Site(layer, "v", 2), [*whole, *heads], [(token, token + 1) for token in range(20, 60)])
    remainder = found[:, -1] - found[:, : len(whole)].sum(1)  # biases of the value and its norm, alike at every token
    assert remainder.std() < 1e-3 * found[:, -1].std()
    if family != "gpt_neox":  # its output projection has a bias
        assert_close(found[:, -5:-1].sum(1), found[:, whole.index(Site(1, "attn"))])


@pytest.mark.filterwarnings("ignore:This model's RoPE")
@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_follows_fp32(device):
    found = []
    for memory in (read("llama", device), read("llama", device, torch.bfloat16)):
        given, paths = arguments(memory, 0, -9)[1], paths_above(memory, 0)
        scores, components = run_paths(*given, paths), list(map(parse_site, ["L0.resid", "L0H2", "L1H1", "L1.mlp"]))
        parts = split(memory, parse_site("L2H3.v"), components, [(20, 30), (25, 65)])
        found.append((scores[:, 1:] - scores[:, :1], estimate_paths(*given, paths), parts))
    for exact, rounded in zip(*found, strict=True):
        assert (rounded - exact).norm() < 0.25 * exact.norm()


@pytest.mark.parametrize("device", DEVICES)
def test_a_change_far_below_bf16s_step_is_kept_on_average(device):
    stream = torch.full((100_000,), 1.5, dtype=torch.bfloat16, device=device)
    _add(torch.full(stream.shape, 1e-3), stream)
    assert float(stream.double().mean()) - 1.5 == pytest.approx(1e-3, rel=0.05)
