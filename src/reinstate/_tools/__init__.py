"""Commands that add no step to a run."""
