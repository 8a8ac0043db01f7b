"""An entry of `.mcp.json`, its variables, and the secrets in it that the agent must not see."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Literal, Self
from urllib.parse import unquote

from pydantic import ConfigDict, Field, ValidationError, model_validator

from harness.campaign.campaign import Campaign
from harness.common.errors import Refused
from harness.common.value import Json, Value
from harness.sandbox.command import environment
from harness.sandbox.protocol import WORKSPACE, Contents
from harness.workspace.layout import Layout
from harness.workspace.pin import Pin, tree_folder
from harness.workspace.seal import Secrets
from harness.workspace.secrets import SHORTEST, own_credentials, tokens_beside, tokens_in
from harness.workspace.tokens import is_secret_name

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")

_PLAIN_HEADER = re.compile(r"accept.*|content-type|user-agent|(x-)?mcp-.*", re.IGNORECASE)
_PAIR = re.compile(r"([\w-]+)(?:=|:\s*(?!//))((?:(?:Bearer|Basic|token) )?[^\s&;,]+)", re.IGNORECASE)
_USER_INFO = re.compile(r"://(?:[^/\s:@]*:(\S+)|([^/\s:@]{16,}))@")
_RANDOM_WORD = re.compile(r"(?<![\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])[\w+-]{20,}")
_SCHEME = re.compile(r"^(Bearer|Basic|token)\s+", re.IGNORECASE)
# Shorter text turns up in ordinary answers, which hiding it would spoil.
_SHORTEST_NAMED, _SHORTEST_UNNAMED = 4, 8
_DEFAULT_PASSWORDS = """
    admin changeme clickhouse default demo elastic example grafana guest local localhost mariadb minio
    minioadmin mongo mongodb mysql neo4j oracle pass password postgres postgresql rabbitmq redis root secret
    test testing user
"""
_LOGIN = re.compile(r"://([\w-]{,15}):\S+@[^/\s]*(?:/([\w-]{1,15})(?![\w-]))?")
_NAMES_A_LOGIN = re.compile(r"(^|[_-]|pg)(user(name)?|db(_?name)?|database)$", re.IGNORECASE)

LIST_RESOURCES, READ_RESOURCE = "ListMcpResourcesTool", "ReadMcpResourceTool"
RESOURCE_TOOLS = (LIST_RESOURCES, READ_RESOURCE, "ReadMcpResourceDirTool")
"""The agent's own tools that reach the resources of the server that their `server` argument names."""


class ServerDefinition(Value):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    project_variable: str = "PWD"

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs "command" or "url", one of them')
        return self

    @property
    def places(self) -> dict[str, str]:
        """The variables whose values on the host would name places that a sandbox lacks."""
        return environment(Contents(), {"PWD": WORKSPACE, self.project_variable: WORKSPACE})

    @property
    def texts(self) -> list[str]:
        return [self.command, *self.args, *self.env.values(), self.url, *self.headers.values()]

    def variables(self, *, required: bool = False) -> list[str]:
        """Returns the variables that it takes from the environment. One with a default is not required."""
        found = (match for text in self.texts for match in REFERENCE.finditer(text))
        return sorted({match[1] for match in found if not required or match[2] is None} - self.places.keys())

    def expanded(self, values: Mapping[str, str]) -> "ServerDefinition":
        known = {**values, **self.places}

        def expand(text: str) -> str:
            return REFERENCE.sub(lambda match: known.get(match[1], match[2] or ""), text)

        return self.model_copy(
            update={
                "command": expand(self.command),
                "args": tuple(map(expand, self.args)),
                "env": {name: expand(value) for name, value in self.env.items()},
                "url": expand(self.url),
                "headers": {name: expand(value).strip() for name, value in self.headers.items()},
            }
        )


def read_definition(name: str, entry: Json, layout: Layout) -> ServerDefinition:
    try:
        return ServerDefinition.model_validate(entry | {"project_variable": layout.PROJECT_VARIABLE})
    except ValidationError as failure:
        # Not the error's own text, which quotes the input and so the token.
        error = failure.errors()[0]
        cause = f'"{error["loc"][0]}": {error["msg"]}' if error["loc"] else error["ctx"]["error"]
        raise Refused(f"In {layout.SERVERS}, the server {name} cannot be used: {cause}.") from None


