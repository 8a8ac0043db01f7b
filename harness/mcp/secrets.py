"""Finds the secrets in servers' definitions, so that the bridge and the seal can keep them from the agent."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from urllib.parse import unquote

from harness.campaign.campaign import Campaign
from harness.mcp.definition import ServerDefinition, read_definition
from harness.workspace.pin import Pin
from harness.workspace.seal import Secrets

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|cookie|authorization|apikey|accesskey"
    r"|(?<![a-z])(key|pass|pwd|pat|auth|sig|signature)(?![a-z])",
    re.IGNORECASE,
)
# MAX_TOKENS, AUTH_MODE and KEY_FILE speak of a secret and hold none.
_SETTING_NAME = re.compile(r"(tokens|mode|type|method|file|path|dir|url|limit)$", re.IGNORECASE)
_PLAIN_HEADER = re.compile(r"accept.*|content-type|user-agent|(x-)?mcp-.*", re.IGNORECASE)
_PAIR = re.compile(r"([\w-]+)(?:=|:\s*(?!//))((?:(?:Bearer|Basic|token) )?[^\s&;,]+)", re.IGNORECASE)
_USER_INFO = re.compile(r"://(?:[^/\s:@]*:(\S+)|([^/\s:@]{16,}))@")
_RANDOM_WORD = re.compile(r"(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{20,}")
_SCHEME = re.compile(r"^(Bearer|Basic|token)\s+", re.IGNORECASE)
# Shorter text turns up in ordinary answers, which hiding it would spoil.
_SHORTEST_NAMED, _SHORTEST_UNNAMED = 4, 8

# A short password such as `postgres` is all over a project, and is no secret from it.
SHORTEST = 16


def secrets_of(definition: ServerDefinition, values: Mapping[str, str]) -> set[str]:
    """`definition` is expanded. A value from the environment counts as a secret, whatever its name."""
    flags = [(flag, value) for flag, value in pairwise(definition.args) if re.fullmatch(r"-[\w-]+", flag)]
    inline = [pair for text in definition.texts for pair in _PAIR.findall(text)]
    pairs = [*values.items(), *definition.env.items(), *definition.headers.items(), *flags, *inline]
    named = [value for name, value in pairs if is_secret_name(name) and not value.startswith("--")]
    texts = " ".join([*definition.texts, *values.values()])
    named += [unquote(password or user) for password, user in _USER_INFO.findall(texts)]
    unnamed = [
        *values.values(),
        *(value for name, value in definition.headers.items() if not _PLAIN_HEADER.fullmatch(name)),
        *(word for word in _RANDOM_WORD.findall(texts) if re.search(r"[^\W_]{12}", word)),
    ]
    return {*_bare(named, _SHORTEST_NAMED), *_bare(unnamed, _SHORTEST_UNNAMED)} - {"true", "false", "none"}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) and not _SETTING_NAME.search(name))


def _bare(values: Iterable[str], shortest: int) -> Iterator[str]:
    return (bare for value in values if len(bare := _SCHEME.sub("", value.strip())) >= shortest)


def secrets_to_seal(campaign: Campaign, pin: Pin) -> Secrets:
    layout = pin.layout
    values: set[str] = set()
    variables: set[str] = set()
    for name, layer in campaign.config.layers.items():
        if not layer.outside:
            continue
        shared = layout.servers_of(pin.tree) if layer.servers or layout.SERVERS in layer.paths else {}
        own = {server: entry for server, entry in shared.items() if server in (layer.servers or shared)}
        variables |= set(layer.variables)
        for server, entry in (own | layout.servers_of(pin.layers[name])).items():
            definition = read_definition(server, entry, layout)
            values |= secrets_of(definition.expanded({}), {})
            variables |= set(definition.variables())
    for source in (os.environ, layout.variables_of(pin.tree)):
        values |= {str(source[name]) for name in variables if name in source and is_secret_name(name)}
    return Secrets(frozenset(value for value in values if len(value) >= SHORTEST), frozenset(variables))
