"""`tune`, or phase A: screens variants of a layer, confirms the winner, and measures each layer."""

from collections.abc import Mapping, Sequence

from harness.campaign.conditions import Scope
from harness.campaign.config import Design, Names, SessionCount
from harness.campaign.plan import Plan
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.common.text import some
from harness.report.run_report import StudySection
from harness.results.result import ComparisonResult, RunResult, read_result
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.studies.study import Study
from harness.studies.tune.decision_log import (
    Acceptance,
    Close,
    TuningState,
    current_tuning_state,
    enter,
    ranking,
    record_decision,
    winner,
)
from harness.studies.tune.plans import (
    CONFIRM,
    MEASURE,
    ROW,
    SCREEN,
    confirm_plan,
    measure_plan,
    row_plan,
    screen_plan,
)
from harness.studies.tune.show import Confirmation, DecisionLog, NewEntries, ScreenResult
from harness.studies.tune.sources import NoSuchVariant, Sources
from harness.studies.tune.stale import invalidators, staleness, with_reused_base
from harness.studies.tune.variant import Variant, base_of, of_layer, variants_of
from harness.studies.tune.wording import require_same_but_for_wording


class Screen(Study[ScreenResult]):
    """Runs a few variants on one draw, and picks the one to confirm."""

    name = SCREEN
    command = ("tune", "screen")
    positional = ("layer", "variants")

    layer: str
    variants: Names = ()
    whole: bool = False
    sessions: SessionCount | None = None
    seed: int = 0

    def plan(self, context: RunContext) -> Plan:
        context.campaign.require_tuned(self.layer)
        sources = Sources(context.builder, self.layer, context.folder)
        if not (texts := self.variants or [str(path) for path in sources.in_folder()]):
            folder = context.campaign.tune.folder
            raise Refused(f"{folder}/ holds no variant of {self.layer}. Name a folder or a git ref.")
        variants = [sources.read(text, whole=self.whole) for text in texts]
        _describe(context, variants)
        return screen_plan(
            context.campaign, variants, announced_state(context).kept_before(variants), self.size
        )

    async def prepare(self, context: RunContext, plan: Plan) -> None:
        await require_same_but_for_wording(context, variants_of(plan))

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[ScreenResult]:
        screen = ScreenResult(ranking(result), winner(result))
        return StudySection(screen, screen.blocks(), screen.as_json())


class Confirm(Study[Confirmation]):
    """Compares a variant with the best so far on new sessions, and applies the keep rule."""

    name = CONFIRM
    command = ("tune", "confirm")
    positional = ("layer", "variant")

    layer: str
    variant: str | None = None
    override: str | None = None
    whole: bool = False
    sessions: SessionCount | None = None
    seed: int = 0
    design: Design | None = None

    def plan(self, context: RunContext) -> Plan:
        campaign = context.campaign
        campaign.require_tuned(self.layer)
        if self.override is not None and not self.override.strip():
            raise Refused("--override needs a reason, which the decision log and the table will show.")
        variant = to_confirm(context, self.layer, self.variant, whole=self.whole)
        earlier, tier = self.runs(context.store, context.scope), campaign.tier(self.tier)[0]
        stale = staleness(context, earlier, self.layer, invalidators(context.builder), tier)
        _describe(context, [variant])
        if stale.causes:
            advice = "" if stale.instrument else " `tune accept` would let it stand."
            context.say(f"The base is stale, so it is measured again: {some(stale.causes, 5, '; ')}.{advice}")
        return confirm_plan(
            campaign, variant, announced_state(context).kept_before([variant]), self.size, stale.base
        )

    async def prepare(self, context: RunContext, plan: Plan) -> None:
        await require_same_but_for_wording(context, variants_of(plan))
        if context.store.content.put_tree(invalidators(context.builder)) != base_of(plan).state:
            raise Refused("A file of `base_invalidators` changed while the run was starting. Run it again.")

    def reusing(self, context: RunContext, plan: Plan) -> Plan:
        base = base_of(plan)
        if base.epoch == base.state:
            return plan
        confirmations = self.runs(context.store, context.scope)
        return with_reused_base(context, plan, confirmations, invalidators(context.builder))

    def conclude(self, context: RunContext, result: RunResult) -> None:
        record_decision(context.store, result, self.override)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[Confirmation]:
        own, log = Confirmation.load(store, result), DecisionLog.load(store, result.run.scope)
        return StudySection(own, [*own.blocks(result), *log.blocks()], own.as_json() | log.as_json())

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        if result.verdict == "gain":
            # The variant is the best so far now, so only its layer can be measured again.
            return Measure(layers=(layer,))
        # A folder's name alone may not find it, so it is named as it was first given.
        given = (word for word in run.arguments if word.rstrip("/").endswith(f"/{result.treated.arm}"))
        return cls(layer=layer, variant=next(given, result.treated.arm))

    def probe_count(self, run: Run, rows: Mapping[str, int]) -> int:
        return len(run.probes)


