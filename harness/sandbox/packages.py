"""Which Python packages a toolchain gets, and the user's settings for reaching a package index.

Those settings may hold a password, so a build uses them and never keeps them.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from harness.campaign.source import INCLUDE
from harness.common.errors import Refused
from harness.common.secrets import Redactor
from harness.sandbox.protocol import GIVEN, Toolchain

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

_EDITABLE = re.compile(r"^(?:-e|--editable)[\s=]*")
CONSTRAINT = re.compile(r"^\s*(-c|--constraint\b)", re.MULTILINE)
_URL = re.compile(r"^(?!(?:\w+\+)?file:)[\w+]+://")
_NAMED = re.compile(r"^[\w.-]+\s*(?:\[[^\]]*\])?\s*@\s*")
_PATH = re.compile(r"^(?:[.~$]|(?:\w+\+)?file:|[^\s;]*/|[^\s;]*\.(?:whl|zip|tar\.gz)(?:[\s;\[]|$))")


def uv_environment() -> dict[str, str]:
    """Returns uv's environment on the host. Packages' build scripts run in it, so the API key stays out."""
    env = {uv: os.environ[pip] for pip, uv in _PIP_TO_UV.items() if pip in os.environ}
    unwanted = ("ANTHROPIC_", "CLAUDE_", "PYTHON", "VIRTUAL_ENV")
    env |= {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return env | {"GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1"}


def certificates() -> dict[str, bytes]:
    """Returns the files that the user's certificate variables name, to be given to a build."""
    named = {name: Path(os.environ.get(name, "")) for name in _CERTIFICATES}
    return {name: path.read_bytes() for name, path in named.items() if path.is_file()}


def build_environment() -> dict[str, str]:
    """Returns the environment of a build inside a sandbox that was given `certificates`."""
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
    return Redactor(credentials(), "****").text(_USER_INFO.sub("****@", text))


def packages_to_install(toolchain: Toolchain, say: Callable[[str], None]) -> list[str]:
    """Returns the lines to install."""
    text = re.sub(r"\\\r?\n", " ", toolchain.requirements.removeprefix("\ufeff"))
    lines = []
    for raw in [*toolchain.packages, *text.splitlines()]:
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if INCLUDE.match(line) or CONSTRAINT.match(line):
            raise Refused(
                f"sandbox.requirements: `{redact(line)}` names another file, which the build cannot see. "
                "Give one flat file, such as the output of `uv pip compile`."
            )
        if _is_local(line):
            say(f"Not installing `{redact(line)}`: sessions import the project from their own workspace.")
        elif line:
            lines.append(_EDITABLE.sub("", line))
    if re.search(r"\bpip3?\s", toolchain.setup) and not any("--hash" in line for line in lines):
        lines.append("pip")
    return lines


def _is_local(line: str) -> bool:
    bare = _EDITABLE.sub("", line).strip("\"'")
    if bare.startswith("-"):
        return False
    location = _NAMED.sub("", bare)
    if _URL.match(location):
        return False
    return bool(_EDITABLE.match(line) or location != bare or _PATH.match(location))
