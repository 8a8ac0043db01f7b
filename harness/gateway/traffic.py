"""What the gateway saw of one session."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from harness.campaign.records import Answer, Reply, Tokens
from harness.common.value import Value
from harness.gateway.model_names import bare, differ, identify, is_foreign
from harness.gateway.problems import ApiProblem, Halt
from harness.gateway.request import Request, given_text, tool_names

_MOST_REFUSALS = 20
_LONGEST_BACK_OFF = 60


Aside = Literal["subagent", "summary", "hook"]
"""The kinds of request that an agent makes beside its main conversation."""


class Traffic(Value):
    """`tools`, `given` and the `opening` sizes come from the request of the first turn, as the agent sent it.

    `requests` counts attempts that reached for the model, retries included. `turns` and `stop_reason`
    speak of the main conversation only. `cost_usd` is what was metered, and `needed_usd` what had to be free
    at the start for the ceiling not to get in the way.
    """

    tokens: Tokens = Tokens()
    cost_usd: float = 0.0
    shared_usd: float = 0.0
    alone_usd: float = 0.0
    replayed_seconds: float = 0.0
    """How long the model took over the replies that this session did not have to buy."""
    needed_usd: float = 0.0
    turns: int = 0
    requests: int = 0
    tools: tuple[str, ...] = ()
    given: str = ""
    opening_tokens: int = 0
    opening_bytes: int = 0
    other_models: tuple[str, ...] = ()
    answered_by: tuple[Answer, ...] = ()
    stop_reason: str | None = None
    problem: ApiProblem | None = None
    refused: tuple[str, ...] = ()


@dataclass(frozen=True)
class RequestRole:
    """A request is the main conversation's, a subagent's or a summary (`from_agent`), or a side request."""

    main: bool
    from_agent: bool
    main_model: bool


class Stopwatch:
    """Adds up waits. Those that overlap count once."""

    def __init__(self) -> None:
        self._waiting = 0
        self._since = self._before = 0.0

    @property
    def seconds(self) -> float:
        return self._before + (time.monotonic() - self._since if self._waiting else 0.0)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._before, self._since = self.seconds, time.monotonic()
        self._waiting += change


class TrafficRecorder:
    """The changing state behind `Traffic`, and the clock of the waits that are not the agent's doing."""

    def __init__(self, chosen_model: str | None = None) -> None:
        self.traffic = Traffic()
        self._chosen_model = chosen_model
        self._answered_by: dict[str, str] = {}
        self.ended = asyncio.Event()
        self._main_model: str | None = None
        self._main_has_problem = False
        self.pauses = Stopwatch()
        """The waits for a busy API and for the budget."""
        self.waits = Stopwatch()
        """Those pauses, the time that the API takes to answer, and the agent's waits to ask it again."""
        self._backing_off = ExitStack()
        self._asked: list[float] = []

    def arrived(self, request: Request, aside: Aside | None) -> RequestRole:
        """Says whose request this is. Raises `Halt` if the agent has replaced the main model."""
        self._backing_off.close()
        tools = tool_names(request.body)
        if self._main_model is None and tools and aside is None:
            self._main_model = request.model
            self._set(turns=0)
            if self._chosen_model and differ(self._chosen_model, request.model):
                raise Halt("fatal", f"The agent asked for {request.model} in place of {self._chosen_model}.")
        main_model = self._main_model in (None, request.model)
        if tools and aside is None and not main_model:
            self._refuse_fallback(request.model)
        from_agent = bool(tools) or self._main_model is None
        role = RequestRole(from_agent and main_model and aside is None, from_agent, main_model)
        if tools and aside is None and (not self.traffic.tools or (role.main and not self.traffic.turns)):
            self._set(tools=tools, given=given_text(request.body), opening_bytes=len(request.data))
        return role

    def _refuse_fallback(self, model: str) -> None:
        """A skill may ask for its own model. An agent that changes model after a failure is falling back."""
        if self.traffic.stop_reason == "refusal":
            raise Halt("declined", f"{self._main_model} refused the task, and the agent turned to {model}")
        if self._main_has_problem and self.traffic.problem and self.traffic.problem.kind != "context":
            raise Halt("other-model", f"the agent fell back to {model}. {self.traffic.problem.detail}")

    def sent(self) -> None:
        self._set(requests=self.traffic.requests + 1)

    def charged(self, tokens: Tokens, usd: float, needed_usd: float) -> None:
        self._set(
            tokens=self.traffic.tokens + tokens,
            cost_usd=self.traffic.cost_usd + usd,
            needed_usd=max(self.traffic.needed_usd, needed_usd),
        )

    def priced_alone(self, usd: float) -> None:
        self._set(alone_usd=self.traffic.alone_usd + usd)

    def replayed(self, reply: Reply) -> None:
        self._set(
            shared_usd=self.traffic.shared_usd + (0 if reply.is_own else reply.usd),
            replayed_seconds=self.traffic.replayed_seconds + reply.seconds,
        )

    def written_by(self, role: RequestRole, asked: str, model: str, *, declined: bool) -> None:
        """Notes the model that wrote a response. Raises `Halt` if the server chose another for the agent.

        A gateway's own alias says nothing of the model behind it, so there the first answer sets the model.
        """
        if role.from_agent and not declined:
            earlier = (answer for answer in self.traffic.answered_by if answer != (asked, model))
            self._set(answered_by=(*earlier, (asked, model)))
        if not declined and model == bare(self._chosen_model or ""):
            return
        if role.from_agent and bare(asked) != model and is_foreign(asked, model):
            advice = "To measure that model, name it in `agent.model` in the campaign file."
            raise Halt("fatal", f"The API had {model[:100]!r} answer in place of {asked}. {advice}")
        expected = self._answered_by.setdefault(asked, asked if identify(asked) else model)
        is_same = (
            not differ(asked, model)
            if identify(asked)
            else (identify(model) or model) == (identify(expected) or expected)
        )
        is_swapped = declined or not is_same
        if is_swapped or bare(asked) != bare(self._main_model or asked):
            self._set(other_models=tuple(dict.fromkeys((*self.traffic.other_models, model))))
        if declined and role.main:
            raise Halt("declined", f"{asked} refused the task, and the API had {model} answer")
        if is_swapped and role.from_agent:
            raise Halt("other-model", f"the API had {model} answer in place of {expected}")

    def answered(self, role: RequestRole, stop_reason: str | None, tokens: Tokens) -> None:
        if role.main and not self.traffic.turns:
            self._set(opening_tokens=tokens.total - tokens.output)
        if role.main:
            self._set(turns=self.traffic.turns + 1, stop_reason=stop_reason)
        if not self.ended.is_set() and (role.main or not self._main_has_problem):
            self._main_has_problem = False
            self._set(problem=None)
        if role.main and stop_reason == "model_context_window_exceeded":
            self.note_problem(ApiProblem("context", "The model reached the end of its context window."))

    def note_problem(self, problem: ApiProblem, *, main: bool = True) -> None:
        """Records a problem. The first cause of an end stands, unless a later one must stop the whole run."""
        standing = self.traffic.problem
        if standing and standing.final and (standing.kind == "fatal" or problem.kind != "fatal"):
            return
        # An outage during the summary, and not the full context, is what stops a session from continuing.
        if self._main_has_problem and not main and problem.kind == "context":
            return
        if main and problem.kind == "outage":
            self._backing_off.enter_context(self.waits.running())
            timer = asyncio.get_running_loop().call_later(_LONGEST_BACK_OFF, self._backing_off.close)
            self._backing_off.callback(timer.cancel)
        self._main_has_problem |= main
        self._set(problem=problem)
        if problem.final:
            self.ended.set()

    def refused(self, what: str) -> None:
        what = what[:200].encode(errors="replace").decode()
        self._set(refused=tuple(dict.fromkeys((*self.traffic.refused, what)))[:_MOST_REFUSALS])

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self.pauses.running(), self.waits.running():
            yield

    @property
    def unanswered_seconds(self) -> float:
        return time.monotonic() - min(self._asked) if self._asked else 0.0

    @contextmanager
    def asking(self) -> Iterator[None]:
        self._asked.append(moment := time.monotonic())
        try:
            with self.waits.running():
                yield
        finally:
            self._asked.remove(moment)

    def _set(self, **changes: Any) -> None:
        self.traffic = self.traffic.replace(**changes)
