"""Hides our own key, and the tokens in a repository's agent configuration, in every file that holds them.

A session has no network, so it has no use for a token. What it cannot read, it cannot send to the model.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from harness.campaign import api_variables as names
from harness.campaign.tree import File, Tree
from harness.common.secrets import Redactor
from harness.workspace.tokens import is_agent_file, is_secret_name, looks_random, token_spans

PLACEHOLDER = "hidden-secret"
SHORTEST = 16
"""The length from which a secret is hidden everywhere. A shorter one may be an ordinary word elsewhere."""
_MOST_BYTES = 2 << 20
_PLAIN_WORDS = re.compile(r"[A-Za-z]?[a-z]+([-_. @][A-Za-z]?[a-z]+)*")
_API_KEY = re.compile(rb"sk-ant-[a-z]{3,5}\d\d-[\w-]{80,}")

_OFTEN_IGNORED = (".mcp.json", ".*/mcp.json", ".*/settings.local.json", ".*/settings.json")


def own_credentials() -> set[str]:
    """Returns the secrets with which this process could call the model, and that no other text would hold."""
    return unmistakable_credentials(names.api_variables(os.environ))


def unmistakable_credentials(variables: Mapping[str, str]) -> set[str]:
    """Leaves out what could be ordinary words, such as a team's name in a header called X-Auth-Team."""
    keys = set(map(variables.get, names.CREDENTIALS))
    return {
        value
        for value in credentials_in(variables)
        if looks_random(value)
        or (len(value) >= SHORTEST and (value in keys or not _PLAIN_WORDS.fullmatch(value)))
    }


def credentials_in(variables: Mapping[str, str]) -> Iterator[str]:
    """Yields the keys and tokens, the secrets in custom headers, a client's key and proxies' passwords."""
    yield from filter(None, map(variables.get, (*names.CREDENTIALS, names.CLIENT_KEY_PASSPHRASE)))
    for name, value in names.custom_headers(variables).items():
        if is_secret_name(name) or looks_random(value):
            yield from value.split()[-1:]
    for name in variables.keys() & {"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"}:
        with suppress(ValueError):
            yield from filter(None, [urlsplit(f"//{variables[name].split('://')[-1]}").password])
    if names.CLIENT_KEY in variables:
        with suppress(OSError, ValueError):
            yield Path(variables[names.CLIENT_KEY]).expanduser().read_text().strip()


@lru_cache(maxsize=8192)
def _scanned(path: str, file: File) -> tuple[frozenset[str], File]:
    """Returns the long secrets of an agent's file, and the file with each secret hidden where it is given."""
    if file.kind == "symlink" or len(file.data) > _MOST_BYTES or b"\0" in file.data:
        return frozenset(), file
    text, at, parts = file.data.decode(errors="surrogateescape"), 0, []
    spans = sorted(token_spans(path, text), key=lambda span: (span[0], -span[1]))
    for start, end in spans:
        if start >= at:
            parts += [text[at:start], PLACEHOLDER]
            at = end
    hidden = File("".join([*parts, text[at:]]).encode(errors="surrogateescape"), file.kind) if parts else file
    return frozenset(text[start:end] for start, end in spans if end - start >= SHORTEST), hidden


def tokens_in(tree: Tree) -> set[str]:
    """Returns the long secrets in the tree's agent configuration, at any depth."""
    return {token for path in filter(is_agent_file, tree) for token in _scanned(path, tree[path])[0]}


def tokens_beside(folder: Path) -> set[str]:
    """Returns the secrets in the configuration that git often ignores. A tracked file may hold a copy."""
    files = {}
    for path in (path for pattern in _OFTEN_IGNORED for path in folder.glob(pattern) if path.is_file()):
        with suppress(OSError):
            files[str(path.relative_to(folder))] = File(path.read_bytes())
    return tokens_in(files)


class SecretHider:
    """Replaces secrets in trees. Each tree's own configuration adds to those that it was given."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = frozenset(known)
        self._done: dict[frozenset[str], dict[str, bytes | None]] = {}

    def tree(self, tree: Tree) -> dict[str, File]:
        own = {path: _scanned(path, tree[path]) for path in filter(is_agent_file, tree)}
        secrets = self._known.union(*(tokens for tokens, _ in own.values()))
        redactor, done = Redactor(secrets, PLACEHOLDER), self._done.setdefault(secrets, {})
        result = {**tree, **{path: file for path, (_, file) in own.items()}}
        for path, file in result.items():
            if file.digest not in done:
                data = redactor.data(file.data)
                data = _API_KEY.sub(PLACEHOLDER.encode(), data) if b"sk-ant-" in data else data
                done[file.digest] = None if data == file.data else data
            if hidden := done[file.digest]:
                result[path] = File(hidden, file.kind)
        return result
