"""Where sessions run and are graded: this machine, or a cluster of such machines."""

import itertools
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from harness.campaign.errors import Refused
from harness.campaign.money import Price
from harness.campaign.records import Grade
from harness.gateway.account import Budget
from harness.gateway.prices import Prices
from harness.gateway.scripted import ScriptedModel
from harness.gateway.upstream import Api, Window
from harness.grading.grader import Grader
from harness.grading.rubric import Rubric, Submission
from harness.runner.disk import require_space
from harness.runner.job import Job, SessionOutput
from harness.runner.session import SessionResources, run_session
from harness.sandbox.choose import open_backend
from harness.sandbox.protocol import Backend, Contents, Limits, Toolchain
from harness.sandbox.run import run
from harness.sandbox.scratch import scratch_folder
from harness.workspace.shelf import TreeCache

SandboxKind = Literal["auto", "bubblewrap", "docker"]


@dataclass(frozen=True)
class ExecutorSpec:
    sandbox: SandboxKind
    toolchain: Toolchain
    requires: tuple[str, ...]
    limits: Limits
    hidden: tuple[Path, ...]
    live: bool
    prices: Mapping[str, Price]


class Executor(Protocol):
    @property
    def sandbox(self) -> str: ...

    @property
    def toolchain(self) -> str:
        """The digest of what was really built."""

    @property
    def window(self) -> Window | None:
        """The subscription's 7-day window, as last heard."""

    def throttled(self, parallel: int) -> int:
        """How many of `parallel` sessions are worth running now."""

    async def run_session(self, job: Job, budget: Budget | None) -> SessionOutput:
        """Runs the job at most once."""

    async def grade(self, rubric: Rubric, submission: Submission) -> Grade: ...


class LocalExecutor:
    def __init__(self, spec: ExecutorSpec, backend: Backend, api: Api | None, scratch: Path) -> None:
        self.backend = backend
        self.sandbox = backend.name
        self.toolchain = backend.digest
        self._limits = spec.limits
        self._api = api
        self._prices = Prices(spec.prices)
        self._scratch = scratch
        self._tree_cache = TreeCache(scratch / "shelf")
        self._grader = Grader(backend, self._tree_cache, spec.limits)
        self._sockets = (scratch / f"{number}.sock" for number in itertools.count())

    @property
    def window(self) -> Window | None:
        return self._api.window if self._api else None

    def throttled(self, parallel: int) -> int:
        return self._api.throttled(parallel) if self._api else parallel

    async def run_session(self, job: Job, budget: Budget | None) -> SessionOutput:
        require_space(self._scratch)
        place = (
            self.backend,
            await self._tree_cache.repository(job.workspace),
            next(self._sockets),
            self._limits,
        )
        if job.script is not None:
            return await run_session(job, SessionResources(*place, ScriptedModel(job.script)))
        assert self._api is not None and budget is not None, "a live job needs a key and a budget"
        return await run_session(
            job, SessionResources(*place, self._api, self._api.oauth, self._prices, budget)
        )

    async def grade(self, rubric: Rubric, submission: Submission) -> Grade:
        grade = await self._grader.grade(rubric, submission)
        require_space(self._scratch)
        return grade


@asynccontextmanager
async def open_local_executor(spec: ExecutorSpec, say: Callable[[str], None]) -> AsyncIterator[LocalExecutor]:
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(Api.from_environment(os.environ)) if spec.live else None
        scratch = stack.enter_context(scratch_folder())
        backend = await stack.enter_async_context(
            open_backend(spec.sandbox, spec.toolchain, scratch=scratch, hidden=spec.hidden, say=say)
        )
        await _prove_commands(backend, spec.requires)
        yield LocalExecutor(spec, backend, api, scratch)


class MissingCommand(Refused):
    pass


async def _prove_commands(backend: Backend, commands: tuple[str, ...]) -> None:
    if not commands:
        return
    script = 'for name; do command -v "$name" > /dev/null || echo "$name"; done'
    async with backend.open(Contents()) as sandbox:
        done = await run(sandbox, ["sh", "-c", script, "sh", *commands], timeout=120)
    if missing := done.stdout.decode().splitlines():
        raise MissingCommand(
            f"`sandbox.requires` names {', '.join(missing)}, which the sandbox lacks. "
            "Provide it with `sandbox.packages`, `setup`, `mounts` or `image`."
        )
