"""A chat's messages, as APIs and data sets write them, in the one form that chat templates take."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from reinstate._errors import InputError
from reinstate._notes import note

Message = dict[str, Any]  # role and content, then any of name, tool_call_id and tool_calls

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "model", "ai", "bot", "function_call"], "assistant"),
    **dict.fromkeys(["tool", "function", "observation", "function_response", "ipython"], "tool"),
}
_LONG_EXCHANGE = 8  # turns
_LIST_KEYS = ("messages", "conversations", "conversation")


def chat_messages(text: str, source: str, one_a_line: bool) -> list[Message]:
    """The messages of a JSON file: one a line, as a list, or under `messages`."""
    records = _records(text, source, one_a_line)
    chats = [record for record in records.values() if _listed(record) is not None]
    if len(chats) > 1:
        raise InputError(
            f"{source} holds {len(chats):,} conversations, and a document is one. Save each in a file of its own, or "
            "pick one in Python and give it to Document.from_messages."
        )
    if len(records) == len(chats) == 1:
        [chat] = chats
        records = {"The system message": {"role": "system", "content": chat["system"]}} if _has_system(chat) else {}
        records |= {f"Message {number}": each for number, each in enumerate(_listed(chat) or [], 1)}
    return [message for place, record in records.items() for message in standard(record, place, source)]


def exchange_starts(roles: Sequence[str]) -> list[int]:
    """The turn at which each whole exchange starts, and at which the last one ends.

    An exchange is a user's turn and all that answers it. Where one of those is most of the chat, as in an agent's
    trajectory, it is an assistant's turn and the tool results that follow. What precedes the first exchange belongs to
    none, and nor does an unanswered ending: moving them would break the order of roles that templates demand.
    """

    def opened_by(opener: str, closers: set[str]) -> list[int]:
        starts = [at for at, role in enumerate(roles) if role == opener and (at == 0 or roles[at - 1] != opener)]
        return [*starts, len(roles)] if roles[-1] in closers else starts

    by_user, by_step = opened_by("user", {"assistant"}), opened_by("assistant", {"tool", "user"})
    longest = max(stop - start for start, stop in pairwise([0, *by_user, len(roles)]))
    is_trajectory = "tool" in roles and (len(by_user) < 3 or longest > max(len(roles) / 2, _LONG_EXCHANGE))
    return by_step if is_trajectory else by_user


def _records(text: str, source: str, one_a_line: bool) -> dict[str, Any]:
    """The file's values, by where they stand."""
    try:
        whole = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        if not text.lstrip().startswith("{") or not (one_a_line or error.msg == "Extra data"):
            raise _broken(source, error.lineno, error) from None
    except (RecursionError, ValueError):
        raise InputError(f"{source} is too deeply nested, or has too long a number. Give a list of messages.") from None
    else:
        return {f"Message {number}": each for number, each in enumerate(whole if type(whole) is list else [whole], 1)}
    records: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records |= {f"Line {number}": json.loads(line, strict=False)} if line.strip() else {}
        except (RecursionError, ValueError) as error:
            raise _broken(source, number, error) from None
    return records


def _broken(source: str, line: int, error: Exception) -> InputError:
    cause = f"{error.msg.removesuffix(' at')} at column {error.colno}" if type(error) is json.JSONDecodeError else error
    return InputError(f"{source} is not valid JSON in line {line} ({cause}). Repair or delete that line.")


def _listed(record: Any) -> list[Any] | None:
    """The messages, if the record is a whole conversation."""
    if isinstance(record, Mapping):
        return next((record[key] for key in _LIST_KEYS if isinstance(record.get(key), list)), None)
    return record if isinstance(record, list) else None


def _has_system(chat: Any) -> bool:
    return isinstance(chat, Mapping) and bool(chat.get("system"))


def standard(record: Any, place: str, source: str) -> Iterator[Message]:
    """One message, after a tool message for each tool result that its content holds."""
    where = f"{place} of {source}"
    speaker = (record.get("role") or record.get("from")) if isinstance(record, Mapping) else None
    if speaker is None or not record.keys() & {"content", "value", "tool_calls", "function_call"}:
        raise InputError(f"{where} is not a message. Give each one `role` and `content`, or `from` and `value`.")
    if (role := _ROLES.get(str(speaker).strip().lower())) is None:
        raise InputError(f"{where} has the role {speaker!r}. Change it to system, user, assistant or tool.")
    content = record.get("content") if record.get("content") is not None else record.get("value")
    calls = _as_list(record.get("tool_calls")) + _as_list(record.get("function_call"))
    if speaker == "function_call":  # ShareGPT writes the call in place of the text
        content, calls = None, _as_list(_parsed(content))
    parts = _as_list(content) if _is_parts(content) else []
    results = [part for part in parts if _kind(part) == "tool_result"]
    calls += [part for part in parts if _kind(part) == "tool_use"]
    for result in results:
        yield _message("tool", _text(result.get("content"), source), tool_call_id=result.get("tool_use_id"))
    if results and len(results) == len(parts):
        return
    if record.get("reasoning_content"):
        _note_left_out("reasoning_content", source)
    details = {key: str(record[key]) for key in ("name", "tool_call_id") if record.get(key)}
    yield _message(role, _text(content, source), **details, tool_calls=[_call(call, where) for call in calls])


def _message(role: str, content: str, **details: Any) -> Message:
    return {"role": role, "content": content, **{key: value for key, value in details.items() if value}}


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(value)
    return [value] if value else []


def _kind(part: Any) -> str | None:
    if isinstance(part, Mapping):
        return "text" if isinstance(part.get("text"), str) else part.get("type")
    return "text" if isinstance(part, str) else None


def _is_parts(content: Any) -> bool:
    """A list is parts if it opens like one. Any other list, and most objects, are a tool's data."""
    kinds = [str(_kind(part)) for part in _as_list(content)]
    is_part = ("text", "tool_", "image", "input_", "thinking", "redacted_", "audio", "video", "document")
    return not isinstance(content, str) and all(kind.startswith(is_part) for kind in kinds)


def _text(content: Any, source: str) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, int | float) or not _is_parts(content):
        return json.dumps(content, ensure_ascii=False, default=str)
    text = ""
    for part in _as_list(content):
        if _kind(part) == "text":
            piece = part if isinstance(part, str) else str(part.get("text") or "")
            text += f"\n{piece}" if text[-1:].strip() and piece[:1].strip() else piece
        elif _kind(part) not in ("tool_use", "tool_result"):
            _note_left_out(part["type"], source)
    return text


def _note_left_out(kind: str, source: str) -> None:
    note(f"The {kind} parts of the messages in {source} are left out: only text and tool calls are read.")


def _call(call: Any, where: str) -> dict[str, Any]:
    """Templates want the arguments as a dict, where OpenAI's API writes them as JSON text."""
    function = (call.get("function") or call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not function.get("name"):
        raise InputError(f"{where} has a tool call without a `name`. Give it `name` and `arguments`, or delete it.")
    arguments: Any = next((function[key] for key in ("arguments", "input", "args") if function.get(key)), {})
    described = {"type": "function", "function": {"name": function["name"], "arguments": _parsed(arguments)}}
    return described | ({"id": call["id"]} if call.get("id") else {})


def _parsed(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):  # a model may have written a call that is not JSON
        return json.loads(value)
    return value
