"""The library's reference is whole and true: every public name is described, and every example runs."""

import re

import manual
import pytest

import reinstate

ENTRIES = {entry.name: entry for entry in manual.entries()}


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """What every example may assume, in the folder where that made its run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reference"))
        exec(manual.SETUP, names := {})
        yield names


@pytest.mark.parametrize("name", ENTRIES)
def test_its_example_runs(name, names, no_print):
    exec(ENTRIES[name].sections["Example"], dict(names))


@pytest.mark.parametrize("name", ENTRIES)
def test_its_arguments_are_described(name):
    """In its description, or in a list of its own or of a base class."""
    bases = [base.__name__ for base in getattr(getattr(reinstate, name, None), "__mro__", ())]
    entry, owners = ENTRIES[name], [ENTRIES[each] for each in (name, *bases) if each in ENTRIES]
    lists = [owner.sections.get(heading, "") for owner in owners for heading in ("Args", "Attributes")]
    described = {key for each in lists for key in manual.items(each)} | set(re.findall(r"`(\w+)`", entry.description))
    assert {parameter.name for parameter in entry.parameters or ()} <= described
