"""What a tool is to the loop."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from harness.campaign.value import Json

SHOWN_BYTES = 30_000
"""The most of one result that the model gets."""


class ToolError(Exception):
    """The call failed, and the model is told why."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Json
    call: Callable[[Json], Awaitable[str]]

    @property
    def definition(self) -> Json:
        return {"name": self.name, "description": self.description, "input_schema": self.schema}


def schema(required: dict[str, str], optional: dict[str, str] | None = None) -> Json:
    """From each argument's name to its JSON type."""
    properties = {name: {"type": kind} for name, kind in (required | (optional or {})).items()}
    return {"type": "object", "properties": properties, "required": list(required)}


def text_argument(arguments: Json, name: str) -> str:
    value = arguments.get(name)
    if not isinstance(value, str) or "\0" in value:
        raise ToolError(f"`{name}` must be a string with no NUL in it.")
    return value


def number_argument(arguments: Json, name: str, default: int, most: int) -> int:
    value = arguments.get(name)
    if value is None:
        return default
    if not isinstance(value, int | float) or not value >= 0:
        raise ToolError(f"`{name}` must be a positive number.")
    return max(1, int(min(value, most)))


def shown(output: bytes | bytearray, dropped: int = 0) -> str:
    """Long output keeps its start and its end. `dropped` bytes of its middle are gone already."""
    if len(output) > SHOWN_BYTES:
        half = SHOWN_BYTES // 2
        note = b"\n[%d bytes left out]\n" % (dropped + len(output) - SHOWN_BYTES)
        output = output[:half] + note + output[-half:]
    return output.decode(errors="replace")
