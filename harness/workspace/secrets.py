"""Finds the tokens in a repository's agent configuration, and hides them in every file that holds them.

A session has no network, so it has no use for a token. What it cannot read, it cannot send to the model.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.campaign.tree import File, Tree
from harness.common.secrets import Redactor

PLACEHOLDER = "hidden-secret"
SHORTEST = 16
"""The length from which a secret is hidden everywhere. A shorter one may be an ordinary word elsewhere."""
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_API_KEY = re.compile(rb"sk-ant-[a-z]{3,5}\d\d-[\w-]{80,}")

# A repository often has set-up for several agents and editors besides the one under test.
_FOLDERS = (
    "claude cursor codex gemini vscode continue windsurf codeium roo kiro amazonq zed junie qwen opencode"
)
_CONFIGURATION = re.compile(
    rf"""(^|/)(
        (\.({"|".join(_FOLDERS.split())})/([^/]+/)?[^/]* | [^/]*mcp[^/]* | claude_desktop_config | \.claude
            | opencode | \.aider\.conf | \.claude-plugin/plugin)\.(jsonc?|toml|ya?ml)
        | \.({"|".join(_FOLDERS.split())})/(.*/)?\.env
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_OFTEN_IGNORED = (".mcp.json", ".*/mcp.json", ".*/settings.local.json", ".*/settings.json")

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authorization|apikey|accesskey|privatekey"
    r"|(?<![a-z])(key|pass|pwd|pat|auth|sig|signature)(?![a-z])",
    re.IGNORECASE,
)
# MAX_TOKENS, AUTH_MODE and KEY_FILE speak of a secret and hold none.
_SETTING_NAME = re.compile(
    r"(tokens|tokenizer|mode|type|method|file|path|dir|url|limit|helper|name|var)$", re.IGNORECASE
)
_VALUE = r"(?:(?:Bearer|Basic|token) )?([^\s\"'\\,;&]+)"
# A name and its value, in JSON, TOML, YAML, a header, a query or a list of arguments.
_PAIR = re.compile(rf"(?<![\w-])(?=([\w-]++)\\?[\"']?[ \t]*+[:=]\s*+\\?[\"']?{_VALUE})", re.IGNORECASE)
_FLAG = re.compile(rf"(?<![\w-])(?=(--?[\w-]++)(?:[\"']\s*,\s*[\"']| +){_VALUE})", re.IGNORECASE)
_URL = re.compile(r"://[^\s\"']+")
_IN_URL = re.compile(r"^://[^/:@]*:([^@]+)@|[/=]((?=[\w-]*[A-Z])(?=[\w-]*[a-z])(?=[\w-]*\d)\w[\w-]{23,})")
_BY_SHAPE = re.compile(
    r"\bBearer ([\w.~+/=-]{16,})"
    r"|(?<![\w-])((?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk[-_]|AKIA|AIza|npm_|ntn_|hf_|eyJ)[\w.-]{16,})"
)
# A short word such as `postgres`, a reference to a variable, the name of one, a number, a path or an address.
_NOT_A_SECRET = re.compile(
    r".{,7}|[a-z_:+.-]{,15}|[<{\[(%].*|.*\$[{(].*|\$\w+|[A-Z]+(_[A-Z0-9]+)+|[\d.]{,15}"
    r"|[~./].*|.*://.*|.*/.*\.\w{1,5}|-.*"
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) and not _SETTING_NAME.search(name))


def own_credentials() -> set[str]:
    """Returns the keys with which this process could call the model."""
    return {value for name in _CREDENTIALS if len(value := os.environ.get(name, "").strip()) >= SHORTEST}


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yields the place of each secret in the text of a configuration file."""
    for pair in (*_PAIR.finditer(text), *_FLAG.finditer(text)):
        if is_secret_name(pair[1]) and not _NOT_A_SECRET.fullmatch(pair[2]):
            yield pair.span(2)
    for url in _URL.finditer(text):
        for found in _IN_URL.finditer(url[0]):
            start, end = found.span(found.lastindex or 0)
            if not _NOT_A_SECRET.fullmatch(url[0][start:end]):
                yield url.start() + start, url.start() + end
    yield from (found.span(found.lastindex or 0) for found in _BY_SHAPE.finditer(text))


def _tokens(files: Iterable[File]) -> set[str]:
    texts = (file.text for file in files if file.kind != "symlink")
    return {text[start:end] for text in texts for start, end in _spans(text) if end - start >= SHORTEST}


def tokens_in(tree: Tree) -> set[str]:
    """Returns the long secrets in the tree's agent configuration, at any depth."""
    return _tokens(file for path, file in tree.items() if _is_configuration(path))


def _is_configuration(path: str) -> bool:
    return path.endswith(("json", "jsonc", "toml", "ml", ".env")) and bool(_CONFIGURATION.search(path))


def tokens_beside(folder: Path) -> set[str]:
    """Returns the secrets in the configuration that git often ignores. A tracked file may hold a copy."""
    files = []
    for path in (path for pattern in _OFTEN_IGNORED for path in folder.glob(pattern)):
        with suppress(OSError):
            files += [File(path.read_bytes())] if path.is_file() else []
    return _tokens(files)


class SecretHider:
    """Replaces secrets in trees. Each tree's own configuration adds to those that it was given."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known = frozenset(known)
        self._done: dict[frozenset[str], dict[str, bytes | None]] = {}

    def tree(self, tree: Tree) -> dict[str, File]:
        secrets = self.known | tokens_in(tree)
        redactor, done = Redactor(secrets, PLACEHOLDER), self._done.setdefault(secrets, {})
        result = dict(tree)
        for path, file in tree.items():
            if file.digest not in done:
                data = redactor.data(file.data)
                data = _API_KEY.sub(PLACEHOLDER.encode(), data) if b"sk-ant-" in data else data
                done[file.digest] = None if data == file.data else data
            if hidden := done[file.digest]:
                result[path] = File(hidden, file.kind)
            if _is_configuration(path):
                result[path] = _without_passwords(result[path])
        return result


def _without_passwords(file: File) -> File:
    """Hides the short secrets of a configuration file, only where they are given."""
    text, at, parts = file.data.decode(errors="surrogateescape"), 0, []
    for start, end in sorted(_spans(text)):
        if start >= at:
            parts += [text[at:start], PLACEHOLDER]
            at = end
    return File("".join([*parts, text[at:]]).encode(errors="surrogateescape"), file.kind) if parts else file
