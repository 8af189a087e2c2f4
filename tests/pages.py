"""Follows a page of the manual as its reader would."""

import io
import re
import shlex
from contextlib import redirect_stdout

import pytest
from command import succeed
from manual import blocks

_NUMBER = r"([-+]?\b\d+\.\d+)"


def follow(page, languages=("python",)):
    """Runs the page's blocks in order, and checks each block of text against what the one before it printed."""
    names, printed, outputs = {}, None, []
    for language, text in blocks(page.read_text("utf-8")):
        if language == "text" and printed:
            assert_shows(printed, text)
        if language == "markdown":
            continue
        printed = None
        if language == "sh" and language in languages:
            outputs.append(printed := succeed(*shlex.split(text)[1:]))
        elif language == "python":
            with redirect_stdout(io.StringIO()) as out:
                exec(text, names)
            outputs.append(printed := out.getvalue())
    return outputs


def assert_shows(printed, shown):
    """A line of dots stands for what was left out. Another processor may round a trial the other way."""
    for excerpt in shown.split("\n...\n"):
        parts = re.split(_NUMBER, " ".join(excerpt.split()))
        found = re.search(_NUMBER.join(map(re.escape, parts[::2])), " ".join(printed.split()))
        assert found, f"{excerpt}\n\nis not in\n\n{printed}"
        for actual, stated in zip(found.groups(), parts[1::2], strict=True):
            last_digit = 10 ** -len(stated.partition(".")[2])
            assert float(actual) == pytest.approx(float(stated), abs=2.1 * last_digit), found[0]
