"""Where in a model each site is, and how a hook reaches those that lie outside the attention function.

A layer's `attn` and `mlp` are what it adds to the residual stream. Families put norms and factors between a block and
that addition, so we watch one short pass and follow the outputs of each layer's modules into its sums.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from reinstate._engine import patches
from reinstate._engine.interface import IMPLEMENTATION, call
from reinstate._engine.layout import ModelLayout, Watcher
from reinstate._engine.passes import Batch, EarlyExit, Hook, SiteHook
from reinstate._engine.recurrent import RecurrentCache
from reinstate._errors import InputError
from reinstate._heads import ATTN, LAYER_OUTPUT, MLP, OUTPUT, QKV, RESID, Site, parse_site

Terms = dict[nn.Module | str, float]  # a tensor as a weighted sum of modules' outputs and of the two below
_INPUT, _UNKNOWN = "the layer's input", "anything else"
_SAME_VALUES = ("view", "reshape", "to", "contiguous", "type_as", "float", "dropout")


@dataclass(frozen=True)
class Block:
    """One decoder layer, as it was seen to compute."""

    module: nn.Module
    width: int
    one_stream: bool  # its input is [B, L, width], and not several such streams
    terms: dict[str, Terms]  # for `attn` and `mlp`, if it has them: the modules whose outputs it adds, in their order
    carries: dict[str, float]  # the factors of `resid`, `attn` and `mlp` in its output, if that is a plain sum

    @contextmanager
    def visiting(self, part: str, visit: Callable[[Tensor], None]) -> Iterator[None]:
        """In each pass, `visit` gets the part as [B, L, width], and the model goes on with what it leaves there."""
        terms, shape, earlier = self.terms.get(part, {self.module: 1.0}), list[int](), list[Tensor]()

        def on_input(_: nn.Module, arguments: tuple, named: dict[str, Any]) -> Any:
            hidden = _first_input(arguments, named)
            shape[:], earlier[:] = hidden.shape[-3:], []
            if part != RESID:
                return None
            visit(site := hidden.clone())
            return ((site, *arguments[1:]), named) if arguments else (arguments, named | {"hidden_states": site})

        def on_output(module: nn.Module, _: Any, output: Any) -> Any:
            own, factor = _first(output), terms[module]
            if len(terms) == factor == 1:
                visit(site := own.reshape(shape).clone())
            elif len(earlier) < len(terms) - 1:
                return earlier.append(factor * own.reshape(shape).float())
            else:  # the last term takes up the whole change
                visit(site := sum(earlier, factor * own.reshape(shape).float()))
                site = ((site - sum(earlier)) / factor).to(own.dtype)
            return site.view(own.shape) if own is output else (site.view(own.shape), *output[1:])

        with ExitStack() as stack:
            stack.enter_context(self.module.register_forward_pre_hook(on_input, with_kwargs=True))
            for module in terms if part != RESID else ():
                stack.enter_context(module.register_forward_hook(on_output))  # type: ignore[union-attr]
            yield


class Sites:
    """The sites of one model. Its layers are watched only when one of their own sites is first named."""

    def __init__(self, model: Any, layout: ModelLayout) -> None:
        self._model, self._layout, self.shapes = model, layout, layout.shapes
        self._counts = [shape.heads for shape in self.shapes]

    def parse(self, name: str) -> Site:
        """Refuses a site that this model lacks."""
        site = parse_site(name, self._counts)
        if reason := self._lacks(site):
            raise InputError(f"This model has no site {site}: {reason}. `lm.sites` lists those that it has.")
        return site

    def all(self) -> list[Site]:
        """In the order in which the model computes them."""
        found = []
        for layer, count in enumerate(self._counts):
            of_heads = [Site(layer, part, head) for part in (*QKV, OUTPUT) for head in range(count)]
            found += [Site(layer, RESID), *of_heads, Site(layer, ATTN), Site(layer, MLP)]
        return [site for site in found if self.has(site)]

    def has(self, site: Site) -> bool:
        """For a site of a layer and head that exist."""
        return not self._lacks(site)

    def is_own(self, site: Site) -> bool:
        """Whether its layer computes it. Some layers attend to an earlier one's keys and values."""
        return self.has(site) and (site.part not in ("k", "v") or self.shapes[site.layer].reuses is None)

    def carry(self, layer: int, part: str = RESID) -> float:
        """The factor by which a layer passes on its input, `attn` or `mlp`. It is 1 in nearly every family."""
        if not self.has(Site(layer, RESID)) or not {RESID, part} <= self.blocks[layer].carries.keys():
            raise InputError(
                f"Layer {layer} of this model does not add its blocks to one residual stream, so no path can be "
                "followed through it. Edit its sites in the library instead, or choose another model."
            )
        return self.blocks[layer].carries[part]

    def width(self, site: Site) -> int:
        if site.head is None:
            return self.blocks[site.layer].width
        return self.shapes[site.layer].key_dim if site.part in ("q", "k") else self.shapes[site.layer].value_dim

    @cached_property
    def blocks(self) -> list[Block]:
        model, layers = self._model, self._layout.layers or []
        watcher, cache = Watcher(type(model).__name__), RecurrentCache(config=model.config)
        tracers = [_Tracer(layer, watcher, cache) for layer in layers]
        with patches.torch_defaults(), patches.running_with(model, IMPLEMENTATION), ExitStack() as stack:
            for tracer in tracers:
                stack.enter_context(tracer.attached())
            call(model, torch.arange(1, 5, device=self._layout.input_device)[None], cache, watcher)
        return [tracer.block() for tracer in tracers]

    @contextmanager
    def attached(self, hooks: Sequence[Hook], batch: Batch, stop_after: int | None = None) -> Iterator[None]:
        """Runs those hooks that act on a layer's own sites, and ends the pass with the layer `stop_after`."""

        def visit(acting: list[SiteHook], tensor: Tensor) -> None:
            for hook in acting:
                hook.visit(tensor, batch)

        by_site: dict[tuple[int, str], list[SiteHook]] = {}
        for hook in hooks:
            if isinstance(hook, SiteHook) and hook.part in (RESID, ATTN, MLP, LAYER_OUTPUT):
                by_site.setdefault((hook.site.layer, hook.part), []).append(hook)
        with ExitStack() as stack:
            for (layer, part), acting in by_site.items():
                stack.enter_context(self.blocks[layer].visiting(part, partial(visit, acting)))
            if stop_after is not None and self._layout.layers:
                stack.enter_context(self._layout.layers[stop_after].register_forward_hook(_leave))
            yield

    def _lacks(self, site: Site) -> str | None:
        if site.head is not None:
            return None
        if not self.blocks:
            return "its layers cannot be told apart"
        if site.part == RESID:
            return None if self.blocks[site.layer].one_stream else "it keeps several residual streams"
        if site.part in self.blocks[site.layer].terms:
            return None
        block = "attention" if site.part == ATTN else "MLP"
        return f"layer {site.layer} has no {block}, or does not simply add it to the residual stream"


