"""One session, from an empty sandbox to its captured change."""

import asyncio
import time
from dataclasses import dataclass, replace
from pathlib import Path

from harness.agents.delivery import measure_use
from harness.agents.log import Log, TooMuchOutput, parse_log
from harness.agents.protocol import CUTOFF_MARK, Agent, Task
from harness.agents.registry import agent_named
from harness.agents.transcript import MCP_PREFIX, End, Transcript
from harness.campaign.records import Attempt, Grade, graded
from harness.campaign.tree import Change
from harness.common.disk import require_space
from harness.common.runlog import log
from harness.common.tasks import cancel_all, in_thread
from harness.common.value import Json
from harness.gateway.account import Budget
from harness.gateway.model import Model
from harness.gateway.prices import Prices
from harness.gateway.request import without_tools
from harness.gateway.server import Gateway
from harness.gateway.traffic import Traffic
from harness.mcp.bridge import open_bridge
from harness.runner.executor import Job, SessionOutput
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Backend, Contents, Limits, Sandbox, SandboxDied
from harness.workspace.disk import ChangeTooLarge, capture
from harness.workspace.python_path import python_path

# When one request goes unanswered for this share of the time limit, the fault is not the agent's.
_SILENT_SHARE = 0.5


@dataclass(frozen=True)
class SessionResources:
    """What one session is lent."""

    backend: Backend
    repository: Path
    socket: Path
    limits: Limits
    model: Model
    oauth: bool = False
    prices: Prices | None = None
    budget: Budget | None = None


async def run_session(job: Job, resources: SessionResources) -> SessionOutput:
    started = time.time()
    agent = agent_named(job.agent.name)
    async with open_bridge(job.workspace.outside, resources.backend, agent.layout) as bridge:
        task = Task(
            prompt=job.prompt,
            workspace=job.workspace,
            servers={**job.workspace.servers, **bridge.servers},
            env={"PYTHONPATH": python_path(job.workspace.files)},
            model=job.agent.model,
            tools=job.agent.tools,
            max_turns=job.tier.max_turns,
            oauth=resources.oauth,
            freeze=job.freeze,
        )
        session = _RunningSession(agent, task, job, resources.socket)
        gateway = Gateway(
            resources.model,
            resources.socket,
            prices=resources.prices,
            budget=resources.budget,
            cap_usd=job.tier.session_cap_usd,
            before=session.before_request,
            aside=agent.aside,
            routes=bridge.routes,
        )
        contents = Contents(
            workspace=resources.repository,
            given={**agent.given(task), **bridge.given},
            path=[f"{WORKSPACE}/{bin}" for bin in job.workspace.bins],
            channel=resources.socket,
            limits=resources.limits,
            track_changes=True,
        )
        async with gateway:
            await session.run(resources.backend, contents, gateway)
    output = session.output(job)
    return replace(output, attempt=bridge.judged(output.attempt).replace(started=started))


