"""What travels between the coordinator and a worker. Trees and their files go once, by digest."""

import io
import pickle
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from harness.campaign.tree import File
from harness.common.errors import ProbeError
from harness.gateway.windows import Window
from harness.grading.rubric import StartTree
from harness.sandbox.tools import Tools
from harness.workspace.workspace import Workspace

MOST_AT_ONCE = 400
"""The limit on sessions and on workers. Each worker holds one of the 512 connections to the scheduler."""


@dataclass(frozen=True)
class Lease:
    """Names one coordinator's stay on one worker, so that a late call cannot reach the next stay."""

    coordinator: str
    number: int


@dataclass(frozen=True)
class WorkerReply:
    value: Any = None
    """The result, or None if the work was declined, was stopped or failed."""
    error: ProbeError | None = None
    window: Window | None = None
    room: int | None = None
    """How many sessions the worker's API is taking."""


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker says once its sandbox works."""

    sandbox: str
    build: str
    tools: Tools
    upstream: str
    notes: tuple[str, ...]


def pack(value: object, sent: Container[str]) -> tuple[bytes, dict[str, bytes]]:
    """Returns the value with digests in place of its trees, and the blobs not yet sent, parts first."""
    blobs: dict[str, bytes] = {}

    def dump(whole: object) -> bytes:
        data = io.BytesIO()
        Packer(data, whole).dump(whole)
        return data.getvalue()

    class Packer(pickle.Pickler):
        def __init__(self, data: io.BytesIO, whole: object) -> None:
            super().__init__(data, protocol=5)
            self._whole = whole

        def persistent_id(self, part: object) -> str | None:
            if not isinstance(part, File | Workspace | StartTree) or part is self._whole:
                return None
            name = f"{part.kind if isinstance(part, File) else type(part).__name__} {part.digest}"
            if name not in sent and name not in blobs:
                blobs[name] = dump(part)
            return name

    return dump(value), blobs


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, cache: Mapping[str, object]) -> None:
        super().__init__(io.BytesIO(data))
        self._cache = cache

    def persistent_load(self, name: str) -> object:
        return self._cache[name]


def unpack(data: bytes, cache: Mapping[str, object]) -> Any:
    return _Unpacker(data, cache).load()
