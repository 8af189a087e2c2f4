"""What a model's chat template puts around the user's message."""

import hashlib
from datetime import datetime
from typing import Any

from reinstate._errors import InputError
from reinstate._prompts.encoder import Markup

_MESSAGE, _REPLY = "Tell {me} 'this'\n\n\"MESSAGE\" <b>", "THE-REPLY"
_DATE = datetime(2024, 7, 26)  # a template that writes today's date would make tomorrow's run another one


def frame(tokenizer: Any, chat: bool) -> tuple[list[int], Markup, Markup]:
    """A base model's leading tokens, the text before the message, and the text between it and the reply."""
    if not chat or not getattr(tokenizer, "chat_template", None):
        return _leading_tokens(tokenizer), Markup(""), Markup("\n\n")
    asked = [{"role": "user", "content": _MESSAGE}]
    # Rendering a finished reply shows what stands before an answer, past any thinking block or channel.
    text, found, _ = _render(tokenizer, [*asked, {"role": "assistant", "content": _REPLY}], False).partition(_REPLY)
    if not found:
        text = _render(tokenizer, asked, True)
    if text.count(_MESSAGE) != 1:
        raise InputError("This model's chat template rewrites the message. Run it as a base model with --no-chat.")
    before, after = text.split(_MESSAGE)
    if after.count("<think>") > after.count("</think>"):
        after = after.rstrip() + "\n\n</think>\n\n"
    return [], Markup(before), Markup(after)


def template_note(tokenizer: Any, chat: bool) -> str:
    """A sentence that says which chat template frames the prompt, if any."""
    if not getattr(tokenizer, "chat_template", None):
        return "The tokenizer has no chat template, so the prompt is plain text, as for a base model."
    if not chat:
        return "The tokenizer's chat template was turned off, so the prompt is plain text, as for a base model."
    after = frame(tokenizer, chat)[2]
    digest = hashlib.sha256(tokenizer.get_chat_template().encode()).hexdigest()[:8]
    return f"The prompt uses the tokenizer's chat template (SHA-256 {digest}), which opens the reply with {after!r}."


def _render(tokenizer: Any, messages: list[dict[str, str]], open_reply: bool) -> str:
    try:
        return tokenizer.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=open_reply,
            enable_thinking=False,
            chat_template=_frozen_clock() + tokenizer.get_chat_template(),
        )
    except Exception as error:  # a template may raise anything
        if not open_reply:
            return ""
        raise InputError(
            f"This model's chat template fails ({error}). Run it as a base model with --no-chat."
        ) from error


def _frozen_clock() -> str:
    """A macro that shadows the template's clock. transformers lets no function be passed in."""
    values = {f"%{code}": _DATE.strftime(f"%{code}") for code in "aAbBdHIjmMpSwyYzZ"}
    values |= {"%-d": str(_DATE.day), "%e": str(_DATE.day), "%-m": str(_DATE.month), "%F": str(_DATE.date())}
    filters = "".join(f" | replace('{code}', '{value}')" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}"


def _leading_tokens(tokenizer: Any) -> list[int]:
    """As ids: spelled out, they would keep SentencePiece from marking the first word's start."""
    plain, dressed = (tokenizer("text", add_special_tokens=add)["input_ids"] for add in (False, True))
    return dressed[: dressed.index(plain[0])]
