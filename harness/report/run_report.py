"""A run as every command that runs or reads one gives it: typed, and as text, Markdown or JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from harness.campaign.records import Record
from harness.common.errors import Stopped
from harness.common.value import Json
from harness.report import breakdowns, overview
from harness.report.blocks import Block, Chart, Heading, Paragraph, markdown
from harness.report.gate import Concern, harms
from harness.report.measures import followed, interval_json, measure_blocks, measures_json
from harness.results.breakdowns import ArmUse, in_few_arms, reused, use_by_arm
from harness.results.result import ArmResult, ComparisonResult, RunResult

F = TypeVar("F", covariant=True)


@dataclass(frozen=True)
class StudySection(Generic[F]):
    """What a study adds to the report of one of its runs, or to the estimate of one."""

    findings: F
    blocks: Sequence[Block] = ()
    json: Json = field(default_factory=dict)
    pass_rates_mislead: bool = False
    has_own_table: bool = False
    """Whether `blocks` give each row's counts and verdict already."""
    is_brief: bool = False
    """Whether its Markdown leaves out the breakdowns, to make a short comment."""
    closing: Sequence[Block] = ()
    """What comes last of all, such as what to do next."""
    power: Sequence[str] = ()
    """For an estimate, what a run with no registered comparison can detect."""
    chart: Chart | None = None
    concerns: Sequence[Concern] = ()
    """What it adds to `--fail-on`."""


@dataclass(frozen=True, repr=False, kw_only=True)
class RunReport(RunResult, Generic[F]):
    """A run's result with its study's findings. It holds no evidence of a closed held-out probe."""

    section: StudySection[F]

    @property
    def findings(self) -> F:
        return self.section.findings

    def __repr__(self) -> str:
        verdicts = ", ".join(each.verdict or "no verdict" for each in self.comparisons) or "no comparison"
        return f"<RunReport {self.run.id}, {self.run.mode}: {self.run.plan.title}: {verdicts}>"

    def blocks(self) -> list[Block]:
        """Returns the report, with the answer first."""
        return [*self._head(), *self._verdicts(), *self.arm_blocks(), *self._rows(), *self._closing()]

    def markdown(self) -> str:
        """Returns the report as a comment for a pull request."""
        is_brief = self.section.is_brief
        return markdown([*self._head(), *self._verdicts(), *self._closing()] if is_brief else self.blocks())

    _repr_markdown_ = markdown

    def as_json(self) -> Json:
        return summary(self) | self.section.json

    def harms(self, *kinds: str) -> list[str]:
        """Returns a sentence on each `loss` of passes, rise in `cost` or loss in a `convention`, as asked.

        This raises Stopped if there is none and the run cannot rule one out.
        """
        return harms(self, kinds, self.section.concerns)

    def has_loss(self) -> bool:
        return bool(self.harms("loss"))

    def arm_blocks(self) -> list[Block]:
        is_useful = self.run.plan.arms and not (self.section.pass_rates_mislead or self.run.plan.factors)
        return [breakdowns.arm_table(self)] if is_useful else []

    @cached_property
    def _in_few_arms(self) -> RunResult:
        return in_few_arms(self)

    def _head(self) -> list[Block]:
        title = Heading(f"{self.run.plan.title} (run {self.run.id})")
        return [title, *(Paragraph(warning, "warning") for warning in overview.warnings_for(self))]

    def _rows(self) -> list[Block]:
        if self.section.pass_rates_mislead or self.section.has_own_table:
            return []
        return [*breakdowns.action_blocks(self._in_few_arms), *breakdowns.probe_blocks(self._in_few_arms)]

    def _verdicts(self) -> list[Block]:
        notes = self.note_blocks()
        if self.section.has_own_table or not self.comparisons:
            return [*(self.section.blocks or [Paragraph(overview.NO_COMPARISON, "quiet")]), *notes]
        return [*overview.verdict_blocks(self), *notes, *self.section.blocks]

    def note_blocks(self) -> list[Block]:
        use = overview.use_blocks(self) if not self.run.plan.factors else []
        return [*measure_blocks(self), *use, *overview.caveat_blocks(self._in_few_arms)]

    def _closing(self) -> list[Block]:
        return [Paragraph(overview.spending(self)), *self.section.closing]


class RunStopped(Stopped):
    """A run stopped before it was complete. `report` is the run as it stands."""

    def __init__(self, message: str, report: RunReport[object]) -> None:
        super().__init__(message)
        self.report = report


def summary(run_result: RunResult) -> dict[str, Any]:
    run = run_result.run
    return {
        "run": run.id,
        "mode": run.mode,
        "study": run.plan.study,
        "conditions": run.conditions.model_dump(mode="json"),
        "complete": run_result.complete,
        "spent_usd": run_result.spent_usd,
        "at_most_usd": run_result.at_most_usd,
        "earlier_looks": run_result.earlier_looks,
        "sessions": [_session(record) for record in run_result.records if record.grade],
        "pending": sum(record.grade is None for record in run_result.records),
        "comparisons": [comparison_json(result) for result in run_result.comparisons],
        "use": [_use(arm) for arm in use_by_arm(run_result)],
        "reused": {arm: asdict(old) for arm, old in reused(in_few_arms(run_result)).items()},
    }


def comparison_json(result: ComparisonResult) -> dict[str, Any]:
    return {
        "label": result.comparison.label,
        "treated": _side(result.treated),
        "base": _side(result.base),
        **interval_json(result.interval),
        "verdict": result.verdict,
        "withheld": result.withheld,
        "probes": result.probes,
        "stratified": interval_json(result.stratified),
        "survives_holm": result.survives_holm,
        "retries_matter": result.retries_matter,
        **measures_json(result),
    }


def _side(side: ArmResult) -> dict[str, Any]:
    return {
        "arm": side.arm,
        "passes": side.count.passes,
        "n": side.count.n,
        "errors": side.errors,
        "retried": side.retried,
        "no_answers": side.no_answers,
        "zero_by_construction": side.impossible,
    }


def _use(arm: ArmUse) -> dict[str, Any]:
    return {
        "arm": arm.arm.name,
        "n": arm.counted,
        "layers": arm.used,
        "hook_firings": arm.firings,
        "used": arm.used,
        "hook_effects": arm.hook_effects,
        "no_mcp_call": arm.without_mcp,
    }


def _session(record: Record) -> dict[str, Any]:
    assert record.grade and record.attempt and record.raw
    return {
        "id": record.id,
        "arm": record.session.arm,
        "probe": record.session.probe,
        "phrasing": record.session.phrasing,
        "repetition": record.session.repetition,
        "outcome": record.outcome,
        "reason": record.grade.reason,
        "evidence": record.grade.evidence,
        "cost_usd": record.attempt.cost_usd,
        "alone_usd": record.attempt.price_usd,
        "conventions": followed(record),
        "other_models": list(record.attempt.other_models),
        "raw_outcome": record.raw.outcome,
    }
