"""Compares the engine with the model's own forward pass, and its gradient with a finite difference.

New architectures keep coming, and callers add hooks and adapters to a model that they have already wrapped. So the
comparison runs when a model is wrapped, again whenever it has changed, and on a longer prompt before a document first
passes a position at which the config says that something changes.
"""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median_high
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from reinstate._engine import budget, host, patches, rope
from reinstate._engine.changes import ModelState, has_hooks, state_of, without_hooks
from reinstate._engine.engine import Engine
from reinstate._engine.hooks import Gains, TokenEdit
from reinstate._engine.prefix import padded_shape
from reinstate._errors import GradientError, InputError, first_line
from reinstate._heads import OUTPUT, Site
from reinstate._notes import note
from reinstate._progress import progress

_SHORT = 64  # tokens
_CHEAP = 512  # thresholds up to this are checked at once, and later ones when a prompt reaches them
_QUESTIONS = 5
_LABELS = 2048
_LOOSEST = 0.5  # unrelated logits are 1.4 apart
_THRESHOLD = re.compile("window|chunk|floor_scale|original_max_position|index_topk")
_TRY_FP32 = "Use dtype float32 or bfloat16, or another checkpoint."
_WHAT_HOOKS_SEE = (
    "Hooks see the document in pieces and the questions in padded batches, never the whole prompt, so one that picks "
    "tokens by position gives other numbers than a whole pass. Use an edit with `at=` instead."
)


