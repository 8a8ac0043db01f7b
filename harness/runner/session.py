"""One session, from an empty sandbox to its captured change."""

import asyncio
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from harness.agents.delivery import unlisted_servers
from harness.agents.log import Log, TooMuchOutput, parse_log
from harness.agents.protocol import CUTOFF_MARK, Agent, Task
from harness.agents.registry import agent_named
from harness.agents.transcript import MCP_PREFIX, Fault
from harness.agents.use import Witness, has_fired, measure_use
from harness.campaign.records import Attempt, Grade, graded
from harness.campaign.tree import Change, File
from harness.common.disk import LEAST_FREE_BYTES, free_bytes, require_space
from harness.common.runlog import log
from harness.common.secrets import Redactor
from harness.common.tasks import TICK_SECONDS, AwakeClock, cancel_all, in_thread
from harness.common.value import Json
from harness.gateway.account import Budget
from harness.gateway.freeze import ToolWithdrawal
from harness.gateway.model import Model
from harness.gateway.prices import Prices
from harness.gateway.request import Request
from harness.gateway.server import Gateway
from harness.gateway.sharing import Replies, Sharing
from harness.gateway.traffic import Aside
from harness.gateway.view import ModelView
from harness.mcp.bridge import Bridge, open_bridge
from harness.runner.ending import AMPLE_BYTES, ending, judged_by_firing, met_full_disk
from harness.runner.executor import Job, SessionOutput, SkillWatch
from harness.sandbox.command import run
from harness.sandbox.protocol import WORKSPACE, Backend, Contents, Limits, Sandbox, SandboxDied
from harness.workspace.capture import ChangeTooLarge, capture
from harness.workspace.desk import REPEATABLE, desk_environment
from harness.workspace.gather import commit_messages, gather_work
from harness.workspace.secrets import PLACEHOLDER, own_credentials
from harness.workspace.tree_cache import commit_of

# The share of the time limit for which a finished agent may wait for its own background job.
_PATIENT_SHARE = 1 / 6
_FULL_DISK = graded("sandbox-death", "the disk was full during the session")
_HISTORY_DIGITS = 6
_START = re.compile(rb'^\{"type": ?"system", ?"subtype": ?"init".*', re.MULTILINE)
_BRANCHES = re.compile(rb"worktree|git\b[^|;&]{,60}\b(branch|checkout|switch|stash|clone)\b", re.IGNORECASE)


@dataclass(frozen=True)
class SessionResources:
    """What one session is lent."""

    backend: Backend
    start: Contents
    """The contents of a sandbox that has just its repository."""
    socket: Path
    limits: Limits
    model: Model
    oauth: bool = False
    prices: Prices | None = None
    budget: Budget | None = None
    replies: Replies | None = None


async def run_session(job: Job, resources: SessionResources) -> SessionOutput:
    started = time.time()
    agent = agent_named(job.agent.name)
    async with open_bridge(job.workspace.outside, resources.backend, agent.layout) as bridge:
        task = Task(
            prompt=job.prompt,
            workspace=job.workspace,
            servers={**job.workspace.servers, **bridge.servers},
            env=desk_environment(job.workspace.files) | (REPEATABLE if job.pair else {}),
            model=job.agent.model,
            tools=job.agent.tools,
            max_turns=job.tier.max_turns,
            oauth=resources.oauth,
            freeze=job.freeze,
            patience_s=job.tier.timeout_s * _PATIENT_SHARE,
            thorough=bool(job.script and job.script.thorough),
            pair=job.pair,
        )
        sharing = _sharing(job, agent, resources)
        redactor = Redactor(job.secrets | own_credentials(), PLACEHOLDER)
        session = _RunningSession(agent, task, job, resources.socket, bridge)
        gateway = Gateway(
            resources.model,
            resources.socket,
            prices=resources.prices,
            budget=resources.budget,
            cap_usd=job.tier.session_cap_usd,
            chosen_model=job.agent.model,
            before=session.before_request,
            aside=session.aside,
            routes=bridge.routes,
            redactor=redactor,
            sharing=sharing,
        )
        bridge.control.stop_clock = gateway.paused
        contents = replace(
            resources.start,
            given={**agent.given(task), **bridge.given},
            path=[f"{WORKSPACE}/{bin}" for bin in job.workspace.bins],
            channel=resources.socket,
            limits=resources.limits,
            track_changes=True,
        )
        async with gateway:
            await session.run(resources.backend, contents, gateway)
    output = session.output(job, redactor)
    history = " ".join(turn[:_HISTORY_DIGITS] for turn in sharing.history[1:]) if sharing else ""
    attempt = bridge.judged(output.attempt, output.log)
    return replace(output, attempt=attempt.replace(started=started, history=history))


