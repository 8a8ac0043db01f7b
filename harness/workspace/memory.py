"""The files that a memory file brings in with `@path`."""

import posixpath
import re
from collections.abc import Iterable

from harness.campaign.tree import Tree, follow
from harness.sandbox.protocol import WORKSPACE

_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT_DEPTH = 5


def with_imports(tree: Tree, paths: Iterable[str]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for _ in range(_IMPORT_DEPTH):
        real = dict.fromkeys(follow(tree, path) for path in paths)
        new = {path: tree[path].text for path in real if path in tree and path not in texts}
        texts |= new
        paths = [p for path, text in new.items() for p in imports_in(text, {posixpath.dirname(path)})]
    return texts


def imports_in(text: str, folders: set[str]) -> list[str]:
    """The paths that `@path` outside code brings in, as in Claude Code, read from each of `folders`."""
    prose = _CODE.sub(" ", text)
    words = (word.replace("\\ ", " ") for word in _IMPORT.findall(prose))
    names = dict.fromkeys(name for word in words for name in (word, word.rstrip(".,;:!?)")))
    return [
        posixpath.normpath(posixpath.join(folder, name)).removeprefix(f"{WORKSPACE}/")
        for name in names
        for folder in sorted(folders)
    ]
