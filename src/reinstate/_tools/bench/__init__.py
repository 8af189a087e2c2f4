"""Times the engine beside plain transformers. Both sides are handed the same token ids."""

from reinstate._tools.bench.measure import measure

__all__ = ["measure"]
