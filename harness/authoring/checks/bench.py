"""What the checks share: a lab, a limit on sandboxes at a time, and a cache by content."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from harness.authoring.checks.report import Finding
from harness.campaign.plan import Arm
from harness.common.tasks import together
from harness.common.value import code_digest, digest
from harness.runner.context import RunContext
from harness.runner.executor import executor_spec
from harness.runner.local import LocalExecutor, open_local_executor
from harness.sandbox.protocol import Backend
from harness.sandbox.scratch import scratch_folder
from harness.workspace.tree_cache import TreeCache


@dataclass(frozen=True)
class CheckResult:
    """The result of work in a sandbox. It names no probe or arm, so that those alike can share it."""

    faults: Sequence[str] = ()
    facts: Any = None
    """JSON."""


class Checker:
    def __init__(self, context: RunContext, stack: AsyncExitStack) -> None:
        self.context = context
        self.counts: Counter[str] = Counter()
        self.tree_cache = TreeCache(stack.enter_context(scratch_folder()))
        self._stack = stack
        self._executor = context.executor
        self._opening = asyncio.Lock()
        self._places = asyncio.Semaphore(context.options.parallel)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._folder = context.store.folder / "checks"
        self._salt = digest(
            code_digest(),
            context.executor.sandbox,
            context.executor.toolchain,
            context.campaign.config.sandbox,
        )

    async def cached(self, key: object, work: Callable[[], Awaitable[CheckResult]]) -> CheckResult:
        """`key` is all of the campaign that could change the result. None, or a fault, is never cached."""
        if key is None:
            async with self._places:
                return await work()
        path = self._folder / f"{digest(self._salt, key)}.json"
        async with self._locks[path.name]:
            try:
                return CheckResult(facts=json.loads(path.read_bytes()))
            except (FileNotFoundError, ValueError):
                # A file that was cut short is no JSON, and its trial runs again.
                pass
            async with self._places:
                result = await work()
            if not result.faults:
                self._folder.mkdir(exist_ok=True)
                path.write_text(json.dumps(result.facts))
            return result

    async def backend(self) -> Backend:
        """Sandboxes on this machine, even when sessions run on a cluster."""
        async with self._opening:
            if not isinstance(self._executor, LocalExecutor):
                spec = executor_spec(self.context.builder, self.context.options.sandbox, live=False)
                opening = open_local_executor(replace(spec, requires=()), self.context.say)
                self._executor = await self._stack.enter_async_context(opening)
            return self._executor.backend


@asynccontextmanager
async def open_checker(context: RunContext) -> AsyncIterator[Checker]:
    async with AsyncExitStack() as stack:
        yield Checker(context, stack)


async def collected(jobs: Iterable[Coroutine[Any, Any, list[Finding]]]) -> list[Finding]:
    return [finding for findings in await together(jobs) for finding in findings]


def arm_label(arm: Arm) -> str:
    return f"scenario {arm.name}" if arm.scenario == arm.name else f"arm {arm.name}"