class Measure(Study[None]):
    """Runs each layer's registered comparison on the kept pin."""

    name = MEASURE
    command = ("tune", "measure")
    positional = ("layers",)

    layers: Names = ()
    sessions: SessionCount | None = None
    seed: int = 0

    def plan(self, context: RunContext) -> Plan:
        layers = self.layers or tuple(context.campaign.tune.layers)
        context.campaign.require_tuned(*layers)
        tuning = announced_state(context)
        if still_open := [layer for layer in layers if tuning.state(layer) == "open"]:
            context.say(
                f"Still open: {', '.join(still_open)}. A later keep will need its comparison run again."
            )
        return measure_plan(context.campaign, layers, tuning.kept, self.size)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[None]:
        log = DecisionLog.load(store, result.run.scope)
        return StudySection(None, log.blocks(), log.as_json())

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(layers=(layer,))


class MeasureRow(Study[None]):
    """Runs one row of `final` on the tuning set, which is no look at the held-out set."""

    name = ROW
    command = ("tune", "measure")

    row: str
    sessions: SessionCount | None = None
    seed: int = 0

    def plan(self, context: RunContext) -> Plan:
        return row_plan(context.campaign, self.row, announced_state(context).kept, self.size)

    @classmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[None]:
        return StudySection(None)

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> Study[object]:
        return cls(row=result.comparison.label)

    def probe_count(self, run: Run, rows: Mapping[str, int]) -> int:
        return rows.get(self.row) or max(1, sum(facts.action == self.row for facts in run.probes.values()))


def close_layers(context: RunContext, layers: Sequence[str], reason: str) -> NewEntries:
    context.campaign.require_tuned(*layers)
    tuning = current_tuning_state(context.builder, context.store, context.scope)
    closing = [layer for layer in dict.fromkeys(layers) if tuning.state(layer) != "closed"]
    closes = [Close(layer=layer, reason=reason, kept=tuning.digests(layer)) for layer in closing]
    for close in closes:
        enter(context.store, context.scope, close)
    return NewEntries(context.scope.mode, closes, f"Closed already: {', '.join(layers)}.")


def accept_bases(context: RunContext, layers: Sequence[str], reason: str) -> NewEntries:
    campaign, scope = context.campaign, context.scope
    campaign.require_tuned(*layers)
    if not reason.strip():
        raise Refused("--reason must say why the changes cannot alter the base's results.")
    today, confirmations, acceptances = invalidators(context.builder), Confirm.runs(context.store, scope), []
    for layer in dict.fromkeys(layers or campaign.tune.layers):
        stale = staleness(context, confirmations, layer, today)
        if stale.instrument:
            raise Refused(
                f"The base of {layer} cannot be accepted: {'; '.join(stale.instrument)}. "
                "The next confirmation measures it again."
            )
        if stale.changed:
            states = {"measured": stale.measured, "accepted": stale.base.state}
            acceptances.append(Acceptance(layer=layer, reason=reason, paths=stale.changed, **states))
    for acceptance in acceptances:
        enter(context.store, scope, acceptance)
    return NewEntries(
        scope.mode, acceptances, f"No {scope.mode} base is stale, so there is nothing to accept."
    )


def announced_state(context: RunContext) -> TuningState:
    """Returns where tuning stands today, and tells the user of each keep that has lapsed."""
    tuning = current_tuning_state(context.builder, context.store, context.scope)
    for keep in tuning.keeps:
        if keep.lapsed:
            context.say(f"{keep.variant.name} is out of the kept pin: {keep.lapsed}.")
    return tuning


def _describe(context: RunContext, variants: Sequence[Variant]) -> None:
    for variant in variants:
        context.say(f"{variant.name}: {'; '.join(variant.changes())}")


def to_confirm(context: RunContext, layer: str, text: str | None, *, whole: bool) -> Variant:
    """Returns the variant that `text` gives, or else the winner of the layer's last screen as it was
    screened."""
    screens = of_layer(Screen.runs(context.store, context.scope), layer)
    if text is None:
        variant = _winner(context.store, screens, context.scope, layer)
    else:
        try:
            return Sources(context.builder, layer, context.folder).read(text, whole=whole)
        except NoSuchVariant:
            screened = {variant.name: variant for run in screens for variant in variants_of(run.plan)}
            if text not in screened:
                raise
            variant = screened[text]
    if changed := variant.outdated_in(context.builder.layer_tree(layer)):
        raise Refused(
            f"The pin's {', '.join(changed)} changed after {variant.name} was screened. "
            "Rebuild the variant on today's pin, and screen it again."
        )
    return variant


def _winner(store: Store, screens: list[Run], scope: Scope, layer: str) -> Variant:
    if not screens:
        raise Refused(
            f"There is no {scope.mode} screen of {layer} yet. Run `tune screen {layer}`, or name a variant."
        )
    variant = winner(read_result(screens[-1], store.records(screens[-1])))
    if variant is None:
        raise Refused(f"The screen {screens[-1].id} has no winner yet. Finish it, or name a variant.")
    return variant
