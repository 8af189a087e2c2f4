"""What a run will need, from the model's config and the documents alone."""

from collections.abc import Iterator

from reinstate._engine import budget, host
from reinstate._engine.budget import GIB
from reinstate._models import placement
from reinstate._prompts.prompt import PromptPrefix
from reinstate._run.steps import Step, schedule
from reinstate._runner.plan import Plan

_DOCUMENTS_LISTED = 12


def forecast(plan: Plan) -> Iterator[str]:
    manifest, model = plan.manifest, plan.manifest.model
    context = f", a context of {model.context:,} tokens" if model.context else ""
    yield (
        f"Model: {model.name}, {plan.stimuli.spec.parameters / 1e6:,.0f} million parameters in {model.dtype}, "
        f"{model.outline}{context}."
    )
    for name, entry in list(manifest.documents.items())[:_DOCUMENTS_LISTED]:
        yield f"Document ({entry.role}): {name}, {entry.words:,} {entry.unit}, {entry.tokens:,} tokens."
    if len(manifest.documents) > _DOCUMENTS_LISTED:
        yield f"And {len(manifest.documents) - _DOCUMENTS_LISTED:,} more documents."
    yield from manifest.notes
    steps, wanted = list[Step](), manifest.settings.steps
    for step in schedule(plan.steps, wanted):
        if reason := step.skip(manifest):
            yield f"Skipped ({step.name}): {reason}"
        elif set(step.follows) <= set(wanted):
            steps.append(step)
    yield from _memory(plan, steps)
    yield from _work(plan, steps)
    yield f"Nothing was written. The run would go to {plan.folder.path}."


def _memory(plan: Plan, steps: list[Step]) -> Iterator[str]:
    spec, dtype = plan.stimuli.spec, placement.DTYPES[plan.manifest.model.dtype]
    tokens = max(entry.tokens for entry in plan.manifest.documents.values()) + _example_tokens(plan)
    by_layer = [numbers * dtype.itemsize for numbers in spec.prefix_numbers(tokens)]
    weights, prefix, layers = spec.weight_bytes(dtype), sum(by_layer), len(by_layer)
    working = budget.working_bytes(budget.working_bytes_per_token(spec.text_config, dtype))
    disk = sum(step.disk(plan.manifest) for step in steps)
    yield (
        f"Memory: {weights / GIB:.2f} GiB of weights, {prefix / GIB:.2f} GiB for the longest document, and up to "
        f"{working / GIB:.2f} GiB to work in. Disk: {disk / GIB:.2f} GiB of representations."
    )
    if plan.resources.uses_ray:
        yield "Each worker needs that much memory."
        return
    gpus = [device for device in placement.devices(plan.resources.device) if device.type == "cuda"]
    cap = (plan.resources.gpu_memory or float("inf")) * GIB
    on_gpus, on_host = sum(min(budget.free_bytes(gpu), cap) for gpu in gpus), host.free_bytes()
    free = f"{on_host / GIB:.1f} GiB of host memory"
    free = f"{on_gpus / GIB:.1f} GiB on GPUs and {free}" if gpus else free
    needed = _host_bytes(int(on_gpus) - weights - working, layers, prefix // layers) if gpus else weights + prefix
    # A windowed layer's earlier values, which are half of what it does not keep, wait on the host.
    whole = (numbers * dtype.itemsize for numbers in spec.prefix_numbers(tokens, windows=False))
    needed += sum(size // 2 for size, kept in zip(whole, by_layer, strict=True) if kept < size)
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


def _question_tokens(plan: Plan) -> int:
    stimuli, first = plan.stimuli, next(iter(plan.manifest.documents.values()))
    frame = len(PromptPrefix(stimuli.prompter, None).encode(stimuli.wording("x", "x")).ids)
    return frame + round(2 * plan.manifest.settings.segment_words * first.tokens / first.words)


def _example_tokens(plan: Plan) -> int:
    return plan.manifest.settings.shots * _question_tokens(plan)


def _work(plan: Plan, steps: list[Step]) -> Iterator[str]:
    manifest, stimuli, model = plan.manifest, plan.stimuli, plan.manifest.model
    for step in steps:
        yield f"Work ({step.name}): {step.passes(manifest):,.0f} question passes."
    passes, question = sum(step.passes(manifest) for step in steps), _question_tokens(plan)
    # Steps share the reading of a document, unless they change the model or go through several test texts.
    tests = manifest.names("test", "shuffled") if manifest.names("test")[1:] else []
    readings = {
        (name, (step.reloads or name in tests) and step.name, number)
        for step in steps
        for name in manifest.names(*step.reads)
        if step.pools or name not in tests[1:]
        for number in range(step.readings)
    }
    lengths = [manifest.documents[name].tokens + _example_tokens(plan) for name, *_ in readings]
    per_token, per_key = 2 * stimuli.spec.parameters, 4 * sum(model.counts) * model.head_dim
    operations = sum(length * (per_token + per_key * length / 2) for length in lengths)
    operations += passes * question * (per_token + per_key * max(lengths))
    yield (
        f"In all: {sum(lengths):,} tokens to read and {passes:,.0f} passes of about {question} tokens, "
        f"roughly {operations / 1e12:,.0f} TFLOP. `reinstate bench` times a pass on this machine."
    )
    if manifest.settings.think:
        yield f"Beyond that, the model generates up to {manifest.settings.think:,} tokens before each answer."
