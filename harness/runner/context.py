"""Everything that running and grading need, opened once."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from harness.agents.protocol import Agent
from harness.agents.registry import agent_named
from harness.campaign.campaign import Campaign, store_path
from harness.campaign.config import AgentConfig, Tier
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.records import Offer
from harness.common.disk import stopping_on_full_disk
from harness.gateway.scripted import Script
from harness.grading.cases import Case, cases_of
from harness.grading.rubric import Rubrics
from harness.mcp.secrets import secrets_to_seal
from harness.runner.executor import Executor, ExecutorSpec, Job, executor_spec
from harness.runner.options import Options
from harness.runner.rehearsal import script_for, touches
from harness.store.store import Store, open_store
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.pin import require_committed, take_pin

Say = Callable[[str], None]


@dataclass(frozen=True)
class RunContext:
    campaign: Campaign
    options: Options
    store: Store
    builder: WorkspaceBuilder
    rubrics: Rubrics
    executor: Executor
    say: Say
    _cases: dict[str, list[Case]] = field(default_factory=dict, init=False)

    @property
    def agent_config(self) -> AgentConfig:
        return self.campaign.with_agent(self.options.agent).config.agent

    @property
    def agent(self) -> Agent:
        return agent_named(self.agent_config.name)

    def cases(self, probe: Probe) -> list[Case]:
        if probe.id not in self._cases:
            self._cases[probe.id] = cases_of(self.campaign, probe, self.builder.grading_base(probe))
        return self._cases[probe.id]

    def script(self, arm: Arm, probe: Probe, tier: Tier, case: Case) -> Script:
        layers = {name: self.campaign.config.layers[name] for name in arm.layers}
        touching = touches(self.agent, self.builder.workspace(arm, probe), layers, self.builder.offers)
        return script_for(self.agent, case, touching, tier.max_turns)

    def job(self, arm: Arm, probe: Probe, prompt: str, tier: Tier, script: Script | None) -> Job:
        return Job(
            prompt=prompt,
            workspace=self.builder.workspace(arm, probe),
            agent=self.agent_config,
            tier=tier,
            offers={name: self.builder.offers[name] for name in arm.layers},
            paths={name: self._documents(name) for name in arm.layers},
            script=script,
            freeze=arm.freeze,
            outputs=tuple(path for case in self.cases(probe) if case.passes for path in case.written),
        )

    def _documents(self, name: str) -> tuple[str, ...]:
        """The paths of a layer that the agent uses by reading them."""
        layer = self.campaign.config.layers[name]
        return (*layer.paths, *(layer.files if self.builder.offers[name] == Offer() else ()))


def builder_for(campaign: Campaign) -> WorkspaceBuilder:
    """Reads the campaign's tree and layers from disk, and returns the builder of its workspaces."""
    pin = take_pin(campaign, agent_named(campaign.config.agent.name).layout)
    return WorkspaceBuilder(campaign, pin, secrets_to_seal(campaign, pin))


@asynccontextmanager
async def open_context(campaign: Campaign, options: Options, say: Say) -> AsyncIterator[RunContext]:
    campaign = campaign.with_agent(options.agent)
    builder = builder_for(campaign)
    if options.live:
        require_committed(campaign, builder.seal.named_probe)
    spec = executor_spec(builder, options.sandbox, live=options.live)
    with stopping_on_full_disk(), open_store(store_path(campaign.root)) as store:
        async with _open_executor(spec, options.cluster, say) as executor:
            yield RunContext(campaign, options, store, builder, Rubrics(builder), executor, say)


def _open_executor(
    spec: ExecutorSpec, cluster: str | None, say: Say
) -> AbstractAsyncContextManager[Executor]:
    # Both are slow to import, and planning needs neither.
    if cluster is None:
        from harness.runner.local import open_local_executor

        return open_local_executor(spec, say)
    from harness.runner.cluster.executor import open_cluster_executor

    return open_cluster_executor(cluster, spec, say)
