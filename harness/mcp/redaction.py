"""Hides a server's secrets in its messages, and leaves the protocol as it was.

A password such as `postgres` is also a word, which names and answers hold for other reasons. Once it is known
to be one, it is hidden only where it is given as a password. Any other secret is hidden everywhere. If that
changes a name that the client will send back, the server gets its own name again.
"""

import base64
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from harness.common.secrets import HIDDEN, Redactor
from harness.common.value import Json
from harness.workspace.tokens import is_secret_name

_WORD = re.compile(r"[A-Za-z][a-z_-]{,14}")
_GIVEN_AS_PASSWORD = (
    r"(://[^/\s:@]*:(?=[\w-]+@)|(?i:bearer |(?:passw(?:or)?d|pwd|secret|token|api_?key)"
    r"""[\\"']*(?:\s*[:=]\s*| is | )[\\"']*))"""
)
# Shorter text turns up in the base64 of an image by chance.
_SHORTEST_IN_BASE64 = 8

_VERSIONS = ("jsonrpc", "protocolVersion", "supportedVersions", "$schema")
_PROTOCOL_TERMS = ("method", "type", "resultType", "mimeType", "role", "audience", "level", "$ref")
_SERVERS_OWN_DATA = ("structuredContent", "data")
_SENT_BACK_AS = {
    "name": "name",
    "uri": "uri",
    "nextCursor": "cursor",
    "requestState": "requestState",
    "taskId": "taskId",
}
_CHOICES = ("enum", "const", "required")
_RULES_ON_TEXT = ("format", "pattern", "enum", "const", "minLength", "maxLength")


class MessageRedactor:
    def __init__(self, secrets: Collection[str], ordinary_words: Collection[str]) -> None:
        self._secrets = set(secrets)
        self._words = set(filter(_WORD.fullmatch, secrets))
        self._public: set[str] = set()
        self._make_public(secret for secret in secrets if secret.lower() in ordinary_words)
        self._in_terms = Redactor(self._secrets - self._words - self._public)
        self._in_base64 = Redactor(s for s in self._secrets - self._public if len(s) >= _SHORTEST_IN_BASE64)
        self._originals: dict[str, dict[str, str]] = defaultdict(dict)
        """What each changed name stands for, by the place in a request where it may come back."""

    def text(self, text: str) -> str:
        text = self._in_text.text(text)
        return self._as_password.sub(rf"\1{HIDDEN}", text) if self._public else text

    def hidden(self, message: Json) -> Json:
        """Returns a server's message as the agent may have it."""
        if not self._secrets:
            return message
        names = " ".join(_names_in(message.get("result")))
        if found := {word for word in self._words - self._public if word in names}:
            self._make_public(found)
        safe: Json = self._hide(message, "", "")
        return safe | {"id": message["id"]} if "id" in message else safe

    def restored(self, message: Json) -> Json:
        """Returns an agent's message with the server's own names in it."""
        if not self._originals or not isinstance(params := message.get("params"), dict):
            return message
        params = {key: _swapped(item, self._originals.get(key, {})) for key, item in params.items()}
        if choices := self._originals.get(f"arguments of {params.get('name')}"):
            params["arguments"] = _swapped(params.get("arguments", {}), choices)
        return message | {"params": params}

    def _make_public(self, words: Iterable[str]) -> None:
        self._public.update(words)
        self._in_text = Redactor(self._secrets - self._public)
        either = "|".join(map(re.escape, self._public))
        self._as_password = re.compile(rf"{_GIVEN_AS_PASSWORD}(?:{either})(?![\w-])")

    def _hide(self, value: Any, key: str, arguments: str) -> Any:
        """Redacts the value of a key. Within a tool's entry, `arguments` is where its choices come back."""
        if isinstance(value, list):
            return [self._hide(item, key, arguments) for item in value]
        if isinstance(value, dict):
            return self._hide_object(value, key, arguments)
        if not isinstance(value, str):
            return value
        if key in _VERSIONS:
            return self._in_base64.text(value)
        if key in _PROTOCOL_TERMS:
            return self._in_terms.text(value)
        place = _SENT_BACK_AS.get(key, arguments if key in _CHOICES else "")
        return self._alias(value, place) if place else self.text(value)

    def _hide_object(self, value: Json, key: str, arguments: str) -> Json:
        if "inputSchema" in value:
            arguments = f"arguments of {value.get('name')}"
        safe = {}
        for name, item in value.items():
            if key == "properties" and arguments:
                safe[self._alias(name, arguments)] = self._hide(item, "", arguments)
            elif isinstance(item, str) and (name == "blob" or (name == "data" and "mimeType" in value)):
                safe[name] = self._hide_base64(item)
            elif name in _SERVERS_OWN_DATA:
                safe[name] = self._hide_data(item, name)
            else:
                loose = _without_rules_on_text(item) if name == "outputSchema" else item
                safe[self._in_terms.text(name)] = self._hide(loose, name, arguments)
        return safe

    def _hide_data(self, value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [self._hide_data(item, key) for item in value]
        if isinstance(value, dict):
            return {self.text(name): self._hide_data(item, name) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        return HIDDEN if value in self._public and is_secret_name(key) else self.text(value)

    def _hide_base64(self, encoded: str) -> str:
        try:
            data = base64.b64decode(encoded, validate=True)
        except ValueError:
            return self.text(encoded)
        return self._in_base64.text(base64.b64encode(self._in_text.data(data)).decode())

    def _alias(self, name: str, place: str) -> str:
        if (alias := self.text(name)) != name:
            while self._originals[place].setdefault(alias, name) != name:
                alias += "_"
        return alias


def _names_in(result: Any) -> Iterator[str]:
    """Yields the names of the tools and prompts in a listing, and those in the tools' schemas."""
    for kind in ("tools", "prompts"):
        listed = result.get(kind) if isinstance(result, dict) else None
        for entry in listed if isinstance(listed, list) else ():
            if isinstance(entry, dict):
                yield str(entry.get("name"))
                yield from _properties_in(entry)


def _properties_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(properties := schema.get("properties"), dict):
            yield from properties
        schema = list(schema.values())
    for item in schema if isinstance(schema, list) else ():
        yield from _properties_in(item)


def _without_rules_on_text(schema: Any) -> Any:
    """Returns an output schema that allows a mask. The client checks results by it, and no model reads it."""
    if isinstance(schema, list):
        return list(map(_without_rules_on_text, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        # Alternatives that only those rules told apart would now both match.
        "anyOf" if key == "oneOf" else key: _without_rules_on_text(item)
        for key, item in schema.items()
        if key not in _RULES_ON_TEXT or isinstance(item, dict)
    }


def _swapped(value: Any, originals: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_swapped(item, originals) for item in value]
    if isinstance(value, dict):
        return {originals.get(key, key): _swapped(item, originals) for key, item in value.items()}
    return originals.get(value, value) if isinstance(value, str) else value