class SelfCheck:
    def __init__(self, engine: Engine, sample: Sequence[int]) -> None:
        """`sample` is the tokens of some ordinary text."""
        self.engine, self._sample = engine, list(sample)
        self._structure = state_of(engine.model).structure
        self._checked_tokens, self._gradient_checked, self._wrapping = 0, False, True
        self.before_use(_CHEAP)
        self._wrapping = False

    def before_use(self, tokens: int) -> ModelState:
        """Makes sure that the model, as it is now, has been checked for prompts of this length."""
        state, config = state_of(self.engine.model), self.engine.config
        if state.structure != self._structure:
            self.engine.examine()
            self._structure, self._checked_tokens, self._gradient_checked = state.structure, 0, False
        if not self._checked_tokens:
            with self._same_experts():
                self._compare(self._short_length(), short=True)
        context = rope.context_length(config) or 2 * tokens + _SHORT
        passed = [each for each in _thresholds(config) if self._checked_tokens <= each < min(tokens, context - 16)]
        if passed:
            length = min(max(passed) + max(_SHORT, max(passed) // 8), context)
            with self._same_experts(), progress(f"Checking the engine at {length:,} tokens", 1, "prompts") as advance:
                self._compare(length, short=False)
                advance(1)
        return state

    def before_gradient(self) -> None:
        if self._gradient_checked:
            return
        try:
            with self._same_experts():
                error, tolerance = self._gradient_error()
        except RuntimeError as failure:
            if budget.is_out_of_memory(failure):
                raise
            raise GradientError(
                f"No gradient can be taken through this model ({first_line(failure)}). Measure each edit exactly."
            ) from failure
        if not error <= tolerance:
            raise GradientError(
                f"This model's gradient differs from a finite difference by {error:.0%}, as when a kernel has no "
                "backward pass. Load it without such kernels or in float32, or measure each edit exactly."
            )
        self._gradient_checked = True

    @property
    def _exact(self) -> bool:
        return self.engine.shapes[0].dtype.itemsize >= 4 and not getattr(self.engine.model, "is_quantized", False)

    @contextmanager
    def _same_experts(self) -> Iterator[None]:
        """In half precision, sends every token to the experts that the first pass within, a whole one, chose there.

        Rounding flips close choices of a router, and in a deep model nearly every token meets such a flip. That
        changes the logits by far more than rounding does, and says nothing about attention.
        """
        model, now = self.engine.model, {}
        mixtures = [module for module in model.modules() if type(module).__name__.endswith("Experts")]
        chosen: dict[nn.Module, tuple[Tensor, ...]] = {}

        def watch(original: Any, input_ids: Tensor, **named: Any) -> Any:
            positions = named.get("position_ids", torch.arange(input_ids.shape[1]))
            now["positions"] = positions.expand(input_ids.shape).flatten()
            return original(input_ids=input_ids, **named)

        def route(experts: nn.Module, original: Any, hidden: Tensor, *routing: Tensor, **named: Any) -> Any:
            if [len(each) for each in routing] == [len(now["positions"])] * 2:  # each token's experts, and weights
                first = chosen.setdefault(experts, routing)
                routing = tuple(each[now["positions"].to(each.device)] for each in first)
            return original(hidden, *routing, **named)

        with ExitStack() as stack:
            if mixtures and not self._exact:
                stack.enter_context(patches.replaced(model, "forward", partial(watch, model.forward)))
                for experts in mixtures:
                    stack.enter_context(
                        patches.computing(experts, partial(route, experts, patches.computation(experts)))
                    )
            yield

    def _short_length(self) -> int:
        limits = (rope.context_length(self.engine.config), rope.longrope_threshold(self.engine.config))
        return min(limit or _SHORT for limit in (*limits, _SHORT))

    def _tokens(self, count: int) -> list[int]:
        """The sample, after as many of its tokens in a random order as it takes."""
        draws = torch.randint(len(self._sample), (count,), generator=torch.Generator().manual_seed(0))
        return [*(self._sample[draw] for draw in draws.tolist()), *self._sample][-count:]

    def _compare(self, length: int, short: bool) -> None:
        engine, ids, hooked = self.engine, self._tokens(length), has_hooks(self.engine.model)
        try:
            if not short and engine.layout.input_device.type == "cpu":  # a CPU cannot recover from running out
                per_token = budget.working_bytes_per_token(engine.config, engine.shapes[0].dtype)
                if length * per_token > host.free_bytes():
                    raise torch.OutOfMemoryError
            references = self._references(ids, short)
            if hooked and self._depends_on_length(ids, references[0], short):
                note(f"A hook on this model depends on the length of its input. {_WHAT_HOOKS_SEE}")
                with without_hooks(engine.model):
                    return self._compare(length, short)
        except RuntimeError as failure:
            if not budget.is_out_of_memory(failure):
                raise
            if short:
                raise InputError(
                    f"The device ran out of memory on {length} tokens, which no max_tokens (--max-tokens) can help. "
                    "Free the device, or use a larger one."
                ) from failure
            note(f"The engine was not checked at {length:,} tokens: there is no memory for the model's own pass.")
            self._checked_tokens = length
            return None
        if hooked and not self._exact:
            note(f"Half precision is too coarse to check this model's hooks. {_WHAT_HOOKS_SEE}")
        if short:
            # Rounding builds up in a deep model, and transformers' own two kinds of attention show by how much.
            rounding = _distance(references[0], references[-1])
            self._tolerance = 1e-3 if self._exact else max(0.15, min(1.5 * rounding, _LOOSEST))
        tolerance = self._tolerance if short else min(2 * self._tolerance, _LOOSEST)
        error = self._error(ids, references)
        if not error <= tolerance and engine.shortcuts:
            engine.shortcuts = False
            error = self._error(ids, references)
            if error <= tolerance:
                note("This model's layers share state, so every edit runs from layer 0, more slowly.")
        if not error <= tolerance:
            self._report(length, error, tolerance, hooked)
        self._checked_tokens = length
        return None

    def _report(self, length: int, error: float, tolerance: float, hooked: bool) -> None:
        mismatch = (
            f"The engine does not reproduce {type(self.engine.model).__name__}: at {length:,} tokens its logits differ "
            f"from the model's own by {error:.1%}, and {tolerance:.1%} is allowed."
        )
        if not hooked:
            remedy = "Choose another model." if self._exact else "Try dtype float32, or choose another model."
            raise InputError(f"{mismatch} {remedy}")
        if self._wrapping:
            raise InputError(f"{mismatch} {_WHAT_HOOKS_SEE}")
        note(f"{mismatch} {_WHAT_HOOKS_SEE}")

    def _references(self, ids: list[int], short: bool) -> list[Tensor]:
        """The model's own logits, [questions, vocabulary], under each kind of attention that gives numbers."""
        model = self.engine.model
        # Eager attention needs memory quadratic in the length. In half precision it rounds, or overflows, its scores.
        fused = getattr(model, "_supports_sdpa", False) and not self.engine.layout.needs_eager
        if not short:
            kinds: list[str | None] = ["sdpa" if fused and len(ids) > 2 * _CHEAP else "eager"]
        else:
            kinds = ["eager"] if self._exact else ["eager", None]
        found = list(filter(_informative, (self._own_logits(ids, kind) for kind in kinds)))
        if not found and not short and fused:
            found = list(filter(_informative, [self._own_logits(ids, "sdpa")]))
        if not found:
            damaged = (name for name, weight in model.named_parameters() if _is_damaged(weight))
            raise InputError(
                f"The logits of {type(model).__name__} are not finite, or all equal, so nothing can be checked. "
                + next((f"Its weight {name} is not finite: use another checkpoint." for name in damaged), _TRY_FP32)
            )
        return found

    def _own_logits(self, ids: list[int], implementation: str | None) -> Tensor:
        model, tokens = self.engine.model, torch.tensor([ids], device=self.engine.layout.input_device)
        keep = (
            {"logits_to_keep": _QUESTIONS}
            if "logits_to_keep" in inspect.signature(type(model).forward).parameters
            else {}
        )
        with patches.running_with(model, implementation), torch.no_grad():
            return model(input_ids=tokens, use_cache=False, **keep)[0][0, -_QUESTIONS:].float().cpu()

    def _depends_on_length(self, ids: list[int], whole: Tensor, short: bool) -> bool:
        """Whether a token's logits change when later tokens are left out, as with a hook on the last position."""
        return not _distance(self._references(ids[:-1], short)[0][-1:], whole[-2:-1]) <= (
            1e-3 if self._exact else _LOOSEST
        )

    def _error(self, ids: list[int], references: list[Tensor]) -> float:
        """The relative error of a prefix and a padded batch, run whole and from the middle layer."""
        engine, (start, questions) = self.engine, _split(ids)
        labels = _labels(references[0])
        middle = Site(median_high(engine.layout.attention_layers), OUTPUT, 0)
        idle = TokenEdit(middle, [[] for _ in questions], lambda output: output)
        prefix, asked = engine.read(start), labels.expand(len(questions), -1)
        found = [engine.run(prefix, questions, [[]], asked)]
        try:
            found.append(engine.run(prefix, questions, [[idle], []], asked))
        except (KeyError, TypeError, IndexError, AttributeError):  # a layer missed what a skipped one leaves for it
            if not engine.shortcuts:
                raise
            return torch.inf
        return min(_distance(torch.cat(found), reference[:, labels]) for reference in references)

    def _gradient_error(self) -> tuple[float, float]:
        """The relative error and its tolerance, for a random change of every head's gain.

        The gradient is that of the logits' projection on their measured change. Rounding averages out over that many
        logits, while a path that the backward pass misses leaves a part of the change unexplained.
        """
        engine, ids, generator = self.engine, self._tokens(self._short_length()), torch.Generator().manual_seed(0)
        (start, questions), shape = _split(ids), padded_shape(engine.shapes)
        labels = _labels(self._references(ids, short=True)[0]).expand(len(questions), -1)
        prefix, spans = engine.read(start), [[(len(start), len(ids))] for _ in questions]
        directions = normalize(torch.randn(shape, generator=generator), dim=-1)
        directions[[not layer.heads for layer in engine.shapes]] = 0
        move = torch.randn(len(questions), *shape[:2], generator=generator)

        def central_difference(step: float) -> tuple[Tensor, float]:
            """The logits' slope, [questions, labels], and the share by which a step moved them."""
            variants = [[Gains(directions, spans, sign * step * move)] for sign in (1, -1)]
            up, down = _centred(engine.run(prefix, questions, variants, labels))
            return (up - down) / (2 * step), _distance(up, down) / 2

        # Small steps drown in rounding, and large ones meet curvature or change a token's experts, so try several.
        shares, tolerance = ((1e-2, 1e-3, 1e-4), 0.01) if self._exact else ((0.1, 0.25, 0.03), 0.15)
        step, errors = (0.1 if self._exact else 1.0), []
        moved = central_difference(step)[1]
        for share in shares:
            step *= min(share / max(moved, 1e-9), 10)
            (slope, moved), (again, _) = central_difference(step), central_difference(0.6 * step)
            weights = normalize(slope, dim=-1)  # the second difference has other rounding errors than these
            gradient = engine.differentiate(prefix, questions, Gains(directions, spans), labels, weights=weights)
            ratios = (gradient * move).sum((1, 2)) / (weights * again).sum(-1)
            errors.append(float((ratios - 1).abs().nan_to_num(torch.inf).median()))
            if errors[-1] <= tolerance:
                break
        return min(errors), tolerance


def _split(ids: list[int]) -> tuple[list[int], list[list[int]]]:
    """A prefix, and questions that end at each of the last few tokens."""
    split = len(ids) - _QUESTIONS - 2
    return ids[:split], [ids[split:stop] for stop in range(len(ids) - _QUESTIONS + 1, len(ids) + 1)]


def _labels(logits: Tensor) -> Tensor:
    """A spread of the vocabulary, without the tokens that some families forbid with a logit of minus infinity."""
    allowed = (logits > -1e30).all(0).nonzero()[:, 0]
    return allowed[:: max(1, len(allowed) // _LABELS)]


def _informative(logits: Tensor) -> bool:
    return bool((logits < torch.inf).all()) and logits[:, _labels(logits)].unique().numel() > len(logits)


def _is_damaged(weight: Tensor) -> bool:
    return weight.is_floating_point() and weight.itemsize > 1 and not weight.is_meta and not weight.isfinite().all()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(-1, keepdim=True)


def _distance(found: Tensor, expected: Tensor) -> float:
    """found: [..., questions, labels]. The worst relative error over the leading axes."""
    allowed = (expected > -1e30).all(0)
    found, expected = _centred(found[..., allowed]), _centred(expected[..., allowed])
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-6)
    # The median, because rounding can send a token of a mixture-of-experts model to another expert.
    return float(errors.median(-1).values.max())


def _thresholds(config: Any) -> list[int]:
    """Positions past which the model may compute differently, such as the size of a window."""
    settings = [vars(config), *rope.parameters(config)]
    return [size for each in settings for key, size in each.items() if type(size) is int and _THRESHOLD.search(key)]