class _Tracer(TorchFunctionMode):
    """Follows the sums and multiples in one layer's own code. What happens inside its modules is not its concern."""

    def __init__(self, layer: nn.Module, watcher: Watcher, cache: RecurrentCache) -> None:
        super().__init__()
        self._layer, self._watcher, self._cache = layer, watcher, cache
        self._active = False
        self._known: dict[int, tuple[Tensor, Terms]] = {}  # by id; the tensor is kept alive, so no id comes twice
        self._ran: list[nn.Module] = []
        self._mixing: set[nn.Module] = set()  # attention, recurrent modules, and the norms that follow them
        self._additions: list[Terms] = []  # the residual stream after each addition

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._layer.register_forward_pre_hook(self._enter, with_kwargs=True))
            stack.enter_context(self._layer.register_forward_hook(self._exit))
            for child in self._layer.children():
                stack.enter_context(child.register_forward_pre_hook(lambda *_: setattr(self, "_active", False)))
                stack.enter_context(child.register_forward_hook(self._after_module, with_kwargs=True))
            stack.enter_context(self)
            yield

    def block(self) -> Block:
        """`attn` is what the mixing modules add to the stream, and `mlp` is the next addition after them."""
        first = next((place for place, module in enumerate(self._ran) if module in self._mixing), 0)
        later = [module for module in self._ran[first:] if module not in self._mixing]
        terms: dict[str, Terms] = {}
        for part, modules in ((ATTN, [module for module in self._ran if module in self._mixing]), (MLP, later)):
            added = ({module: stream[module] for module in modules if module in stream} for stream in self._additions)
            if found := next(filter(None, added), None):
                terms[part] = dict(found.items())
        carries = {
            part: self._output[term] / weight
            for part, added in ({RESID: {_INPUT: 1.0}} | terms).items()
            for term, weight in added.items()
            if weight and term in self._output
        }
        return Block(self._layer, self._shape[-1], len(self._shape) == 3, terms, carries)

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), named: Any = None) -> Any:
        result = function(*arguments, **(named or {}))
        if self._active and isinstance(result, Tensor) and arguments:
            self._follow(function.__name__.strip("_"), arguments, result)
        return result

    def _follow(self, name: str, arguments: tuple, result: Tensor) -> None:
        terms = self._terms(arguments[0])
        if name in ("add", "radd", "iadd"):
            other = self._terms(arguments[1])
            terms = {key: terms.get(key, 0) + other.get(key, 0) for key in terms | other}
            if _INPUT in terms or _UNKNOWN in terms:
                self._additions.append(terms)
        elif name in ("mul", "rmul", "imul") and torch.as_tensor(arguments[1]).numel() == 1:
            terms = {key: float(arguments[1]) * weight for key, weight in terms.items()}
        elif name not in _SAME_VALUES:
            terms = {_UNKNOWN: 1}
        self._known[id(result)] = result, terms

    def _terms(self, tensor: Any) -> Terms:
        return self._known[id(tensor)][1] if id(tensor) in self._known else {_UNKNOWN: 1}

    def _enter(self, _: nn.Module, arguments: tuple, named: dict[str, Any]) -> None:
        hidden = _first_input(arguments, named)
        self._known[id(hidden)], self._shape, self._active = (hidden, {_INPUT: 1}), hidden.shape, True

    def _exit(self, _: nn.Module, __: Any, output: Any) -> None:
        self._output, self._active = self._terms(_first(output)), False

    def _after_module(self, module: nn.Module, arguments: tuple, named: dict[str, Any], output: Any) -> None:
        given, output, self._active = [*arguments, *named.values()], _first(output), True
        if id(output) in self._known:  # dropout, which hands back what it got
            return
        attends = any(attention in module.modules() for attention in self._watcher.modules.values())
        follows = bool(given) and set(self._terms(given[0])) <= self._mixing
        if attends or follows or any(each is self._cache for each in given):
            self._mixing.add(module)
        self._ran.append(module)
        self._known[id(output)] = output, {module: 1}


def _first(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple | list) else output


def _first_input(arguments: tuple, named: dict[str, Any]) -> Tensor:
    return arguments[0] if arguments else named["hidden_states"]


def _leave(*_: Any) -> None:
    raise EarlyExit
