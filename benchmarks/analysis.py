"""Time localisation on random vectors, by default at Llama-3.1-70B's shape: python benchmarks/analysis.py"""

import argparse
import time

import numpy as np

from reinstate._stats.localization import localize


def random_document(rng, segments, layers, heads, groups, head_dim):
    values = rng.standard_normal((segments, layers, groups, head_dim), dtype=np.float32)
    return {
        "encoding": np.repeat(values, heads // groups, axis=2),
        "retrieval": rng.standard_normal((segments, layers, heads, head_dim), dtype=np.float32),
        "retrieval_document": rng.standard_normal((segments, layers, heads, head_dim), dtype=np.float32),
        "attention_mass": rng.random((segments, layers, heads), dtype=np.float32),
        "uniform_mass": np.full(segments, 1 / segments, dtype=np.float32),
        "position": np.arange(segments) * 50,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"layers": 80, "heads": 64, "groups": 8, "head-dim": 128, "segments": 200, "documents": 5}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    # The time does not depend on the values, so one document stands for all the held-out ones.
    fit, heldout = (
        random_document(rng, args.segments, args.layers, args.heads, args.groups, args.head_dim) for _ in range(2)
    )
    start = time.perf_counter()
    info = localize(fit, [heldout] * args.documents, seed=0).info
    print(
        f"{info.heads:,} heads, {args.documents} held-out documents of {args.segments} segments, "
        f"{info.permutations:,} permutations: {time.perf_counter() - start:.1f} s"
    )


if __name__ == "__main__":
    main()
