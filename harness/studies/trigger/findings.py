"""How often a skill fired, as values, text and JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from harness.campaign.records import Record
from harness.common.text import plural
from harness.common.value import Json, Value
from harness.report.blocks import Block, Bullet, Bullets, Paragraph, Tone
from harness.report.sessions import cut
from harness.results.breakdowns import grouped
from harness.stats.intervals import Count, wilson
from harness.studies.trigger.prompts import TriggerPrompt

_LONGEST_QUERY = 160


class TriggerDetail(Value):
    skill: str
    prompts: dict[str, TriggerPrompt]
    """By the id of the probe that stands for each."""


@dataclass(frozen=True)
class FiringRate:
    fired: int
    n: int
    low: float
    high: float


@dataclass(frozen=True)
class PromptResult:
    id: str
    query: str
    should_trigger: bool
    fired: int
    n: int
    wrong_session: str | None
    """The id of a session that went wrong, for `show`."""
    instead: tuple[str, ...]
    """The other skills that fired where this one should have and did not."""

    @property
    def wrong(self) -> int:
        return self.n - self.fired if self.should_trigger else self.fired


@dataclass(frozen=True)
class TriggerFindings:
    skill: str
    should: FiringRate
    should_not: FiringRate
    prompts: Sequence[PromptResult]
    errors: int

    def as_json(self) -> Json:
        return asdict(self)

    def blocks(self) -> Iterator[Block]:
        for rate, should in ((self.should, True), (self.should_not, False)):
            when = f"When it should{'' if should else ' not'}, {self.skill}"
            if rate.n:
                text = f"{when} fired in {rate.fired:,} of {plural(rate.n, 'session')}"
                tone: Tone = "good" if rate.fired == rate.n * should else "warning"
                yield Paragraph(
                    f"{text}: {rate.fired / rate.n:.0%}, probably {rate.low:.0%} to {rate.high:.0%}.", tone
                )
            else:
                yield Paragraph(f"{when} was not tried.", "quiet")
        for should, title in (
            (True, "It missed these prompts:"),
            (False, "It fired on these, and should not have:"),
        ):
            wrong = [each for each in self.prompts if each.should_trigger == should and each.wrong]
            if wrong:
                yield Paragraph(title, "strong")
                yield Bullets([_wrong(each) for each in sorted(wrong, key=lambda each: -each.wrong / each.n)])
        notes = [
            f"The rates speak for {plural(len(self.prompts), 'prompt')}, with the other skills in place."
        ]
        notes += [f"Left out: {plural(self.errors, 'session')} that ended in an error."] * bool(self.errors)
        if any(each.wrong for each in self.prompts):
            notes.append("The agent decides by the skill's description, so edit that and run this again.")
        yield Paragraph(" ".join(notes), "quiet")


def _wrong(result: PromptResult) -> Bullet:
    instead = f"; {', '.join(result.instead)} fired instead" if result.instead else ""
    where = f"{result.id}, session {str(result.wrong_session)[:8]}"
    query = " ".join(cut(result.query, _LONGEST_QUERY).split())
    return Bullet(f'"{query}" fired in {result.fired} of {result.n}{instead} ({where})')


def findings_of(detail: TriggerDetail, records: Sequence[Record]) -> TriggerFindings:
    counted = grouped((record for record in records if record.counted), lambda record: record.session.probe)
    prompts = [_result(id, prompt, counted[id]) for id, prompt in detail.prompts.items()]

    def rate(*, should: bool) -> FiringRate:
        own = [each for each in prompts if each.should_trigger == should]
        count = Count(sum(each.fired for each in own), sum(each.n for each in own))
        return FiringRate(count.passes, count.n, wilson(count).low, wilson(count).high)

    errors = sum(record.outcome == "error" for record in records)
    return TriggerFindings(detail.skill, rate(should=True), rate(should=False), prompts, errors)


def _result(id: str, prompt: TriggerPrompt, records: Sequence[Record]) -> PromptResult:
    wrong = [record for record in records if record.outcome == "fail"]
    fired = len(records) - len(wrong) if prompt.should_trigger else len(wrong)
    others = {name for r in wrong if prompt.should_trigger and r.attempt for name in r.attempt.use.skills}
    first = wrong[0].id if wrong else None
    return PromptResult(
        id, prompt.query, prompt.should_trigger, fired, len(records), first, tuple(sorted(others))
    )