def _sharing(job: Job, agent: Agent, resources: SessionResources) -> Sharing | None:
    if not (job.pair and resources.replies and resources.start.workspace):
        return None
    view = ModelView(commit_of(resources.start.workspace), job.pair, agent.random_ids, job.steady)
    return Sharing(resources.replies, job.pair, view, job.answered_by)


class _RunningSession:
    _gateway: Gateway
    _sandbox: Sandbox

    def __init__(self, agent: Agent, task: Task, job: Job, socket: Path, bridge: Bridge) -> None:
        self._agent = agent
        self._task = task
        self._timeout = job.tier.timeout_s
        self._outputs = job.outputs
        self._watch = job.watch
        self._socket = socket
        self._bridge = bridge
        self._log = Log()
        self._witness = Witness(task.workspace, keeps_text=task.thorough)
        self._faults: dict[str, Fault] = {}
        self._change: Change = {}
        self._commits: tuple[str, ...] = ()
        self._cut: Grade | None = None
        self._is_over = asyncio.Event()
        self._delivered = False
        self._is_cut_off = False
        self._withdrawal = ToolWithdrawal(MCP_PREFIX)
        self._seconds = 0.0
        self._least_free = AMPLE_BYTES

    async def run(self, backend: Backend, contents: Contents, gateway: Gateway) -> None:
        self._gateway = gateway
        try:
            log("opening its sandbox")
            async with backend.open(contents) as self._sandbox:
                log("starting the agent")
                await self._supervise()
                log("the agent has ended; capturing its change")
                await self._gather()
                await self._review()
                await self._sandbox.stop()
                require_space(self._socket.parent)
                self._change = await in_thread(
                    capture, self._sandbox, self._task.workspace.files, self._outputs
                )
        except SandboxDied as error:
            self._cut = self._cut or graded("sandbox-death", str(error))
        except ChangeTooLarge as error:
            self._cut = self._cut or graded("change-limit", str(error))

    def aside(self, request: Request) -> Aside | None:
        """Takes note of a request, and says which kind it is."""
        self._witness.saw(request)
        self._agent.saw(self._task, request, self._log)
        return self._agent.aside(request)

    def _note(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            if self._faults.setdefault(f"{fault.subject} {fault.layers}", fault) is fault:
                self._log.fault(fault)

    async def _review(self) -> None:
        if self._delivered and not self._sandbox.exhausted:
            transcript, given = parse_log(bytes(self._log.data)), self._gateway.traffic.given
            self._note(
                await self._agent.later_faults(
                    self._task, transcript, given, self._witness.text, self._sandbox
                )
            )

    async def before_request(self, body: Json, turn: int) -> Json:
        """Checks delivery and applies any freeze. Nothing is bought until delivery is proved.

        An agent whose first request is rejected may send it again with less in it, so each try is checked.
        """
        self._watch_disk()
        if self._cut:
            await asyncio.Future()
        if (not self._delivered or turn == 1) and self._gateway.traffic.tools:
            await self._log.started.wait()
            start = parse_log(bytes(self._log.data))
            self._note(self._agent.undelivered(self._task, start, self._gateway.traffic))
            self._note(unlisted_servers(self._task, self._bridge.unlisted))
            fatal = next((fault for fault in self._faults.values() if fault.level == "fatal"), None)
            # A check goes on, to find the other faults too.
            if fatal and not self._task.thorough:
                self._end(graded("not-delivered", str(fatal)))
                await asyncio.Future()
            self._delivered = True
        if self._delivered and self._watch and self._has_fired(self._watch):
            self._end(graded(None, ""))
            await asyncio.Future()
        freeze = self._task.freeze
        if not freeze or turn < freeze.at_turn:
            return body
        if not self._is_cut_off:
            self._is_cut_off = True
            await run(self._sandbox, ["touch", CUTOFF_MARK], timeout=60)
            self._log.cutoff(freeze.what, turn)
        return body if freeze.what == "hooks" else self._withdrawal.apply(body)

    def _has_fired(self, watch: SkillWatch) -> bool:
        calls = parse_log(bytes(self._log.data)).calls
        return has_fired(self._task.workspace, watch.name, calls, self._witness.read)

    def _end(self, cut: Grade) -> None:
        self._cut = self._cut or cut
        self._is_over.set()

    def _watch_disk(self) -> None:
        self._least_free = min(self._least_free, free_bytes(self._socket.parent))
        if self._least_free < LEAST_FREE_BYTES:
            self._end(_FULL_DISK)

    async def _gather(self) -> None:
        # The agent's start lists its tools and skills, whose names say nothing of what it did.
        done = _START.sub(b"", self._log.data)
        if b"commit" in done and not self._sandbox.exhausted:
            self._commits = await commit_messages(self._sandbox)
        if self._cut or not _BRANCHES.search(done):
            return
        if note := await gather_work(self._sandbox, take=bool(self._outputs)):
            self._log.note(note)

    async def _supervise(self) -> None:
        """Runs the agent within its time limit. The API's time and our own stalls do not count."""
        gateway = self._gateway
        own = AwakeClock(lambda: time.monotonic() - gateway.waited_seconds)
        whole = AwakeClock(lambda: time.monotonic() - gateway.paused_seconds)
        work = asyncio.create_task(self._agent.work(self._task, self._sandbox, self._socket, self._log))
        ends = (gateway.ended, self._is_over, self._bridge.control.spoiled)
        watched = [work, *(asyncio.create_task(event.wait()) for event in ends)]
        try:
            while not (await asyncio.wait(watched, timeout=TICK_SECONDS, return_when="FIRST_COMPLETED"))[0]:
                whole.tick()
                self._watch_disk()
                if (silence := gateway.unanswered_seconds) > self._timeout:
                    self._end(graded("api-outage", f"the API left a request unanswered for {silence:.0f} s"))
                elif own.tick() >= self._timeout:
                    self._cut = self._cut or self._time_out()
                    break
            if work.done():
                work.result()
        except TooMuchOutput as error:
            self._cut = graded("output-limit", str(error))
        finally:
            self._seconds = whole.tick()
            if limit := self._sandbox.exhausted:
                self._cut = graded("memory", f"the session ran out of {limit}")
            await cancel_all(watched)

    def _time_out(self) -> Grade | None:
        if not self._log.started.is_set():
            return graded("not-delivered", f"the agent had not started after {self._timeout:g} s")
        if parse_log(bytes(self._log.data)).end:
            # It had finished, and only a job in the background was left.
            return None
        return graded("time-out", f"the session was still running after {self._timeout:g} s")

    def output(self, job: Job, redactor: Redactor) -> SessionOutput:
        log, traffic = redactor.data(bytes(self._log.data)), self._gateway.traffic
        transcript = parse_log(log)
        end = ending(self._cut, transcript, traffic, job.tier.max_turns)
        hooks = self._agent.hooks
        firings = hooks.users_firings(transcript) if hooks else []
        if met_full_disk(transcript, job.workspace.files, self._change, self._least_free):
            end = _FULL_DISK
        if job.watch and self._delivered:
            end = judged_by_firing(job.watch, end, fired=self._has_fired(job.watch), turns=traffic.turns)
        loaded = self._agent.layout.memory_texts(job.workspace.files) if any(job.paths.values()) else {}
        record = Attempt(
            ending=end and end.replace(evidence=redactor.text(end.evidence)),
            seconds=round(self._seconds + traffic.replayed_seconds, 3),
            turns=traffic.turns,
            tokens=traffic.tokens,
            cost_usd=traffic.cost_usd,
            shared_usd=traffic.shared_usd,
            alone_usd=traffic.alone_usd,
            opening_tokens=traffic.opening_tokens,
            opening_bytes=traffic.opening_bytes,
            commits=tuple(map(redactor.text, self._commits)),
            delivered=self._delivered and not (end and end.reason == "not-delivered"),
            use=measure_use(
                job.workspace, transcript.calls, firings, self._witness.read, job.offers, job.paths, loaded
            ),
            layer_faults=tuple(
                str(fault) for fault in transcript.faults if self._delivered and fault.level != "note"
            ),
            agent=job.agent.name,
            model=job.agent.model,
            other_models=traffic.other_models,
            answered_by=traffic.answered_by,
            agent_version=self._agent.version,
        )
        halt = traffic.problem if traffic.problem and traffic.problem.stops_run else None
        change = {
            path: file and File(redactor.data(file.data), file.kind) for path, file in self._change.items()
        }
        given = "\n".join((traffic.given, *self._witness.tools))
        return SessionOutput(record, log, change, given, halt, traffic.needed_usd)
