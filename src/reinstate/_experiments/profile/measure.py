"""Follows every head's attention on three stimuli: repeated random tokens, quoted segments, and hidden facts.

The facts are all hidden in one copy of the test text, from which the segments are quoted too, so one reading serves.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from reinstate._api.localize import trials_of_segments
from reinstate._api.memory import Memory
from reinstate._engine.engine import require_finite
from reinstate._engine.token_attention import AttentionAt, MostAttended
from reinstate._experiments.profile.facts import Fact, draw_facts, with_facts
from reinstate._experiments.profile.results import LAGS, QUOTED, REPEATED
from reinstate._prompts.fitting import prompt_tokens
from reinstate._prompts.prompt import EncodedQuestion, Prompter, PromptPrefix
from reinstate._prompts.segments import disjoint_starts, segments
from reinstate._prompts.sort import Wording, questions_of
from reinstate._run.folder import Arrays
from reinstate._runner.job import Job
from reinstate._runner.stimuli import fit_text, prompter_of, source_of
from reinstate._runner.study import Study
from reinstate._seeds import stream
from reinstate._stats.dependence import Dependence
from reinstate._stats.intervals import mean_limits
from reinstate._text import Document

_DRAWS, _TOKENS = 8, 100
_QUOTES = 16


def profile(study: Study) -> None:
    # Worked examples would quote the text once more, and a thought would stand between a question and its answer.
    test, settings = study.only("test"), study.settings.model_copy(update={"shots": 0, "think": 0})
    facts = draw_facts(test, settings.seed)
    document = _text_with_facts(study, prompter_of(settings, study.spec), test, facts)
    draws, quotes, source = _random_tokens(study), _quotes(study, document), source_of(settings, document)
    jobs = (
        Job("profile repeats", source_of(settings, None), _repeat, draws),
        Job("profile quotes", source, _quote, quotes, {"wording": study.wording}),
        Job("profile facts", source, _retrieve, pd.DataFrame(facts)),
    )
    with study.all_of("Profiling heads", *jobs) as (repeated, quoted, retrieved):
        heads = study.table("heads")[["head", "trs"]]
        separate = Dependence.of_segments(range(_DRAWS), 1)
        overlapping = Dependence.of_segments(quotes[["position_a", "position_b"]], settings.segment_words)
        curves = [
            _curves(heads["head"], REPEATED, repeated["by_lag"], separate),
            _curves(heads["head"], QUOTED, quoted["by_lag"], overlapping),
        ]
        study.write_document(f"profile/{document.name}", document)
        study.write_table("profile_lags", pd.concat(curves))
        study.write_table("profile_facts", _hits(heads["head"], retrieved))
        by_lag = dict(zip(LAGS.tolist(), repeated["by_lag"].mean(0, dtype=np.float64), strict=True))
        scores = heads[["head"]].assign(
            duplicate_token=by_lag[0],
            induction=by_lag[1],
            previous_token=repeated["previous"].mean(0, dtype=np.float64),
            retrieval=retrieved["hits"].sum(0) / retrieved["tokens"].sum(),
            trs=heads["trs"],
        )
        study.write_table("profile", scores)


def _text_with_facts(study: Study, prompter: Prompter, test: Document, facts: list[Fact]) -> Document:
    """The end of the text gives way, if the facts would take it past the run's limit on tokens."""
    settings, alone = study.settings, Document.from_text("".join(fact.sentence for fact in facts), "facts")
    prefix = PromptPrefix(prompter, alone)
    # Each fact may also change the token on either side of it.
    added, asking = len(prefix.offsets) + 2 * len(facts), max(len(prefix.encode(f.question(alone)).ids) for f in facts)

    def needs(prefix: PromptPrefix) -> int:
        return added + max(len(prefix.ids) + asking, prompt_tokens(prefix, study.wording, settings.segment_words))

    limit = settings.max_tokens or study.spec.context
    cut = fit_text(test, study.spec, prompter, needs, limit, "start a run with shorter segments")[0]
    if len(cut) < len(test):
        study.note(f"To make room for its facts, `profile` reads the first {len(cut):,} {cut.unit} of {test.name}.")
    return with_facts(cut, facts)


def _random_tokens(study: Study) -> pd.DataFrame:
    """A row for each draw: the token that starts a text, and then distinct ordinary ones."""
    tokenizer, generator = study.spec.tokenizer, stream(study.settings.seed, "profile tokens")
    ordinary = np.setdiff1d(list(tokenizer.get_vocab().values()), list(tokenizer.get_added_vocab().values()))
    start = next(each for each in (tokenizer.bos_token_id, tokenizer.eos_token_id, ordinary[0]) if each is not None)
    return pd.DataFrame([start, *generator.choice(ordinary, _TOKENS, replace=False)] for _ in range(_DRAWS))


