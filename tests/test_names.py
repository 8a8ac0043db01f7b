"""One name has one meaning."""

import ast
import re
from collections import Counter

from tests.support.project import ROOT


def types_in(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name.lstrip("_")
        elif isinstance(node, ast.Assign) and re.fullmatch(r"_?[A-Z][a-z]\w*", ast.unparse(node.targets[0])):
            yield node.targets[0].id.lstrip("_")


def test_no_two_types_share_a_name():
    names = Counter(name for path in (ROOT / "harness").rglob("*.py") for name in types_in(path))
    assert "Project" in names and [name for name, count in names.items() if count > 1] == []
