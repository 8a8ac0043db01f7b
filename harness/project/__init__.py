"""The Python API. Each command of the command line is one call of a method here.

The modules that only some calls need are imported in those calls, so that the free commands start quickly.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack

from harness.campaign.config import Design
from harness.common.value import Json
from harness.project.authoring import Authoring
from harness.project.base import Location
from harness.project.reading import Reading
from harness.report.estimate import RunEstimate
from harness.report.run_report import RunReport
from harness.runner.options import Options, ProgressCallback, RunKeywords, SandboxKind, StopSignal
from harness.stats.advice import MARGIN
from harness.studies.audit import Audit
from harness.studies.audit.findings import AuditFindings
from harness.studies.compare import comparison
from harness.studies.phases import CampaignEstimate, estimate_campaign
from harness.studies.registry import load_report
from harness.studies.sizing import Goal
from harness.studies.study import Size, Study
from harness.studies.trigger import Trigger
from harness.studies.trigger.findings import TriggerFindings
from harness.studies.tune import accept_bases, close_layers
from harness.studies.tune.show import NewEntries

F = TypeVar("F")
Named = str | Sequence[str] | None


class Project(Authoring, Reading):
    """A repository with a campaign.

    A project holds nothing open. Each call reads the files as they are then, so one project can be used
    from any thread and after any edit. A method that needs a sandbox is a coroutine.
    """

    def plan(
        self,
        *,
        tier: str | None = None,
        probe_set: str | None = None,
        repetitions: int | None = None,
        detect: float | None = None,
        design: Design | None = None,
        agent: str | None = None,
    ) -> CampaignEstimate:
        """Prices the whole campaign. `estimate` prices one run."""
        with self._context(Options(agent=agent)) as context:
            return estimate_campaign(
                context, Size(tier=tier, repetitions=repetitions, detect=detect, design=design), probe_set
            )

    def estimate(self, study: Study[object], **keywords: Unpack[RunKeywords]) -> RunEstimate:
        """Returns the size, price and power of what `execute` would run. It spends and stores nothing.

        With `live`, the price leaves out what is on record, and `refusals` says what would stop the run.
        """
        from harness.launch import dry_run

        with self._context(_options(keywords), keywords.get("progress")) as context:
            return dry_run(context, study)

    def size(
        self,
        *,
        budget_usd: float | None = None,
        detect: float | None = None,
        detect_saving: float | None = None,
        scenario: str | int | None = None,
        layer: Named = None,
        tier: str | None = None,
        design: Design | None = None,
        agent: str | None = None,
    ) -> RunEstimate:
        """Returns the largest `run` that a budget pays for, or the smallest that detects an effect."""
        goal = Goal(budget_usd=budget_usd, detect=detect, detect_saving=detect_saving)
        named = None if scenario is layer is None else self.comparison(scenario, layer)
        with self._context(Options(agent=agent)) as context:
            return goal.estimate(context, named, Size(tier=tier, design=design))

    async def execute(self, study: Study[F], **keywords: Unpack[RunKeywords]) -> RunReport[F]:
        """Runs a study, or what is left of it, and returns its report. It rehearses unless `live` is true."""
        from harness.launch import execute

        with self._context(_options(keywords), keywords.get("progress"), writes=True) as context:
            return await execute(context, study, keywords.get("stop") or StopSignal())

    async def audit(
        self,
        *,
        sessions: int | None = None,
        layer: Named = None,
        group: Mapping[str, Sequence[str]] | None = None,
        skip: Named = None,
        margin: float = MARGIN,
        tier: str | None = None,
        seed: int = 0,
        **keywords: Unpack[RunKeywords],
    ) -> RunReport[AuditFindings]:
        """Measures every layer in one run. The report's `findings.layers` has the advice on each."""
        arguments: Json = {"layer": layer, "group": group or {}, "skip": skip, "tier": tier, "seed": seed}
        return await self.execute(Audit(sessions=sessions, margin=margin, **arguments), **keywords)

    async def run(
        self,
        *,
        scenario: str | int | None = None,
        layer: Named = None,
        against: str | None = None,
        model: Named = None,
        probe: Named = None,
        tier: str | None = None,
        repetitions: int | None = None,
        detect: float | None = None,
        design: Design | None = None,
        seed: int = 0,
        **keywords: Unpack[RunKeywords],
    ) -> RunReport[None]:
        """Compares two arms on the tuning set. Give one of `scenario`, `layer`, `against` and `model`."""
        size = {"tier": tier, "repetitions": repetitions, "detect": detect, "design": design, "seed": seed}
        study = self.comparison(scenario, layer, against=against, model=model, probe=probe, **size)
        return await self.execute(study, **keywords)

    def comparison(
        self, scenario: str | int | None = None, layer: Named = None, **arguments: Any
    ) -> Study[None]:
        """Returns the study that `run` executes."""
        return comparison(self.campaign, scenario=scenario, layer=layer, **arguments)

    async def trigger(
        self,
        skill: str,
        prompts: Location,
        *,
        repetitions: int = 3,
        tier: str | None = None,
        seed: int = 0,
        **keywords: Unpack[RunKeywords],
    ) -> RunReport[TriggerFindings]:
        """Finds out whether a skill fires on the prompts of a file when it should, and only then."""
        study = Trigger(skill=skill, prompts=Path(prompts), repetitions=repetitions, tier=tier, seed=seed)
        return await self.execute(study, **keywords)

    async def regrade(
        self,
        run: str | None = None,
        *,
        parallel: int = 4,
        sandbox: SandboxKind = "auto",
        progress: ProgressCallback | None = None,
    ) -> RunReport[Any]:
        """Grades a run again with today's oracles and keys. It calls no model, and keeps earlier grades."""
        from harness.runner.recorder import regrade

        with self._context(Options(parallel=parallel, sandbox=sandbox), progress) as context:
            stored = context.store.run(run)
            async with context.started():
                return load_report(context.store, await regrade(context, stored))

    def close_layers(self, *layers: str, reason: str = "", live: bool = False) -> NewEntries:
        """Ends the tuning of these layers. What they have kept stays."""
        with self._context(Options(live=live), writes=True) as context:
            return close_layers(context, layers, reason)

    def accept_bases(self, *layers: str, reason: str, live: bool = False) -> NewEntries:
        """Lets the stale bases of these layers stand, or of all tuned layers if none is named."""
        with self._context(Options(live=live), writes=True) as context:
            return accept_bases(context, layers, reason)


def _options(keywords: RunKeywords) -> Options:
    return Options.model_validate(
        {name: value for name, value in keywords.items() if name not in ("progress", "stop")}
    )
