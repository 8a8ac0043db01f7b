"""File names on a host that folds them, as macOS does: there `README` and `readme` are one file.

A tree that is on its way to a container keeps a name that the host cannot hold under an alias.
"""

import hashlib
import os
import tempfile
import unicodedata
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

_MARK = "~alias~"


def folded(name: str) -> str:
    """Returns what all the spellings of a name have in common."""
    return unicodedata.normalize("NFD", name).casefold()


def folds_case(folder: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="case-", dir=folder) as made:
        return (folder / Path(made).name.upper()).exists()


def as_spelled(path: Path, root: Path) -> Path:
    """Returns a path below `root` as its folders list it, whichever spelling has found it."""
    for name in path.relative_to(root).parts:
        # Only a name that is also found in another case can be misspelled.
        if os.path.lexists(root / name) and os.path.lexists(root / name.swapcase()):
            listed = os.listdir(root)
            if name not in listed:
                name = next((own for own in listed if folded(own) == folded(name)), name)
        root /= name
    return root


def alias(name: str) -> str:
    """Returns a name that is the same as no other, however it is folded."""
    raw = os.fsencode(name)
    # macOS also refuses a name that is not UTF-8.
    readable = name.replace("%", "%25") if raw.decode(errors="replace") == name else quote(raw)
    return f"{readable}{_MARK}{hashlib.sha256(raw).hexdigest()[:12]}"


def without_aliases(path: str) -> str:
    return "/".join(map(_real_name, path.split("/"))) if _MARK in path else path


def _real_name(name: str) -> str:
    real = os.fsdecode(unquote_to_bytes(os.fsencode(name.rpartition(_MARK)[0])))
    return real if real and alias(real) == name else name
