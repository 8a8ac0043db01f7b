"""Tells the tokens in a file or a text from its other values."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import compress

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

# Formats that need no name beside them, by what each starts with.
_FORMATS = {
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_", "hf_", "gsk_", "r8_", "ntn_"): r"[A-Za-z\d]{30,}",
    ("github_pat_", "glpat-", "glrt-", "gldt-", "dckr_pat_", "pypi-AgE", "hvs.", "GOCSPX-"): r"[\w-]{20,}",
    ("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_", "shpat_", "dop_v1_"): r"[A-Za-z\d]{16,}",
    ("xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xapp-"): r"\d[\w-]{16,}",
    ("sk-",): r"(?=[\w-]{,60}[A-Z\d])[\w-]{32,}",
    ("AKIA", "ASIA"): r"[A-Z\d]{16}\b",
    ("AIza", "ya29.", "AGE-SECRET-KEY-"): r"[\w-]{30,}",
    ("SG.", "eyJ"): r"[\w-]{10,500}\.[\w-]{10,}(?:\.[\w-]+)?",
    ("hooks.slack.com/services/", "discord.com/api/webhooks/"): r"[\w/-]{20,}",
    # A whole PEM file in base64, as in a Kubernetes secret.
    ("LS0tLS1CRUdJTi",): r"[A-Za-z\d+/=]{40,}",
}
_KNOWN = [
    re.compile(rf"{re.escape(start)}(?:(?<![A-Za-z\d].{{{len(start)}}})|(?<=\\[nrt].{{{len(start)}}})){rest}")
    for starts, rest in _FORMATS.items()
    for start in starts
]
_SHORTEST_KNOWN = 20
_KEY_BLOCK = re.compile(r"PRIVATE KEY(?: BLOCK)?-----((?:(?!-----).){,16000}+)(?=-----END|$)", re.DOTALL)
_KEY_END = re.compile(r"-----END [A-Z ]*PRIVATE KEY")
_BASE64 = re.compile(r"(?:(?<=\\n)|(?<![A-Za-z\d+/\\]))[A-Za-z\d+/]{4,}+=*")
# A line of a key whose header is out of sight. PEM has lines of 64 characters, and OpenSSH of 70.
_KEY_LINE = re.compile(r"(?<![A-Za-z\d+/])\+?([A-Za-z\d+/]{64}(?:[A-Za-z\d+/]{6})?)(?![A-Za-z\d+/=])")
_HINTS = ("token", "secret", "pass", "pwd", "key", "auth", "credential", "cookie", "bearer", "@")
_CONFIGURATION = re.compile(
    r"(.*/)?(\.env[^/]*|[^/]*\.(env|ya?ml|toml|ini|cfg|conf|properties|tfvars)|\.\w+rc|\.git-credentials"
    r"|credentials|Dockerfile[^/]*|[^/]*(config|secret|credential|settings|auth)[^/]*\.(json|xml))",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r"(?=.*[A-Za-z])(?=.*\d)(?![a-z\d]+[_.:/-][a-z\d_.:/-]*$)[^()\[\]]{8,}")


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


@cache
def is_configuration(path: str) -> bool:
    """Says whether a file is of a kind in which projects keep passwords."""
    return bool(_CONFIGURATION.fullmatch(path))


def secrets_in(text: str, *, is_data: bool = False) -> Iterator[str]:
    """Yields the tokens of well-known formats, the lines of private keys, and the values of secret names.

    In configuration, which `is_data`, such a value need not look random.
    """
    long_words = " ".join([word for word in text.split() if len(word) >= _SHORTEST_KNOWN])
    yield from (found[0] for pattern in _KNOWN for found in pattern.finditer(long_words))
    # A diff or `tail` shows some lines of a key without its header.
    yield from filter(_is_mixed, _KEY_LINE.findall(long_words))
    yield from _key_lines(text)
    for line in _hinted_lines(text):
        values = (line[start:end] for start, end in token_spans(".env" if is_data else "", line))
        yield from (value for value in values if looks_random(value) or _PASSWORD.fullmatch(value))


def _key_lines(text: str) -> Iterator[str]:
    """Yields the lines that follow a private key's header, or come before its end."""
    ends = (text[max(end.start() - 200, 0) : end.start()] for end in _KEY_END.finditer(text))
    for block in (*_KEY_BLOCK.findall(text), *ends):
        lines = [line.removeprefix("+") for line in _BASE64.findall(block) if _is_mixed(line)]
        if any(len(line) >= 40 for line in lines):
            yield from (line for line in lines if len(line) >= 16 or line.endswith("="))


def _is_mixed(text: str) -> bool:
    return text != text.lower() and text != text.upper()


def _hinted_lines(text: str) -> Iterator[str]:
    """Yields the lines that may give a secret a name. The full search is too slow for all of them."""
    lower = text.lower()
    if present := [hint for hint in _HINTS if hint in lower]:
        is_hinted = re.compile("|".join(present)).search
        yield from compress(text.splitlines(), map(is_hinted, lower.splitlines()))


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
