"""Everything that one command works with: the campaign, the store, the pin and the sandboxes."""

import copy
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from harness.agents.registry import AGENTS, agent_named
from harness.campaign.api_variables import upstream_in
from harness.campaign.campaign import Campaign, require_known
from harness.campaign.conditions import SCRIPT, Caps, Conditions, Scope
from harness.campaign.config import Layer, Tier
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import Change, File
from harness.common.runlog import log
from harness.common.value import digest
from harness.gateway.scripted import Script
from harness.gateway.view import NUMBER, volatile
from harness.grading.cases import Case, cases_of
from harness.grading.rubric import Rubrics
from harness.mcp.definition import secrets_to_seal
from harness.runner.builds import run_builds
from harness.runner.executor import (
    Executor,
    ExecutorSpec,
    Job,
    SkillWatch,
    executor_spec,
    paths_to_hide,
    setup_of,
)
from harness.runner.options import Message, Options, ProgressCallback
from harness.runner.rehearsal import script_for, touches, watched_script
from harness.runner.replies import ReplyDesk
from harness.runner.systems import build_name
from harness.store.store import Store
from harness.workspace.builder import WorkspaceBuilder
from harness.workspace.checkout import campaign_at
from harness.workspace.committed import MustCommit, require_committed
from harness.workspace.earlier import EarlierBuilder
from harness.workspace.pin import take_pin
from harness.workspace.secrets import own_credentials

_FORMAT_1_TOOLS = ("Bash", "Read", "Edit", "Write", "Glob", "Grep", "Skill")
EARLIER_TOOLS_NOTE = (
    f"The store has live sessions from 0.1.0, so new ones get the same tools: {', '.join(_FORMAT_1_TOOLS)}. "
    "Set `agent.tools` to that list, or to `default` for Claude Code's own."
)


