"""The Python API. Each command of the command line is one call of a method here.

The modules that only some calls need are imported in those calls, so that the free commands start quickly.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TextIO, TypeVar, Unpack

from harness.agents.protocol import EVERY_KIND
from harness.campaign.campaign import Campaign, campaign_source, find_root, load_campaign, store_path
from harness.campaign.config import Config, Design
from harness.campaign.probe import Expectation
from harness.common.disk import stopping_on_full_disk
from harness.common.errors import Refused
from harness.common.text import plural
from harness.report.estimate import RunEstimate
from harness.report.exports import ExportFormat, export
from harness.report.overview import warnings_for
from harness.report.run_report import RunReport
from harness.report.session_pair import SessionPair, session_pair
from harness.report.sessions import SessionReader
from harness.results.estimate import noise_for, session_cost
from harness.results.result import load_result
from harness.runner.context import RunContext
from harness.runner.identity import check_agent
from harness.runner.options import Message, Options, ProgressCallback, RunKeywords, SandboxKind, StopSignal
from harness.store.store import Store, open_store
from harness.studies.compare import CompareLayer, CompareScenario
from harness.studies.compare.counts import CountComparison, compare_counts
from harness.studies.phases import CampaignEstimate, estimate_campaign
from harness.studies.registry import load_report
from harness.studies.sizing import Goal
from harness.studies.status import Status, load_status
from harness.studies.study import Size, Study
from harness.studies.tune import accept_bases, close_layers
from harness.studies.tune.show import NewEntries

if TYPE_CHECKING:
    from harness.authoring.freeze import FreezeResult
    from harness.authoring.init import InitResult
    from harness.authoring.mine.result import MineResult
    from harness.authoring.new import NewProbe
    from harness.checks.findings import CheckReport
    from harness.studies.calibrate import Calibration
    from harness.studies.diagnose import DiagnosisReport

F = TypeVar("F")
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Project:
    """A repository with a campaign.

    A project holds nothing open. Each call reads the files as they are then, so one project can be used
    from any thread and after any edit. A method that needs a sandbox is a coroutine.
    """

    root: Path
    folder: Path
    """The folder that it was opened at. Relative paths to frames and variants start from there."""

    @classmethod
    def open(cls, path: Location = ".") -> Self:
        """Opens the campaign in this folder, or in the nearest one above it."""
        folder = Path(path).expanduser().resolve()
        if not folder.is_dir():
            raise Refused(f"{folder} is not a folder.")
        return cls(find_root(folder), folder)

    @property
    def campaign(self) -> Campaign:
        return load_campaign(self.root)

    # Writing and checking a campaign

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

    # Pricing and running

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
        with self._context(_options(keywords), keywords.get("progress")) as context:
            if context.options.live:
                from harness.launch import dry_run

                return dry_run(context, study)
            plan = study.plan(context)
            # Finding out means reading the whole tree, so it is skipped for an agent that can use anything.
            if context.agent.cannot_deliver(EVERY_KIND):
                check_agent(context, plan.arms)
            cost, noise = session_cost(context, plan.tier), noise_for(context, plan)
            return RunEstimate(context.campaign, plan, cost, study.preview(plan), noise=noise)

    def size(
        self,
        *,
        budget_usd: float | None = None,
        detect: float | None = None,
        detect_saving: float | None = None,
        scenario: str | int | None = None,
        layer: str | None = None,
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

    async def run(
        self,
        *,
        scenario: str | int | None = None,
        layer: str | None = None,
        tier: str | None = None,
        repetitions: int | None = None,
        detect: float | None = None,
        design: Design | None = None,
        seed: int = 0,
        **keywords: Unpack[RunKeywords],
    ) -> RunReport[None]:
        """Compares a scenario or a layer with its base, on the tuning set."""
        size = {"tier": tier, "repetitions": repetitions, "detect": detect, "design": design, "seed": seed}
        return await self.execute(self.comparison(scenario, layer, **size), **keywords)

    def comparison(
        self, scenario: str | int | None = None, layer: str | None = None, **size: Any
    ) -> Study[None]:
        """Returns the study that `run` executes."""
        if (scenario is None) == (layer is None):
            layers = ", ".join(self.campaign.config.layers)
            raise Refused(f"Give --scenario N or --layer NAME, one of them. The layers: {layers}.")
        return (
            CompareScenario(scenario=str(scenario), **size)
            if layer is None
            else CompareLayer(layer=layer, **size)
        )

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

    # Reading the records. A run is named by its id or the start of it, and the default is the latest.

    def status(self, *, live: bool = False) -> Status:
        with self._context(Options(live=live)) as context:
            return load_status(context)

    def report(self, run: str | None = None) -> RunReport[Any]:
        with self._store() as store:
            return load_report(store, store.run(run))

    def page(self, run: str | None = None) -> str:
        """Returns a run's report as one self-contained HTML page."""
        from harness.report.page import page
        from harness.studies.diagnose import load_diagnosis
        from harness.studies.diagnose.diagnosis import why_not

        campaign = None
        with suppress(Refused):
            campaign = self.campaign
        with self._store() as store:
            report = load_report(store, store.run(run))
            return page(
                store, report, [] if why_not(report) else load_diagnosis(store, report, campaign).findings()
            )

    def show(self, session: str, *, full: bool = False) -> SessionPair:
        """Returns one session and its pair, from task to evidence."""
        with self._store() as store:
            return session_pair(store, session, full=full)

    def export(
        self,
        output: Location | TextIO,
        run: str | None = None,
        *,
        format: ExportFormat = "csv",
        progress: ProgressCallback | None = None,
    ) -> None:
        """Writes a run's sessions to a file or a stream, one a line."""
        with self._store() as store:
            result = load_result(store, store.run(run))
            sessions, warnings = SessionReader(store, result.run), warnings_for(result)
            if closed := sum(map(sessions.is_closed, result.records)):
                warnings.append(
                    f"Left out until `final` is complete: the text of {plural(closed, 'held-out session')}."
                )
            for warning in warnings:
                (progress or (lambda event: None))(Message(warning))
            export(
                sessions, result, format, Path(output) if isinstance(output, str | os.PathLike) else output
            )

    def diagnose(self, run: str | None = None, *, comparison: str | None = None) -> DiagnosisReport:
        """Says why a run came out as it did, and what to ask next."""
        from harness.studies.diagnose import load_diagnosis

        with self._context(Options()) as context:
            report = load_report(context.store, context.store.run(run))
            return load_diagnosis(context.store, report, context.campaign, comparison)

    def calibrate(self, *draws: str, live: bool = False, **arguments: Any) -> Calibration:
        """Says how often the keep rule errs on recorded sessions. `Calibrate` lists the arguments."""
        from harness.studies.calibrate import Calibrate

        with self._context(Options(live=live)) as context:
            return Calibrate(draws=draws, **arguments).run(context)

    @staticmethod
    def compare(treated: str, base: str) -> CountComparison:
        """Applies the verdict and keep rules to bare counts, such as "32/48" and "21/48"."""
        return compare_counts(treated, base)

    @contextmanager
    def _store(self, mocks: Sequence[str] | None = None, *, writes: bool = False) -> Iterator[Store]:
        # Records stay readable while probe.yml is being edited.
        with suppress(Refused):
            mocks = campaign_source(self.root).into(Config).mocks if mocks is None else mocks
        with stopping_on_full_disk(), open_store(store_path(self.root), mocks or (), create=writes) as store:
            yield store

    @contextmanager
    def _context(
        self,
        options: Options,
        progress: ProgressCallback | None = None,
        campaign: Campaign | None = None,
        *,
        writes: bool = False,
    ) -> Iterator[RunContext]:
        campaign = campaign or self.campaign
        with self._store(campaign.config.mocks, writes=writes) as store:
            yield RunContext(campaign, store, options, progress, self.folder)


def _options(keywords: RunKeywords) -> Options:
    return Options.model_validate(
        {name: value for name, value in keywords.items() if name not in ("progress", "stop")}
    )
