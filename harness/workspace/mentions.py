"""Removes the lines that name a sealed document. An index or a citation often says what that says.

The documents are read from disk, so an arm that lacks their layer loses the same lines as one that has it.
"""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.tree import File, Tree, expand, is_under, split
from harness.common.text import declared_id
from harness.workspace.disk import placed, read_file, read_source
from harness.workspace.folds import folded, whole_names, without_comments
from harness.workspace.layout import Layout
from harness.workspace.paths import is_among_tests, is_document
from harness.workspace.pin import tree_folder

_DOCS = ("docs", "doc")
_BUILT = re.compile(r"\..*|_?(build|site)|node_modules|venv")
_LISTS = (".txt", ".json", ".jsonl", ".yml", ".yaml", ".csv", ".html")
_ID_CLAIMS = ".headwater/ids/"
# An id such as `intro` is an ordinary word.
_RECORD_ID = re.compile(r"[A-Z]+-[\w.-]+|[A-Za-z_-]+\d{3,}")


def on_disk(path: Path) -> dict[str, File]:
    return read_source(path) if path.exists() else {}


class Mentions:
    """`is_sealed` says whether a document under docs/ goes for every probe."""

    def __init__(
        self,
        campaign: Campaign,
        layout: Layout,
        folds: Collection[str],
        is_sealed: Callable[[str, File], bool],
    ) -> None:
        self._folder, self._layout = tree_folder(campaign), layout
        self._folds, self._is_sealed = folds, is_sealed
        self.answer_keys = cache(self._read_keys)
        self._names = cache(lambda keys: frozenset(self._find_names(keys)))
        self._shortened = cache(self._shorten)

    def removed(self, tree: Tree, keys: tuple[str, ...]) -> dict[str, File | None]:
        """Returns the change that leaves the tree with no such line. `keys` are a probe's answer keys."""
        names = self._names(keys)
        files = ((path, file, self._shortened(path, file, names)) for path, file in tree.items() if names)
        return {path: new for path, old, new in files if new != old} if names else {}

    def _read_keys(self, keys: tuple[str, ...]) -> dict[str, File]:
        roots = {re.sub(r"[^/]*[*?].*", "", key).rstrip("/") or "." for key in keys}
        files = {path: f for root in roots for path, f in placed(on_disk(self._folder / root), root).items()}
        return split(files, expand(files, keys))[0]

    @cached_property
    def _docs(self) -> list[str]:
        found = []
        for at, folders, names in (step for home in _DOCS for step in os.walk(self._folder / home)):
            folders[:] = [name for name in folders if not _BUILT.fullmatch(name)]
            home = os.path.relpath(at, self._folder)
            found += [
                f"{home}/{name}" for name in names if is_document(name) and os.path.isfile(f"{at}/{name}")
            ]
        return found

    @cached_property
    def _sealed_docs(self) -> dict[str, File]:
        files = ((path, read_file(self._folder / path)) for path in self._docs)
        return {path: file for path, file in files if self._is_sealed(path, file)}

    def _find_names(self, keys: tuple[str, ...]) -> Iterator[bytes]:
        """Yields each document's id and file name. A name such as README.md needs its folder."""
        documents = {path: file for path, file in self.answer_keys(keys).items() if is_document(path)}
        documents |= self._sealed_docs
        counts = Counter(map(posixpath.basename, {*self._docs, *documents})) if documents else {}
        for path, file in documents.items():
            name = posixpath.basename(path)
            if counts[name] == 1 and re.search(r"[-_]", name):
                yield os.fsencode(name)
            elif counts[name] == 1 or "/" in path:
                yield os.fsencode("/".join(path.split("/")[-2:]))
            if _RECORD_ID.fullmatch(id := declared_id(file.data)):
                yield id.encode()

    def _shorten(self, path: str, file: File, names: frozenset[bytes]) -> File | None:
        if path.startswith(_ID_CLAIMS) and os.fsencode(posixpath.basename(path)) in names:
            return None
        present = [name for name in names if name in file.data]
        if not present or file.kind == "symlink" or b"\0" in file.data:
            return file
        search, is_fold = whole_names(present, rb"A-Za-z0-9_-").search, path in self._folds
        if not search(file.data):
            return file
        # A test's data must stay as the test expects it, and a hook's entry is set-up.
        is_data = is_among_tests(path) and not is_under(path, _DOCS)
        is_list = path.endswith(_LISTS) and not is_under(path, self._layout.ROOTS)
        if is_fold or (not is_data and (is_list or is_document(path))):
            return File(folded(path, file.data, search), file.kind)
        return file if is_document(path) or is_list else File(without_comments(file.data, search), file.kind)
