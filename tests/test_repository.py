"""Rules of the repository that no linter holds."""

import ast
import re

from tests.support.needs import REPOSITORY


def test_every_test_file_has_a_test():
    """pytest passes over an emptied file without a word."""

    def has_test(path):
        nodes = ast.walk(ast.parse(path.read_text()))
        return any(isinstance(n, ast.FunctionDef) and n.name.startswith("test_") for n in nodes)

    paths = sorted((REPOSITORY / "tests").rglob("test_*.py"))
    assert [str(path) for path in paths if not has_test(path)] == []


def test_every_link_in_the_docs_has_its_page_and_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for page in [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_files_and_benchmarks_that_the_docs_name_exist():
    folders = ("edge", "central", "firmware_sim", "tools", "tests")
    files = [str(path) for name in folders for path in (REPOSITORY / name).rglob("*.py")]
    text = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    named = re.findall(r"[\w/]+\.py\b", text)
    named += [f"benchmarks/{name}.py" for name in re.findall(r"benchmark\.py\s+(\w+)", text)]
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []
