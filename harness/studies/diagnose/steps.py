"""The next question, with the command that would settle it and its price."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.campaign.config import Config, Design
from harness.results.estimate import pairs_to_detect
from harness.results.noise import ASSUMED
from harness.runner.options import Options
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.compare import CompareLayer
from harness.studies.diagnose.evidence import ComparisonCase, at_stake, gain_at_stake, is_held_out
from harness.studies.diagnose.graph import Node
from harness.studies.registry import study_of
from harness.studies.study import command_line

_MARGIN = 1.25

_NEW_PROBES = 5
_CHECK = "headwater probe check"
_MISSING_TASKS = {
    "saturated": "tasks that are failed without it",
    "impossible-base": "tasks that can be done without it",
    "one-probe": "more tasks of this kind",
    "other-tasks": "more tasks of this kind",
}


@dataclass(frozen=True)
class Terms:
    """What a command and its price depend on, besides the run."""

    session_usd: float | None
    headroom_usd: float
    rows: Mapping[str, int]
    """The number of tuning probes in each action."""
    fresh_seed: int
    config: Config | None = None
    """The campaign file. Without it, a command spells out what could have been left to the defaults."""


class Commands:
    """Writes the command lines that ask a run's question again, on the tuning set."""

    def __init__(self, case: ComparisonCase, terms: Terms) -> None:
        self._case, self._terms, self._run = case, terms, case.run
        own, layer = study_of(case.run.plan), next(iter(case.layers), "")
        self._study = own.ask_again(case.run, case.result, layer) or CompareLayer(layer=layer)
        self.extends = type(self._study) is own and not is_held_out(case.run)
        """Whether the command is the run's own, and so reuses its sessions."""
        self.design: Design = "paired" if case.run.plan.is_paired else "fixed"
        self.chosen = tuple(case.run.plan.probes) if "--probe" in case.run.arguments else ()
        """The probes that the run was narrowed to, if it was."""
        self.probes = len(self.chosen) or self._study.probe_count(case.run, terms.rows)

    def again(self, repetitions: int, seed: int) -> list[str]:
        run, config, result = self._run, self._terms.config, self._case.result
        size = {
            "repetitions": repetitions,
            "sessions": repetitions * self.probes,
            "seed": seed,
            "probe": self.chosen,
            "tier": None if config and len(config.tiers) == 1 else run.plan.tier,
            "design": None if config and config.tiers[run.plan.tier].design == self.design else self.design,
        }
        study = self._study.replace(**{name: size[name] for name, _ in self._study if name in size})
        agent = None if config and config.agent.name == run.conditions.agent else run.conditions.agent
        arms = (result.treated.arm, result.base.arm) if self.extends else ()
        options = Options(agent=agent, plant={name: run.plants[name] for name in arms if name in run.plants})
        return [*study.arguments(), *options.arguments()]

    def usd(self, sessions: int) -> float | None:
        return None if self._terms.session_usd is None else round(sessions * self._terms.session_usd, 2)

    def line(self, words: Sequence[str], sessions: int, spent: float = 0) -> str:
        ceiling = math.ceil(spent + (self.usd(sessions) or 0) * _MARGIN + self._terms.headroom_usd)
        return command_line(words, ceiling if self._run.mode == "live" else None)


@dataclass(frozen=True)
class NextStep:
    question: str
    command: str
    sessions: int = 0
    usd: float | None = 0
    """What those sessions cost live. None where nothing says what one costs."""
    first: str = ""
    """What to do before the command."""


def next_step(case: ComparisonCase, node: Node | None, terms: Terms) -> NextStep:
    """Returns the step for a question that is open or answered "no". With none, it rules out chance."""
    steps = _Steps(case, terms)
    if node is None or node.question.key == "recurs":
        return steps.afresh()
    evidence = node.evidence[0]
    if evidence.cause:
        return _free(evidence.cause, case.run.id) or steps.after(evidence.cause, node)
    if node.question.key.startswith("used") and evidence.sessions and not is_held_out(case.run):
        return NextStep("What did the hooks do in a session?", f"headwater probe show {evidence.sessions[0]}")
    if any(record.outcome == "error" for record in case.sample.both):
        return steps.resume(node.question.text, retry=True)
    return steps.more(node.question.text)


