"""An experiment for people, made from a run's own pairs. It adds nothing to the run."""
