"""What ran a session. Every question of whether two results belong together is answered here."""

import ipaddress
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from harness.common.value import Value

Mode = Literal["rehearsal", "live"]

HOSTED = "https://api.anthropic.com"
SCRIPT = "script"
"""The upstream of a rehearsal."""
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Caps(Value):
    """The limits that can end a session."""

    max_turns: int
    session_cap_usd: float
    timeout_s: float
    memory_gb: float


class Conditions(Value):
    """The agent, the model and all else around a session that is no part of its workspace or task.

    A field is None where a store of format 1 did not record it.
    """

    agent: str
    agent_version: str
    model: str
    tools: tuple[str, ...] | None
    caps: Caps | None
    toolchain: str | None
    """The digest of what probe.yml asks the sandbox to hold."""
    upstream: str | None
    """The origin of the API that answered, or `script`."""

    def differences(self, other: "Conditions") -> list[str]:
        """Names the fields that differ. An unknown value differs from nothing."""
        return [name for (name, a), (_, b) in zip(self, other, strict=True) if None not in (a, b) and a != b]

    def matches(self, other: "Conditions") -> bool:
        return not self.differences(other)


@dataclass(frozen=True)
class Scope:
    """A part of the store with its own keeps, closes and held-out table: one mode against one upstream."""

    mode: Mode
    upstream: str | None = None
    """The upstream's origin, or None for every upstream."""


def origin(url: str) -> str | None:
    """Returns the scheme, host and port of a web address, in one spelling. A path or password is dropped."""
    try:
        parts = urlsplit(url.strip())
        port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    except (KeyError, ValueError):
        return None
    host = parts.hostname or ""
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}" if host else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
