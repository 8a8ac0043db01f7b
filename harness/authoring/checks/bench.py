"""What the checks share: a lab, a limit on sandboxes at a time, and a cache by content."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from harness.authoring.checks.report import Finding
from harness.campaign.plan import Arm
from harness.campaign.value import digest
from harness.runner.cluster.parcel import code_digest
from harness.runner.lab import Lab
from harness.runner.provision import site_spec
from harness.runner.site import LocalSite, open_local_site
from harness.sandbox.protocol import Backend
from harness.sandbox.scratch import scratch_folder
from harness.sandbox.tasks import finish
from harness.workspace.shelf import Shelf

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    """The result of work in a sandbox. It names no probe or arm, so that those alike can share it."""

    faults: Sequence[str] = ()
    facts: Any = None
    """JSON."""


class Bench:
    def __init__(self, lab: Lab, stack: AsyncExitStack) -> None:
        self.lab = lab
        self.counts: Counter[str] = Counter()
        self.shelf = Shelf(stack.enter_context(scratch_folder()))
        self._stack = stack
        self._site = lab.site
        self._opening = asyncio.Lock()
        self._places = asyncio.Semaphore(lab.options.parallel)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._folder = lab.store.folder / "checks"
        self._salt = digest(code_digest(), lab.site.sandbox, lab.site.toolchain, lab.campaign.config.sandbox)

    async def trial(self, key: object, work: Callable[[], Awaitable[Trial]]) -> Trial:
        """`key` is all of the campaign that could change the result. None, or a fault, is never cached."""
        if key is None:
            async with self._places:
                return await work()
        path = self._folder / f"{digest(self._salt, key)}.json"
        async with self._locks[path.name]:
            try:
                return Trial(facts=json.loads(path.read_bytes()))
            except (FileNotFoundError, ValueError):
                # A file that was cut short is no JSON, and its trial runs again.
                pass
            async with self._places:
                trial = await work()
            if not trial.faults:
                self._folder.mkdir(exist_ok=True)
                path.write_text(json.dumps(trial.facts))
            return trial

    async def backend(self) -> Backend:
        """Sandboxes on this machine, even when sessions run on a cluster."""
        async with self._opening:
            if not isinstance(self._site, LocalSite):
                spec = site_spec(self.lab.builder, self.lab.options.sandbox, live=False)
                opening = open_local_site(replace(spec, requires=()), self.lab.say)
                self._site = await self._stack.enter_async_context(opening)
            return self._site.backend


@asynccontextmanager
async def open_bench(lab: Lab) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        yield Bench(lab, stack)


async def together(jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """When one raises, the others have ended, and closed their sandboxes, before this does."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await finish(asyncio.gather(*tasks, return_exceptions=True))


async def collected(jobs: Iterable[Coroutine[Any, Any, list[Finding]]]) -> list[Finding]:
    return [finding for findings in await together(jobs) for finding in findings]


def arm_label(arm: Arm) -> str:
    return f"scenario {arm.name}" if arm.scenario == arm.name else f"arm {arm.name}"
