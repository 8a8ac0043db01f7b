"""The user's settings for reaching a package index. They are used for a build, and never kept."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from harness.sandbox.protocol import GIVEN

_ROUTE = re.compile(
    r"(?i:(https?|all|no)_proxy|npm_config_registry)|GOPROXY|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST)"
    r"|UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|INDEX_\w+_(USERNAME|PASSWORD))"
)
_CERTIFICATES = (
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
)
_PIP_TO_UV = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_CERT": "SSL_CERT_FILE",
}
_USER_INFO = re.compile(r"(?<=://)([^/\s]+)@")
_SHORTEST_SECRET = 8  # A shorter one would be found in any toolchain by chance.


def uv_environment() -> dict[str, str]:
    """For uv on the host. A source package's build runs in it, so the model's key stays out."""
    env = {uv: os.environ[pip] for pip, uv in _PIP_TO_UV.items() if pip in os.environ}
    unwanted = ("ANTHROPIC_", "CLAUDE_", "PYTHON", "VIRTUAL_ENV")
    env |= {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return env | {"GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1"}


def certificates() -> dict[str, bytes]:
    """The files that the user's certificate variables name, to be given to a build."""
    named = {name: Path(os.environ.get(name, "")) for name in _CERTIFICATES}
    return {name: path.read_bytes() for name, path in named.items() if path.is_file()}


def build_environment() -> dict[str, str]:
    """For a build inside a sandbox that was given `certificates`."""
    env = {name: value for name, value in os.environ.items() if _ROUTE.fullmatch(name)}
    return env | {name: f"{GIVEN}/{name}" for name in certificates()}


def credentials() -> list[str]:
    env = build_environment()
    found = [value for name, value in env.items() if name.endswith("_PASSWORD")]
    for user_info in _USER_INFO.findall(" ".join(env.values())):
        secret = user_info.split(":", 1)[-1]
        found += [f"://{user_info}@", secret, unquote(secret)]
    return sorted({secret for secret in found if len(secret) >= _SHORTEST_SECRET})


def redact(text: str) -> str:
    text = _USER_INFO.sub("****@", text)
    for secret in credentials():
        text = text.replace(secret, "****")
    return text
