import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reinstate
from reinstate import Document, InputError
from reinstate._run.folder import RunFolder

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What does this do?\n\ndef f(x):\n    return x  # café\n"},
    {"role": "assistant", "content": "It returns x. Nothing more."},
    {"role": "user", "content": "Thanks\u2028a lot."},
]
CALL = {"type": "function", "function": {"name": "ls", "arguments": {"path": "/", "all": True}}, "id": "c1"}
TOOL_USE = [
    {"role": "user", "content": "List it."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "bin\netc", "tool_call_id": "c1"},
    {"role": "assistant", "content": "Two folders."},
]
contents = st.lists(st.sampled_from([*"aB.!“ \n\r\t\xa0\xad\u0301。魯", "Word ", "\n\n"]), max_size=12).map("".join)
roles = st.sampled_from(["system", "user", "assistant", "tool"])
chats = st.lists(st.fixed_dictionaries({"role": roles, "content": contents}), max_size=8).map(
    lambda rest: [CHAT[0], *rest]
)
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def lines(records):
    return "\n".join(json.dumps(record, ensure_ascii=False) for record in records)


def read(tmp_path, text, suffix=".jsonl"):
    (tmp_path / f"chat{suffix}").write_bytes(text.encode())
    return reinstate.document(tmp_path / f"chat{suffix}")


def sharegpt(messages):
    names = {"user": "human", "assistant": "gpt"}
    return [{"from": names.get(each["role"], each["role"]), "value": each["content"]} for each in messages]


def in_parts(message):
    first, space, rest = message["content"].partition(" ")
    return message | {"content": [{"type": "text", "text": first + space}, {"type": "text", "text": rest}]}


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
@pytest.mark.parametrize(
    "text",
    [
        lines(CHAT),
        "\ufeff\n" + lines(CHAT).replace("\n", "\r\n\r\n") + "\r\n",
        lines(sharegpt(CHAT)),
        lines(map(in_parts, CHAT)),
        json.dumps(CHAT, indent=2),
        json.dumps({"id": 3, "messages": CHAT}),
        json.dumps({"system": "Be brief.", "messages": CHAT[1:]}, indent=1),
        json.dumps([{"conversations": sharegpt(CHAT)}]),
    ],
)
def test_every_form_gives_the_same_messages(text, suffix, tmp_path):
    assert read(tmp_path, text, suffix).messages == CHAT


def test_tool_calls_of_each_api_take_the_form_of_templates():
    as_text = CALL | {"function": {"name": "ls", "arguments": '{"path":"/","all":true}'}}
    openai = {"role": "assistant", "content": None, "tool_calls": [as_text]}
    use = {"type": "tool_use", "id": "c1", "name": "ls", "input": {"path": "/", "all": True}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "bin\netc"}]}
    for middle in (
        [openai, TOOL_USE[2]],
        [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}],
    ):
        chat = Document.from_messages([TOOL_USE[0], *middle, TOOL_USE[3]])
        assert json.dumps(chat.messages) == json.dumps(TOOL_USE)
    assert [turn.words for turn in chat.turns] == [(0, 2), (2, 2), (2, 4), (4, 6)]
    assert Document.from_messages([{"role": "tool", "content": {"size": 3}}]).text == '{"size": 3}'


def test_a_part_that_is_not_text_is_named():
    parts = [{"type": "image_url", "image_url": {"url": "cat.png"}}, {"type": "text", "text": "Who is this?"}]
    with pytest.warns(UserWarning, match="image_url parts"):
        assert Document.from_messages([{"role": "user", "content": parts}]).text == "Who is this?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(CHAT[:2]) + '\n\n{"role": "user", "content": "cut"\n' + lines(CHAT[2:]), "line 4"),
        ('{"role": "user"\n' + lines(CHAT), "line 1"),
        (lines([*CHAT[:2], {"role": "user"}]), "Line 3 .* not a message"),
        (lines([CHAT[0], {"role": "Ada", "content": "Hi."}]), "Line 2 .* role 'Ada'"),
        (lines([CHAT[0], {"role": "assistant", "tool_calls": [{}]}]), "Line 2 .* tool call"),
        (json.dumps([*CHAT, 7]), "Message 5 .* not a message"),
        (json.dumps(CHAT, indent=1).replace('"Be brief."', "Be"), "line 4"),
        (lines([{"messages": CHAT}] * 3), "3 conversations"),
        (json.dumps([CHAT, CHAT]), "2 conversations"),
        ("[]", "empty"),
        pytest.param("[" * 100_000, "nested", id="deep"),
    ],
)
def test_refusals(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@seeded
@given(chats, st.integers(1, 20))
def test_turns_tile_the_words_and_survive_a_cut_and_a_folder(tmp_path_factory, messages, words):
    chat = Document.from_messages(messages)
    assert Document.from_messages(chat.messages) == chat
    edges = [0, *(turn.words[1] for turn in chat.turns)]
    assert [turn.words[0] for turn in chat.turns] == edges[:-1] and edges[-1] == len(chat)
    assert set(edges[:-1]) - {len(chat)} <= set(chat.sentence_starts)
    for turn, message in zip(chat.turns, chat.messages, strict=True):
        assert message["content"].strip() == (chat.passage(*turn.words) if turn.words[0] < turn.words[1] else "")
    *whole, last = chat.cut(words).messages
    assert whole == chat.messages[: len(whole)] and chat.messages[len(whole)]["content"].startswith(last["content"])
    assert chat.cut(words).text.rstrip() == chat.passage(0, min(words, len(chat)))
    folder = RunFolder(tmp_path_factory.getbasetemp() / "stored-chat")
    folder.write_document("chat", chat)
    assert folder.stored_document("chat") == chat


def test_roles_and_tool_calls_are_part_of_the_identity():
    other_role = [TOOL_USE[0] | {"role": "system"}, *TOOL_USE[1:]]
    no_call = [TOOL_USE[0], {"role": "assistant", "content": ""}, *TOOL_USE[2:]]
    found = [Document.from_messages(each) for each in (TOOL_USE, other_role, no_call)]
    assert len({chat.text for chat in found}) == 1 and len(set(found)) == len({chat.sha256 for chat in found}) == 3


def numbered(messages, number):
    return [each | {"content": f"{each['content']} {number}"} for each in messages]


@pytest.mark.parametrize(
    ("opening", "exchange", "ending"),
    [(CHAT[:1], CHAT[1:3], CHAT[3:]), ([], TOOL_USE, []), (CHAT[:2], TOOL_USE[1:3], TOOL_USE[3:])],
    ids=["chat", "chat with tools", "agent"],
)
@pytest.mark.parametrize("count", [2, 9])
def test_shuffling_moves_whole_exchanges(opening, exchange, ending, count):
    messages = [*opening, *(each for number in range(count) for each in numbered(exchange, number)), *ending]

    def exchanges(messages):
        starts = range(len(opening), len(messages) - len(ending), len(exchange))
        return [json.dumps(messages[start : start + len(exchange)]) for start in starts]

    for seed in range(4):
        shuffled = Document.from_messages(messages).shuffled(seed=seed).messages
        assert shuffled != messages and Counter(exchanges(shuffled)) == Counter(exchanges(messages))
        assert [each["role"] for each in shuffled] == [each["role"] for each in messages]
    with pytest.raises(InputError, match="fewer than two whole exchanges"):
        Document.from_messages(CHAT).shuffled()
