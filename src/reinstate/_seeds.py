"""Independent random streams from one seed."""

import hashlib

import numpy as np

from reinstate._arguments import Index, checked


def stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator for one purpose, so that adding a draw elsewhere never changes this one."""
    digest = hashlib.sha256(f"{seed}:{purpose}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16], "little"))


@checked
def random_stream(seed: Index, purpose: str) -> np.random.Generator:
    """A numpy generator that depends on the `seed` and on the name of its `purpose`, and on no other draw.

    Example:
        print(reinstate.random_stream(0, "my foils").permutation(5))
    """
    return stream(seed, purpose)
