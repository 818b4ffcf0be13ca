"""Rules of the repository that no linter holds."""

import ast

from tests.support.needs import REPOSITORY


def test_every_test_file_has_a_test():
    """pytest passes over an emptied file without a word."""

    def has_test(path):
        nodes = ast.walk(ast.parse(path.read_text()))
        return any(isinstance(n, ast.FunctionDef) and n.name.startswith("test_") for n in nodes)

    paths = sorted((REPOSITORY / "tests").rglob("test_*.py"))
    assert [str(path) for path in paths if not has_test(path)] == []
