"""Simulated representations and trials, with known truths."""

import numpy as np
import pandas as pd


def noise_document(rng, segments=30, shape=(2, 4, 6)):
    vectors = {
        key: rng.standard_normal((segments, *shape), dtype=np.float32)
        for key in ("encoding", "retrieval", "retrieval_document")
    }
    return vectors | {
        "attention_mass": rng.uniform(0.2, 0.4, (segments, *shape[:2])).astype(np.float32),
        "uniform_mass": np.full(segments, 0.01, np.float32),
        "position": rng.permutation(segments) * 50,
    }


def add_clock(document, layer, head, keys=("encoding", "retrieval", "retrieval_document"), strength=4.0):
    """Write position along the head's first axis, `strength` times as widely spread as the noise."""
    position = document["position"]
    for key in keys:
        document[key][:, layer, head, 0] += strength * (position - position.mean()) / position.std()
    return document


def draw_pairs(rng, pairs, words=3000, length=50):
    """Starts [pairs, 2] at sentences of about 15 words, spread evenly over four distance bins, and those bins."""
    sentences = np.sort(rng.choice(words - length, words // 15, replace=False))
    edges = np.array([length, words // 10, words // 4, words // 2, words])
    candidates = np.sort(rng.choice(sentences, (400 + 40 * pairs, 2)), axis=1)
    candidate_bin = np.searchsorted(edges, candidates[:, 1] - candidates[:, 0]) - 1
    chosen = np.concatenate([np.flatnonzero(candidate_bin == k)[: (pairs + 3 - k) // 4] for k in range(4)])
    return candidates[chosen], np.stack([edges[candidate_bin[chosen]], edges[candidate_bin[chosen] + 1]], axis=1)


def segment_effects(rng, starts, length=50):
    """A standard normal effect for each start: the sum of its words' effects, so overlap brings correlation."""
    running = np.r_[0, rng.normal(size=starts.max() + length).cumsum()]
    return (running[starts + length] - running[starts]) / np.sqrt(length)


def trials_table(starts, bins, margin, bias=0.0, condition="intact", first=0, words=3000, label_probability=0.9):
    """Two trials for each pair, with the given margin [pairs] and a bias towards label A."""
    pair, a_is_first = np.repeat(np.arange(len(starts)), 2), np.tile([True, False], len(starts))
    return pd.DataFrame(
        {
            "trial": 2 * first + np.arange(len(pair)),
            "pair": first + pair,
            "condition": condition,
            "document": "shuffled" if condition == "shuffled" else "test",
            "document_words": words,
            "segment_words": 50,
            "a_is_first": a_is_first,
            "position_a": starts.ravel(),
            "position_b": starts[:, ::-1].ravel(),
            "distance_words": (starts[:, 1] - starts[:, 0])[pair],
            "bin_low": bins[pair, 0],
            "bin_high": bins[pair, 1],
            **log_probabilities(margin, bias, label_probability),
        }
    )


def log_probabilities(margin, bias=0.0, label_probability=0.9):
    for_a = bias + np.stack([margin, -margin], axis=1).ravel() / 2
    held = np.log(label_probability)
    return {"logp_a": held - np.logaddexp(0, -for_a), "logp_b": held - np.logaddexp(0, for_a)}


def edited_rows(trials, margin, **columns):
    """Answers to the first len(margin) pairs of `trials`."""
    rows = trials[["trial", "condition"]].iloc[: 2 * len(margin)]
    return rows.assign(**log_probabilities(margin), **columns)
