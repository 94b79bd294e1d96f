"""What import-linter can't see."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "causalmatch"
# These belong to Python, Dask and formulaic, which offer no public way to the same thing.
FOREIGN = {"_getframe", "_meta", "_replace", "_asdict"}


def borrowed_private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in attributes if getattr(node.value, "id", None) != "self"}
    used |= {name.name for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names}
    return {name for name in used - defined - FOREIGN if name.startswith("_") and not name.endswith("__")}


@pytest.mark.parametrize(
    "folder", sorted({path.parent for path in PACKAGE.rglob("*.py")}), ids=lambda path: path.name
)
def test_no_module_reads_the_private_names_of_another(folder):
    found = {path.name: borrowed_private_names(path.read_text("utf-8")) for path in folder.glob("*.py")}
    assert {name: names for name, names in found.items() if names} == {}


def test_such_a_reading_is_noticed():
    assert borrowed_private_names("from a import _b\nresults._fit\nself._own") == {"_b", "_fit"}
