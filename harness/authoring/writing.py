"""Writes a set of files, all of them or none."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from harness.campaign.tree import Tree, parents


def flow(value: Any) -> str:
    """YAML on one line, quoted so that it may stand anywhere."""
    text: str = yaml.safe_dump(
        [value], default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    ).strip()
    if "\n" in text:
        text = yaml.safe_dump([value], default_flow_style=True, default_style='"', width=sys.maxsize).strip()
    return text[1:-1]


@contextmanager
def writing(root: Path, new: Tree, replaced: Mapping[str, bytes] | None = None) -> Iterator[None]:
    """No file of `new` may exist. An exception, here or in the block, puts everything back."""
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
