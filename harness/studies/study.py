"""What a study is, and the pieces that studies build their plans from."""

import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import Field

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import Scope
from harness.campaign.config import HELD_OUT, TUNING, Design, Saturation
from harness.campaign.plan import MOST_SESSIONS, Arm, Plan
from harness.campaign.probe import Probe
from harness.campaign.records import Run
from harness.campaign.source import Arguments
from harness.common.errors import Refused
from harness.common.text import nearest
from harness.report.run_report import StudySection
from harness.results.result import ComparisonResult, RunResult
from harness.runner.context import RunContext
from harness.store.store import Store
from harness.workspace.committed import MustCommit

F = TypeVar("F", covariant=True)
Repetitions = Annotated[int, Field(ge=1)]


class Size(Arguments):
    """How large a plan is to be. Whatever is left out comes from probe.yml."""

    tier: str | None = None
    seed: int = 0
    repetitions: Repetitions | None = None
    detect: float | None = None
    design: Design | None = None
    sessions: Repetitions | None = None
    """The sessions in each arm, for a study that counts those and not repetitions."""
    anchor_sessions: int | None = None
    stop_at: int | None = None
    saturation: Saturation | None = None


class Study(Arguments, Generic[F]):
    """A question that sessions can answer. Its fields are its command's arguments, and `F` is its findings.

    An instance plans a run. The class reads a stored run, so it must find all that it needs in the plan.
    """

    name: ClassVar[str]
    """The value of `Plan.study` in its plans."""
    command: ClassVar[tuple[str, ...]]
    """The words after `headwater probe` that start it."""
    positional: ClassVar[tuple[str, ...]] = ()
    """The fields that its command takes without a flag."""
    must_commit: ClassVar[MustCommit] = "everything"

    tier: str | None = None

    def setting(self, context: RunContext) -> RunContext:
        """Returns the context to plan and run in, with whatever the study adds to the campaign."""
        return context

    @abstractmethod
    def plan(self, context: RunContext) -> Plan:
        """Returns the plan. This must store nothing and open no sandbox, because a dry run calls it too."""

    def preview(self, plan: Plan) -> StudySection[None]:
        """Returns what a dry run shows besides the size and the price."""
        return StudySection(None)

    async def prepare(self, context: RunContext, plan: Plan) -> None:
        """Does any free work that needs the sandboxes."""

    def reusing(self, context: RunContext, plan: Plan) -> Plan:
        """Returns the plan with the recorded sessions that stand in for its own. A dry run calls it too."""
        return plan

    async def preflight(self, context: RunContext, plan: Plan) -> None:
        """Runs the free checks that come before any paid session, and raises Refused if one fails."""
        from harness.checks.suite import preflight

        await preflight(context, plan)

    def refuse_rebuying(self, context: RunContext, run: Run) -> None:
        """Raises Refused if a live run would buy again what the user means to build on."""

    def extended(self, context: RunContext, run: Run) -> Plan | None:
        """Returns a larger plan for a complete run, if it is to go on."""
        return None

    def affordable_part(self, context: RunContext, run: Run) -> Run | None:
        """Returns the part that gives an answer, of a run whose money has run out."""
        return None

    def conclude(self, context: RunContext, result: RunResult) -> None:
        """Records what a complete run has decided."""

    @classmethod
    @abstractmethod
    def read(cls, store: Store, result: RunResult) -> StudySection[F]:
        """Returns the findings of a run, which may be unfinished, and their part of its report."""

    @classmethod
    def ask_again(cls, run: Run, result: ComparisonResult, layer: str) -> "Study[object] | None":
        """Returns the study that repeats a comparison on the tuning set. The default is `run --layer`."""
        return None

    @classmethod
    def promised_gain(
        cls, run: Run, result: ComparisonResult, layers: Sequence[str], others: Sequence[RunResult]
    ) -> tuple[RunResult, ComparisonResult] | None:
        """Returns the earlier gain that a comparison was expected to repeat, if there is one."""
        return None

    def probe_count(self, run: Run, rows: Mapping[str, int]) -> int:
        """Returns how many probes it would repeat `run` on, given the number of tuning probes in each row."""
        return sum(rows.values())

    @classmethod
    def runs(cls, store: Store, scope: Scope) -> list[Run]:
        """Returns its stored runs, oldest first. Regrading or reprinting a run does not make it newer."""
        return sorted(
            (run for run in store.runs(scope) if run.plan.study == cls.name), key=lambda run: run.created
        )

    @property
    def size(self) -> Size:
        return Size(**{name: value for name, value in self if name in Size.model_fields})

    def arguments(self) -> list[str]:
        """Returns the words after `headwater probe` that ask for this study."""
        given = (getattr(self, name) for name in self.positional)
        words = [
            str(word) for value in given for word in (value if isinstance(value, tuple) else [value]) if word
        ]
        own = [name for name, _ in self if name not in (*self.positional, "tier")]
        return [*self.command, *words, *self.flags(*own), *self.flags("tier")]


