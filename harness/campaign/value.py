"""The base of every value that passes between packages, and the digest that names content."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


class Value(BaseModel):
    """Frozen and closed: an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def digest(*parts: Any) -> str:
    """The SHA-256, in hex, of JSON values and `Value`s."""
    text = json.dumps(parts, sort_keys=True, default=lambda value: value.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()
