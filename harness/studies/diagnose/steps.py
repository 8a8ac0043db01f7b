"""The next question, with the command that would settle it and its price."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.stats.power import sessions_for
from harness.stats.rules import MINIMUM_SESSIONS
from harness.studies.diagnose.case import Case
from harness.studies.diagnose.graph import Node
from harness.studies.diagnose.results import gain_at_stake

_NEW_PROBES = 5
_MARGIN = 1.25


@dataclass(frozen=True)
class Terms:
    """What a command and its price depend on, beside the run."""

    session_usd: float | None
    headroom_usd: float
    tuning_probes: int
    fresh_seed: int
    resume: Sequence[str] | None = None
    """The arguments that began the run, where they were recorded."""


@dataclass(frozen=True)
class Step:
    question: str
    command: str
    sessions: int = 0
    usd: float | None = 0
    """What those sessions cost live. None where nothing says what one costs."""
    first: str = ""
    """What to do before the command."""


def next_step(case: Case, node: Node | None, terms: Terms) -> Step:
    """For the question that is open or was answered "no". With none, only chance is left to rule out."""
    steps = _Steps(case, terms)
    evidence = node.evidence[0] if node else None
    if node and evidence and evidence.cause:
        return steps.after(evidence.cause, node)
    if node and evidence and node.question.key.startswith("used") and evidence.sessions:
        return Step("What did the hooks do in a session?", f"headwater probe show {evidence.sessions[0]}")
    if node and node.question.key != "recurs":
        errors = any(record.outcome == "error" for record in case.sample.both)
        return (
            steps.resume(node.question.text, "--retry-errors") if errors else steps.more(node.question.text)
        )
    return steps.afresh("Does the result recur on fresh sessions?")


class _Steps:
    def __init__(self, case: Case, terms: Terms) -> None:
        self._case, self._terms, self._run = case, terms, case.run
        self._is_plain = case.run.plan.study in ("scenario", "layer")
        """Whether `run` made it. Any other study is followed up with `run`, on the tuning set."""
        self._probes = terms.tuning_probes
        done = max(record.session.repetition for record in case.sample.both) if self._is_plain else 2
        self._repetitions = max(done, math.ceil(MINIMUM_SESSIONS / self._probes))
        self._size = self._repetitions * self._probes

    def after(self, cause: str, node: Node) -> Step:
        if cause in ("unfinished", "outages"):
            flags = ["--retry-errors"] if cause == "outages" else []
            return self.resume("What is the verdict with every session counted?", *flags)
        if cause == "too-few-sessions":
            return self.more(f"Is there a gain of {gain_at_stake(self._case) * 100:.0f} points?")
        if cause == "unused":
            layer = node.question.key.partition(":")[2]
            first = f"Change `{layer}` so that the agent learns when to reach for it."
            unchanged = min(self._size, len(self._case.sample.base)) if self._is_plain else 0
            return self._buy(f"Does `{layer}` help once it is used?", 2 * self._size - unchanged, first)
        if cause in ("saturated", "one-probe", "other-tasks", "impossible-base"):
            return self._with_new_probes(cause)
        if cause == "capped":
            first = f"Raise the limits of tier {self._run.plan.tier} in probe.yml."
            return self._buy("Does the result stand when sessions can finish?", 2 * self._size, first)
        return self._free(cause) or self.afresh("Does the result recur on fresh sessions?")

    def _free(self, cause: str) -> Step | None:
        regrade, check = f"headwater probe regrade {self._run.id}", "headwater probe check"
        steps = {
            "broken-oracle": (
                "What is the verdict once the oracle works?",
                regrade,
                f"Mend what `{check}` finds.",
            ),
            "no-answer": ("Are the answers missing from the key?", regrade, "Add those given to `answers`."),
            "not-delivered": ("What keeps the layer from arriving?", check, ""),
            "unpassable": ("Does each oracle pass its reference?", check, ""),
        }
        if cause not in steps:
            return None
        question, command, first = steps[cause]
        return Step(question, command, first=first)

    def _with_new_probes(self, cause: str) -> Step:
        tasks = {
            "saturated": "tasks that the base fails",
            "impossible-base": "tasks that the base could do",
        }.get(cause, "more tasks of this kind")
        first = f"Add {_NEW_PROBES} tuning probes with `headwater probe new`: {tasks}."
        sessions = 2 * self._repetitions * (_NEW_PROBES + self._probes) - self._on_record()
        return self._buy(f"Does it help on {tasks}?", sessions, first)

    def _on_record(self) -> int:
        return sum(record.grade is not None for record in self._case.sample.both) if self._is_plain else 0

    def more(self, question: str) -> Step:
        size = max(sessions_for(min(gain_at_stake(self._case), 0.5)), self._on_record())
        repetitions = math.ceil(size / self._probes)
        return self._buy(
            question, 2 * repetitions * self._probes - self._on_record(), repetitions=repetitions
        )

    def afresh(self, question: str) -> Step:
        return self._buy(question, 2 * self._size, seed=self._terms.fresh_seed)

    def resume(self, question: str, *flags: str) -> Step:
        records = self._case.reading.records
        sessions = sum(r.grade is None or (bool(flags) and r.outcome == "error") for r in records)
        if self._terms.resume is None and not (self._is_plain and self._run.plan.stopping == "fixed"):
            first = f"Repeat the run's command{''.join(f' with {flag}' for flag in flags)}. This prints it."
            return Step(question, "headwater probe status", sessions, self._usd(sessions), first)
        repetitions = max(record.session.repetition for record in records)
        words = self._terms.resume or self._words(repetitions, self._run.plan.seed)
        return self._step(question, [*words, *flags], sessions, "", self._case.reading.spent_usd)

    def _buy(
        self, question: str, sessions: int, first: str = "", *, repetitions: int = 0, seed: int | None = None
    ) -> Step:
        words = self._words(repetitions or self._repetitions, self._run.plan.seed if seed is None else seed)
        return self._step(question, words, sessions, first, 0)

    def _words(self, repetitions: int, seed: int) -> list[str]:
        run = self._run
        arm = run.plan.arm(self._case.result.treated.arm)
        what = ["--scenario", arm.name] if arm.scenario == arm.name else ["--layer", self._case.layers[0]]
        plants = [f"--plant={name}={shift:+g}" for name, shift in run.plants.items() if self._is_plain]
        shape = ["--tier", run.plan.tier, "--agent", run.agent, "--design", "fixed"]
        return ["run", *what, "--repetitions", str(repetitions), f"--seed={seed}", *shape, *plants]

    def _usd(self, sessions: int) -> float | None:
        return None if self._terms.session_usd is None else round(sessions * self._terms.session_usd, 2)

    def _step(self, question: str, words: list[str], sessions: int, first: str, spent: float) -> Step:
        usd = self._usd(sessions)
        if self._run.mode == "live":
            ceiling = math.ceil(spent + (usd or 0) * _MARGIN + self._terms.headroom_usd)
            words = [*words, *([] if "--live" in words else ["--live"]), "--ceiling-usd", str(ceiling)]
        return Step(question, f"headwater probe {shlex.join(words)}", sessions, usd, first)