def _free(cause: str, run: str) -> NextStep | None:
    regrade = f"headwater probe regrade {run}"
    steps = {
        "broken-oracle": NextStep(
            "What is the verdict once grading works?", regrade, first=f"Fix what `{_CHECK}` finds."
        ),
        "no-answer": NextStep(
            "What is the verdict once those answers count?",
            regrade,
            first="Add the answers that sessions gave to `answers` in those probes.",
        ),
        "not-delivered": NextStep("Why do sessions begin without the layer?", _CHECK),
        "unpassable": NextStep("Does a known right answer pass each probe?", _CHECK),
    }
    return steps.get(cause)


class _Steps:
    def __init__(self, case: ComparisonCase, terms: Terms) -> None:
        self._case, self._terms, self._commands = case, terms, Commands(case, terms)
        own = case.sample.both if self._commands.extends else []
        self._on_record = sum(record.grade is not None for record in own)
        self._probes = self._commands.probes
        done = max((record.session.repetition for record in own), default=2)
        if is_held_out(case.run):
            done = math.ceil(max(len(case.sample.treated), len(case.sample.base)) / self._probes)
        self._repetitions = max(done, math.ceil(MINIMUM_SESSIONS / self._probes))
        self._both_arms = 2 * self._repetitions * self._probes

    def after(self, cause: str, node: Node) -> NextStep:
        if cause in ("unfinished", "outages"):
            return self.resume("What is the verdict with every session counted?", retry=cause == "outages")
        if cause == "too-few-sessions":
            return self.more(f"Does a larger run find {at_stake(self._case)}?")
        if cause == "unused":
            layer = node.question.key.partition(":")[2]
            first = f"Change `{layer}` so that the agent learns when to use it."
            sessions = self._both_arms - self._on_record // 2
            return self._buy(f"Does `{layer}` help once it is used?", sessions, first)
        if tasks := _MISSING_TASKS.get(cause):
            first = f"Add {_NEW_PROBES} tuning probes with `headwater probe new`: {tasks}."
            first += " Name each with --probe too." * bool(self._commands.chosen)
            sessions = self._both_arms + 2 * self._repetitions * _NEW_PROBES - self._on_record
            return self._buy(f"Does it help on {tasks}?", sessions, first)
        if cause == "capped":
            first = f"Raise the limits of tier {self._case.run.plan.tier} in the campaign file."
            return self._buy("Does the result stand when sessions can finish?", self._both_arms, first)
        return self.afresh()

    def more(self, question: str) -> NextStep:
        """Asks for enough sessions to detect the gain at stake, and at least twice as many as there are."""
        gain = max(0.01, min(gain_at_stake(self._case), 0.5))
        size = max(pairs_to_detect(gain, self._commands.design, ASSUMED), self._on_record)
        repetitions = math.ceil(size / self._probes)
        sessions = 2 * repetitions * self._probes - self._on_record
        return self._buy(question, sessions, repetitions=repetitions)

    def afresh(self) -> NextStep:
        return self._buy(
            "Does the result recur on fresh sessions?", self._both_arms, seed=self._terms.fresh_seed
        )

    def resume(self, question: str, *, retry: bool) -> NextStep:
        run_result, commands = self._case.run_result, self._commands
        sessions = sum(r.grade is None or (retry and r.outcome == "error") for r in run_result.records)
        repetitions = max(record.session.repetition for record in run_result.records)
        words = run_result.run.arguments or commands.again(repetitions, run_result.run.plan.seed)
        line = commands.line(
            [*words, *(["--retry-errors"] if retry else [])], sessions, run_result.at_most_usd
        )
        return NextStep(question, line, sessions, commands.usd(sessions))

    def _buy(
        self, question: str, sessions: int, first: str = "", *, repetitions: int = 0, seed: int | None = None
    ) -> NextStep:
        seed = self._case.run.plan.seed if seed is None else seed
        words = self._commands.again(repetitions or self._repetitions, seed)
        return NextStep(
            question, self._commands.line(words, sessions), sessions, self._commands.usd(sessions), first
        )
