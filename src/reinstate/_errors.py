"""The exceptions that users are meant to see, and help with their messages."""


class InputError(ValueError):
    """A file, setting or model that cannot be used. The message names the cause and the remedy.

    Example:
        try:
            reinstate.document("story:none")
        except reinstate.InputError as error:
            print(error)
    """


class GradientError(InputError):
    """The model's backward pass disagrees with a finite difference, so its gradients cannot be used."""


def first_line(error: BaseException) -> str:
    """What another library's error says, for a message of one line."""
    return str(error).strip().partition("\n")[0]


def in_one_line(error: BaseException) -> str:
    """The same, for an error whose cause may stand in a later line."""
    return " ".join(str(error).split())[:300]
