"""Takes secrets out of text, in each spelling that a program is likely to give them."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "[hidden]"
# Shorter base64 turns up by chance.
_SHORTEST_BASE64 = 8


class Redactor:
    def __init__(self, secrets: Iterable[str], mask: str = HIDDEN) -> None:
        spellings = sorted({text for secret in secrets for text in _spellings(secret)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._spellings = [text.encode(errors="surrogateescape") for text in spellings]
        self._mask = mask

    def finds(self, data: bytes) -> bool:
        """Says whether the data holds a secret. This is far quicker than redacting it."""
        return any(spelling in data for spelling in self._spellings)

    def text(self, text: str) -> str:
        return self._pattern.sub(self._mask, text)

    def data(self, data: bytes) -> bytes:
        if not self.finds(data):
            return data
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def value(self, value: Any) -> Any:
        """Redacts parsed JSON, so that no way of escaping a character gets a secret through."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="surrogateescape")
    plain = {secret, unquote(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    quoted = {quote(data), quote(data, safe=""), quote_plus(data)}
    # Inside longer base64, as after `user:`, it can begin at any of three offsets.
    packed = {base64.b64encode(data).decode().rstrip("=")} | {
        base64.b64encode(data[skip : len(data) - (len(data) - skip) % 3]).decode() for skip in range(3)
    }
    packed |= {text.replace("+", "-").replace("/", "_") for text in packed}
    return plain | quoted | {text for text in packed if len(text) >= _SHORTEST_BASE64}
