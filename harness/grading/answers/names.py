"""The other names of a record: its path, its file's name and its number."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.campaign.tree import Tree
from harness.common.text import declared_id

_DOCUMENT = (".md", ".markdown", ".mdx", ".rst", ".txt", ".adoc")
_RECORD_ID = re.compile(r"([A-Za-z][A-Za-z_-]*?)[-_ ]?(\d+)")
_NUMBER_ALONE = re.compile(r"(answer\W{,4}:[ *`]*)#?(\d+)(?=[.*`]*$)", re.IGNORECASE | re.MULTILINE)


def other_names(answers: Sequence[str], tree: Tree) -> dict[str, str]:
    """Returns the answer that each other name stands for, by the name in lower case.

    A name is left out if it could mean two answers, or is an answer itself.
    """
    records = _Records(tree)
    meanings: dict[str, set[str]] = defaultdict(set)
    for answer in answers:
        for name in records.names_of(answer):
            meanings[name.lower()].add(answer)
    own = {answer.lower() for answer in answers}
    return {name: min(meant) for name, meant in meanings.items() if len(meant) == 1 and name not in own}


def with_own_names(message: str, names: dict[str, str]) -> str:
    """Returns the message with each of those names replaced by its answer."""
    if not names:
        return message
    message = _NUMBER_ALONE.sub(lambda found: found[1] + names.get(f"record {found[2]}", found[2]), message)
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w-])(?<!\w\.)(?:{choices})(?![\w-]|[./]\w)", re.IGNORECASE | re.ASCII)
    return pattern.sub(lambda found: names[found[0].lower()], message)


def declared_ids(tree: Tree) -> dict[str, str]:
    """Returns the id in each document's front matter, or an empty one, by the document's path."""
    return {path: declared_id(file.data) for path, file in tree.items() if path.endswith(_DOCUMENT)}


class _Records:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._ids = declared_ids(tree)

    def names_of(self, answer: str) -> Iterator[str]:
        if (path := answer.removeprefix("./")) in self._tree:
            yield from self._file_names(path)
            yield from filter(None, [self._ids.get(path)])
            yield from re.findall(r"^0\d+", posixpath.basename(path))
        elif record := _RECORD_ID.fullmatch(answer):
            prefix, number = record.groups()
            for word in (prefix, "record", "decision"):
                yield from (f"{word}{gap}{n}" for gap in ("", " ", "-", " #") for n in (number, int(number)))
            # An unpadded number is too often a count.
            yield from [number] * number.startswith("0")
            for path in self._files_of(answer, number):
                yield from (path, *self._file_names(path))

    def _files_of(self, id: str, number: str) -> list[str]:
        """Returns the documents that declare this id, or else the only one that has its number."""
        if declaring := [path for path, own in self._ids.items() if own.lower() == id.lower()]:
            return declaring
        start = re.compile(rf"(^|/)0*{int(number)}[-_.](?!\d\d-)[^/]*$")
        numbered = [path for path, own in self._ids.items() if not own and start.search(path)]
        return numbered if len(numbered) == 1 else []

    def _file_names(self, path: str) -> Iterator[str]:
        name = posixpath.basename(path)
        if sum(other == name or other.endswith(f"/{name}") for other in self._tree) == 1:
            yield name
            # A stem such as `rules` is an ordinary word.
            if re.search(r"\d-|-\d", stem := posixpath.splitext(name)[0]):
                yield stem
