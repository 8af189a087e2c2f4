"""Chat templates that behave as well-known families' do, and a chat to read with them. All are model-written."""

import copy
import functools
from itertools import pairwise

from families import tokenizer

from reinstate import Document, document

_OPENS = "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
_TURN = "<|{{ m.role }}|>\n{{ m.content }}<|end|>"
_ALTERNATES = (
    "{% if (m.role == 'user') != (loop.index0 is even) or m.role not in ('user', 'assistant') %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}"
)
TEMPLATES = {
    "plain": "{% for m in messages %}" + _TURN + "{% endfor %}" + _OPENS,
    # Only a reply after the user's last turn keeps its reasoning, and neighbouring tool results share a turn.
    "reasoning": """
{%- set last = namespace(user=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.user = loop.index0 %}{% endif %}{% endfor %}
{%- for m in messages %}
  {%- if m.role == 'assistant' %}
    {%- set said = m.content.split('</think>')[-1].lstrip('\\n') %}
    {{- '<|assistant|>\\n' }}
    {%- if loop.index0 > last.user %}{{ '<think>\\n' + (m.reasoning_content or '') + '\\n</think>\\n\\n' }}{% endif %}
    {{- said }}
    {%- for call in m.tool_calls or [] %}{{ ('\\n' if said else '') + '<call>' + call.function | tojson }}{% endfor %}
    {{- '<|end|>' }}
  {%- elif m.role == 'tool' %}
    {{- ('' if loop.previtem.role == 'tool' else '<|user|>') + '\\n<result>' + m.content + '</result>' }}
    {{- '' if loop.nextitem.role == 'tool' else '<|end|>' }}
  {%- else %}{{ '<|' + m.role + '|>\\n' + m.content + '<|end|>' }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|assistant|>\\n' + ('' if enable_thinking else '<think>\\n\\n</think>\\n\\n') }}
{%- endif %}
""".strip(),
    "strict": "{% for m in messages %}"
    + _ALTERNATES
    + _TURN.replace("content", "content | trim")
    + "{% endfor %}"
    + _OPENS,
    "dropping": "{% for m in messages if m.role != 'system' %}" + _TURN + "{% endfor %}" + _OPENS,
    "system last": "{% for m in messages if m.role != 'system' %}<|{{ m.role }}|>\n"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "{{ m.content }}<|end|>{% endfor %}" + _OPENS,
    "escaping": "{% for m in messages %}<|{{ m.role }}|>\n"
    "{{ m.content | tojson if m.role == 'tool' else m.content | trim }}<|end|>{% endfor %}" + _OPENS,
    "none": None,
}


@functools.cache
def templated(kind):
    changed = copy.copy(tokenizer())
    changed.chat_template = TEMPLATES.get(kind, kind)
    return changed


def own_ids(tokenizer, messages, reply=""):
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    return tokenizer(text + reply, add_special_tokens=False)["input_ids"]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **details):
    return {"role": "assistant", "content": content, **details}


def told(words=240, name="glacier"):
    """A story's sentences, told in turns."""
    text = document(f"story:{name}").cut(words)
    edges = [*text.sentence_starts[::2].tolist(), len(text)]
    turns = [text.passage(start, stop) for start, stop in pairwise(edges)]
    return [(user, assistant)[number % 2](turn) for number, turn in enumerate(turns[: len(turns) // 2 * 2])]


def chat(messages):
    return Document.from_messages(messages, "talk")
