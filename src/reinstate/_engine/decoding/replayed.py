"""Steps of decoding that a GPU replays as a CUDA graph. Launching a step's kernels takes longer than running them.

A graph fixes every shape and address. So each reply gets a slot, with room for its keys and values, and all that
changes from step to step is in one small tensor: each slot's token and position, and whether each edit acts there.
Slots are independent, so a waiting reply takes the slot of one that has ended.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from reinstate._engine import patches
from reinstate._engine.attention import merge
from reinstate._engine.decoding.plain import PlainSteps
from reinstate._engine.engine import Engine
from reinstate._engine.hooks import TokenEdit
from reinstate._engine.kernels import operators
from reinstate._engine.kernels.plain import AttentionSpec, AttentionState
from reinstate._engine.passes import Batch, Hook, Pass, SiteHook
from reinstate._engine.prefix import PrefixCache
from reinstate._engine.recurrent import forked

_SPARE_TOKENS = 256  # in a slot, at least; more are made as replies grow, at the cost of a new graph
_WORTH_A_FIRST_PASS = 1 / 8  # of the slots: replies wait until so many are free


class ReplayedSteps:
    """Its methods are those of `PlainSteps`. The hooks must be `TokenEdit`s. On a CPU it runs without a graph."""

    def __init__(self, engine: Engine, prefix: PrefixCache, hooks: Sequence[Hook], slots: int) -> None:
        self.recurrent = forked(prefix.recurrent, slots)
        self._engine = engine
        self._prefix = prefix
        self._edits = [hook for hook in hooks if isinstance(hook, TokenEdit)]
        self._slot_of: dict[int, int] = {}  # by row
        self._lengths = [0] * slots  # the tokens that have run in each
        self._stores: dict[int, list[Tensor]] = {}  # by layer: keys and values, [slots, capacity, H, D]
        self._capacity = 0
        device = engine.layout.input_device
        self._inputs = torch.zeros(2 + len(self._edits), slots, dtype=torch.long, device=device)
        self._no_length = torch.tensor(torch.nan, device=device)
        self._batch = Batch(list(range(slots)), [[0]] * slots, prefix.length)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._is_warm = False

    def room(self, running: Collection[int]) -> int:
        self._slot_of = {row: self._slot_of[row] for row in running}
        free = len(self._lengths) - len(running)
        return free if free >= _WORTH_A_FIRST_PASS * len(self._lengths) else 0

    def begin(self, batch: Batch) -> Tensor:
        first = PlainSteps(self._engine, self._prefix, self._edits, len(batch.rows))
        logits = first.begin(batch)
        slots = sorted(set(range(len(self._lengths))) - set(self._slot_of.values()))[: len(batch.rows)]
        for row, slot in zip(batch.rows, slots, strict=True):
            self._slot_of[row] = slot
            self._lengths[slot] = batch.length
        for layer, block in first.blocks.items():
            if layer not in self._stores:
                self._stores[layer] = [each.new_zeros(len(self._lengths), 0, *each.shape[2:]) for each in block[:2]]
        self._make_room(batch.length)
        index = torch.tensor(slots, device=self._inputs.device)
        for layer, block in first.blocks.items():
            for store, own in zip(self._stores[layer], block[:2], strict=True):
                store[index, : batch.length] = own
        for states, own in zip(self.recurrent.all_states(), first.recurrent.all_states(), strict=True):
            states[index] = own
        return logits

    def step(self, tokens: Mapping[int, int]) -> Tensor:
        slots = [self._slot_of[row] for row in tokens]
        self._make_room(max(self._lengths[slot] for slot in slots) + 1)
        inputs = torch.zeros(self._inputs.shape, dtype=torch.long).numpy()  # an idle slot runs token 0, to no effect
        for (row, token), slot in zip(tokens.items(), slots, strict=True):
            position = self._prefix.length + self._lengths[slot]
            acting = [edit.acts_at(row, position) for edit in self._edits]
            inputs[:, slot] = [token, self._lengths[slot], *acting]
            self._lengths[slot] += 1
        self._inputs.copy_(torch.from_numpy(inputs))
        return self._replay()[slots]

    def run(self) -> Tensor:
        """[slots, vocabulary]: one step, kernel by kernel."""
        tokens, lengths, *acting = self._inputs
        hooks = [_WhereMarked(edit, marks) for edit, marks in zip(self._edits, acting, strict=True)]
        positions = self._prefix.length + lengths
        slots = _Slots(self._stores, torch.arange(len(tokens), device=tokens.device), lengths, positions)
        state = _Step(self._prefix, self._batch, hooks, slots=slots)
        # No one length holds for all slots. A model that still uses it gets logits of NaN, which `check` notices.
        no_length = patches.replaced(self.recurrent, "get_seq_length", lambda *_, **__: self._no_length)
        with no_length, patches.free_launches():
            return self._engine.step(state, tokens[:, None], positions[:, None], self.recurrent)

    def _replay(self) -> Tensor:
        if not self._inputs.is_cuda or not self._is_warm:
            self._is_warm = True  # kernels are now compiled and constants uploaded, which a capture cannot do
            return self.run()
        with torch.cuda.device(self._inputs.device):
            if self._graph is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._logits = self.run()
                self._graph = graph
            self._graph.replay()
        return self._logits

    def _make_room(self, tokens: int) -> None:
        if tokens <= self._capacity:
            return
        more = max(tokens // 2, _SPARE_TOKENS) + tokens - self._capacity
        self._capacity += more
        self._graph = None
        self._is_warm = False
        for layer, stores in self._stores.items():
            self._stores[layer] = [pad(store, (0, 0, 0, 0, 0, more)) for store in stores]


@dataclass(frozen=True)
class _Slots:
    stores: dict[int, list[Tensor]]
    numbers: Tensor  # [slots], like the next two
    lengths: Tensor  # the tokens that each held before this step
    positions: Tensor  # of this step's tokens, from the start of the prefix


@dataclass
class _Step(Pass):
    slots: _Slots = field(kw_only=True)

    def _attention(
        self, layer: int, query: Tensor, keys: Tensor, values: Tensor, spec: AttentionSpec
    ) -> tuple[AttentionState, None]:
        slots = self.slots
        own = slots.stores[layer]
        for store, new in zip(own, (keys, values), strict=True):
            store[slots.numbers, slots.lengths] = new[:, 0]
        shared = self.prefix.read(layer, self.prefix.length)
        firsts = None if spec.window is None else len(shared[0]) + slots.lengths - spec.reach(slots.positions)
        attend = operators.step_kernel(query.device)
        state = attend(query[:, 0], shared, own, slots.lengths, firsts, spec)
        return merge([AttentionState(state.output[:, None], state.lse[:, None])], spec), None


class _WhereMarked(SiteHook):
    def __init__(self, edit: TokenEdit, marks: Tensor) -> None:
        super().__init__(edit.site)
        self._edit = edit
        self._marks = marks  # [slots]

    def visit(self, tensor: Tensor, batch: Batch) -> None:
        self._edit.apply(tensor, self._marks[:, None] > 0)