def named_values(name: str, definition: ServerDefinition, variables: tuple[str, ...]) -> dict[str, str]:
    """Returns all that the server gets of the harness's environment."""
    optional = set(definition.variables()) - set(definition.variables(required=True))
    named = {*definition.variables(), *variables} - definition.places.keys()
    if missing := sorted(named - optional - os.environ.keys()):
        raise Refused(
            f"The MCP server {name} needs {', '.join(missing)}, which is not set. "
            "Export it in the shell that runs `headwater probe`."
        )
    return {variable: os.environ[variable] for variable in named if variable in os.environ}


def tool_name(server: str, tool: str = "") -> str:
    """Returns the name under which the model sees a tool. Without `tool`, it is the server's prefix."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", f"mcp__{server}__{tool}")


def secrets_of(definition: ServerDefinition, values: Mapping[str, str]) -> set[str]:
    """Returns the secrets of an expanded definition. Any value from the environment counts as one."""
    pairs = [*values.items(), *_settings(definition)]
    named = [value for name, value in pairs if is_secret_name(name) and not value.startswith("--")]
    texts = " ".join([*definition.texts, *values.values()])
    named += [unquote(password or user) for password, user in _USER_INFO.findall(texts)]
    unnamed = [
        *values.values(),
        *(value for name, value in definition.headers.items() if not _PLAIN_HEADER.fullmatch(name)),
        *(word for word in _RANDOM_WORD.findall(texts) if re.search(r"[^\W_]{12}", word)),
    ]
    return {*_bare(named, _SHORTEST_NAMED), *_bare(unnamed, _SHORTEST_UNNAMED)} - {"true", "false", "none"}


def ordinary_words(name: str, definition: ServerDefinition, values: Mapping[str, str]) -> set[str]:
    """Returns, in lower case, the words that a password may equal and that are no secret for all that.

    They are the usual default passwords, and the names of the server, its user and its database.
    """
    texts = " ".join([*definition.texts, *values.values()])
    logins = {word for found in _LOGIN.findall(texts) for word in found}
    logins |= {value for key, value in _settings(definition) if _NAMES_A_LOGIN.search(key)}
    written = {word for word in logins - set(values.values()) if len(word) < SHORTEST}
    return {word.lower() for word in (name, *written, *_DEFAULT_PASSWORDS.split())}


def _settings(definition: ServerDefinition) -> list[tuple[str, str]]:
    """Returns each name with a value: in its variables, its headers, its flags, or within any text."""
    flags = [(flag, value) for flag, value in pairwise(definition.args) if re.fullmatch(r"-[\w-]+", flag)]
    inline = [pair for text in definition.texts for pair in _PAIR.findall(text)]
    return [*definition.env.items(), *definition.headers.items(), *flags, *inline]


def _bare(values: Iterable[str], shortest: int) -> Iterator[str]:
    return (bare for value in values if len(bare := _SCHEME.sub("", value.strip())) >= shortest)


def secrets_to_seal(campaign: Campaign, pin: Pin) -> Secrets:
    layout = pin.layout
    values: set[str] = set()
    variables: set[str] = set()
    for name, layer in campaign.config.layers.items():
        if not layer.outside:
            continue
        variables |= set(layer.variables)
        for server, entry in pin.contents[name].set_up.servers:
            definition = read_definition(server, entry, layout)
            values |= secrets_of(definition.expanded({}), {})
            variables |= set(definition.variables())
    for source in (os.environ, layout.variables_of(pin.tree)):
        values |= {str(source[name]) for name in variables if name in source and is_secret_name(name)}
    outside = frozenset(value for value in values if len(value) >= SHORTEST)
    configured = (token for tree in (pin.tree, *pin.layers.values()) for token in tokens_in(tree))
    hidden = {*outside, *configured, *tokens_beside(tree_folder(campaign)), *own_credentials()}
    plugins = (plugin for content in pin.contents.values() for plugin in content.set_up.plugins)
    declarations = frozenset(plugin.sources[name] for plugin in plugins for name in plugin.servers)
    return Secrets(outside, frozenset(variables), frozenset(hidden), declarations)
