from reinstate._run.steps import Request


def profile() -> Request:
    """Score every head as a duplicate-token, induction, previous-token and retrieval head."""
    return Request("profile")


COMMAND = profile
