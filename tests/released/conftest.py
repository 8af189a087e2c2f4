"""What release 0.1.0 promised. These tests use only public names and the command, and no later change edits them."""

import json

import pytest

from released.stored import HERE, unpack


@pytest.fixture(scope="session")
def released():
    return json.loads((HERE / "surface.json").read_text("utf-8"))


@pytest.fixture
def stored(tmp_path):
    """A folder that holds a fresh copy of every stored run."""
    return unpack("0.1.0.tar.xz", unpack("format-1.tar.gz", tmp_path))
