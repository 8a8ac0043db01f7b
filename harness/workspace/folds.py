"""Takes out of a file the lines that name something, and leaves the rest of it usable."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

NameSearch = Callable[[bytes], object]
"""Says whether a text names the thing."""
_COMMENT = re.compile(rb"\s*(#(?![\w!\[])|//)")


def whole_names(names: Iterable[bytes], not_after: bytes = b"A-Za-z0-9") -> re.Pattern[bytes]:
    """Returns a pattern for any of the names, where it is no part of a longer one."""
    choices = b"|".join(map(re.escape, names)) or b"(?!)"
    return re.compile(rb"(?<![%s])(?:%s)(?![A-Za-z0-9]|[-_][A-Za-z0-9])" % (not_after, choices))


def folded(path: str, data: bytes, names: NameSearch) -> bytes:
    """Removes the lines that name it. JSON loses whole entries, whose other lines may tell."""
    if path.endswith(".json"):
        with suppress(ValueError, RecursionError):
            return f"{json.dumps(_pruned(json.loads(data), names), indent=2)}\n".encode()
    return b"".join(line for line in data.splitlines(keepends=True) if not names(line))


def without_comments(data: bytes, names: NameSearch) -> bytes:
    """Removes only those lines that are comments, so that code still runs."""
    lines = data.splitlines(keepends=True)
    return b"".join(line for line in lines if not (_COMMENT.match(line) and names(line)))


def _pruned(value: Any, names: NameSearch) -> Any:
    def is_about_it(item: Any) -> bool:
        own = item.values() if isinstance(item, dict) else [item]
        texts = (json.dumps(each, ensure_ascii=False) for each in own if isinstance(each, str))
        return any(names(text.encode(errors="replace")) for text in texts)

    if isinstance(value, list):
        return [_pruned(item, names) for item in value if not is_about_it(item)]
    if isinstance(value, dict):
        kept = (pair for pair in value.items() if not any(map(is_about_it, pair)))
        return {key: _pruned(item, names) for key, item in kept}
    return value
