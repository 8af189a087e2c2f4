"""A language model on the engine."""

from pathlib import Path
from typing import Any

from reinstate._api.memory import Memory
from reinstate._api.reading import Reading
from reinstate._api.targets import Edits, hooks_of, in_document
from reinstate._engine import rope as rotary
from reinstate._engine import selfcheck
from reinstate._engine.engine import Engine
from reinstate._errors import InputError
from reinstate._heads import head_names
from reinstate._models import placement, weights
from reinstate._models.spec import RANDOM, ModelSpec, describe, refuse_unsuitable
from reinstate._progress import progress
from reinstate._prompts.fitting import cut_to_fit
from reinstate._prompts.prompt import INTRO, Prompter, PromptPrefix
from reinstate._text import Document

_CHECK_TEXT = (
    "The ferry left at six, the baker opened at seven, and by eight the square was full of people "
    "who had come to see the clock repaired. Which of those things happened first, and who noticed?"
)


class LanguageModel:
    """Wraps a transformers model that is already loaded. Between calls, the model is exactly as it was.

    The engine is first checked against the model's own forward pass, and a model that it misreads is refused.

    Attributes:
        model: The transformers model.
        tokenizer: Its tokenizer.
        shape: (layers, query heads in each, head_dim).
        heads: Every head's name, layer by layer.
        context: The longest prompt in tokens, if the model states one.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        refuse_unsuitable(type(model).__name__, model.config)
        self.model, self.tokenizer = model, tokenizer
        self._engine = Engine(model)
        first = self._engine.shapes[0]
        self.shape = (len(self._engine.shapes), first.heads, first.value_dim)
        self.heads = head_names(*self.shape[:2])
        self.context = rotary.context_length(self._engine.config)
        self._prompters: dict[tuple[str, bool], Prompter] = {}
        rotary.warn_if_rounded(self._engine.rotary)
        selfcheck.check(self._engine, tokenizer(_CHECK_TEXT)["input_ids"][:64])

    def __repr__(self) -> str:
        return f"LanguageModel({type(self.model).__name__}, {self.shape[0]} layers of {self.shape[1]} heads)"

    def read(
        self,
        document: Document | None,
        edits: Edits = (),
        *,
        max_tokens: int | None = None,
        intro: str = INTRO,
        chat: bool = True,
        rope: bool = True,
    ) -> Memory:
        """Make the one pass over a document.

        Args:
            document: The text, or None to ask questions without one.
            edits: Applied while reading, so they change what later layers store. Questions take their own.
            max_tokens: Cut the text so that the prompt before the question has at most this many tokens.
            intro: The start of the user's message, holding `{document}`.
            chat: Whether to use the tokenizer's chat template, if it has one.
            rope: False turns rotary position embedding off, here and in this memory's questions.
        """
        if not isinstance(document, Document | None):
            raise InputError("read takes a Document. Use reinstate.document(path) or Document.from_text(text, name).")
        if (intro, chat) not in self._prompters:
            self._prompters[intro, chat] = Prompter(self.tokenizer, intro, chat)
        prompter = self._prompters[intro, chat]
        if document is not None and max_tokens is not None:
            document = cut_to_fit(document, prompter, max_tokens, lambda prefix: len(prefix.ids))
        prefix = PromptPrefix(prompter, document)
        hooks = hooks_of(edits, self._engine, lambda at: [in_document(at, prefix)])
        with progress("Reading", len(prefix.ids), "tokens") as advance:
            cache = self._engine.read(prefix.ids, hooks, rope, advance)
        return Memory(Reading(self._engine, prefix, cache))


def load(
    model: str | Path,
    *,
    device: str | dict[str, Any] = "auto",
    dtype: str = "auto",
    random_init: bool = False,
    seed: int = 0,
    trust_remote_code: bool = False,
) -> LanguageModel:
    """Load a model and place it.

    Args:
        model: A hub name, `name@revision`, a folder, "planted" or "random:SHAPE".
        device: "auto", "cpu", "cuda", "cuda:N", or a `device_map` as accelerate takes it.
        dtype: "auto", "float32", "bfloat16" or "float16".
        random_init: Give the model's architecture fresh random weights.
        seed: For random weights.
        trust_remote_code: Let a model run Python code of its own.
    """
    if not isinstance(model, str | Path):
        raise InputError("load takes a model's name. Wrap a loaded one with reinstate.LanguageModel(model, tokenizer).")
    return build(describe(str(model), trust_remote_code), device, dtype, random_init, seed)


def build(spec: ModelSpec, device: str | dict[str, Any], dtype: str, random_init: bool, seed: int) -> LanguageModel:
    on_host = isinstance(device, dict) and set(device.values()) == {"cpu"}
    allowed = placement.devices(str(device) if not isinstance(device, dict) else "cpu" if on_host else "auto")
    precision = placement.DTYPES[placement.choose_dtype(spec, str(dtype).removeprefix("torch."), allowed[0])]
    device_map: Any = device
    if not isinstance(device, dict):
        quantised = getattr(spec.config, "quantization_config", None)  # only transformers knows its size
        device_map = str(device) if quantised else placement.place(spec, precision, allowed)
    if random_init or spec.name.startswith(RANDOM):
        # The repeat with random weights of a `random:` model must not be that model again.
        model = weights.random_model(spec, precision, device_map, 2 * seed + random_init)
    else:
        model = weights.trained_model(spec, precision, device_map)
    return LanguageModel(model, spec.tokenizer)
