"""The work of the commands that spend in the two phases."""

from collections.abc import Sequence

from harness.authoring.freeze import require_frozen
from harness.campaign.plan import Plan
from harness.campaign.tree import Tree
from harness.cli.console import campaign_here, say
from harness.cli.execute import execute, in_context, show_result
from harness.cli.planning import print_plan
from harness.cli.stores import store_to_read
from harness.common.errors import Refused
from harness.common.text import some
from harness.runner.context import RunContext, builder_for
from harness.runner.options import Options
from harness.studies.final import FinalCounts, final_plan, require_settled
from harness.studies.held_out import looks
from harness.studies.scenario import Design
from harness.studies.table import unmeasured
from harness.studies.tune.history import current_tuning_state, to_confirm
from harness.studies.tune.ledger import record_decision
from harness.studies.tune.plans import (
    Counts,
    base_of,
    confirm_plan,
    measure_plan,
    row_plan,
    screen_plan,
    variants_of,
)
from harness.studies.tune.setup import require_tuned, tune_of
from harness.studies.tune.sources import Sources
from harness.studies.tune.stale import invalidators, staleness, with_reused_base
from harness.studies.tune.wording import require_same_but_for_wording


class Tuning:
    def __init__(self, options: Options, *, dry_run: bool, as_json: bool) -> None:
        self._options = options
        self._dry_run = dry_run
        self._as_json = as_json
        self._campaign = campaign_here()
        self._builder = builder_for(self._campaign)
        with store_to_read(self._campaign) as store:
            self._tuning = current_tuning_state(self._builder, store, options.mode)
        for keep in self._tuning.keeps:
            if keep.lapsed:
                say(f"{keep.variant.name} is out of the kept pin: {keep.lapsed}.")

    def screen(self, layer: str, texts: Sequence[str], counts: Counts, *, whole: bool) -> None:
        require_tuned(self._campaign, layer)
        sources = Sources(self._builder, layer)
        if not (texts := texts or [str(path) for path in sources.in_folder()]):
            folder = tune_of(self._campaign).folder
            raise Refused(f"{folder}/ holds no variant of {layer}. Name a folder or a git ref.")
        variants = [sources.read(text, whole=whole) for text in texts]
        plan = screen_plan(self._campaign, variants, self._tuning.kept_before(variants), counts)
        self._describe(plan)
        if not self._dry_run and tune_of(self._campaign).layers[layer].same:
            in_context(
                self._campaign, self._options, lambda context: require_same_but_for_wording(context, variants)
            )
        self._run(plan)

    def confirm(
        self,
        layer: str,
        text: str | None,
        counts: Counts,
        design: Design | None,
        override: str | None,
        *,
        whole: bool,
    ) -> None:
        campaign, options = self._campaign, self._options
        require_tuned(campaign, layer)
        if override is not None and not override.strip():
            raise Refused("--override needs a reason, which the ledger and the table will show.")
        today = invalidators(campaign)
        with store_to_read(campaign) as store:
            variant = to_confirm(self._builder, store, options.mode, layer, text, whole=whole)
            stale = staleness(campaign, store, options.mode, layer, today, options.agent)
        plan = confirm_plan(
            campaign, variant, self._tuning.kept_before([variant]), counts, design, stale.base
        )
        self._describe(plan)
        if stale.causes:
            advice = "" if stale.instrument else " `tune accept` would let it stand."
            say(f"The base is stale, so it is measured again: {some(stale.causes, 5, '; ')}.{advice}")
        if self._dry_run:
            self._run(plan)
            return
        plan = in_context(campaign, options, lambda context: _prepared(context, plan, today))
        run_result = execute(campaign, plan, options, as_json=self._as_json)
        with store_to_read(campaign) as store:
            record_decision(store, run_result, override)
        show_result(run_result, as_json=self._as_json)

    def measure(self, layers: Sequence[str], counts: Counts) -> None:
        layers = layers or list(tune_of(self._campaign).layers)
        for layer in layers:
            require_tuned(self._campaign, layer)
        if still_open := [layer for layer in layers if self._tuning.state(layer) == "open"]:
            say(f"Still open: {', '.join(still_open)}. A later keep will need its comparison run again.")
        self._run(measure_plan(self._campaign, layers, self._tuning.kept, counts))

    def measure_row(self, action: str, counts: Counts) -> None:
        self._run(row_plan(self._campaign, action, self._tuning.kept, counts))

    def final(self, counts: FinalCounts) -> None:
        plan = final_plan(self._campaign, self._tuning.kept, counts)
        require_settled(self._campaign, self._tuning, " --live" if self._options.live else "")
        require_frozen(self._campaign)
        with store_to_read(self._campaign) as store:
            if earlier := [run.id for run in looks(store, self._options.mode, plan.probes)]:
                say(f"Looks at the held-out set so far: {', '.join(earlier)}. Any new run is a further one.")
            pin, model = self._builder.pin.digest, self._campaign.config.agent.model
            if missing := unmeasured(store, self._options.mode, plan, pin, model):
                say(f"No `tune measure` result on this pin, so the table will lack it: {', '.join(missing)}.")
        self._run(plan)

    def _describe(self, plan: Plan) -> None:
        for variant in variants_of(plan):
            say(f"{variant.name}: {'; '.join(variant.changes())}")

    def _run(self, plan: Plan) -> None:
        if self._dry_run:
            print_plan(self._campaign, plan, self._options.agent, as_json=self._as_json)
        else:
            show_result(
                execute(self._campaign, plan, self._options, as_json=self._as_json), as_json=self._as_json
            )


async def _prepared(context: RunContext, plan: Plan, today: Tree) -> Plan:
    await require_same_but_for_wording(context, variants_of(plan))
    context.store.content.put_tree(today)
    base = base_of(plan)
    return plan if base.epoch == base.state else with_reused_base(context, plan, today)