def _quotes(study: Study, document: Document) -> pd.DataFrame:
    words, seed = study.settings.segment_words, study.settings.seed
    drawn = segments(document, min(_QUOTES, len(disjoint_starts(document, words))), words, seed)
    table = pd.DataFrame({"position": [each.start for each in drawn], "text": [each.text for each in drawn]})
    return trials_of_segments(document, table, seed)


def _repeat(memory: Memory, draws: pd.DataFrame) -> Arrays:
    """by_lag: [draws, lags, heads]; previous: [draws, heads]. The tokens stand alone, with no prompt around them."""
    engine, tokens = memory._reading.engine, draws.to_numpy().tolist()
    prefix = engine.read(tokens[0][:1], rotate=memory._reading.cache.rope)
    first, second = 1 + torch.arange(2 * _TOKENS).view(2, -1)
    around = first[:, None] + torch.from_numpy(LAGS)
    targets = torch.cat([around, second[:, None] - 1], 1)
    recorder = AttentionAt(engine.shapes, [second] * len(tokens), [targets] * len(tokens))
    engine.run(prefix, [2 * each[1:] for each in tokens], [[recorder]], None)
    weights = require_finite(torch.stack(recorder.results()))  # [draws, tokens, lags + 1, heads]
    inside = ((around >= first[0]) & (around <= first[-1]))[..., None]  # the start token draws idle attention
    by_lag = (weights[:, :, :-1] * inside).sum(1) / inside.sum(0)
    return {"by_lag": by_lag.numpy(), "previous": weights[:, :, -1].mean(1).numpy()}


def _quote(memory: Memory, trials: pd.DataFrame, wording: Wording) -> Arrays:
    """by_lag: [trials, lags, heads], from the tokens of both segments to those around their sources."""
    reading = memory._reading
    encoded = reading.encode(questions_of(trials, memory.document, wording))
    copies = [_copies(question, reading.prefix.ids) for question in encoded]
    around = [sources[:, None] + torch.from_numpy(LAGS) for _, sources in copies]
    recorder = AttentionAt(reading.engine.shapes, [quoted for quoted, _ in copies], around)
    reading.engine.run(reading.cache, [question.ids for question in encoded], [[recorder]], None)
    return {"by_lag": require_finite(torch.stack([weights.mean(0) for weights in recorder.results()])).numpy()}


def _retrieve(memory: Memory, facts: pd.DataFrame) -> Arrays:
    """hits: [facts, heads], of so many `tokens` in each answer; depth: [facts], a share of the document's tokens."""
    reading = memory._reading
    assert memory.document is not None
    encoded = reading.encode([Fact(*row).question(memory.document) for row in facts.to_numpy()])
    answers, sources = zip(*(_copies(question, reading.prefix.ids) for question in encoded), strict=True)
    # A token is chosen at the position before it.
    recorder = MostAttended(reading.engine.shapes, [positions - 1 for positions in answers])
    reading.engine.run(reading.cache, [question.ids for question in encoded], [[recorder]], None)
    hits = [(found == source[:, None]).sum(0) for found, source in zip(recorder.results(), sources, strict=True)]
    first, last = reading.prefix.document_span
    return {
        "hits": torch.stack(hits).numpy(),
        "tokens": np.array([len(source) for source in sources]),
        "depth": np.array([(int(source[0]) - first) / (last - first) for source in sources]),
    }


def _copies(question: EncodedQuestion, prefix: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The positions of the quoted tokens, and of the same tokens in the document.

    A passage's first and last words may be split otherwise in a question. Such tokens are left out.
    """
    pairs = []
    for name, (source, source_stop) in question.sources.items():
        start, stop = question.spans[name]
        quoted = question.ids[start - len(prefix) : stop - len(prefix)]
        for here, there, size in SequenceMatcher(None, quoted, prefix[source:source_stop], False).get_matching_blocks():
            pairs += [(start + here + step, source + there + step) for step in range(size)]
    positions = torch.tensor(pairs, dtype=torch.int64).view(-1, 2)
    return positions[:, 0], positions[:, 1]


def _curves(heads: pd.Series, stimulus: str, by_lag: np.ndarray, dependence: Dependence) -> pd.DataFrame:
    """by_lag: [items, lags, heads]."""
    mean, low, high = mean_limits(by_lag.swapaxes(1, 2).reshape(len(by_lag), -1), dependence, resolution=0).clip(0, 1)
    places = pd.MultiIndex.from_product([heads, [stimulus], LAGS], names=["head", "stimulus", "lag"])
    return places.to_frame(index=False).assign(attention=mean, low=low, high=high)


def _hits(heads: pd.Series, retrieved: Arrays) -> pd.DataFrame:
    head, fact = np.indices(retrieved["hits"].T.shape).reshape(2, -1)
    of_fact, hits = {key: retrieved[key][fact] for key in ("depth", "tokens")}, retrieved["hits"][fact, head]
    return pd.DataFrame({"head": heads.to_numpy()[head], "fact": fact, **of_fact, "hits": hits})
