"""`audit`: measures every layer in one run, and advises which to keep."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean
from typing import Annotated

from pydantic import Field

from harness.campaign.config import Names
from harness.campaign.plan import Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.records import Record, Run
from harness.common.errors import Refused
from harness.common.text import nearest, once, plural
from harness.common.value import digest
from harness.report.run_report import StudySection
from harness.report.text import dollars
from harness.results.counts import all_graded
from harness.results.estimate import session_cost
from harness.results.measures import CostUnit
from harness.results.noise import ASSUMED
from harness.results.result import RunResult
from harness.runner.budget import budget_binds, ceilings_for, headroom_usd, left_usd
from harness.runner.context import RunContext
from harness.runner.identity import check_agent
from harness.runner.prepare import prepare_plan
from harness.stats.advice import MARGIN
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.sizes import detectable_in_audit
from harness.store.store import Store
from harness.studies.audit.factors import Factors, factors_of, suggested_groups
from harness.studies.audit.findings import AuditDetail, AuditFindings
from harness.studies.audit.looks import all_looks, history, looks_at, pair_names, record_look
from harness.studies.audit.planner import AuditPlanner, asks_the_same, enough_pairs, least_pairs, most_rows
from harness.studies.audit.show import AuditText
from harness.studies.study import Study, command_line, require_within_limit, tuning_probes

_MOST_SUGGESTED = 8


class Audit(Study[AuditFindings]):
    """Runs pairs of sessions, each with a drawn set of layers and with the others."""

    name = "audit"
    command = ("audit",)
    must_commit = "code"

    sessions: Annotated[int, Field(ge=2)] | None = None
    """The sessions in all. By default a live audit goes on to its ceiling, and a rehearsal is a small one."""
    layer: Names = ()
    """The layers to audit, beside any groups. By default, all."""
    group: dict[str, Names] = Field(default_factory=dict)
    """Layers to switch together, by the name of their row."""
    skip: Names = ()
    """Layers to leave off in every session, with all that needs them."""
    margin: float = MARGIN
    seed: int = 0

    def arguments(self) -> list[str]:
        groups = (word for name, own in self.group.items() for word in ("--group", f"{name}={','.join(own)}"))
        return [*self.command, *groups, *self.flags("sessions", "layer", "skip", "margin", "seed", "tier")]

    def setting(self, context: RunContext) -> RunContext:
        config = context.campaign.config
        for name in self.skip:
            if name not in config.layers:
                raise Refused(f"There is no layer `{name}` to skip. {nearest(name, config.layers)}")
            if name in (*self.layer, *(layer for own in self.group.values() for layer in own)):
                raise Refused(f"The layer {name} cannot be both audited and skipped.")
        skipped = {name: config.layers[name].replace(skip="--skip left it out") for name in self.skip}
        return context.with_layers(config.layers | skipped) if skipped else context

    def plan(self, context: RunContext) -> Plan:
        if not 0.01 <= self.margin <= 0.5:
            raise Refused(
                "--margin is a difference in pass rate from 0.01 to 0.5, such as 0.1 for 10 points."
            )
        require_within_limit(self.sessions or 0)
        factors, probes = (
            factors_of(context.campaign, self.layer, self.group),
            tuning_probes(context.campaign),
        )
        ceiling_usd = context.options.ceiling_usd if context.options.live and not self.sessions else None
        rows = len(factors.members)
        pairs = self.sessions // 2 if self.sessions else max(enough_pairs(rows), len(probes))
        empty = self._empty_plan(context, factors, probes, is_open=ceiling_usd is not None)
        planner = AuditPlanner(context, empty, factors, probes, pairs if ceiling_usd is None else None)
        if ceiling_usd is None:
            if pairs < least_pairs(rows):
                raise self._too_small(context, empty, pairs, f"{plural(2 * pairs, 'session')} are too few")
            return planner.plan(pairs)
        pairs, run = planner.affordable(ceiling_usd)
        if pairs < enough_pairs(rows) and not context.store.ledger.spending(run=run.id).at_most_usd:
            usd = left_usd(context.store.ledger, ceilings_for(context.campaign, run, ceiling_usd))
            money = dollars(usd) + (
                f", all that is left of `budget_usd` in tier {empty.tier}," * (usd < ceiling_usd)
            )
            cause = f"{money} buys about {plural(2 * pairs, 'session')}, which are too few"
            raise self._too_small(context, empty, pairs, cause)
        return planner.plan(max(1, pairs))

    def _empty_plan(
        self, context: RunContext, factors: Factors, probes: Sequence[Probe], *, is_open: bool
    ) -> Plan:
        campaign, builder = context.campaign, context.builder
        tier, limits = campaign.tier(self.tier)
        every = _every_layer(factors.members, factors.steady)
        prompts = {p.id: [p.prompt(number + 1) for number in range(len(p.phrasings))] for p in probes}
        texts, workspace = (
            [text for own in prompts.values() for text in own],
            builder.workspace(every, probes[0]),
        )
        idle = {
            name: [builder.why_inert(each, workspace, texts) for each in own]
            for name, own in factors.members.items()
        }
        layers = campaign.config.layers
        detail = AuditDetail(
            needs=factors.needs,
            margin=self.margin,
            session_usd=session_cost(context, tier).usd,
            headroom_usd=headroom_usd(campaign) if context.options.live else 0,
            budget_usd=limits.budget_usd,
            idle={name: str(causes[0]) for name, causes in idle.items() if all(causes)},
            skipped={
                name: layer.skip or "it needs a layer that is skipped"
                for name, layer in layers.items()
                if name not in campaign.config.usable
            },
        )
        trees = [builder.workspace(every, probe).digest for probe in probes]
        size = self.sessions and self.sessions // 2
        return Plan(
            study=self.name,
            title=f"Audit of {plural(sum(map(len, factors.members.values())), 'layer')}",
            tier=tier,
            seed=self.seed,
            arms=(),
            sessions=(),
            stopping="ceiling" if is_open else "fixed",
            factors=factors.members,
            series=digest(
                self.name,
                tier,
                limits.design == "paired",
                size,
                factors.members,
                factors.needs,
                trees,
                prompts,
            ),
            detail=detail.model_dump(mode="json"),
        )

    def _too_small(self, context: RunContext, plan: Plan, pairs: int, cause: str) -> Refused:
        rows, cost = len(plan.factors), session_cost(context, plan.tier)
        sessions = 2 * enough_pairs(rows)
        usd = ceil(sessions * cost.usd + headroom_usd(context.campaign))
        text = (
            f"{cause} for {plural(rows, 'layer')}. It takes at least {sessions:,}, or about ${usd:,} at "
            f"{dollars(cost.usd)} a session ({cost.basis})."
        )
        if rows > 1 and pairs >= MINIMUM_SESSIONS:
            most = min(_MOST_SUGGESTED, most_rows(pairs))
            grouped = self.replace(group=suggested_groups(plan.factors, context.builder.offers, most))
            command = grouped.command_in(context)
            text += f"\nAudit them in groups first, and then a group's own layers with --layer:\n  {command}"
        return Refused(text)

    def preview(self, plan: Plan) -> StudySection[None]:
        pairs, rows = len(plan.sessions) // 2, len(plan.factors)
        gain, saving = detectable_in_audit(pairs, rows, ASSUMED.differing, ASSUMED.spread)
        lines = [f"detects a gain of {gain * 100:.0f} points in passes, four times in five"] if gain else []
        lines += (
            [f"detects a saving of {saving:.0%} in cost, or a rise of {saving / (1 - saving):.0%}"]
            if saving
            else []
        )
        body = {"layers": list(plan.factors), "detectable": gain, "detectable_saving": saving}
        return StudySection(
            None,
            json=body,
            power=[f"each layer: {line}" for line in lines] or ["too few sessions for a verdict"],
        )

    def command_in(self, context: RunContext) -> str:
        options = context.options
        return command_line(
            [*self.arguments(), *options.arguments()], options.ceiling_usd if options.live else None
        )

    async def prepare(self, context: RunContext, plan: Plan) -> None:
        """Refuses a broken layer, in a rehearsal too. It would be on in half of the sessions."""
        from harness.checks.delivery import delivery_failures, plainest
        from harness.checks.findings import refusal

        factors = factors_of(context.campaign, self.layer, self.group)
        arm, probe = (
            _every_layer(factors.members, factors.steady),
            plainest(context.campaign, tuning_probes(context.campaign)),
        )
        check_agent(context, [arm])
        audited = [layer for own in factors.members.values() for layer in own]
        if not (failures := await delivery_failures(context, arm, probe, audited)):
            return
        broken = once(layer for failure in failures for layer in failure.at_fault)
        gone = context.campaign.config.needing(broken)
        groups = {name: tuple(each for each in own if each not in gone) for name, own in self.group.items()}
        rest = self.replace(
            skip=(*self.skip, *broken),
            layer=tuple(name for name in self.layer if name not in gone),
            group={name: own for name, own in groups.items() if own},
        )
        has_rest = broken and not gone.issuperset(audited)
        raise refusal(
            failures, f" Or audit the other layers:\n  {rest.command_in(context)}" if has_rest else ""
        )

    async def preflight(self, context: RunContext, plan: Plan) -> None:
        """Checks the arms with every layer and with none. Each session still proves its own delivery."""
        from harness.checks.control import check_controls

        factors = factors_of(context.campaign, self.layer, self.group)
        arms = _every_layer(factors.members, factors.steady), Arm(name="none", layers=factors.steady)
        probes = tuning_probes(context.campaign)
        # An audit may grow past its plan, so every probe is checked, in each of its phrasings.
        sessions = tuple(
            plan.sessions[0].replace(arm=arm.name, probe=probe.id, phrasing=number + 1)
            for probe in probes
            for number in range(len(probe.phrasings))
            for arm in arms
        )
        extremes = plan.replace(arms=arms, sessions=sessions, factors={})
        await prepare_plan(context, extremes)
        await super().preflight(context, extremes)
        for finding in check_controls(context, arms[:1], probes):
            if finding.check == "control":
                context.say(f"Note: {finding.subject}: {finding.cause}")

    def refuse_rebuying(self, context: RunContext, run: Run) -> None:
        """Refuses what is meant as a top-up, if a commit has made it a new audit."""
        store = context.store
        for old in [other for other in store.runs(run.scope) if asks_the_same(other.plan, run.plan)][-1:]:
            if old.plan.stopping == run.plan.stopping == "ceiling":
                is_larger = (context.options.ceiling_usd or 0) > (store.ceiling(old.id) or 0)
            else:
                is_larger = len(run.sessions) > len(old.sessions)
            is_new = set(pair_names(old.sessions)).isdisjoint(pair_names(run.sessions))
            if is_larger and is_new and old.commit != run.commit and looks_at(store, old):
                raise Refused(
                    f"The sessions have changed since the audit {old.id}, at commit {str(old.commit)[:10]}, "
                    f"so this would start a new audit and not add to it.\nTo add to it at that commit: "
                    f"`{self.command_in(context)} --resume {old.id}`\nTo audit today's commit, add --afresh."
                )

    def extended(self, context: RunContext, run: Run) -> Plan | None:
        if run.plan.stopping != "ceiling":
            return None
        larger = self.plan(context)
        return larger if len(larger.sessions) > len(run.sessions) else None

    def affordable_part(self, context: RunContext, run: Run) -> Run | None:
        """Returns the run with only its whole pairs."""
        records = context.store.records(run)
        kept = [
            record
            for at in range(0, len(records), 2)
            if all_graded(pair := records[at : at + 2])
            for record in pair
        ]
        if not kept:
            return None
        arms, probes = {r.session.arm for r in kept}, {r.session.probe for r in kept}
        return run.replace(
            plan=run.plan.replace(
                arms=tuple(arm for arm in run.plan.arms if arm.name in arms),
                sessions=tuple(record.session for record in kept),
            ),
            sessions=tuple(record.id for record in kept),
            probes={id: facts for id, facts in run.probes.items() if id in probes},
        )

    def conclude(self, context: RunContext, result: RunResult) -> None:
        ceilings = ceilings_for(context.campaign, result.run, context.options.ceiling_usd or 0)
        if result.run.plan.stopping == "ceiling" and budget_binds(context.store.ledger, ceilings):
            context.say(f"The budget of tier {ceilings.tier} ends this audit. Raise `budget_usd` to go on.")
        record_look(context.store, result.run, ceilings.run_usd, ceilings.tier_usd)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[AuditFindings]:
        from harness.studies.audit.analysis import Analysis

        run, records = result.run, _analysed(store, result)
        earlier, others = history(all_looks(store, run), pair_names([record.id for record in records]))
        analysis = Analysis(run, records, earlier)
        billed = [record.attempt.cost_usd for record in records if record.attempt]
        usd = fmean(billed) if run.mode == "live" and billed else run.plan.detail_as(AuditDetail).session_usd
        unit: CostUnit = "tokens" if analysis.is_free else "dollars"
        return AuditText(
            result, AuditFindings(analysis.layers(), len(records), usd, unit, len(earlier), others)
        ).section()


def _every_layer(members: dict[str, tuple[str, ...]], steady: Sequence[str]) -> Arm:
    return Arm(name="all", layers=(*steady, *(layer for own in members.values() for layer in own)))


def _analysed(store: Store, result: RunResult) -> Sequence[Record]:
    """Returns the records of a complete audit. An unfinished one has only its last look."""
    if result.complete:
        return result.records
    seen = {name for look in looks_at(store, result.run)[-1:] for name in look.pairs}
    names = pair_names(result.run.sessions)
    return [record for index, record in enumerate(result.records) if names[index // 2] in seen]
