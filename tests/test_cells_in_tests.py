"""The cells that tests hold as text are as readable as other code."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent
# It is about switches that share their line with other statements.
ABOUT_SEMICOLONS = "test_handover.py"


def is_a_chain(line):
    try:
        statements = ast.parse(line.strip()).body
    except (SyntaxError, ValueError):
        return False
    return "; " in line and any(
        len(getattr(holder, "body", ())) > 1 for holder in (ast.Module(statements, []), *statements)
    )


def chains_in(path):
    try:
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    except SyntaxError:  # it is for a later Python, which checks it
        return []
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return [line for text in texts for line in text.splitlines() if ";" in line and is_a_chain(line)]


def test_no_cell_joins_statements_with_semicolons():
    files = (path for path in TESTS.rglob("*.py") if path.name != ABOUT_SEMICOLONS)
    assert {path.name: chains for path in files if (chains := chains_in(path))} == {}
