"""An entry of `.mcp.json`, and its variables."""

import os
import re
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from harness.common.errors import Refused
from harness.common.value import Json, Value
from harness.sandbox.command import environment
from harness.sandbox.protocol import WORKSPACE, Contents
from harness.workspace.layout import Layout

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


class ServerDown(Exception):
    """The server died, or is out of reach. The text may hold a token."""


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
        """Those that it takes from the environment. One with a default is not required."""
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
    """All that the server gets of the harness's environment."""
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
