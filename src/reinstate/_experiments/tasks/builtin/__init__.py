"""Every module here is a task, found by its name."""
