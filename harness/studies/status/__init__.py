"""`status`: what has been run and spent, and where the campaign stands."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.common.errors import Refused
from harness.common.text import plural, some
from harness.common.value import Json
from harness.grading.rubric import outdated_runs
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Verbatim
from harness.report.text import at_most, day, dollars
from harness.results.counts import wanted
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.status.progress import CampaignProgress, LayerState, RunState, campaign_progress
from harness.studies.tune.decision_log import Kept
from harness.studies.tune.show import DecisionLog


def run_states(store: Store) -> list[RunState]:
    """Returns the state of every run, live or rehearsed. The most recently worked on comes last."""
    commands = store.commands()
    states = []
    for run in store.runs():
        outcomes = [record.outcome for record in wanted(run.plan, store.records(run))]
        states.append(
            RunState(
                run,
                done=len(outcomes) - outcomes.count(None),
                wanted=len(outcomes),
                errors=outcomes.count("error"),
                running=store.locks.is_held(run.id),
                **asdict(store.ledger.spending(run=run.id, tier=run.plan.tier)),
                ceiling_usd=store.ceiling(run.id),
                command=commands.get(run.id),
            )
        )
    return states


@dataclass(frozen=True)
class TierSpending:
    tier: str
    spent_usd: float
    at_most_usd: float
    budget_usd: float | None
    """The budget, or None for a tier that probe.yml no longer has."""


def budgets(campaign: Campaign, store: Store, states: Sequence[RunState]) -> list[TierSpending]:
    tiers = campaign.config.tiers
    names = dict.fromkeys([*tiers, *(state.run.plan.tier for state in states if state.at_most_usd)])
    limits = {name: tier.budget_usd for name, tier in tiers.items()}
    return [
        TierSpending(name, budget_usd=limits.get(name), **asdict(store.ledger.spending(tier=name)))
        for name in names
    ]


def _state(state: RunState) -> str:
    return "running" if state.running else "complete" if state.complete else "unfinished"


def _against(spent: float, limit: float | None) -> str:
    return dollars(spent) + ("" if limit is None else f" of {dollars(limit)}")


def spend_blocks(states: Sequence[RunState], budgets: Sequence[TierSpending]) -> list[Block]:
    items = [
        Bullet(
            f"{state.run.id} {day(state.run.created)} {state.run.mode}: {state.run.plan.title}",
            [Bullet(_how_far(state), tone="quiet" if state.complete else "warning")],
        )
        for state in states
    ]
    rows = [
        (
            budget.tier,
            _against(budget.spent_usd, budget.budget_usd) + at_most(budget.spent_usd, budget.at_most_usd),
        )
        for budget in budgets
    ]
    runs = Bullets(items) if items else Paragraph("None yet.")
    return [
        Heading("Runs"),
        runs,
        Heading("Spend"),
        Table(("Tier", "Spent of its budget"), rows, numeric=(1,)),
    ]


def _how_far(state: RunState) -> str:
    parts = [_state(state), f"{state.done:,} of {plural(state.wanted, 'session')}"]
    parts += [plural(state.errors, "error")] if state.errors else []
    if state.run.mode == "live":
        most = at_most(state.spent_usd, state.at_most_usd)
        parts.append(f"{_against(state.spent_usd, state.ceiling_usd)} ceiling spent{most}")
        parts.append(f"against {state.run.conditions.upstream or 'an unknown upstream'}")
    return ", ".join(parts)


def progress_blocks(progress: CampaignProgress, *, has_final: bool) -> list[Block]:
    items = [_layer(layer) for layer in progress.layers]
    if has_final:
        table = f"run {progress.final}" if progress.final else "none on today's kept pin"
        items.append(Bullet(f"Held-out table: {table}. Looks at the held-out set: {progress.looks}."))
    title = (
        f"The live campaign, against {progress.scope.upstream}"
        if progress.scope.mode == "live"
        else "The campaign in rehearsal"
    )
    return [Heading(title), Bullets(items)] if items else []


def next_blocks(progress: CampaignProgress) -> list[Block]:
    step = progress.next
    heading = Heading("Next, live" if progress.scope.mode == "live" else "Next, in rehearsal")
    return [heading, Paragraph(step.why), *([Verbatim(f"  {step.command}")] if step.command else [])]


def _layer(state: LayerState) -> Bullet:
    notes = [_keep(keep) for keep in state.keeps]
    if state.stale and state.state != "closed":
        notes.append(Bullet(f"its base is stale: {some(state.stale, 3, '; ')}", tone="warning"))
    measured = f", measured in run {state.measured}" if state.measured else ""
    return Bullet(f"{state.layer}: {state.state}{measured}", notes)


def _keep(keep: Kept) -> Bullet:
    if keep.lapsed:
        return Bullet(f"the keep of {keep.variant.name} has lapsed: {keep.lapsed}", tone="bad")
    if keep.decision.override:
        return Bullet(f"{keep.variant.name}, by OVERRIDE: {keep.decision.override}", tone="warning")
    return Bullet(f"{keep.variant.name}: {keep.decision.clause}")


def spend_json(states: Sequence[RunState], budgets: Sequence[TierSpending]) -> dict[str, Any]:
    return {
        "running": any(state.running for state in states),
        "spent_usd": sum(budget.spent_usd for budget in budgets),
        "at_most_usd": sum(budget.at_most_usd for budget in budgets),
        "tiers": [asdict(budget) for budget in budgets],
        "runs": [
            {
                "run": state.run.id,
                "mode": state.run.mode,
                "upstream": state.run.conditions.upstream,
                "study": state.run.plan.study,
                "title": state.run.plan.title,
                "tier": state.run.plan.tier,
                "created": state.run.created,
                "complete": state.complete,
                "running": state.running,
                "done": state.done,
                "wanted": state.wanted,
                "errors": state.errors,
                "spent_usd": state.spent_usd,
                "at_most_usd": state.at_most_usd,
                "ceiling_usd": state.ceiling_usd,
            }
            for state in states
        ],
    }


def progress_json(progress: CampaignProgress) -> dict[str, Any]:
    def keep(kept: Kept) -> dict[str, Any]:
        return kept.decision.model_dump(mode="json") | {"lapsed": kept.lapsed}

    return {
        "mode": progress.scope.mode,
        "upstream": progress.scope.upstream,
        "layers": {
            own.layer: {
                "state": own.state,
                "keeps": [*map(keep, own.keeps)],
                "stale": own.stale,
                "measured": own.measured,
            }
            for own in progress.layers
        },
        "final": progress.final,
        "looks": progress.looks,
        "next": progress.next.command,
        "why": progress.next.why,
    }


@dataclass(frozen=True)
class Status:
    scope: Scope
    runs: Sequence[RunState]
    tiers: Sequence[TierSpending]
    has_final: bool
    progress: CampaignProgress | None = None
    """Where the campaign stands. It is None if its files cannot be read, and then `problem` says why."""
    decisions: DecisionLog | None = None
    problem: str | None = None
    regrade_due: Sequence[str] = ()
    """The runs whose grades came from other oracles, keys or grading rules than today's."""

    def blocks(self) -> list[Block]:
        blocks = spend_blocks(self.runs, self.tiers)
        if self.progress and self.decisions:
            blocks += progress_blocks(self.progress, has_final=self.has_final)
            blocks += [*self.decisions.blocks(), *next_blocks(self.progress)]
        else:
            blocks.append(Paragraph(f"The state of the campaign cannot be read: {self.problem}", "bad"))
        return blocks + [Paragraph(hint, "warning") for hint in self._hints()]

    def _hints(self) -> Iterator[str]:
        if due := self.regrade_due:
            yield (
                f"The oracles, keys or grading rules have changed since these runs were graded: {some(due)}. "
                f"`headwater probe regrade {due[-1]}` adds new grades to one for free, and keeps the old."
            )
        upstreams = {state.run.conditions.upstream for state in self.runs if state.run.mode == "live"}
        if self.scope.mode == "rehearsal":
            yield from ["`status --live` says where the live campaign stands."] if upstreams else []
            return
        if None in upstreams:
            yield "An earlier version recorded runs with an unknown upstream. They count for every upstream."
        if others := sorted(filter(None, upstreams - {self.scope.upstream})):
            yield f"Runs against {some(others)} form a separate campaign. To see it, set ANTHROPIC_BASE_URL."

    def as_json(self) -> Json:
        body = spend_json(self.runs, self.tiers) | {"regrade_due": self.regrade_due}
        if self.progress and self.decisions:
            return body | progress_json(self.progress) | self.decisions.as_json()
        return body | {"problem": self.problem}


def load_status(context: RunContext) -> Status:
    campaign, store, states = context.campaign, context.store, run_states(context.store)
    status = Status(
        context.scope, states, budgets(campaign, store, states), campaign.config.final is not None
    )
    try:
        return replace(
            status,
            progress=campaign_progress(context, states),
            decisions=DecisionLog.load(store, context.scope),
            regrade_due=outdated_runs(campaign, [state.run for state in states if state.done]),
        )
    except Refused as error:
        # What was spent must stay in sight while the campaign's files are being fixed.
        return replace(status, problem=str(error))
