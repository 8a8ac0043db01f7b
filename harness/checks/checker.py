"""What the checks share: a run context, a limit on sandboxes at a time, and a cache by content."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.campaign.plan import Arm
from harness.checks.findings import Finding
from harness.common.tasks import together
from harness.common.value import code_digest, digest
from harness.runner.context import RunContext
from harness.workspace.tree_cache import TreeCache


@dataclass(frozen=True)
class CheckResult:
    """The result of work in a sandbox. It names no probe or arm, so that those alike can share it."""

    faults: Sequence[str] = ()
    facts: Any = None
    """What the check learned, as JSON values."""


class Checker:
    def __init__(self, context: RunContext, scratch: Path, *, is_brief: bool = False) -> None:
        self.context = context
        self.is_brief = is_brief
        """Whether to leave out the repeats that `mine` has made already, as before a live run."""
        self.counts: Counter[str] = Counter()
        self.tree_cache = TreeCache(scratch)
        self._places = asyncio.Semaphore(context.options.parallel)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.folder = context.store.folder / "checks"
        self.salt = digest(
            code_digest(),
            context.executor.sandbox,
            context.executor.build,
            context.executor.tools,
            context.campaign.config.sandbox,
        )

    async def cached(self, key: object, work: Callable[[], Awaitable[CheckResult]]) -> CheckResult:
        """Runs a check, unless it has passed with this `key`, which covers all that could change its
        result."""
        if key is None:
            async with self._places:
                return await work()
        path = self._path(key)
        async with self._locks[path.name]:
            if known := self.known(key):
                return known
            async with self._places:
                result = await work()
            if not result.faults:
                self.folder.mkdir(exist_ok=True)
                path.write_text(json.dumps(result.facts))
            return result

    def known(self, key: object) -> CheckResult | None:
        try:
            return CheckResult(facts=json.loads(self._path(key).read_bytes()))
        except (FileNotFoundError, ValueError):
            # A file that was cut short is no JSON, and its trial runs again.
            return None

    def _path(self, key: object) -> Path:
        return self.folder / f"{digest(self.salt, key)}.json"


async def collected(jobs: Iterable[Coroutine[Any, Any, list[Finding]]]) -> list[Finding]:
    return [finding for findings in await together(jobs) for finding in findings]


def arm_label(arm: Arm) -> str:
    return f"scenario {arm.name}" if arm.scenario == arm.name else f"arm {arm.name}"
