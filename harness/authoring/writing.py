"""Edits the campaign's files: YAML in place, so that comments stay, and several files all or not at all."""

import codecs
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from harness.campaign.source import read_text
from harness.campaign.tree import Tree, parents


def flow(value: Any) -> str:
    """Returns YAML on one line, quoted so that it may stand anywhere."""
    text: str = yaml.safe_dump(
        [value], default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    ).strip()
    if "\n" in text:
        text = yaml.safe_dump([value], default_flow_style=True, default_style='"', width=sys.maxsize).strip()
    return text[1:-1]


@contextmanager
def writing(root: Path, new: Tree, replaced: Mapping[str, bytes] | None = None) -> Iterator[None]:
    """Writes files, and puts everything back if that or the block fails. No file of `new` may exist."""
    with ExitStack() as undo:
        for path, file in new.items():
            for folder in (root / parent for parent in parents(path) if not (root / parent).is_dir()):
                folder.mkdir()
                undo.callback(folder.rmdir)
            with open(root / path, "xb") as out:
                undo.callback((root / path).unlink)
                out.write(file.data)
            if file.kind == "executable":
                (root / path).chmod(0o755)
        for path, data in (replaced or {}).items():
            before = (root / path).read_bytes()
            _replace((root / path).resolve(), data)
            undo.callback(_replace, (root / path).resolve(), before)
        yield
        undo.pop_all()


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def with_additions(
    path: Path, additions: Iterable[tuple[Sequence[str], dict[str, Any] | list[str]]]
) -> bytes:
    """Returns a YAML file with each addition made as by `with_added`, and with its own line endings."""
    saved, text = path.read_bytes(), read_text(path, path.name)
    for where, addition in additions:
        text = with_added(text, where, addition)
    mark = codecs.BOM_UTF8 if saved.startswith(codecs.BOM_UTF8) else b""
    return mark + text.replace("\n", "\r\n" if b"\r\n" in saved else "\n").encode()


def with_added(text: str, where: Sequence[str], addition: dict[str, Any] | list[str]) -> str:
    """Returns `text` with more entries in the mapping, or more items in the list, at `where`. Lines end in
    LF."""
    text = text if text.endswith("\n") else f"{text}\n"
    node: Any = yaml.compose(text)
    key = None
    for depth, name in enumerate(where):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if (pair := next((pair for pair in pairs if pair[0].value == name), None)) is None:
            for missing in reversed(where[depth:]):
                addition = {missing: addition}
            break
        key, node = pair
    if isinstance(node, yaml.ScalarNode) or not node.value:
        assert key is not None
        return _filled(text, key, node, addition)
    end = _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1], text)
    if node.flow_style:
        return f"{text[:end]}, {flow(addition)[1:-1]}{text[end:]}"
    first = node.value[0][0] if isinstance(node, yaml.MappingNode) else node.value[0]
    before = text[first.start_mark.index - first.start_mark.column : first.start_mark.index]
    return _below(text, end, _block(addition, len(before) - len(before.lstrip())))


def _filled(text: str, key: yaml.Node, node: yaml.Node, addition: dict[str, Any] | list[str]) -> str:
    """Adds to a key that has no value yet, or one bare item in place of a list."""
    start, end = node.start_mark.index, node.end_mark.index
    if isinstance(addition, dict) and key.start_mark.column == 0:
        kept = text[:start].rstrip(" ")
        return _below(kept + text[end:], len(kept), _block(addition, 2))
    if isinstance(addition, list) and node.value and not node.tag.endswith(":null"):
        addition = [node.value, *addition]
    return f"{text[:start].rstrip(' ')} {flow(addition)}{text[end:]}"


def _end(node: yaml.Node, text: str) -> int:
    """Returns where a node's last text ends. A block's own end mark lies after the comments below it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1], text)
    return len(text[: node.end_mark.index].rstrip())


def _below(text: str, index: int, lines: str) -> str:
    at = text.index("\n", index) + 1
    return text[:at] + lines + text[at:]


def _block(value: dict[str, Any] | list[str], indent: int) -> str:
    if isinstance(value, list):
        lines = "".join(f"- {flow(item)}\n" for item in value)
    else:
        lines = "".join(
            f"{flow(key)}:\n{_block(item, 2)}" if isinstance(item, dict) else f"{flow(key)}: {flow(item)}\n"
            for key, item in value.items()
        )
    return re.sub(r"(?m)^(?=.)", " " * indent, lines)
