"""`attribute`: finds out whether one passage carries an effect, with inputs x trials x quorum sessions."""

from collections.abc import Sequence
from pathlib import Path

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.config import Names
from harness.campaign.plan import Arm, Plan, Session
from harness.campaign.probe import Probe
from harness.campaign.source import Source
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.common.value import digest
from harness.report.run_report import StudySection
from harness.results.result import RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.attribute.design import TrialDesign
from harness.studies.attribute.finding import Attribution, load_finding
from harness.studies.attribute.frame import Frame, read_frame
from harness.studies.attribute.show import (
    design_blocks,
    design_json,
    finding_blocks,
    finding_json,
    next_blocks,
)
from harness.studies.attribute.trials import Planned, Trials, input_of
from harness.studies.study import Study, require_within_limit, tuning_probe
from harness.workspace.builder import WorkspaceBuilder


class Attribute(Study[Attribution]):
    name = "attribute"
    command = ("attribute",)
    positional = ("frame",)

    frame: Path
    only: Names = ()

    def plan(self, context: RunContext) -> Plan:
        return attribution_plan(context.builder, context.path(self.frame), self.tier, self.only)

    def preview(self, plan: Plan) -> StudySection[None]:
        design, arms = plan.detail_as(TrialDesign), {arm.name for arm in plan.arms}
        trials = [trial for trial in design.trials if trial.id in arms]
        return StudySection(None, design_blocks(design, trials), design_json(design, trials))

    async def prepare(self, context: RunContext, plan: Plan) -> None:
        for limit in plan.detail_as(TrialDesign).limits:
            context.say(limit)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[Attribution]:
        run = result.run
        finding = load_finding(store, run, result.records, cls.runs(store, Scope(run.mode)))
        rehearsal = run.mode == "rehearsal"
        blocks, closing = (
            finding_blocks(finding, rehearsal=rehearsal),
            next_blocks(finding, rehearsal=rehearsal),
        )
        # A trial that rightly inverts its answer fails the probe's key.
        return StudySection(finding, blocks, finding_json(finding), pass_rates_mislead=True, closing=closing)


def attribution_plan(
    builder: WorkspaceBuilder, path: Path, tier: str | None = None, only: Sequence[str] = ()
) -> Plan:
    campaign = builder.campaign
    frame, source = read_frame(path)
    probes = _inputs(campaign, frame, source)
    baseline = _baseline(builder, frame, source)
    trials = Trials(builder, frame, source, baseline, probes)
    planned = list(trials)
    chosen = _chosen(planned, only)
    try:
        require_within_limit(len(probes) * len(chosen) * frame.quorum)
    except Refused as error:
        raise source.error(["quorum"], str(error)) from None
    design = TrialDesign(
        frame_hash=digest(frame)[:12],
        inputs=tuple(map(input_of, probes)),
        anchors={id: trials.body.text(trials.body.places[id]).strip() for id in frame.anchors},
        quorum=frame.quorum,
        agree=frame.needed,
        trials=tuple(each.trial for each in planned),
        shams_wanted=frame.interventions.sham.draws,
        partial=bool(only),
    )
    return Plan(
        study=Attribute.name,
        title=f"Which passage decides the answer: {path.name}",
        tier=campaign.tier(tier)[0],
        seed=frame.seed,
        arms=tuple(
            Arm(name=each.trial.id, label=design.label(each.trial), layers=baseline.layers, edits=each.edits)
            for each in chosen
        ),
        sessions=_sessions(frame, chosen),
        detail=design.model_dump(mode="json"),
    )


def _inputs(campaign: Campaign, frame: Frame, source: Source) -> list[Probe]:
    probes = []
    for index, id in enumerate(frame.inputs):
        try:
            probes.append(tuning_probe(campaign, id))
        except Refused as error:
            raise source.error(["inputs", index], str(error)) from None
        if frame.phrasing > len(probes[-1].phrasings):
            raise source.error(["phrasing"], f"{id} has only {len(probes[-1].phrasings)} phrasings.")
    return probes


def _baseline(builder: WorkspaceBuilder, frame: Frame, source: Source) -> Arm:
    if frame.scenario is None:
        return builder.everything
    try:
        return Arm(name="baseline", layers=builder.campaign.scenario(frame.scenario).layers)
    except Refused as error:
        raise source.error(["scenario"], str(error)) from None


def _chosen(planned: Sequence[Planned], only: Sequence[str]) -> Sequence[Planned]:
    names = dict.fromkeys(name for each in planned for name in (each.trial.id, each.trial.kind))
    for name in only:
        if name not in names:
            raise Refused(f"--only names `{name}`, and the frame has no such trial. {nearest(name, names)}")
    return [each for each in planned if not only or each.trial.id in only or each.trial.kind in only]


def _sessions(frame: Frame, chosen: Sequence[Planned]) -> tuple[Session, ...]:
    """Trials are interleaved, so that a drift in the model falls on all alike."""
    return tuple(
        Session(
            arm=each.trial.id,
            probe=probe,
            phrasing=frame.phrasing,
            repetition=repetition,
            # Two trials with one body, such as the baseline and its repeat, are each asked.
            purpose=f"{Attribute.name}:{each.trial.id}",
            prompt=each.prompts.get(probe),
        )
        for repetition in range(1, frame.quorum + 1)
        for probe in frame.inputs
        for each in sorted(chosen, key=lambda each: digest(frame.seed, repetition, probe, each.trial.id))
    )