class _RunningSession:
    _gateway: Gateway
    _sandbox: Sandbox

    def __init__(self, agent: Agent, task: Task, job: Job, socket: Path) -> None:
        self._agent = agent
        self._task = task
        self._timeout = job.tier.timeout_s
        self._outputs = job.outputs
        self._socket = socket
        self._log = Log()
        self._change: Change = {}
        self._cut: Grade | None = None
        self._undelivered = asyncio.Event()
        self._delivered = False
        self._is_cut_off = False
        self._began = time.monotonic()
        self._seconds = 0.0

    async def run(self, backend: Backend, contents: Contents, gateway: Gateway) -> None:
        self._gateway = gateway
        try:
            log("opening its sandbox")
            async with backend.open(contents) as self._sandbox:
                log("starting the agent")
                await self._supervise()
                log("the agent has ended; capturing its change")
                await self._sandbox.stop()
                require_space(self._socket.parent)
                self._change = await in_thread(
                    capture, self._sandbox, self._task.workspace.files, self._outputs
                )
        except SandboxDied as error:
            self._cut = self._cut or graded("sandbox-death", str(error))
        except ChangeTooLarge as error:
            self._cut = self._cut or graded("change-limit", str(error))

    async def before_request(self, body: Json, turn: int) -> Json:
        """Checks delivery and applies any freeze. Nothing is bought until delivery is proved."""
        if not self._delivered and self._gateway.traffic.tools:
            await self._log.started.wait()
            start = parse_log(bytes(self._log.data))
            if fault := self._agent.undelivered(self._task, start, self._gateway.traffic):
                self._cut = graded("not-delivered", fault)
                self._undelivered.set()
                await asyncio.Future()
            self._delivered = True
        freeze = self._task.freeze
        if not freeze or turn < freeze.at_turn:
            return body
        if not self._is_cut_off:
            self._is_cut_off = True
            await run(self._sandbox, ["touch", CUTOFF_MARK], timeout=60)
            self._log.cutoff(freeze.what, turn)
        return body if freeze.what == "hooks" else without_tools(body, MCP_PREFIX)

    def _clock(self) -> float:
        return time.monotonic() - self._began - self._gateway.paused_seconds

    async def _supervise(self) -> None:
        self._began = time.monotonic()
        work = asyncio.create_task(self._agent.work(self._task, self._sandbox, self._socket, self._log))
        watched = [
            work,
            *(asyncio.create_task(event.wait()) for event in (self._gateway.ended, self._undelivered)),
        ]
        try:
            while not any(task.done() for task in watched):
                if (left := self._timeout - self._clock()) <= 0:
                    self._cut = self._time_out()
                    break
                await asyncio.wait(watched, timeout=max(left, 0.05), return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                work.result()
        except TooMuchOutput as error:
            self._cut = graded("output-limit", str(error))
        finally:
            self._seconds = self._clock()
            if limit := self._sandbox.exhausted:
                self._cut = graded("memory", f"the session ran out of {limit}")
            await cancel_all(watched)

    def _time_out(self) -> Grade:
        if not self._log.started.is_set():
            return graded("not-delivered", f"the agent had not started after {self._timeout:g} s")
        if (silence := self._gateway.unanswered_seconds) > self._timeout * _SILENT_SHARE:
            return graded("api-outage", f"the API left a request unanswered for {silence:.0f} s")
        return graded("time-out", f"the session was still running after {self._timeout:g} s")

    def output(self, job: Job) -> SessionOutput:
        log, traffic = bytes(self._log.data), self._gateway.traffic
        transcript = parse_log(log)
        end = ending(self._cut, transcript, traffic, job.tier.max_turns)
        hooks = self._agent.hooks
        firings = hooks.users_firings(transcript) if hooks else []
        if hooks and (lost := hooks.absent_program(job.workspace, transcript)):
            end = graded("not-delivered", lost)
        record = Attempt(
            ending=end,
            seconds=round(self._seconds, 3),
            turns=traffic.turns,
            tokens=traffic.tokens,
            cost_usd=traffic.cost_usd,
            delivered=self._delivered and not (end and end.reason == "not-delivered"),
            use=measure_use(transcript.calls, firings, job.workspace.offer, job.offers, job.paths),
            agent=job.agent.name,
            model=job.agent.model,
            agent_version=self._agent.version,
        )
        halt = traffic.problem if traffic.problem and traffic.problem.kind in ("fatal", "ceiling") else None
        return SessionOutput(record, log, self._change, traffic.given, halt)


def ending(cut: Grade | None, transcript: Transcript, traffic: Traffic, max_turns: int) -> Grade | None:
    """Returns the grade that the ending decides, if any. `cut` is why the harness ended the session.

    An agent may report success for nearly everything, so what the gateway saw comes first.
    """
    problem = traffic.problem
    if problem and problem.kind == "cost-cap":
        return graded("cost-cap", problem.detail)
    if problem and (
        problem.kind == "rejected" or (problem.kind == "outage" and cut and cut.reason == "time-out")
    ):
        return graded("api-outage", problem.detail)
    if cut:
        return cut
    end = transcript.end
    if end and end.limit == "turns":
        return graded("turn-cap", f"the session used all of its {max_turns} turns")
    if traffic.stop_reason == "refusal":
        return graded("refusal", "the model refused the task")
    if end is None:
        return graded("sandbox-death", f"the agent ended without a result. {transcript.last_words}")
    if not traffic.requests:
        return graded("not-delivered", f"the task never reached the model: {end.message}")
    return _failure(end, traffic) if end.failed else None


def _failure(end: End, traffic: Traffic) -> Grade:
    if traffic.problem:
        return graded(
            "context-full" if traffic.problem.kind == "context" else "api-outage", traffic.problem.detail
        )
    if end.limit == "context":
        return graded("context-full", end.message)
    if traffic.stop_reason == "max_tokens":
        return graded("output-limit", end.message)
    return graded("api-outage", end.message)
