"""Finds what phase A measured of a comparison, among the recorded runs."""

from collections.abc import Iterable

from harness.campaign.config import HELD_OUT
from harness.campaign.plan import Arm
from harness.campaign.records import Run
from harness.studies.names import REGISTERED
from harness.studies.pooling import count
from harness.studies.reading import ComparisonResult, RunResult


def is_same_arm(first: Arm, second: Arm) -> bool:
    return set(first.layers) == set(second.layers) and first.edits == second.edits


def is_same_agent(first: Run, second: Run) -> bool:
    return (first.model, first.agent, first.agent_version) == (
        second.model,
        second.agent,
        second.agent_version,
    )


def speaks_for(run: Run, final: Run) -> bool:
    """Whether it is a registered comparison on the tuning set, by the agent of `final`."""
    tuning = all(facts.set != HELD_OUT for facts in run.probes.values())
    return run.plan.study in REGISTERED and tuning and is_same_agent(run, final)


def registered_in(run: Run, arms: tuple[Arm, Arm]) -> int | None:
    """Which of the run's comparisons is between these arms."""
    for index, comparison in enumerate(run.plan.comparisons if run.plan.study in REGISTERED else ()):
        if all(map(is_same_arm, arms, map(run.plan.arm, (comparison.treated, comparison.base)))):
            return index
    return None


def registered_result(
    final: Run, run_results: Iterable[RunResult], arms: tuple[Arm, Arm]
) -> tuple[RunResult, ComparisonResult] | None:
    """Same pin first, then the largest, so that a trial displaces nothing, then the newest."""
    found = [
        (run_result, run_result.comparisons[index])
        for run_result in run_results
        if run_result.complete and speaks_for(run_result.run, final)
        if (index := registered_in(run_result.run, arms)) is not None
    ]
    return max(
        found, key=lambda f: (f[0].run.pin == final.pin, f[1].treated.count.n, f[0].run.created), default=None
    )


def registered_arm(final: Run, run_results: Iterable[RunResult], wanted: Arm) -> tuple[RunResult, str] | None:
    """The largest, then the newest. On the same pin alone, since the table sets it beside held-out rates."""
    found = [
        (run_result, arm.name)
        for run_result in run_results
        if run_result.complete and speaks_for(run_result.run, final) and run_result.run.pin == final.pin
        for arm in run_result.run.plan.arms
        if is_same_arm(arm, wanted)
    ]
    return max(
        found,
        key=lambda f: (count(r for r in f[0].records if r.session.arm == f[1]).n, f[0].run.created),
        default=None,
    )
