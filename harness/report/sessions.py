"""The sessions of a run, opened for reading. Every output gets them here, so none can leak a held-out one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.agents.log import parse_log
from harness.agents.transcript import HookFiring, Said, Step, Transcript
from harness.campaign.config import HELD_OUT
from harness.campaign.records import Grade, Record, Run
from harness.common.errors import Refused
from harness.report.diffs import Differ
from harness.store.store import Store
from harness.studies.held_out import held_out_is_open, held_out_later, is_complete
from harness.studies.tallies import grouped

WITHHELD = "Held out: its task, transcript, change and evidence stay closed until `final` is complete."
_NOT_OF_THE_TASK = ("api-outage", "not-delivered")


@dataclass(frozen=True)
class SessionDetail:
    task: str = ""
    transcript: Transcript = field(default_factory=Transcript)
    diff: str = ""
    lacking: str = ""
    """Why some or all of the above is missing."""


@dataclass(frozen=True)
class StepText:
    """A step in words."""

    kind: str
    title: str
    text: str
    result: str = ""


class SessionReader:
    def __init__(self, store: Store, run: Run) -> None:
        self.run = run
        self._content = store.content
        self._differ = Differ(store.content)
        held = {probe for probe, facts in run.probes.items() if facts.set == HELD_OUT}
        # An earlier `final` may have been on another held-out set, so this run must be complete too.
        opened = not held or (held_out_is_open(store, run.mode) and is_complete(store, run))
        self._closed = (set() if opened else held) | held_out_later(store, run)

    def is_closed(self, record: Record) -> bool:
        return record.session.probe in self._closed

    def screened(self, records: Sequence[Record]) -> list[Record]:
        """With the evidence of closed sessions taken out. Their outcomes stay."""
        return [
            replace(r, grade=_screened(r.grade), raw=_screened(r.raw)) if self.is_closed(r) else r
            for r in records
        ]

    def open(self, record: Record) -> SessionDetail:
        if self.is_closed(record):
            return SessionDetail(lacking=WITHHELD)
        session, facts = record.session, self.run.probes[record.session.probe]
        task = facts.prompts[session.phrasing - 1] if session.prompt is None else session.prompt
        if record.attempt is None:
            return SessionDetail(task, lacking="It has not run yet.")
        diff = self._differ.diff(facts.start, record.attempt.change)
        try:
            return SessionDetail(task, parse_log(self._content.log(record.attempt.log)), diff)
        except Refused:
            return SessionDetail(task, diff=diff, lacking="Its log is missing from the store, or damaged.")


def _screened(grade: Grade | None) -> Grade | None:
    return (
        grade
        if not grade or grade.reason in _NOT_OF_THE_TASK
        else grade.replace(evidence=WITHHELD, answer=None)
    )


def partners(run: Run, records: Sequence[Record]) -> dict[str, Record]:
    """By session id, its pair in another arm: in one that it is compared with, where there is one."""
    compared = {frozenset((c.treated, c.base)) for c in run.plan.comparisons}
    found = {}
    for group in grouped(records, lambda record: record.session.pair).values():
        for record in group:
            arm = record.session.arm
            if others := [other for other in group if other.session.arm != arm]:
                found[record.id] = min(others, key=lambda o: frozenset((arm, o.session.arm)) not in compared)
    return found


def find_session(store: Store, name: str) -> tuple[Run, list[Record]]:
    """By id or the start of one, then its pair if it has one, in the latest run that has it."""
    runs = {id: run for run in store.runs() for id in run.sessions if name and id.startswith(name)}
    if not runs:
        raise Refused(f"There is no session `{name}`. `headwater probe export` lists those of a run.")
    if len(runs) > 1:
        some = ", ".join(sorted(runs)[:5])
        raise Refused(f"`{name}` is the start of {len(runs):,} sessions, such as {some}. Give more of it.")
    ((id, run),) = runs.items()
    planned = dict(zip(run.sessions, run.plan.sessions, strict=True))
    group = store.records(run, [item for item in planned.items() if item[1].pair == planned[id].pair])
    pair = partners(run, group).get(id)
    return run, [record for record in group if record.id == id] + ([pair] if pair else [])


def outcome_text(grade: Grade | None) -> str:
    return "pending" if grade is None else grade.outcome + (f" ({grade.reason})" if grade.reason else "")


def shown_steps(transcript: Transcript) -> list[StepText]:
    """Hooks that said nothing are left out: one may fire at every read."""
    steps = [step for step in transcript.steps if not isinstance(step, HookFiring) or step.spoke]
    ending = [StepText("failed", "Ended early", transcript.last_words)] if transcript.last_words else []
    return [*map(_shown, steps), *ending]


def _shown(step: Step) -> StepText:
    if isinstance(step, Said):
        return StepText("said", "Agent", step.text)
    if isinstance(step, HookFiring):
        failed = f", exit {step.exit_code}" if step.exit_code else ""
        return StepText("hook", f"Hook {step.name}{failed}", hook_text(step))
    arguments = "\n".join(f"{key}: {_plain(value)}" for key, value in step.input.items())
    result = "(no result)" if step.result is None else step.result
    return StepText(
        "failed" if step.failed else "call", step.name + ", failed" * step.failed, arguments, result
    )


def hook_text(firing: HookFiring) -> str:
    """What it told the agent, without the JSON round it."""
    if (fields := firing.reply) is None:
        return f"{firing.stdout}\n{firing.stderr}".strip()
    lines = (f"{key}: {_plain(value)}" for key, value in fields.items() if key != "hookEventName")
    return "\n".join((*lines, firing.stderr)).strip().removeprefix("additionalContext: ")


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def cut(text: str, most: int) -> str:
    """Keeps the start and the end, where a command's verdict usually is, and says what went."""
    if len(text) <= most + 40:
        return text
    tail = most // 4
    return f"{text[: most - tail]}\n[… {len(text) - most:,} characters cut …]\n{text[len(text) - tail :]}"


def facts_line(record: Record) -> str:
    session, attempt = record.session, record.attempt
    line = f"Phrasing {session.phrasing}, repetition {session.repetition}"
    if attempt is None:
        return line
    return (
        f"{line}: {attempt.turns} turns, {attempt.seconds:.0f} s, {attempt.tokens.total:,} tokens, "
        f"${attempt.cost_usd:.2f}"
    )
