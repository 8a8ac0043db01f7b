"""The base of every value that passes between packages, and the digest that names content."""

import hashlib
import json
import re
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class Value(BaseModel):
    """A frozen value that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def digest(*parts: Any) -> str:
    """Returns the SHA-256, in hex, of JSON values and `Value`s."""
    text = json.dumps(parts, sort_keys=True, default=lambda value: value.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()


def parse_object(line: bytes) -> Json | None:
    try:
        event = json.loads(line.decode(errors="replace"))
        if _SURROGATE.search(line):
            # Half of a character is valid JSON, but no valid text.
            event = json.loads(json.dumps(event, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) else None


@cache
def code_digest() -> str:
    """Returns a digest of the harness's own source. A version number would not tell two checkouts apart."""
    root = Path(__file__).parents[1]
    sources = {path.relative_to(root).as_posix(): path for path in root.rglob("*.py")}
    return digest(
        {name: path.read_text("utf-8") for name, path in sources.items() if not name.startswith("example/")}
    )[:12]
