"""The variables that say how this machine reaches the API. They have Claude Code's names."""

import json
from collections.abc import Mapping
from pathlib import Path

from harness.campaign.conditions import HOSTED, origin
from harness.campaign.source import read_text
from harness.common.errors import Refused

BASE_URL = "ANTHROPIC_BASE_URL"
API_KEY = "ANTHROPIC_API_KEY"
BEARER_TOKEN = "ANTHROPIC_AUTH_TOKEN"
SUBSCRIPTION_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
CREDENTIALS = (API_KEY, BEARER_TOKEN, SUBSCRIPTION_TOKEN)
CUSTOM_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
CLIENT_CERTIFICATE = "CLAUDE_CODE_CLIENT_CERT"
CLIENT_KEY = "CLAUDE_CODE_CLIENT_KEY"
CLIENT_KEY_PASSPHRASE = "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"
SETTINGS_FILE = "HEADWATER_CLAUDE_SETTINGS"
KEY_HELPER = "apiKeyHelper"
"""The key of that file which names a command that prints a credential."""


def api_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that are not blank. Those of a named settings file win, as in Claude Code."""
    variables = {name: value for name, value in environ.items() if name != KEY_HELPER}
    if path := variables.get(SETTINGS_FILE, "").strip():
        variables |= _from_settings(Path(path).expanduser())
    return {name: value.strip() for name, value in variables.items() if value.strip()}


def _from_settings(path: Path) -> dict[str, str]:
    try:
        settings = json.loads(read_text(path, f"{path}, which {SETTINGS_FILE} names,"))
        values = settings.get("env", {}) | {KEY_HELPER: settings.get(KEY_HELPER)}
    except (ValueError, AttributeError, TypeError) as error:
        raise Refused(f"{SETTINGS_FILE} names {path}, which is not a settings file: {error}.") from None
    return {name: str(value) for name, value in values.items() if value is not None}


def upstream_in(environ: Mapping[str, str]) -> str:
    """Returns the origin that a live run would call. The gateway refuses an address that has none."""
    return origin(api_variables(environ).get(BASE_URL, HOSTED)) or "an invalid address"


def custom_headers(variables: Mapping[str, str]) -> dict[str, str]:
    """Returns the user's own headers, with their names in lower case. A line with no colon is no header."""
    lines = (line.partition(":") for line in variables.get(CUSTOM_HEADERS, "").splitlines())
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon and name.strip()}


def private_files(variables: Mapping[str, str]) -> list[Path]:
    """Returns the files that hold credentials, which no sandbox may show."""
    names = (SETTINGS_FILE, CLIENT_KEY, CLIENT_CERTIFICATE)
    return [Path(variables[name]).expanduser().resolve() for name in names if name in variables]
