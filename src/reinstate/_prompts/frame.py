"""What a model's chat template puts around the user's message."""

import hashlib
import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from reinstate._errors import InputError, first_line
from reinstate._prompts.encoder import Markup

_MESSAGE, _REPLY = "Tell {me} 'this'\n\n\"MESSAGE\" <b>", "THE-REPLY"
_DATE = datetime(2024, 7, 26)  # a template that writes today's date would make tomorrow's run another one
_THINKING_TAG = re.compile(r"[<\[◁]\|?(?:\w+:|(?:start|begin)\w*?)?(?:think|thought|reason)\w*\|?[>\]▷]", re.IGNORECASE)
_STILL_THINKING = re.compile(r"(analysis<\|message\|>|<\|think\w*\|>|(think|thought|reason)[\w ]*:)\s*$", re.IGNORECASE)


def frame(tokenizer: Any, chat: bool) -> tuple[list[int], Markup, Markup]:
    """A base model's leading tokens, the text before the message, and the text between it and a reply's words."""
    if not chat or not getattr(tokenizer, "chat_template", None):
        return _leading_tokens(tokenizer), Markup(""), Markup("\n\n")
    before, after, _ = _chat_frame(tokenizer)
    return [], Markup(before), Markup(after)


def open_ending(tokenizer: Any, chat: bool) -> Markup:
    """What follows the message when the model writes all of its reply, including any space that starts it."""
    if not chat or not getattr(tokenizer, "chat_template", None):
        return Markup("\n\n")
    return Markup(_chat_frame(tokenizer)[2])


def template_note(tokenizer: Any, chat: bool) -> str:
    """A sentence that says which chat template frames the prompt, if any."""
    if not getattr(tokenizer, "chat_template", None):
        return "The tokenizer has no chat template, so the prompt is plain text, as for a base model."
    if not chat:
        return "The tokenizer's chat template was turned off, so the prompt is plain text, as for a base model."
    after = frame(tokenizer, chat)[2]
    digest = hashlib.sha256(tokenizer.get_chat_template().encode()).hexdigest()[:8]
    return f"The prompt uses the tokenizer's chat template (SHA-256 {digest}), which opens the reply with {after!r}."


def _chat_frame(tokenizer: Any) -> tuple[str, str, str]:
    """The text before the message, and after it: up to a reply's words, and up to where the model takes over.

    The template's generation prompt decides. A finished reply may show more before its words, such as a space or the
    name of a channel, and that is kept.
    """
    before, prompted, replied = _renderings(tokenizer)
    if replied.startswith(prompted):
        only_space = not replied.removeprefix(prompted).strip()
        return before, _closed(replied), _closed(prompted if only_space else replied)
    after = _closed(prompted)
    if _STILL_THINKING.search(after) and replied:  # a channel or a heading, which no tag closes
        after = replied
    return before, after, after


def _renderings(tokenizer: Any) -> tuple[str, str, str]:
    """The text before the message, after it in the generation prompt, and after it before a finished reply, if any."""
    cause = "it rewrites the message"
    for content in (str, lambda text: [{"type": "text", "text": text}]):  # some vision models take only a list
        asked, finished = [{"role": "user", "content": content(_MESSAGE)}], ""
        with suppress(Exception):  # a template may raise anything
            finished = _render(tokenizer, [*asked, {"role": "assistant", "content": content(_REPLY)}], False)
        try:
            prompt = _render(tokenizer, asked, True)
        except Exception as error:
            cause = first_line(error)
            continue
        if prompt.count(_MESSAGE) == 1:
            before, prompted = prompt.split(_MESSAGE)
            replied, found, _ = finished.partition(_MESSAGE)[2].partition(_REPLY)
            return before, prompted, replied if found else ""
    raise InputError(f"This model's chat template fails ({cause}). Run it as a base model, with chat off (--no-chat).")


def _closed(ending: str) -> str:
    """With the end of any thinking block that it leaves open."""
    for tag in _THINKING_TAG.findall(ending):
        closing = re.sub("start|begin", "end", tag).replace("START", "END").replace("BEGIN", "END")
        if closing == tag and "|" not in tag:
            closing = f"{tag[0]}/{tag[1:]}"
        if ending.count(tag) > ending.count(closing):
            return f"{ending.rstrip()}\n\n{closing}\n\n"
    return ending


def _render(tokenizer: Any, messages: list[dict[str, Any]], open_reply: bool) -> str:
    return tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=open_reply,
        enable_thinking=False,
        chat_template=_frozen_clock() + tokenizer.get_chat_template(),
    )


def _frozen_clock() -> str:
    """A macro that shadows the template's clock. transformers lets no function be passed in."""
    values = {f"%{code}": _DATE.strftime(f"%{code}") for code in "aAbBdHIjmMpSwyYzZ"}
    values |= {"%-d": str(_DATE.day), "%e": str(_DATE.day), "%-m": str(_DATE.month), "%F": str(_DATE.date())}
    filters = "".join(f" | replace('{code}', '{value}')" for code, value in values.items())
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}{{ '' }}"


def _leading_tokens(tokenizer: Any) -> list[int]:
    """Such as BOS. They are ids, since as text they would stop SentencePiece from marking the first word's start."""
    plain, dressed = (tokenizer("text", add_special_tokens=add)["input_ids"] for add in (False, True))
    return dressed[: dressed.index(plain[0])]
