"""Hides the project's own secrets in whatever is shown or exported.

They stay in workspaces and in the store, because tests and grading need the files as they are.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeVar

from harness.campaign.records import Grade, Record, Run
from harness.common.secrets import Redactor
from harness.store.content import Content
from harness.store.database import Damaged
from harness.workspace.secrets import PLACEHOLDER
from harness.workspace.tokens import is_configuration, secrets_in

T = TypeVar("T")
_MOST_BYTES = 64 << 10
"""A larger file of configuration is a lock file, or data."""
_SHORTEST_TEXT = 8


@lru_cache(maxsize=1024)
def _found_in(text: str) -> frozenset[str]:
    return frozenset(secrets_in(text))


@lru_cache(maxsize=64)
def _redactor(secrets: frozenset[str]) -> Redactor:
    return Redactor(secrets, PLACEHOLDER)


class Masker:
    """Hides what looks like a secret, and the passwords in the configuration that a session started with."""

    def __init__(self, content: Content, run: Run) -> None:
        self._content, self._run = content, run
        self._of_tree = cache(self._read_tree)
        self._of_file = cache(self._read_file)

    def masked(self, record: Record, value: T) -> T:
        """Returns a value with its texts masked. A secret that one of them names is hidden in all."""
        texts = {text for text in _texts(value) if len(text) >= _SHORTEST_TEXT}
        known = self._of_tree(self._run.probes[record.session.probe].start) if texts else frozenset()
        if not (secrets := known.union(*map(_found_in, texts))):
            return value
        redactor = _redactor(secrets)
        if not redactor.finds("\n".join(texts).encode(errors="replace")):
            return value
        result: T = _mapped(value, redactor.text)
        return result

    def record(self, record: Record) -> Record:
        if not (attempt := record.attempt):
            return record
        own = (
            record.grade,
            record.raw,
            record.conventions,
            attempt.ending,
            attempt.commits,
            attempt.layer_faults,
        )
        if (masked := self.masked(record, own)) is own:
            return record
        grade, raw, conventions, ending, commits, faults = masked
        attempt = attempt.replace(ending=ending, commits=commits, layer_faults=faults)
        return replace(record, grade=grade, raw=raw, conventions=conventions, attempt=attempt)

    def _read_tree(self, name: str) -> frozenset[str]:
        # The counts of a run can be read without its files.
        with suppress(Damaged):
            listed = self._content.listing(name).items()
            found = (self._of_file(entry[1]) for path, entry in listed if entry and is_configuration(path))
            return frozenset[str]().union(*found)
        return frozenset()

    def _read_file(self, digest: str) -> set[str]:
        data = self._content.blob(digest)
        return (
            set(secrets_in(data.decode(errors="replace"), is_data=True))
            if len(data) <= _MOST_BYTES
            else set()
        )


def _texts(value: Any) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    _mapped(value, note)
    return found


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Grade):
        evidence = change(value.evidence)
        return value if evidence == value.evidence else value.replace(evidence=evidence)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{each.name: _mapped(getattr(value, each.name), change) for each in fields(value)}
        )
    return value
