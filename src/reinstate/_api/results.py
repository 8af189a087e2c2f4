"""What a `Memory` returns. Every tensor is fp32, on the CPU."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Recording:
    """Heads' means over the tokens of each span.

    Attributes:
        heads: Names along the heads axis.
        spans: Names along the spans axis.
        output: [questions, spans, heads, head_dim], before the output projection and after any edit: R_ret.
        from_document: Like `output`: the part that is drawn from the document's tokens, before the head's own edit.
        attention_mass: [questions, spans, heads], the share of attention on the span's source. NaN where the span
            is not a `Passage`.
        uniform_mass: [questions, spans], the share that uniform attention would give.
    """

    heads: list[str]
    spans: list[str]
    output: Tensor
    from_document: Tensor
    attention_mass: Tensor
    uniform_mass: Tensor


@dataclass(frozen=True, eq=False)
class Attention:
    """Where heads attend in the document, from one question.

    Attributes:
        weights: [rows, heads, document tokens], shares of each head's whole attention. A row is a span's mean,
            or one token.
        rows: Each row's span name.
        offsets: [rows, 2], each row's [start, end) characters in its field's text.
    """

    weights: Tensor
    rows: list[str]
    offsets: np.ndarray


@dataclass(frozen=True)
class Prompt:
    """One question as the model sees it. Ranges are [start, end) in `input_ids`.

    Attributes:
        input_ids: The whole prompt.
        label_ids: Each label's tokens.
        spans: Each field's tokens in the question.
        sources: For the fields that are passages, their tokens in the document.
    """

    input_ids: list[int]
    label_ids: list[list[int]]
    spans: dict[str, tuple[int, int]]
    sources: dict[str, tuple[int, int]]
