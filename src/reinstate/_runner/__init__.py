"""Plans a run and carries out its steps, here or on Ray. Nothing here names an experiment."""
