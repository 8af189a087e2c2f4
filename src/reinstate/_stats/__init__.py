"""Statistics that several experiments share, as pure functions. docs/statistics.md gives the methods."""