def scenario_arm(campaign: Campaign, name: str) -> Arm:
    require_usable(campaign, *campaign.scenario(name).layers)
    return Arm(name=name, layers=campaign.scenario(name).layers, scenario=name)


def tuning_probes(campaign: Campaign, only: Sequence[str] = ()) -> tuple[Probe, ...]:
    """Returns the probes with these ids, or else the whole tuning set."""
    if only:
        return tuple(tuning_probe(campaign, id) for id in sorted(set(only)))
    probes = tuple(probe for probe in campaign.in_set(TUNING) if campaign.set_of(probe.id) == TUNING)
    if not probes:
        raise Refused("The tuning set is empty. Add probes with `headwater probe mine` or `new`.")
    return probes


def tuning_probe(campaign: Campaign, id: str) -> Probe:
    if id not in campaign.probes:
        raise Refused(f"There is no probe `{id}`. {nearest(id, campaign.probes)}")
    if campaign.set_of(id) == HELD_OUT:
        raise Refused(f"{id} is held out, and only `final` runs it. Choose a tuning probe.")
    return campaign.probes[id]


def require_within_limit(sessions: int) -> None:
    """Refuses too large a run. Call it before the sessions are drawn, which would take long."""
    if sessions > MOST_SESSIONS:
        raise Refused(f"That is {sessions:,} sessions, and the limit for one run is {MOST_SESSIONS:,}.")


def layer_arms(campaign: Campaign, *names: str) -> tuple[Arm, Arm]:
    """Returns every layer and every layer but these.

    A layer that needs one of them is in neither, or its own effect would pass for theirs. Layers that need
    each other go together, and so does one that lies between two of them.
    """
    config = campaign.config
    require_layers(campaign, *names)
    off = config.needing(names)
    layers = tuple(each for each in config.usable if each not in off or config.needing([each]) & set(names))
    others = tuple(layer for layer in layers if layer not in off)
    return Arm(name="all", layers=layers), Arm(name=f"without-{'+'.join(names)}", layers=others)


def require_layers(campaign: Campaign, *names: str) -> None:
    for name in names:
        if name not in campaign.config.layers:
            raise Refused(f"There is no layer `{name}`. {nearest(name, campaign.config.layers)}")
    require_usable(campaign, *names)


def require_usable(campaign: Campaign, *names: str) -> None:
    config = campaign.config
    for skipped, layer in config.layers.items():
        for name in config.needing([skipped]).intersection(names) if layer.skip else ():
            which = name if name == skipped else f"{name} needs {skipped}, which"
            raise Refused(f"The layer {which} has a `skip` in {campaign.source.name}: {layer.skip}")


def registered_arms(campaign: Campaign, layer: str) -> tuple[Arm, Arm]:
    """Returns the scenario that adds just this layer and its base, or else every layer and all the others."""
    scenarios = campaign.config.scenarios
    for name, scenario in scenarios.items():
        base = scenario.base
        if base is not None and set(scenario.layers) - set(scenarios[base].layers) == {layer}:
            return scenario_arm(campaign, name), scenario_arm(campaign, base)
    return layer_arms(campaign, layer)


def command_line(arguments: Sequence[str], ceiling_usd: float | str | None = None) -> str:
    """Returns the whole command for these arguments. With a ceiling, it is a live one."""
    ceiling = f"{ceiling_usd:.12g}" if isinstance(ceiling_usd, float) else str(ceiling_usd)
    return shlex.join(
        [
            "headwater",
            "probe",
            *arguments,
            *([] if ceiling_usd is None else ["--live", "--ceiling-usd", ceiling]),
        ]
    )
