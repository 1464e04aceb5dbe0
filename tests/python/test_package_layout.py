"""The package's modules import each other in one direction only."""

import ast
import graphlib
from pathlib import Path

import quantd


def test_no_imports_form_a_circle():
    """Imports inside functions, and those for the type checker, count too."""
    root = Path(quantd.__file__).parent
    imports = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): {
            node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
        }
        for path in root.rglob("*.py")
    }
    assert "quantd._errors" in imports["quantd._plan"]
    graphlib.TopologicalSorter(imports).prepare()
