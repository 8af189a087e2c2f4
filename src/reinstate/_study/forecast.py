"""What a run will need, from the model's config and the documents alone."""

from collections.abc import Iterator

from reinstate._engine import budget, host
from reinstate._engine.budget import GIB
from reinstate._errors import InputError
from reinstate._models import placement
from reinstate._prompts.prompt import PromptPrefix
from reinstate._study.opening import Plan
from reinstate._study.settings import BEHAVIOURAL, Settings
from reinstate._study.steps import interventions, sweep
from reinstate._study.work.pools import uses_ray

_EXCERPTS_LISTED = 12


def forecast(plan: Plan) -> Iterator[str]:
    stimuli, model = plan.stimuli, plan.manifest["model"]
    yield (
        f"Model: {model['name']}, {stimuli.spec.parameters / 1e6:,.0f} million parameters in {model['dtype']}, "
        f"{model['layers']} layers of {model['heads']} heads"
        + (f", a context of {model['context']:,} tokens." if model["context"] else ".")
    )
    for name, entry in list(stimuli.entries.items())[:_EXCERPTS_LISTED]:
        yield f"Document ({entry['role']}): {name}, {entry['words']:,} {entry['unit']}, {entry['tokens']:,} tokens."
    if len(stimuli.entries) > _EXCERPTS_LISTED:
        yield f"And {len(stimuli.entries) - _EXCERPTS_LISTED:,} more documents."
    yield from stimuli.notes
    yield from _memory(plan)
    yield from _work(plan)
    yield f"Nothing was written. The run would go to {plan.folder.path}."


def _memory(plan: Plan) -> Iterator[str]:
    stimuli, dtype = plan.stimuli, placement.DTYPES[plan.manifest["model"]["dtype"]]
    spec, tokens = stimuli.spec, max(entry["tokens"] for entry in stimuli.entries.values())
    weights, prefix = (
        spec.parameters * dtype.itemsize,
        tokens * spec.prefix_numbers_per_token * dtype.itemsize,
    )
    working = budget.working_bytes(budget.working_bytes_per_token(spec.text_config, dtype))
    layers, heads, head_dim = spec.shape
    localised = sum(entry["role"] in ("fit", "heldout") for entry in stimuli.entries.values())
    vectors = (
        3 * 4 * stimuli.settings.segments * layers * heads * head_dim * localised * _localisations(stimuli.settings)
    )
    yield (
        f"Memory: {weights / GIB:.2f} GiB of weights, {prefix / GIB:.2f} GiB for the longest document, and up to "
        f"{working / GIB:.2f} GiB to work in. Disk: {vectors / GIB:.2f} GiB of representations."
    )
    if uses_ray(plan.resources):
        yield "Each worker needs that much memory."
        return
    gpus = [device for device in placement.devices(plan.resources.device) if device.type == "cuda"]
    cap = (plan.resources.gpu_memory or float("inf")) * GIB
    on_gpus, on_host = sum(min(budget.free_bytes(gpu), cap) for gpu in gpus), host.free_bytes()
    free = f"{on_gpus / GIB:.1f} GiB on GPUs and " * bool(gpus) + f"{on_host / GIB:.1f} GiB of host memory"
    needed = _host_bytes(int(on_gpus) - weights - working, layers, prefix // layers) if gpus else weights + prefix
    amount = f"about {needed / GIB:.1f} GiB of host memory"
    if needed > on_host:
        yield f"This machine has {free} free, which is too little: the run needs {amount}."
    elif gpus and needed:
        yield f"This machine has {free} free, so a part would be streamed from {amount}."
    else:
        yield f"This machine has {free} free, which is enough."


def _host_bytes(room: int, layers: int, each: int) -> int:
    """`room` is what the GPUs have left for the prefix. Its layers go to the host first, pinned, and then weights."""
    if not (streamed := budget.layers_beyond(room, layers, each)):
        return 0
    return streamed * 2 * host.pinned_bytes(each // 2) + max(0, budget.STREAMING_BUFFERS * each - room)


def _localisations(settings: Settings) -> int:
    return 1 + len({"no_rope", "random_init"} & set(settings.steps))


def _work(plan: Plan) -> Iterator[str]:
    stimuli, settings = plan.stimuli, plan.stimuli.settings
    passes = _passes(plan)
    for step, count in passes.items():
        yield f"Work ({step}): {count:,.0f} question passes."
    spec, first = stimuli.spec, next(iter(stimuli.entries.values()))
    question = len(PromptPrefix(stimuli.prompter, None).encode(stimuli.wording("x", "x")).ids)
    question += round(2 * settings.segment_words * first["tokens"] / first["words"])
    lengths = [
        entry["tokens"]
        for entry in stimuli.entries.values()
        for _ in range(_localisations(settings) if entry["role"] in ("fit", "heldout") else 1)
        if entry["role"] != "shuffled" or "shuffled" in settings.steps
    ]
    layers, heads, head_dim = spec.shape
    per_token, per_key = 2 * spec.parameters, 4 * layers * heads * head_dim
    operations = sum(length * (per_token + per_key * length / 2) for length in lengths)
    operations += sum(passes.values()) * question * (per_token + per_key * max(lengths))
    yield (
        f"In all: {sum(lengths):,} tokens to read and {sum(passes.values()):,.0f} passes of about {question} tokens, "
        f"roughly {operations / 1e12:,.0f} TFLOP. `reinstate bench` times a pass on this machine."
    )


def _passes(plan: Plan) -> dict[str, float]:
    """An edit is counted as half a pass, since it starts at its own layer."""
    settings, (layers, heads, _) = plan.stimuli.settings, plan.stimuli.spec.shape
    if settings.pairs is None:
        raise InputError("There is nothing to order. Give a number of --pairs.")
    steps, trials = set(settings.steps), 2 * settings.pairs
    segments = settings.segments * (1 + len(settings.heldout))
    request = interventions.Request((), settings.alphas, settings.random_directions, settings.controls)
    conditions = ["intact", *steps & {"shuffled"}]
    edits = sum(len(interventions.variants_of(request, "top", [], condition)) for condition in conditions)
    swept = min(layers * heads, sweep.BY_ESTIMATE + sweep.BY_TRS + sweep.AT_RANDOM)
    costs = {
        "localize": segments,
        "attention": settings.segments,
        "behaviour": trials,
        "readout": trials / 2,
        "intervene": trials * edits / 2,
        "sweep": 2 * min(settings.sweep_pairs, settings.pairs) * (sweep.GRADIENT_PASSES + swept / 2),
        "shuffled": trials,
        "no_document": trials,
        "no_rope": segments,
        "random_init": segments,
    }
    steps |= {"localize"} if steps - BEHAVIOURAL else set()
    steps |= {"behaviour"} if steps & {"readout", "intervene", "sweep", "no_document"} else set()
    return {step: cost for step, cost in costs.items() if step in steps}
