"""The checks of the engine and of its gradient, and what callers do around the engine."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from families import DEVICES, saved, tiny_config, tiny_model, tokenizer
from reference import assert_close, gap, label_scores
from samples import questions, story
from transformers import AutoModelForCausalLM
from transformers.models.llama import modeling_llama

import reinstate
from reinstate._engine.engine import Engine
from reinstate._engine.selfcheck import SelfCheck
from reinstate._errors import GradientError
from reinstate._notes import collecting_notes

SHIFT = torch.linspace(-3, 3, 32)


def wrapped(model):
    return reinstate.LanguageModel(model, tokenizer())


def slopes(lm):
    return lm.read(story()).gradient(questions(story()), torch.ones(lm.shape))


@pytest.mark.filterwarnings("ignore:.*frequencies")
@pytest.mark.parametrize("own", ["eager", "sdpa"])
def test_a_reference_that_is_not_finite_checks_nothing(own, monkeypatch):
    model, stock = tiny_model("llama").half(), modeling_llama.eager_attention_forward
    model.set_attn_implementation(own)
    monkeypatch.setattr(
        modeling_llama, "eager_attention_forward", lambda *a, **k: (stock(*a, **k)[0] * torch.nan, None)
    )
    if own == "sdpa":
        wrapped(model)
        monkeypatch.setattr("reinstate._engine.passes.merge", lambda states, _: states[0])
    with pytest.raises(reinstate.InputError, match="nothing can be checked" if own == "eager" else "not reproduce"):
        wrapped(model)


@pytest.mark.parametrize("threshold", [100, 700])
def test_what_changes_only_past_a_threshold_in_the_config_is_noticed(threshold):
    model = tiny_model("llama", floor_scale=threshold)
    layer = model.model.layers[1].mlp
    forward = layer.forward  # counts positions within its input, so the engine's questions start again at zero
    layer.forward = lambda hidden: forward(hidden) * (1 + (torch.arange(hidden.shape[1]) >= threshold))[:, None]
    with pytest.raises(reinstate.InputError, match=r"does not reproduce .* at \d{3} tokens"):
        wrapped(model).read(story(600))


@pytest.mark.parametrize("kind", ["after", "before, in place", "everywhere"])
def test_a_hook_added_after_wrapping_acts_once(kind):
    lm = wrapped(tiny_model("llama"))
    first, second = lm.model.model.layers[:2]
    register = {
        "after": lambda: first.register_forward_hook(lambda _, __, output: output + SHIFT),
        "before, in place": lambda: second.register_forward_pre_hook(lambda _, given: given[0].add_(SHIFT)),
        "everywhere": lambda: torch.nn.modules.module.register_module_forward_hook(
            lambda module, _, output: output + SHIFT if module is first else None
        ),
    }
    with register[kind](), collecting_notes() as notes:
        memory, question = lm.read(story()), questions(story())[0]
        found = memory.ask_each(question, {"edited": reinstate.Zero("L1H1"), "plain": []}).loc["plain"].to_numpy()[0]
        assert_close(found, label_scores(lm.model, memory.prompt(question)))
    assert not notes


@pytest.mark.parametrize(("position", "layer", "first"), [(-1, 0, False), (-1, 2, True), (3, 0, False)])
def test_a_hook_that_picks_a_position_gets_a_warning(position, layer, first):
    model = tiny_model("llama")
    lm = None if first else wrapped(model)
    model.model.layers[layer].register_forward_hook(lambda _, __, output: (output[:, position].add_(SHIFT), output)[1])
    with pytest.warns(UserWarning, match="Hooks see the document in pieces"):
        (lm or wrapped(model)).read(story())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.model.layers[0].register_forward_hook(lambda _, __, output: output + SHIFT),
        lambda model: model.load_state_dict(model.state_dict()),
    ],
)
def test_a_change_between_reading_and_asking_gets_a_warning(change):
    lm = wrapped(tiny_model("llama"))
    memory = lm.read(story())
    lm.model(input_ids=torch.tensor([[5, 6]]), output_hidden_states=True)  # transformers adds hooks for this
    with collecting_notes() as notes:
        memory.ask(questions(story()))
    assert not notes
    change(lm.model)
    with pytest.warns(UserWarning, match="since the document was read"):
        memory.ask(questions(story()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "cut"), [("float32", "layers.2.mlp"), ("float32", "model.norm"), ("bfloat16", "mlp"), ("float16", "mlp")]
)
def test_a_missing_backward_pass_is_found(dtype, cut, device, tmp_path):
    lm = reinstate.load(saved(tmp_path, tiny_model("llama")), dtype=dtype, device=device)
    assert slopes(lm).any()
    for name, module in lm.model.named_modules():
        if name.endswith(cut):
            module.forward = lambda hidden, forward=module.forward: forward(hidden).detach()
    with pytest.raises(GradientError, match="gradient"):
        slopes(lm)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: torch.autocast("cpu", torch.bfloat16),
        torch.inference_mode,
        lambda: default_dtype(torch.bfloat16),
        lambda: torch.device("meta"),
    ],
    ids=["autocast", "inference mode", "default dtype", "default device"],
)
def test_the_callers_settings_change_nothing(setting):
    def results():
        lm = reinstate.load("random:tiny", device="cpu")
        memory, asked = lm.read(story()), questions(story())
        answers = memory.ask(asked, reinstate.Scale("L0H1", [1.0] * 16, 9))
        recorded = memory.record(asked).output, memory.attention(asked, "L1H0")[0].weights
        return answers.to_numpy(), *recorded, memory.gradient(asked, [[[1.0] * 16] * 4] * 2)

    with setting():
        found = results()
    for each, expected in zip(found, results(), strict=True):
        assert_close(each, expected, 0)


def test_a_model_built_in_inference_mode_answers():
    with torch.inference_mode():
        model = tiny_model("llama")
    assert gap(wrapped(model), tiny_model("llama")) < 1e-3


@pytest.mark.parametrize("wrap", [torch.nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_torchs_wrappers_are_looked_through(wrap):
    assert gap(wrapped(wrap(tiny_model("llama"))), tiny_model("llama")) < 1e-3


def test_linear_scaling_stretches_the_context_unless_it_is_for_some_layers_only():
    linear = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
    model = tiny_model("llama", rope_parameters=linear, max_position_embeddings=100)
    assert wrapped(model).context == 400
    assert gap(wrapped(model), model) < 1e-3
    mixed = {"full_attention": linear, "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
    assert wrapped(tiny_model("gemma3_text", rope_parameters=mixed)).context == 2048


@pytest.mark.filterwarnings("ignore:.*frequencies")
def test_flipped_experts_do_not_fail_the_check_in_half_precision_and_wrong_attention_still_does(monkeypatch):
    config = tiny_config("gpt_oss", num_hidden_layers=12, layer_types=None, num_local_experts=32, hidden_size=128)
    torch.manual_seed(0)
    config.initializer_range = 0.1
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    wrapped(model)._check.before_gradient()
    with monkeypatch.context() as patch, pytest.raises(reinstate.InputError, match="does not reproduce"):
        patch.setattr(SelfCheck, "_same_experts", lambda _: nullcontext())
        wrapped(model)
    monkeypatch.setattr("reinstate._engine.passes.merge", lambda states, _: states[-1])
    with pytest.raises(reinstate.InputError, match="does not reproduce"):
        wrapped(model)


def test_recurrent_layers_that_would_start_afresh_are_refused_in_any_precision():
    model = tiny_model("jamba", attn_layer_offset=1, attn_layer_period=2, num_experts=1).bfloat16()
    with pytest.raises(reinstate.InputError, match="cannot continue its recurrent"):
        Engine(model)
