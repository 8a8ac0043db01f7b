"""Command lines that ask a run's question again, on the tuning set."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from harness.campaign.config import Config
from harness.studies.diagnose.case import ComparisonCase, is_held_out
from harness.studies.names import CONFIRM, FINAL, MEASURE, ROW

_MARGIN = 1.25


@dataclass(frozen=True)
class Terms:
    """What a command and its price depend on, beside the run."""

    session_usd: float | None
    headroom_usd: float
    tuning_probes: int
    fresh_seed: int
    config: Config | None = None
    """Without it, a command spells out what could have been left to the defaults."""
    begun_with: str | None = None
    rows: Mapping[str, int] = field(default_factory=dict)
    """The number of tuning probes in each action."""


class Commands:
    def __init__(self, case: ComparisonCase, terms: Terms) -> None:
        self._case, self._terms, self._run = case, terms, case.run
        study = case.run.plan.study
        # A kept variant is the best so far now, so only its layer can be measured again.
        self._study = MEASURE if study == CONFIRM and case.result.verdict == "gain" else study
        self._study = ROW if study == FINAL else self._study
        self.extends = self._study == study and not is_held_out(case.run)
        """Whether the command is the run's own, and so reuses its sessions."""
        self.probes = len(case.run.probes) if self._study == CONFIRM else terms.tuning_probes
        if self._study == ROW:
            self.probes = terms.rows.get(case.result.comparison.label) or max(case.result.probes, 1)

    def again(self, repetitions: int, seed: int) -> list[str]:
        run, config, layer = self._run, self._terms.config, self._case.layers[0]
        arm, sessions = run.plan.arm(self._case.result.treated.arm), str(repetitions * self.probes)
        if self._study == CONFIRM:
            words = ["tune", "confirm", layer, self._variant(arm.name), "--sessions", sessions]
        elif self._study == ROW:
            words = ["tune", "measure", "--row", self._case.result.comparison.label, "--sessions", sessions]
        elif self._study == MEASURE:
            words = ["tune", "measure", layer, "--sessions", sessions]
        else:
            what = ["--scenario", arm.name] if arm.scenario == arm.name else ["--layer", layer]
            words = ["run", *what, "--repetitions", str(repetitions)]
        if seed:
            words.append(f"--seed={seed}")
        if not config or len(config.tiers) > 1:
            words += ["--tier", run.plan.tier]
        if not config or config.agent.name != run.agent:
            words += ["--agent", run.agent]
        if self._study not in (MEASURE, ROW) and (
            not config or config.tiers[run.plan.tier].design != "fixed"
        ):
            words += ["--design", "fixed"]
        arms = (arm.name, self._case.result.base.arm) if self.extends else ()
        return words + [f"--plant={name}={run.plants[name]:+g}" for name in arms if name in run.plants]

    def _variant(self, name: str) -> str:
        """As it was first given, since a folder's name alone may not find it."""
        given = (word for word in self.begun_with if word.rstrip("/").endswith(f"/{name}"))
        return next(given, name)

    @property
    def begun_with(self) -> list[str]:
        """The run's own arguments, less those of money and output. Empty where they were not recorded."""
        words = shlex.split(self._terms.begun_with or "")[2:]
        return [
            word
            for before, word in zip(["", *words], words, strict=False)
            if before != "--ceiling-usd"
            and word.partition("=")[0] not in ("--ceiling-usd", "--live", "--json", "--retry-errors")
        ]

    def usd(self, sessions: int) -> float | None:
        return None if self._terms.session_usd is None else round(sessions * self._terms.session_usd, 2)

    def line(self, words: Sequence[str], sessions: int, spent: float = 0) -> str:
        if self._run.mode == "live":
            ceiling = math.ceil(spent + (self.usd(sessions) or 0) * _MARGIN + self._terms.headroom_usd)
            words = [*words, "--live", "--ceiling-usd", str(ceiling)]
        return f"headwater probe {shlex.join(words)}"
