"""`run --against REF`: today's set-up against the one at another commit, on today's code and probes."""

from harness.campaign.plan import Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.records import Run
from harness.campaign.tree import difference
from harness.common.errors import Refused
from harness.common.text import some
from harness.common.value import Value
from harness.mcp.definition import secrets_to_seal
from harness.report.blocks import Paragraph
from harness.report.run_report import StudySection
from harness.results.result import ComparisonResult, RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.compare.plans import Compare, comparison_plan
from harness.studies.study import Study
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.earlier import EarlierBuilder, History, earlier_pin
from harness.workspace.workspace import Workspace


class SetUpChange(Value):
    ref: str
    changed: tuple[str, ...]
    """The files, hooks and servers in which the two arms differ."""


class CompareRef(Compare):
    """Compares the set-up as it is now with the set-up at a git ref."""

    name = "against"

    against: str

    def setting(self, context: RunContext) -> RunContext:
        history = History.since(context.campaign.root, self.against)
        campaign, pin = earlier_pin(context.campaign, context.builder.pin, history)
        try:
            earlier = WorkspaceBuilder(campaign, pin, secrets_to_seal(campaign, pin))
        except Refused as error:
            raise Refused(f"The set-up at {self.against} cannot be used: {error}") from None
        return context.with_builder(EarlierBuilder(context.builder, earlier))

    def plan(self, context: RunContext) -> Plan:
        campaign = context.campaign
        now = Arm(name="now", layers=campaign.config.usable, label="with the change")
        then = now.replace(name="before", ref=self.against, label="without the change")
        title = f"The set-up now against the set-up at {self.against}"
        plan = comparison_plan(campaign, self.name, title, (now, then), self.size, self.probe)
        found = {id: _differences(context, now, then, campaign.probes[id]) for id in plan.probes}
        changed = sorted({name for own in found.values() for name in own})
        detail = SetUpChange(ref=self.against, changed=tuple(changed)).model_dump(mode="json")
        plan = plan.replace(detail=detail, registered=False)
        if not changed:
            return plan.replace(arms=(), sessions=(), comparisons=(), stopping="fixed", awaits=())
        return plan.replace(sessions=tuple(session for session in plan.sessions if found[session.probe]))

    def preview(self, plan: Plan) -> StudySection[None]:
        return _section(plan)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[None]:
        return _section(result.run.plan)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(against=run.plan.detail_as(SetUpChange).ref)


def _section(plan: Plan) -> StudySection[None]:
    change = plan.detail_as(SetUpChange)
    text = (
        f"What changed: {some(change.changed, 10)}."
        if change.changed
        else f"No difference: the agent gets the same set-up now as at {change.ref}, so no session is needed."
    )
    body = {"against": change.ref, "changed": list(change.changed)}
    return StudySection(None, [Paragraph(text)], body, is_brief=True)


def _differences(context: RunContext, now: Arm, then: Arm, probe: Probe) -> list[str]:
    new, old = (context.builder.workspace(arm, probe) for arm in (now, then))
    if new.digest == old.digest:
        return []
    ours, theirs = _handed_over(new), _handed_over(old)
    apart = [
        name for name, entry in (*ours, *theirs) if (name, entry) not in ours or (name, entry) not in theirs
    ]
    return [*difference(old.files, new.files), *apart] or [
        "the sources of a build" if new.builds != old.builds else "the order of the hooks, or the PATH"
    ]


def _handed_over(workspace: Workspace) -> list[tuple[str, object]]:
    """Returns the hooks and outside servers, which no file of a workspace holds."""
    return [
        *((hook.title, hook.action) for hook in workspace.hooks),
        *((f"the server {name}", server.definition) for name, server in workspace.outside.items()),
    ]
