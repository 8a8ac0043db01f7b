"""The calls that write and check a campaign."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from harness.campaign.probe import Expectation
from harness.common.disk import stopping_on_full_disk
from harness.project.base import Location, ProjectBase
from harness.runner.options import Options, ProgressCallback, SandboxKind

if TYPE_CHECKING:
    from harness.authoring.freeze import FreezeResult
    from harness.authoring.init import InitResult
    from harness.authoring.mine.result import MineResult
    from harness.authoring.new import NewProbe
    from harness.checks.findings import CheckReport


class Authoring(ProjectBase):
    @staticmethod
    def init(
        path: Location = ".",
        *,
        skills: Sequence[Location] = (),
        plugins: Sequence[Location] = (),
        parts: bool = False,
        tree: Location | None = None,
    ) -> InitResult:
        """Starts a campaign in the repository at `path`, with a layer for each piece of agent set-up.

        Where there is a campaign already, it adds the layers that are new.
        """
        from harness.authoring.init import root_for, start_campaign
        from harness.workspace.layout import Wanted

        folder = Path(path).expanduser().resolve()
        root = folder if tree else root_for(folder)
        given = ([str(folder / Path(each).expanduser()) for each in paths] for paths in (skills, plugins))
        wanted = Wanted(next(given), next(given), parts)
        with stopping_on_full_disk():
            return start_campaign(root, (root / (tree or ".")).resolve(), wanted)

    @classmethod
    def init_example(cls, path: Location) -> Self:
        """Writes the bundled campaign into a new folder, and opens it."""
        from harness.authoring.init import write_example

        with stopping_on_full_disk():
            write_example(Path(path).expanduser())
        return cls.open(path)

    async def new(
        self,
        name: str | None = None,
        *,
        from_commit: str | None = None,
        command: str | None = None,
        expectation: Expectation = "patched",
        action: str | None = None,
        probe_set: Literal["tuning", "held-out"] = "tuning",
        sandbox: SandboxKind = "auto",
        progress: ProgressCallback | None = None,
    ) -> NewProbe:
        """Adds a probe: a scaffold to fill in, or one that is made from a real fix and checked at once."""
        from harness.authoring.new import NewProbeArguments

        arguments = NewProbeArguments(
            name=name,
            from_commit=from_commit,
            command=command,
            expectation=expectation,
            action=action,
            probe_set=probe_set,
        )
        with self._context(Options(sandbox=sandbox), progress, writes=from_commit is not None) as context:
            return await arguments.add(context)

    async def mine(
        self,
        revisions: str = "HEAD",
        *,
        count: int = 20,
        command: str | None = None,
        timeout_s: float = 600,
        live: bool = False,
        ceiling_usd: float | None = None,
        tier: str | None = None,
        parallel: int | None = None,
        sandbox: SandboxKind = "auto",
        progress: ProgressCallback | None = None,
    ) -> MineResult:
        """Makes probes from the history until there are `count`. With `live`, a model writes their tasks."""
        from harness.authoring.mine.command import MineArguments

        arguments = MineArguments(
            revisions=revisions,
            count=count,
            command=command,
            timeout_s=timeout_s,
            live=live,
            ceiling_usd=ceiling_usd,
            tier=tier,
        )
        options = Options(parallel=(os.cpu_count() or 1) if parallel is None else parallel, sandbox=sandbox)
        with self._context(options, progress, writes=True) as context:
            return await arguments.mine(context)

    async def check(
        self,
        *probes: str,
        parallel: int = 4,
        sandbox: SandboxKind = "auto",
        agent: str | None = None,
        progress: ProgressCallback | None = None,
    ) -> CheckReport:
        """Proves the probes, oracles and layers without calling a model. A failed check raises nothing."""
        from harness.checks import findings, shape, suite

        options = Options(parallel=parallel, sandbox=sandbox, agent=agent)
        campaign, faults = shape.load(self.root)
        if campaign is None:
            return findings.CheckReport(tuple(faults))
        with self._context(options, progress, campaign, writes=True) as context:
            return await suite.check(context, probes or None)

    def freeze(self, reason: str | None = None) -> FreezeResult:
        """Freezes the held-out set, or records a change to it."""
        from harness.authoring.freeze import FreezeResult, freeze

        campaign = self.campaign
        with stopping_on_full_disk():
            entry = freeze(campaign, reason)
        return FreezeResult(entry.digest if entry else campaign.config.frozen["held-out"], entry)
