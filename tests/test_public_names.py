"""Tracing, the examples and the built-in tasks do nothing that a user's own script could not."""

import ast
from pathlib import Path
from typing import is_typeddict

import pytest

import reinstate
from reinstate._run import traces

SOURCE = Path(reinstate.__file__).parent
FOLDERS = [SOURCE / "_tools/trace", SOURCE / "_experiments/tasks/builtin", Path(__file__).parents[1] / "examples"]


def private_names(code, own_package="no package"):
    """Imports of anything but the public names, and the private attributes of anything but `self`."""
    public = {"reinstate", *(f"reinstate.{name}" for name in reinstate.__all__)}
    # These only give types to the plain dicts of a trace's documented JSON.
    public |= {f"{traces.__name__}.{name}" for name, value in vars(traces).items() if is_typeddict(value)}
    used = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            used += [f"{'reinstate.' * node.level}{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and ast.unparse(node.value) != "self":
            yield ast.unparse(node)
    ours = (name for name in used if name.startswith("reinstate") and not name.startswith(f"{own_package}."))
    yield from (name for name in ours if name not in public)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_only_public_names_are_used(folder):
    own = "reinstate._tools.trace"
    found = {file.name: [*private_names(file.read_text("utf-8"), own)] for file in folder.glob("*.py")}
    assert found and not any(found.values()), found


@pytest.mark.parametrize(
    "code",
    [
        "from reinstate._seeds import stream",
        "import reinstate._engine.engine",
        "from ..catalogue import Task",
        "from reinstate._run.traces import read_trace",
        "self.memory._reading.engine",
    ],
)
def test_a_private_name_would_be_found(code):
    assert [*private_names(code)]