class RunContext:
    """Holds what one command works with. Each part is opened once, when it is first needed."""

    def __init__(
        self,
        campaign: Campaign,
        store: Store,
        options: Options,
        progress: ProgressCallback | None = None,
        folder: Path | None = None,
    ) -> None:
        require_known(campaign.source, ["agent", "name"], "agent", campaign.config.agent.name, AGENTS)
        self.keeps_earlier_tools = (
            "tools" not in campaign.config.agent.model_fields_set and store.has_paid_in(1)
        )
        """Whether paid sessions in the store had other default tools, which new ones must then share."""
        self.campaign = campaign.with_agent(
            options.agent, _FORMAT_1_TOOLS if self.keeps_earlier_tools else None
        )
        self.agent = agent_named(self.campaign.config.agent.name)
        self.store = store
        self.options = options
        self.notify: ProgressCallback = progress or (lambda event: None)
        self.folder = folder or campaign.root
        """The folder that relative paths in arguments start from."""
        self._executor: Executor | None = None
        self._build = ""
        self._also_hidden: tuple[Path, ...] = ()
        self._cases: dict[str, list[Case]] = {}
        self._steady: dict[Arm, frozenset[str]] = {}
        self.replies = ReplyDesk(store)
        self.must_commit: MustCommit = "everything"

    def say(self, text: str) -> None:
        self.notify(Message(text))

    def path(self, given: str | Path) -> Path:
        """Returns the file that an argument names. It stays as it was given if that works from here."""
        return Path(given) if self.folder == Path.cwd() else self.folder / given

    @cached_property
    def builder(self) -> WorkspaceBuilder:
        return builder_for(self.campaign)

    @cached_property
    def rubrics(self) -> Rubrics:
        return Rubrics(self.builder)

    def with_builder(self, builder: WorkspaceBuilder) -> "RunContext":
        other = copy.copy(self)
        other.builder, other.rubrics = builder, Rubrics(builder)
        return other

    def with_probes(self, probes: Iterable[Probe]) -> "RunContext":
        """Returns a context whose campaign has these probes too."""
        other = copy.copy(self)
        other.campaign = replace(self.campaign, probes={**self.campaign.probes, **{p.id: p for p in probes}})
        return other

    def with_layers(self, layers: dict[str, Layer]) -> "RunContext":
        campaign = replace(self.campaign, config=self.campaign.config.replace(layers=layers))
        other = self.with_builder(WorkspaceBuilder(campaign, self.builder.pin, self.builder.secrets))
        other.campaign = campaign
        return other

    def require_committed(self) -> None:
        require_committed(self.campaign, self.builder.seal.removes, self.must_commit)

    @contextmanager
    def at_commit(self, commit: str, uncommitted: Change) -> Iterator["RunContext"]:
        """Yields a context with the same store, for the campaign as it stood at an earlier commit."""
        with campaign_at(self.campaign, self.agent.layout, commit, uncommitted) as campaign:
            earlier = RunContext(campaign, self.store, self.options, self.notify, self.folder)
            earlier._also_hidden = paths_to_hide(self.campaign)
            yield earlier

    def built(self, tier: str) -> tuple[str, str]:
        """Returns the kind of sandbox, and the digest of what was built for it.

        Until the sandboxes are open, they are taken to be those of the last run that asked for the same.
        """
        if self._executor:
            return self._executor.sandbox, self._build
        toolchain = self.conditions(tier).toolchain
        for run in reversed(self.store.runs(self.scope)):
            if run.conditions.toolchain in (None, toolchain) and self.options.sandbox in (
                "auto",
                run.sandbox,
            ):
                return run.sandbox, run.build
        return self.options.sandbox, ""

    @property
    def executor(self) -> Executor:
        assert self._executor, "the executor is there only inside `started`"
        return self._executor

    @asynccontextmanager
    async def started(self) -> AsyncIterator[None]:
        """Gets the sandboxes ready, here or on the cluster. Inside another `started` it does nothing."""
        if self._executor:
            yield
            return
        if self.options.live:
            self.require_committed()
        await run_builds(self.builder, self.options, self.say)
        # Planning may have read the cases before their scripts could run.
        self._cases.clear()
        log("getting the sandboxes ready")
        try:
            spec = await executor_spec(self.builder, self.options)
            spec = replace(spec, hidden=(*spec.hidden, *self._also_hidden))
            async with _open_executor(spec, self.options.cluster, self.say) as self._executor:
                build, tools = self._executor.build, self._executor.tools
                self._build = build_name(self.store, self.scope, build, tools, self.say)
                yield
        finally:
            self._executor = None

    @property
    def live_upstream(self) -> str:
        """The origin that a live run calls. On a cluster, the workers' environment decides it."""
        return self._executor.upstream if self._executor else upstream_in(os.environ)

    @property
    def scope(self) -> Scope:
        return Scope("live", self.live_upstream) if self.options.live else Scope("rehearsal", SCRIPT)

    def conditions(self, tier: str) -> Conditions:
        """Returns the conditions that a run in this tier would have now."""
        config, limits = self.campaign.config, self.campaign.tier(tier)[1]
        sandbox = config.sandbox
        return Conditions(
            agent=config.agent.name,
            agent_version=self.agent.version,
            model=config.agent.model,
            tools=config.agent.tools,
            caps=Caps(
                max_turns=limits.max_turns,
                session_cap_usd=limits.session_cap_usd,
                timeout_s=limits.timeout_s,
                memory_gb=sandbox.memory_gb,
            ),
            toolchain=digest(
                sandbox.packages,
                self.campaign.requirements,
                setup_of(sandbox),
                sandbox.mounts,
                sandbox.image,
                *filter(None, (self.campaign.lock, sandbox.runners)),
            ),
            upstream=self.scope.upstream,
        )

    def cases(self, probe: Probe) -> list[Case]:
        if probe.id not in self._cases:
            self._cases[probe.id] = cases_of(self.campaign, probe, self.builder.grading_base(probe))
        return self._cases[probe.id]

    def script(self, arm: Arm, probe: Probe, tier: Tier, case: Case) -> Script:
        if arm.until:
            return watched_script(self.agent, arm.until, fires=case.passes == should_fire(probe))
        layers = {name: self.campaign.config.layers[name] for name in arm.layers}
        touching = touches(self.agent, self.builder.workspace(arm, probe), layers, self.builder.offers)
        return script_for(self.agent, case, touching, tier.max_turns)

    def steady_values(self, arm: Arm) -> frozenset[str]:
        """Returns the times and durations in the arm's layers. A variant may differ by just such a value."""
        if arm not in self._steady:
            files = [file for name in arm.layers for file in self.builder.layer_tree(name).values()]
            edited = [File(edit.data or b"").text for edit in arm.edits]
            if isinstance(self.builder, EarlierBuilder):
                edited += [file.text for file in self.builder.changed_files]
            texts = [*(file.text for file in files), *edited]
            texts += [
                hook.text for name in arm.layers for hook in self.builder.pin.contents[name].set_up.hooks
            ]
            values = (found[0] for text in texts for found in volatile().finditer(text))
            # A variant's script may add the unit itself.
            self._steady[arm] = frozenset(
                [*values, *(number for text in edited for number in NUMBER.findall(text))]
            )
        return self._steady[arm]

    def job(self, arm: Arm, probe: Probe, prompt: str, tier: Tier, script: Script | None) -> Job:
        agent = self.campaign.config.agent
        return Job(
            prompt=prompt,
            workspace=self.builder.workspace(arm, probe),
            agent=agent.replace(model=arm.model) if arm.model else agent,
            tier=tier,
            offers={name: self.builder.offers[name] for name in arm.layers},
            paths={name: self.builder.documents(name) for name in arm.layers},
            script=script,
            freeze=arm.freeze,
            outputs=tuple(path for case in self.cases(probe) if case.passes for path in case.written),
            # The machine that runs the session adds its own key, so ours is never sent to a cluster.
            secrets=self.builder.secrets.hidden - own_credentials(),
            watch=SkillWatch(arm.until, should_fire(probe)) if arm.until else None,
        )


def should_fire(probe: Probe) -> bool:
    """Says whether a prompt of `trigger` should make the agent take in the skill."""
    return probe.expectation == "opened"


def builder_for(campaign: Campaign) -> WorkspaceBuilder:
    """Reads the campaign's tree and layers from disk, and returns the builder of its workspaces."""
    pin = take_pin(campaign, agent_named(campaign.config.agent.name).layout)
    return WorkspaceBuilder(campaign, pin, secrets_to_seal(campaign, pin))


def _open_executor(
    spec: ExecutorSpec, cluster: str | None, say: Callable[[str], None]
) -> AbstractAsyncContextManager[Executor]:
    # Both are slow to import, and planning needs neither.
    if cluster is None:
        from harness.runner.local import open_local_executor

        return open_local_executor(spec, say)
    from harness.runner.cluster.executor import open_cluster_executor

    return open_cluster_executor(cluster, spec, say)
