"""The model's own logits and the engine's on the same tokens, and how far apart they are.

The engine reads all but the last few tokens as a prefix. It then asks questions that end at each of those, so that one
whole pass of the model gives the right answer to all of them.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median_high
from typing import Any

import torch
from torch import Tensor, nn

from reinstate._engine import patches
from reinstate._engine.engine import Engine
from reinstate._engine.hooks import TokenEdit
from reinstate._errors import InputError
from reinstate._heads import OUTPUT, Site

QUESTIONS = 5
FEWEST_TOKENS = QUESTIONS + 3
FP32_TOLERANCE = 1e-3
HALF_TOLERANCE = 0.15
USE_FP32 = "Use dtype float32 or bfloat16, or another checkpoint."
_SMALLEST_SPREAD = 0.01  # nats; flatter logits count as this steep, or rounding alone would be a large share of them
_EAGER_UP_TO = 1024  # tokens, since eager attention needs memory quadratic in the length


def is_exact(engine: Engine) -> bool:
    """Whether the model computes in fp32, where rounding is too small to hide a fault."""
    return engine.shapes[0].dtype.itemsize >= 4 and not getattr(engine.model, "is_quantized", False)


def own_logits(engine: Engine, ids: Sequence[int], attention: str | None) -> Tensor:
    """[questions, vocabulary], at the last tokens. `attention` names a function of transformers', or the model's."""
    model = engine.model
    tokens = torch.tensor([ids], device=engine.layout.input_device)
    arguments = {"use_cache": False}
    if "logits_to_keep" in inspect.signature(type(model).forward).parameters:
        arguments["logits_to_keep"] = QUESTIONS  # type: ignore[assignment]
    with patches.torch_defaults(), patches.running_with(model, attention):
        logits = model(input_ids=tokens, **arguments)[0]
    return logits[0, -QUESTIONS:].float().cpu()


def leanest_attention(engine: Engine) -> str:
    return "sdpa" if getattr(engine.model, "_supports_sdpa", False) else "eager"


def references(engine: Engine, ids: Sequence[int], short: bool) -> list[Tensor]:
    """The model's own logits under one kind of attention; for a short prompt in half precision, under two.

    In half precision eager attention rounds its scores, or overflows, so another kind may have to stand in for it.
    """
    fused = "eager" if engine.layout.needs_eager else leanest_attention(engine)
    kinds: list[str | None]
    if short:
        kinds = ["eager"] if is_exact(engine) else ["eager", None]
    else:
        kinds = [fused if len(ids) > _EAGER_UP_TO else "eager"]
    found = [own_logits(engine, ids, kind) for kind in kinds]
    if not short and kinds != [fused] and not _is_informative(found[0]):
        found.append(own_logits(engine, ids, fused))
    usable = list(filter(_is_informative, found)) or list(filter(_is_finite, found))
    if not usable:
        damaged = [name for name, weight in engine.model.named_parameters() if _is_damaged(weight)]
        remedy = f"Its weight {damaged[0]} is not finite: use another checkpoint." if damaged else USE_FP32
        raise InputError(
            f"The logits of {type(engine.model).__name__} are not finite, so nothing can be checked. {remedy}"
        )
    return usable


def engine_errors(engine: Engine, ids: Sequence[int], expected: Sequence[Tensor]) -> Tensor:
    """[references, 3, questions]: the relative errors of a plain pass, and of two that start from the middle layer."""
    start, questions = split(ids)
    labels = allowed_labels(expected[0])
    asked = labels.expand(len(questions), -1)
    middle = Site(median_high(engine.layout.attention_layers), OUTPUT, 0)
    idle = TokenEdit(middle, [[] for _ in questions], lambda output: output)
    prefix = engine.read(start)
    plain = engine.run(prefix, questions, [[]], asked)
    try:
        resumed = engine.run(prefix, questions, [[idle], []], asked)
    except (KeyError, TypeError, IndexError, AttributeError):  # a layer missed what a skipped one leaves for it
        if not engine.shortcuts:
            raise
        return torch.full((1, 1, 1), torch.inf)
    found = torch.cat([plain, resumed])
    return torch.stack([relative_errors(found, each[:, labels]) for each in expected])


def split(ids: Sequence[int]) -> tuple[list[int], list[list[int]]]:
    """A prefix, and questions that end at each of the last few tokens."""
    cut = len(ids) - QUESTIONS - 2
    stops = range(len(ids) - QUESTIONS + 1, len(ids) + 1)
    return list(ids[:cut]), [list(ids[cut:stop]) for stop in stops]


def allowed_labels(logits: Tensor) -> Tensor:
    """The vocabulary, without the tokens that some families forbid with a logit of minus infinity."""
    return (logits > -1e30).all(0).nonzero()[:, 0]


def centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)


def relative_errors(found: Tensor, expected: Tensor) -> Tensor:
    """[..., questions], from found [..., questions, labels] and expected [questions, labels]."""
    labels = allowed_labels(expected)
    right = centred(expected[..., labels].double())
    gaps = centred(found[..., labels].double()) - right
    return gaps.norm(dim=-1) / right.norm(dim=-1).clamp(min=_SMALLEST_SPREAD * len(labels) ** 0.5)


def distance(found: Tensor, expected: Tensor) -> float:
    """The median of the questions' errors, because rounding can send one token of a mixture to another expert."""
    return float(relative_errors(found, expected).median())


