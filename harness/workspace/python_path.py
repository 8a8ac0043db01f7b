"""Finds the folders that a project's own Python code is imported from."""

import re

from harness.campaign.tree import Tree
from harness.common.text import once
from harness.sandbox.protocol import WORKSPACE

_PACKAGE = re.compile(r"((?!\.|(tests?|examples?|docs?|fixtures|vendor|third_party)/)[^/:]+/){1,3}[^/]+")


def project_folders(tree: Tree) -> list[str]:
    """Returns the top of the tree and the folder of each package of a monorepo, with a closing slash."""
    marks = [path for path in tree if path.endswith(("/pyproject.toml", "/setup.py"))]
    nested = sorted({path.rpartition("/")[0] + "/" for path in marks if _PACKAGE.fullmatch(path)})
    return ["", *(folder for folder in nested if f"{folder}__init__.py" not in tree)]


def import_roots(tree: Tree) -> list[str]:
    """Returns the folders that the project's own code is imported from, a monorepo's packages among them."""
    roots = []
    for project in project_folders(tree):
        source = f"{project}src/"
        layout = f"{source}__init__.py" not in tree and any(
            path.startswith(source) and path.endswith(".py") for path in tree
        )
        roots.append((source if layout else project).rstrip("/"))
    return roots


def python_path(*trees: Tree) -> str:
    """Returns PYTHONPATH for these trees. The project is never installed, so a session's edits count."""
    return ":".join(once(f"{WORKSPACE}/{root}".rstrip("/") for tree in trees for root in import_roots(tree)))
