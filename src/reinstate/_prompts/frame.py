"""What a model's chat template puts around the user's message."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from reinstate._errors import InputError, first_line
from reinstate._prompts.encoder import Markup

Render = Callable[[list[dict[str, Any]], bool], str]  # takes messages, and whether to open the next reply

_MESSAGE, _THOUGHT, _REPLY = "Tell {me} 'this'\n\n\"MESSAGE\" <b>", "THE-THOUGHT", "THE-REPLY"
_ASKED = {"role": "user", "content": _MESSAGE}
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")  # under which templates look for a reply's reasoning
_DATE = datetime(2024, 7, 26)  # a template that writes today's date would make tomorrow's run another one
_THINKING_TAG = re.compile(r"[<\[◁]\|?(?:\w+:|(?:start|begin)\w*?)?(?:think|thought|reason)\w*\|?[>\]▷]", re.IGNORECASE)
_STILL_THINKING = re.compile(r"(analysis<\|message\|>|<\|think\w*\|>|(think|thought|reason)[\w ]*:)\s*$", re.IGNORECASE)


def has_template(tokenizer: Any, chat: bool) -> bool:
    return chat and bool(getattr(tokenizer, "chat_template", None))


def renderer(tokenizer: Any, thinking: bool = False) -> Render:
    """The chat template as a function of messages whose content is text."""
    cause = "it rewrites the message"
    for as_parts in (False, True):  # some vision models take only a list of parts
        render = partial(_render, tokenizer, thinking, as_parts)
        try:
            if render([_ASKED], True).count(_MESSAGE) == 1:
                return render
        except Exception as error:  # a template may raise anything
            cause = first_line(error)
    raise InputError(f"This model's chat template fails ({cause}). Run it as a base model, with chat off (--no-chat).")


def frame(tokenizer: Any, chat: bool) -> tuple[list[int], Markup, Markup]:
    """A base model's leading tokens, the text before the message, and the text between it and a reply's words."""
    if not has_template(tokenizer, chat):
        return _leading_tokens(tokenizer), Markup(""), Markup("\n\n")
    before, after, _ = _chat_frame(tokenizer)
    return [], Markup(before), Markup(after)


def open_ending(tokenizer: Any, chat: bool) -> Markup:
    """What follows the message when the model writes all of its reply, including any space that starts it."""
    if not has_template(tokenizer, chat):
        return Markup("\n\n")
    return Markup(_chat_frame(tokenizer)[2])


def thinking_block(tokenizer: Any, chat: bool) -> tuple[str, str] | None:
    """The text between the message and a thought, and between that and the reply's words, if the model has a block.

    A finished reply with its reasoning shows both. Failing that, the block is that of a tag that the model knows.
    """
    if not has_template(tokenizer, chat):
        return None
    _, prompted, replied = _renderings(renderer(tokenizer, thinking=True), dict.fromkeys(_THOUGHT_KEYS, _THOUGHT))
    opening, found, closing = replied.partition(_THOUGHT)
    if found and opening.startswith(prompted.rstrip()):
        return opening, closing
    if end := _closing_tag(prompted):
        return prompted, f"\n{end}\n\n"
    for tag in _THINKING_TAG.findall(" ".join([tokenizer.get_chat_template(), *tokenizer.get_added_vocab()])):
        if (end := _closing_tag(tag)) and end not in prompted:
            return f"{prompted}{tag}\n", f"\n{end}\n\n"
    return None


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
    before, prompted, replied = _renderings(renderer(tokenizer))
    if replied.startswith(prompted):
        only_space = not replied.removeprefix(prompted).strip()
        return before, _closed(replied), _closed(prompted if only_space else replied)
    after = _closed(prompted)
    if _STILL_THINKING.search(after) and replied:  # a channel or a heading, which no tag closes
        after = replied
    return before, after, after


def _renderings(render: Render, details: dict[str, str] | None = None) -> tuple[str, str, str]:
    """The text before the message, after it in the generation prompt, and after it before a finished reply, if any."""
    finished = ""
    with suppress(Exception):  # a template may raise anything
        finished = render([_ASKED, {"role": "assistant", "content": _REPLY, **(details or {})}], False)
    before, prompted = render([_ASKED], True).split(_MESSAGE)
    replied, found, _ = finished.partition(_MESSAGE)[2].partition(_REPLY)
    return before, prompted, replied if found else ""


def _closed(ending: str) -> str:
    """With the end of any thinking block that it leaves open."""
    closing = _closing_tag(ending)
    return f"{ending.rstrip()}\n\n{closing}\n\n" if closing else ending


def _closing_tag(ending: str) -> str | None:
    for tag in _THINKING_TAG.findall(ending):
        closing = re.sub("start|begin", "end", tag).replace("START", "END").replace("BEGIN", "END")
        if closing == tag and "|" not in tag:
            closing = f"{tag[0]}/{tag[1:]}"
        if ending.count(tag) > ending.count(closing):
            return closing
    return None


def _render(tokenizer: Any, thinking: bool, as_parts: bool, messages: list[dict[str, Any]], open_reply: bool) -> str:
    if as_parts:
        messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
    return tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=open_reply,
        **{"enable_thinking": True, "thinking": True} if thinking else {"enable_thinking": False},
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
