"""What in a server's definition is a secret, and its removal from all that the server says."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from harness.runner.outside.definition import ServerDefinition

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authorization|apikey|accesskey"
    r"|(?<![a-z])(key|pass|pwd|pat|auth|sig|signature)(?![a-z])",
    re.IGNORECASE,
)
# MAX_TOKENS, AUTH_MODE and KEY_FILE speak of a secret and hold none.
_SETTING_NAME = re.compile(r"(tokens|mode|type|method|file|path|dir|url|limit)$", re.IGNORECASE)
_PLAIN_HEADER = re.compile(r"accept.*|content-type|user-agent|(x-)?mcp-.*", re.IGNORECASE)
_PAIR = re.compile(r"([\w-]+)(?:=|:\s*(?!//))((?:(?:Bearer|Basic|token) )?[^\s&;,]+)", re.IGNORECASE)
_USER_INFO = re.compile(r"://(?:[^/\s:@]*:(\S+)|([^/\s:@]{16,}))@")
_RANDOM_WORD = re.compile(r"(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{20,}")
_SCHEME = re.compile(r"^(Bearer|Basic|token)\s+", re.IGNORECASE)
# Shorter text turns up in ordinary answers, which hiding it would spoil.
_SHORTEST_NAMED, _SHORTEST_UNNAMED = 4, 8


def secrets_of(definition: ServerDefinition, values: Mapping[str, str]) -> set[str]:
    """`definition` is expanded. A value from the environment counts as a secret, whatever its name."""
    flags = [(flag, value) for flag, value in pairwise(definition.args) if re.fullmatch(r"-[\w-]+", flag)]
    inline = [pair for text in definition.texts for pair in _PAIR.findall(text)]
    pairs = [*values.items(), *definition.env.items(), *definition.headers.items(), *flags, *inline]
    named = [value for name, value in pairs if is_secret_name(name) and not value.startswith("--")]
    texts = " ".join([*definition.texts, *values.values()])
    named += [unquote(password or user) for password, user in _USER_INFO.findall(texts)]
    unnamed = [
        *values.values(),
        *(value for name, value in definition.headers.items() if not _PLAIN_HEADER.fullmatch(name)),
        *(word for word in _RANDOM_WORD.findall(texts) if re.search(r"[^\W_]{12}", word)),
    ]
    return {*_bare(named, _SHORTEST_NAMED), *_bare(unnamed, _SHORTEST_UNNAMED)} - {"true", "false", "none"}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) and not _SETTING_NAME.search(name))


def _bare(values: Iterable[str], shortest: int) -> Iterator[str]:
    return (bare for value in values if len(bare := _SCHEME.sub("", value.strip())) >= shortest)


def _spellings(secret: str) -> set[str]:
    data = secret.encode(errors="surrogateescape")
    plain = {secret, unquote(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
    quoted = {quote(data), quote(data, safe=""), quote_plus(data)}
    # Inside longer base64, as after `user:`, it can begin at any of three offsets.
    packed = {base64.b64encode(data).decode().rstrip("=")} | {
        base64.b64encode(data[skip : len(data) - (len(data) - skip) % 3]).decode() for skip in range(3)
    }
    return plain | quoted | {text for text in packed if len(text) >= _SHORTEST_UNNAMED}


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = sorted({text for secret in secrets for text in _spellings(secret)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text)

    def value(self, value: Any) -> Any:
        """Parsed JSON, so that no way of escaping a character gets a secret through."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
