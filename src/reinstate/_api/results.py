"""What a `Memory` returns. Every tensor is fp32, on the CPU."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from reinstate._errors import InputError
from reinstate._heads import parse_site


@dataclass(frozen=True, eq=False)
class Recording:
    """Sites' means over the tokens of each span. `recording[name]` gives one site's, [questions, spans, width].

    Attributes:
        heads: The names of the heads or other sites, along the heads axis.
        spans: Names along the spans axis.
        output: [questions, spans, heads, width], after any edit. For a head it is R_ret, before the output projection.
            Sites that are narrower than the widest are padded with zeros.
        from_document: Like `output`: the part that is drawn from the document's tokens, before any edit of the
            head's output. NaN for a site that is not a head's output.
        attention_mass: [questions, spans, heads], the share of attention on the span's source. NaN where the span
            is not a `Passage`, or the site is not a head's output.
        uniform_mass: [questions, spans], the share that uniform attention would give.
        widths: Each site's own width.

    Example:
        recording = memory.record(questions, ["L1H1", "L2.resid"], ["quote", "answer"])
        assert recording.output.shape == (4, 2, 2, 32) and recording["L1H1"].shape == (4, 2, 16)
    """

    heads: list[str]
    spans: list[str]
    output: Tensor
    from_document: Tensor
    attention_mass: Tensor
    uniform_mass: Tensor
    widths: list[int] = field(default_factory=list)

    def __getitem__(self, site: str) -> Tensor:
        if (name := str(parse_site(str(site)))) not in self.heads:
            raise InputError(f"{name} was not recorded. Name it in `heads`.")
        place = self.heads.index(name)
        return self.output[:, :, place, : self.widths[place] if self.widths else None]


@dataclass(frozen=True, eq=False)
class Attention:
    """Where heads attend in the document, from one question.

    Attributes:
        weights: [rows, heads, document tokens], shares of each head's whole attention. A row is a span's mean,
            or one token.
        rows: Each row's span name.
        offsets: [rows, 2], each row's [start, end) characters in its field's text. Zeros outside a field.
        own: With `own_tokens`, [rows, heads, question tokens]: the attention to the question's own tokens.
        own_tokens: The text of each of those tokens.

    Example:
        [found] = memory.attention(questions[0], ["L1H1", "L2H0"], "answer", own_tokens=True)
        assert found.own.shape == (1, 2, len(found.own_tokens))
    """

    weights: Tensor
    rows: list[str]
    offsets: np.ndarray
    own: Tensor | None = None
    own_tokens: list[str] | None = None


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
