"""The sessions of a run, opened for reading. Every output gets them here, so none can leak a held-out one,
or a secret."""

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from harness.agents.log import parse_log
from harness.agents.transcript import HookFiring, Said, Step, Transcript
from harness.campaign.records import Grade, Record, Run
from harness.common.errors import Refused
from harness.report.masking import Masker
from harness.results.breakdowns import grouped
from harness.results.held_out import WITHHELD, closed_probes, screened
from harness.store.content import Content
from harness.store.store import Store

MOST_LINES = 5000
"""The longest stretch that is diffed. Matching is quadratic, so a longer one is shown as replaced."""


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
        self._closed = closed_probes(store, run)
        self._masker = Masker(store.content, run)

    def is_closed(self, record: Record) -> bool:
        return record.session.probe in self._closed

    def screened(self, records: Sequence[Record]) -> list[Record]:
        return [self._masker.record(record) for record in screened(records, self._closed)]

    def open(self, record: Record) -> SessionDetail:
        return self._masker.masked(record, self._as_stored(record))

    def _as_stored(self, record: Record) -> SessionDetail:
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


def partners(run: Run, records: Sequence[Record]) -> dict[str, Record]:
    """Returns each session's pair in another arm, by id. It prefers an arm that it is compared with."""
    compared = {frozenset((c.treated, c.base)) for c in run.plan.comparisons}
    found = {}
    for group in grouped(records, lambda record: record.session.pair).values():
        for record in group:
            arm = record.session.arm
            if others := [other for other in group if other.session.arm != arm]:
                found[record.id] = min(others, key=lambda o: frozenset((arm, o.session.arm)) not in compared)
    return found


def find_session(store: Store, name: str) -> tuple[Run, list[Record]]:
    """Finds a session by the start of its id. Returns the latest run that has it, and it with its pair."""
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
    faults = [
        StepText("failed", "Set-up", str(fault)) for fault in transcript.faults if fault.level != "note"
    ]
    return [*map(_shown, steps), *ending, *faults]


def _shown(step: Step) -> StepText:
    if isinstance(step, Said):
        return StepText("said", "Agent", step.text)
    if isinstance(step, HookFiring):
        failed = ", timed out" if step.timed_out else f", exit {step.exit_code}" if step.exit_code else ""
        return StepText("hook", f"Hook {step.name}{failed}", hook_text(step))
    arguments = "\n".join(f"{key}: {_plain(value)}" for key, value in step.input.items())
    result = "(no result)" if step.result is None else step.result
    return StepText(
        "failed" if step.failed else "call", step.name + ", failed" * step.failed, arguments, result
    )


def hook_text(firing: HookFiring) -> str:
    """Returns what a hook told the agent, without the JSON around it."""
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
    shared = f" and ${attempt.shared_usd:.2f} of shared replies" if attempt.shared_usd else ""
    words = {"pass": "followed", "fail": "not followed", "error": "an error"}
    conventions = "".join(f"; {name}: {words[own.outcome]}" for name, own in record.conventions.items())
    return (
        f"{line}: {attempt.turns} turns, {attempt.seconds:.0f} s, {attempt.tokens.total:,} tokens, "
        f"${attempt.cost_usd:.2f}{shared}{conventions}"
    )


_Listed = list[str] | None


class Differ:
    def __init__(self, content: Content) -> None:
        self._content = content
        self._start = cache(content.listing)

    def diff(self, start: str, change: str) -> str:
        before = self._start(start)
        return "".join(
            line
            for path, after in sorted(self._content.listing(change).items())
            if after != before.get(path)
            for line in self._file(path, before.get(path), after)
        )

    def _file(self, path: str, before: _Listed, after: _Listed) -> Iterator[str]:
        # A line break in a name must not pass for a line of the diff.
        name = path.replace("\n", "\\n")
        yield f"--- a/{name}\n" if before else "--- /dev/null\n"
        yield f"+++ b/{name}\n" if after else "+++ /dev/null\n"
        kind = before[0] if before else "file"
        if after and after[0] != kind:
            yield f"\\ Now {after[0]}, not {kind}\n" if before else f"\\ New {after[0]}\n"
        old, new = (self._content.blob(entry[1]) if entry else b"" for entry in (before, after))
        if b"\0" in old or b"\0" in new:
            yield f"\\ Binary: {len(old):,} bytes before, {len(new):,} after\n"
            return
        for line in _hunks(_lines(old), _lines(new)):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(data: bytes) -> list[str]:
    *whole, rest = data.decode(errors="replace").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _hunks(old: list[str], new: list[str]) -> list[str]:
    if min(len(old), len(new)) <= MOST_LINES:
        return list(difflib.unified_diff(old, new))[2:]
    first = _alike(old, new)
    last = _alike(old[first:][::-1], new[first:][::-1])
    gone, come = old[first : len(old) - last], new[first : len(new) - last]
    head = f"@@ -{first + 1},{len(gone)} +{first + 1},{len(come)} @@\n"
    return [] if old == new else [head, *(f"-{line}" for line in gone), *(f"+{line}" for line in come)]


def _alike(old: list[str], new: list[str]) -> int:
    """Counts the lines that both begin with."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(old), len(new)))
