"""`trigger`: whether a skill fires when it should, and only then."""

from pathlib import Path

from harness.campaign.plan import Arm, Edit, Plan, paired
from harness.campaign.probe import Probe
from harness.common.errors import Refused
from harness.common.text import nearest, plural, some
from harness.common.value import digest
from harness.report.run_report import StudySection
from harness.results.result import RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.study import Repetitions, Study, require_usable, require_within_limit
from harness.studies.trigger.findings import TriggerDetail, TriggerFindings, findings_of
from harness.studies.trigger.prompts import TriggerPrompt, read_prompts
from harness.workspace.layout import Part
from harness.workspace.seal import PROMPT_PREFIX, is_prompt_list
from harness.workspace.workspace import Workspace

_ARM = "all"
_ACTION = "a prompt of `trigger`"


class Trigger(Study[TriggerFindings]):
    """Gives the agent each prompt with every layer in place, and watches for one skill."""

    name = "trigger"
    command = ("trigger",)
    positional = ("skill", "prompts")
    # People edit a description and try again, so the run is pinned by its content alone.
    must_commit = "nothing"

    skill: str
    """The skill's name, that of its layer, or its folder."""
    prompts: Path
    repetitions: Repetitions = 3
    seed: int = 0

    def setting(self, context: RunContext) -> RunContext:
        prompts = read_prompts(context.path(self.prompts), str(self.prompts))
        return context.with_probes(map(_as_probe, prompts))

    def plan(self, context: RunContext) -> Plan:
        campaign = context.campaign
        probes = [probe for probe in campaign.probes.values() if probe.action == _ACTION]
        require_within_limit(len(probes) * self.repetitions)
        arm = Arm(name=_ARM, layers=campaign.config.usable, label="with every layer")
        workspace = context.builder.workspace(arm, probes[0])
        skill = self._find(context, workspace)
        # The seal takes such lists out of the tree, but a skill from elsewhere may bring its own.
        edits = tuple(
            Edit(path=path, data=None) for path, file in workspace.files.items() if is_prompt_list(file.data)
        )
        prompts = {
            p.id: TriggerPrompt(query=p.phrasings[0], should_trigger=p.expectation == "opened")
            for p in probes
        }
        return Plan(
            study=self.name,
            title=f"Whether {skill.name} fires, on {plural(len(probes), 'prompt')}",
            tier=campaign.tier(self.tier)[0],
            seed=self.seed,
            arms=(arm.replace(until=skill.name, edits=edits),),
            sessions=paired([_ARM], probes, len(probes) * self.repetitions, self.seed, self.name),
            detail=TriggerDetail(skill=skill.name, prompts=prompts).model_dump(mode="json"),
        )

    def _find(self, context: RunContext, workspace: Workspace) -> Part:
        skills, given = [part for part in workspace.set_up.parts if part.is_called], self.skill.rstrip("/")
        path = (context.folder / given).resolve()
        tree = context.campaign.root / context.campaign.config.tree
        found = (
            [part for part in skills if part.name == given.removeprefix("/")]
            or [part for part in skills if part.name.rpartition(":")[2] == given]
            or [part for part in skills if given in workspace.owners.get(part.id, ())]
            or [
                part
                for part in skills
                if path in ((tree / part.home).resolve(), (tree / part.path).resolve())
            ]
        )
        if not found:
            require_usable(
                context.campaign,
                *(n for n, own in context.builder.offers.items() if given in (n, *own.skills)),
            )
            raise Refused(f"There is no skill `{given}`. {nearest(given, (part.name for part in skills))}")
        if len({part.name for part in found}) > 1:
            raise Refused(
                f"`{given}` stands for several skills. Give one of them: {some((p.name for p in found), 20)}."
            )
        if found[0].withheld:
            raise Refused(f"The {found[0].id} can never fire by itself: it {found[0].withheld}.")
        if what := context.agent.cannot_deliver(workspace.offer):
            raise Refused(
                f"The {context.campaign.config.agent.name} agent cannot use {what}, so none can fire."
            )
        return found[0]

    async def preflight(self, context: RunContext, plan: Plan) -> None:
        """Proves that the skill and the rest of the set-up arrive. A prompt has no oracle to check."""
        from harness.checks.delivery import delivery_failures
        from harness.checks.findings import refusal

        context.say("Checking the layers first, for free.")
        (arm,), probe = plan.arms, context.campaign.probes[plan.sessions[0].probe]
        owners = context.builder.workspace(arm, probe).owners
        own = {layer for kind in ("skill", "command") for layer in owners.get(f"{kind} {arm.until}", ())}
        if failures := await delivery_failures(context, arm.replace(until=None), probe, own):
            raise refusal(failures)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[TriggerFindings]:
        found = findings_of(result.run.plan.detail_as(TriggerDetail), result.records)
        return StudySection(found, list(found.blocks()), found.as_json(), pass_rates_mislead=True)


def _as_probe(prompt: TriggerPrompt) -> Probe:
    """Returns a probe that passes if the skill is taken in, or else one that passes if it is not."""
    id = f"{PROMPT_PREFIX}{digest(prompt)[:8]}"
    return Probe(
        id=id,
        name=id,
        action=_ACTION,
        expectation="opened" if prompt.should_trigger else "not_opened",
        oracle=None,
        moments=(),
        axes={},
        start=None,
        review=False,
        phrasings=(prompt.query,),
        target="SKILL.md",
    )
