"""Runs and grades sessions on this machine."""

import itertools
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from harness.agents.registry import agent_commands
from harness.campaign.api_variables import api_variables, private_files, upstream_in
from harness.campaign.records import Grade
from harness.common.disk import require_space
from harness.gateway.access import access_from
from harness.gateway.account import Budget
from harness.gateway.prices import Prices
from harness.gateway.scripted import ScriptedModel
from harness.gateway.sharing import Replies
from harness.gateway.upstream import Api
from harness.gateway.windows import Window
from harness.grading.conventions import grade_convention
from harness.grading.grader import Grader
from harness.grading.rubric import ConventionRubric, Rubric, Submission
from harness.runner.executor import ExecutorSpec, Job, MissingCommand, SessionOutput
from harness.runner.session import SessionResources, run_session
from harness.sandbox.choose import open_backend
from harness.sandbox.command import missing_commands
from harness.sandbox.protocol import Backend, Contents, Sandbox
from harness.sandbox.scratch import scratch_folder
from harness.sandbox.tools import Tools, tools_in
from harness.workspace.tree_cache import TreeCache


class LocalExecutor:
    def __init__(
        self, spec: ExecutorSpec, backend: Backend, tools: Tools, api: Api | None, scratch: Path
    ) -> None:
        self._backend = backend
        self.sandbox = backend.name
        self.build = backend.digest
        self.tools = tools
        self.upstream = upstream_in(os.environ)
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

    async def run_session(
        self, job: Job, budget: Budget | None, replies: Replies | None = None
    ) -> SessionOutput:
        require_space(self._scratch)
        async with self._tree_cache.repository(job.workspace) as start:
            place = (self._backend, start, next(self._sockets), self._limits)
            if job.script is not None:
                return await run_session(job, SessionResources(*place, ScriptedModel(job.script)))
            assert self._api is not None and budget is not None, "a live job needs a key and a budget"
            return await run_session(
                job, SessionResources(*place, self._api, self._api.oauth, self._prices, budget, replies)
            )

    async def local_backend(self) -> Backend:
        return self._backend

    async def grade(self, rubric: Rubric | ConventionRubric, submission: Submission) -> Grade:
        if isinstance(rubric, Rubric):
            grade = await self._grader.grade(rubric, submission)
        else:
            grade = await grade_convention(self._backend, self._tree_cache, self._limits, rubric, submission)
        require_space(self._scratch)
        return grade


@asynccontextmanager
async def open_local_executor(spec: ExecutorSpec, say: Callable[[str], None]) -> AsyncIterator[LocalExecutor]:
    async with AsyncExitStack() as stack:
        api = None
        if spec.live:
            access = access_from(os.environ, mocks=spec.mocks, subscriptions=spec.subscriptions)
            say(f"Calling {upstream_in(os.environ)} with {access.source}.")
            api = await stack.enter_async_context(Api(access, wait=spec.wait))
        scratch = stack.enter_context(scratch_folder())
        backend = await stack.enter_async_context(
            open_backend(
                spec.sandbox,
                spec.toolchain,
                scratch=scratch,
                hidden=(*spec.hidden, *private_files(api_variables(os.environ))),
                say=say,
                hidden_commands=agent_commands(),
            )
        )
        async with backend.open(Contents()) as sandbox:
            await _prove_commands(sandbox, spec.requires)
            tools = await tools_in(sandbox, (*spec.requires, *spec.programs))
        yield LocalExecutor(spec, backend, tools, api, scratch)


async def _prove_commands(sandbox: Sandbox, commands: tuple[str, ...]) -> None:
    if missing := await missing_commands(sandbox, commands):
        raise MissingCommand(
            f"`sandbox.requires` names {', '.join(missing)}, which the sandbox lacks. "
            "Provide it with `sandbox.packages`, `setup`, `mounts` or `image`."
        )
