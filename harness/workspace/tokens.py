"""Tells the tokens in a file of agent configuration from its other values."""

import re
from collections.abc import Iterator
from functools import cache

# A repository often has set-up for several agents and editors besides the one under test.
_FOLDERS = (
    "claude|claude-plugin|agents|cursor|codex|gemini|vscode|continue|windsurf|codeium|roo|kiro|amazonq|zed"
    "|junie|qwen|opencode"
)
_SET_UP = re.compile(rf"(^|/)(\.({_FOLDERS})/|(CLAUDE|AGENTS|GEMINI)(\.local)?\.md$|\.cursorrules$)")
_OWN_FILE = re.compile(
    r"(^|/)([^/]*mcp[^/]*|claude_desktop_config|\.claude|opencode|\.aider\.conf)\.\w+$", re.I
)
_DATA = (".json", ".jsonc", ".toml", ".yaml", ".yml", ".env")

_SURE_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authorization|(api|access|private)[_-]?key",
    re.IGNORECASE,
)
_LIKELY_NAME = re.compile(r"(?<![a-z])(key|pass|pwd|pat|auth|sig|signature|session)(?![a-z])", re.IGNORECASE)
# MAX_TOKENS, AUTH_MODE and KEY_FILE speak of a secret and hold none.
_SETTING_NAME = re.compile(
    r"(tokens|tokenizer|mode|type|method|file|path|dir|url|limit|helper|name|var)$|^--?no-", re.IGNORECASE
)
_SCHEME = r"(?:(?:Bearer|Basic|Token|ApiKey|Key|Bot) )?"
_VALUE = rf"(?:\\?[\"']{_SCHEME}([^\s\"'\\]+)|{_SCHEME}([^\s\"'\\,;&}}]+))"
# A name and its value, in JSON, TOML, YAML, a header, a query, a variable's default or a list of arguments.
_PAIR = re.compile(rf"(?<![\w-])(?=([\w-]++)\\?[\"']?[ \t]*+(?::-|[:=])\s*+{_VALUE})", re.IGNORECASE)
_FLAG = re.compile(rf"(?<![\w-])(?=(--?[\w-]++)(?:[\"']\s*,\s*| +){_VALUE})", re.IGNORECASE)
_URL = re.compile(r"://[^\s\"']+")
_IN_URL = re.compile(
    r"^://[^/:@]*:([^@]+)@|^://([^/:@]{16,})@"
    r"|[/=]((?=[\w-]*[A-Z])(?=[\w-]*[a-z])(?=[\w-]*\d)\w[\w-]{23,}|[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}\b)"
)
_BY_SHAPE = re.compile(
    r"\bBearer ([\w.~+/=-]{16,})"
    r"|(?<![\w-])((?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk[-_]|AKIA|AIza|npm_|ntn_|hf_|eyJ)[\w.-]{16,})"
)
_RANDOM = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z\d]{12,}")
_REFERENCE = re.compile(r"[<{\[(%].*|.*\$[{(].*|\$\w+|.*://.*|.*:")
# A short word such as `postgres`, the name of a variable, a number, a path or a flag.
_ORDINARY = re.compile(r".{,7}|[a-z_:+.-]{,15}|[A-Z]+(_[A-Z0-9]+)+|[\d.]{,15}|[~./-].*|.*/.*\.\w{1,5}")
_WORDS = re.compile(r"[A-Za-z]+([_.:+-][A-Za-z]+)+\d{,2}")


@cache
def is_agent_file(path: str) -> bool:
    return bool(_SET_UP.search(path) or (path.endswith(_DATA) and _OWN_FILE.search(path)))


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool((_SURE_NAME.search(name) or _LIKELY_NAME.search(words)) and not _SETTING_NAME.search(name))


def looks_random(value: str) -> bool:
    return bool(_RANDOM.search(value))


def token_spans(path: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the place of each token. In a script or in prose, only a value that looks random is one."""
    for start, end in _candidates(text):
        value = text[start:end]
        if not _REFERENCE.fullmatch(value) and (
            _RANDOM.search(value) or (path.endswith(_DATA) and not _ORDINARY.fullmatch(value))
        ):
            yield start, end


def _candidates(text: str) -> Iterator[tuple[int, int]]:
    for pair in (*_PAIR.finditer(text), *_FLAG.finditer(text)):
        name, value = pair[1], pair[pair.lastindex or 0]
        # PROJECT_KEY often names a module, and API_KEY never does.
        is_named = is_secret_name(name) and (_SURE_NAME.search(name) or not _WORDS.fullmatch(value))
        is_opaque = name.isupper() and _RANDOM.fullmatch(value) and not (value.islower() or value.isupper())
        if is_named or is_opaque:
            yield pair.span(pair.lastindex or 0)
    for url in _URL.finditer(text):
        for found in _IN_URL.finditer(url[0]):
            start, end = found.span(found.lastindex or 0)
            yield url.start() + start, url.start() + end
    yield from (found.span(found.lastindex or 0) for found in _BY_SHAPE.finditer(text))