def all_equal(logits: Tensor) -> bool:
    """Whether no question prefers any token, as after an overflow that a norm has turned into zeros."""
    allowed = logits[:, allowed_labels(logits)]
    return bool((allowed == allowed[:, :1]).all())


@contextmanager
def same_experts(engine: Engine) -> Iterator[None]:
    """In half precision, sends every token to the experts that the first pass within, a whole one, chose there.

    Rounding flips close choices of a router, and in a deep model nearly every token meets such a flip. That changes
    the logits by far more than rounding does, and says nothing about attention.
    """
    model = engine.model
    mixtures = _rounded_mixtures(engine)
    chosen: dict[nn.Module, tuple[Tensor, ...]] = {}
    positions = torch.empty(0)  # of the present pass's tokens

    def watch(original: Any, input_ids: Tensor, **named: Any) -> Any:
        nonlocal positions
        given = named.get("position_ids", torch.arange(input_ids.shape[1]))
        positions = given.expand(input_ids.shape).flatten()
        return original(input_ids=input_ids, **named)

    def route(experts: nn.Module, original: Any, hidden: Tensor, *routing: Tensor, **named: Any) -> Any:
        if [len(each) for each in routing] == [len(positions)] * 2:  # each token's experts, and their weights
            first = chosen.setdefault(experts, routing)
            routing = tuple(each[positions.to(each.device)] for each in first)
        return original(hidden, *routing, **named)

    with ExitStack() as stack:
        if mixtures:
            stack.enter_context(patches.replaced(model, "forward", partial(watch, model.forward)))
            for experts in mixtures:
                pinned = partial(route, experts, patches.computation(experts))
                stack.enter_context(patches.computing(experts, pinned))
        yield


@contextmanager
def one_expert(engine: Engine) -> Iterator[None]:
    """As `same_experts`, where no whole pass can choose: every token goes to each layer's first expert."""

    def route(original: Any, hidden: Tensor, *routing: Tensor, **named: Any) -> Any:
        pinned = [each if each.is_floating_point() else torch.zeros_like(each) for each in routing]
        return original(hidden, *pinned, **named)

    with ExitStack() as stack:
        for experts in _rounded_mixtures(engine):
            stack.enter_context(patches.computing(experts, partial(route, patches.computation(experts))))
        yield


def _rounded_mixtures(engine: Engine) -> list[nn.Module]:
    if is_exact(engine):
        return []
    return [module for module in engine.model.modules() if type(module).__name__.endswith("Experts")]


def _is_finite(logits: Tensor) -> bool:
    return bool((logits < torch.inf).all()) and len(allowed_labels(logits)) > 0


def _is_informative(logits: Tensor) -> bool:
    return _is_finite(logits) and not all_equal(logits)


def _is_damaged(weight: Tensor) -> bool:
    return weight.is_floating_point() and weight.itemsize > 1 and not weight.is_meta and not weight.isfinite().all()
