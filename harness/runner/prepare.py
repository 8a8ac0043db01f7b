"""Makes what a plan needs and only a sandbox can make: its arms' builds, and its probes' scripted cases."""

from collections.abc import Sequence

from harness.campaign.plan import Plan
from harness.campaign.probe import Probe
from harness.common.errors import Refused
from harness.common.tasks import for_each
from harness.grading.case_scripts import case_script, run_case_script
from harness.runner.builds import run_builds
from harness.runner.context import RunContext
from harness.sandbox.scratch import scratch_folder
from harness.workspace.tree_cache import TreeCache


async def prepare_plan(context: RunContext, plan: Plan) -> None:
    probes = [context.campaign.probes[id] for id in plan.probes]
    for arm, id in dict(plan.cells).items():
        # A workspace asks for its builds.
        context.builder.workspace(arm, context.campaign.probes[id])
    await run_builds(context.builder, context.options, context.say)
    for id, cause in (await make_cases(context, probes)).items():
        raise Refused(f"{id}: {cause}")


async def make_cases(context: RunContext, probes: Sequence[Probe]) -> dict[str, str]:
    """Runs the probes' case scripts. Returns why a script failed, by its probe's id."""
    faults: dict[str, str] = {}
    with scratch_folder() as scratch:
        trees = TreeCache(scratch)

        async def make(probe: Probe) -> None:
            try:
                if script := case_script(context.campaign, probe):
                    backend = await context.executor.local_backend()
                    await run_case_script(backend, trees, script, context.rubrics.of(probe))
            except Refused as error:
                faults[probe.id] = str(error)

        await for_each(probes, make, context.options.parallel)
    return dict(sorted(faults.items()))
