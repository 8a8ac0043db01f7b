"""Tries each probe by itself: its trees, its cases, whether its fix is in sight, and whether it is fair."""

from collections.abc import Sequence

from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.checks.cases import cases_to_try, check_cases
from harness.checks.checker import Checker, collected
from harness.checks.fairness import check_fairness
from harness.checks.findings import Finding
from harness.checks.leaks import check_sealed
from harness.checks.passed import PassedProbes, ProbeResult
from harness.checks.solution import check_solutions
from harness.common.errors import Refused
from harness.common.tasks import Ticker, for_each
from harness.common.text import plural
from harness.runner.identity import impossible_in


class ProbeTrials:
    """A probe that has passed with the same files is not tried again, and its trees are not even built."""

    def __init__(self, checker: Checker, probes: Sequence[Probe], arms: Sequence[Arm]) -> None:
        self._checker, self._context, self._arms = checker, checker.context, arms
        self._passed = PassedProbes(checker, arms)
        self._results = {probe.id: known for probe in probes if (known := self._passed.get(probe))}
        self._ticker = Ticker(checker.context.say)
        self._fresh, self._faults = self._build([probe for probe in probes if probe.id not in self._results])
        built = {*self._results, *(probe.id for probe in self._fresh)}
        self.usable = [probe for probe in probes if probe.id in built]
        """The probes whose trees can be built."""

    @property
    def impossible(self) -> dict[str, tuple[str, ...]]:
        """The probes that no reference can pass, by arm. It is known once the trials have run."""
        cells = {
            arm.name: tuple(
                probe.id for probe in self.usable if arm.name in self._results[probe.id].impossible
            )
            for arm in self._arms
        }
        return {name: ids for name, ids in cells.items() if ids}

    async def run(self) -> list[Finding]:
        context = self._context
        sealed = list(
            check_sealed(
                context.builder.seal,
                (context.builder.workspace(arm, probe) for probe in self._fresh for arm in self._arms),
            )
        )
        cases = {probe.id: (probe, context.cases(probe)) for probe in self._fresh}
        leaks = await check_solutions(self._checker, cases, self._arms)

        async def one(probe: Probe) -> None:
            self._results[probe.id] = await self._try(
                probe, [each for each in leaks if each.subject == probe.id]
            )
            done, total = len(self._results), len(self.usable)
            self._ticker.say(f"Tried the oracles of {done:,} of {plural(total, 'probe')}.")

        try:
            await for_each(self._fresh, one, context.options.parallel)
        finally:
            self._passed.save({} if sealed else self._results)
        results = [self._results[probe.id] for probe in self.usable]
        self._checker.counts["case"] += sum(result.cases for result in results)
        return [*self._faults, *sealed, *(finding for result in results for finding in result.findings)]

    async def _try(self, probe: Probe, leaks: Sequence[Finding]) -> ProbeResult:
        checker = self._checker
        checks = (check_cases,) if checker.is_brief else (check_cases, check_fairness)
        findings = (*await collected(check(checker, probe) for check in checks), *leaks)
        impossible = () if checker.is_brief else impossible_in(self._context, probe, self._arms)
        return ProbeResult(findings=findings, cases=len(cases_to_try(checker, probe)), impossible=impossible)

    def _build(self, probes: Sequence[Probe]) -> tuple[list[Probe], list[Finding]]:
        """Returns the probes whose trees can be built, and each distinct reason why the others' cannot."""
        context, built = self._context, []
        causes: dict[str, list[str]] = {}
        for number, probe in enumerate(probes):
            self._ticker.say(f"Built the trees of {number:,} of {plural(len(probes), 'probe')}.")
            try:
                context.rubrics.of(probe)
                context.cases(probe)
                for arm in self._arms:
                    context.builder.workspace(arm, probe)
                built.append(probe)
            except Refused as error:
                causes.setdefault(str(error), []).append(probe.id)
        return built, [Finding("shape", ", ".join(ids), cause) for cause, ids in causes.items()]
