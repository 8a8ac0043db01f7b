"""What `mine` made and skipped, in words and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from harness.authoring.advice import AUDIT, next_steps
from harness.campaign.config import PROBES
from harness.common.text import plural, some
from harness.common.value import Json
from harness.report.blocks import Block, Verbatim
from harness.report.text import at_most, dollars
from harness.store.ledger import Spending

_MOST_LISTED = 12


@dataclass(frozen=True)
class MinedProbe:
    id: str
    commit: str
    subject: str = ""
    model_written: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Skipped:
    commit: str
    reason: str


@dataclass(frozen=True)
class MineResult:
    probes: Sequence[MinedProbe]
    """The probes that this call made, newest first."""
    existing: Sequence[MinedProbe]
    """Those that had been made from commits of the range before. They count towards `wanted`."""
    skipped: Sequence[Skipped]
    wanted: int
    ending: str | None = None
    """Why it ended with too few."""
    spending: Spending | None = None
    folder: str = PROBES

    @property
    def total(self) -> int:
        return len(self.probes) + len(self.existing)

    def as_json(self) -> Json:
        lists: dict[str, Sequence[MinedProbe | Skipped]] = {
            "probes": self.probes,
            "existing": self.existing,
            "skipped": self.skipped,
        }
        return {name: [asdict(each) for each in items] for name, items in lists.items()} | asdict(
            self.spending or Spending()
        )

    def blocks(self) -> list[Block]:
        return [Verbatim("\n".join([*self._skipped(), *self._made(), *self._summary()]))]

    def _skipped(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for each in self.skipped:
            by_reason.setdefault(each.reason, []).append(each.commit[:8])
        lines = [f"  {some(commits, _MOST_LISTED)}: {reason}" for reason, commits in by_reason.items()]
        return [f"Skipped {plural(len(self.skipped), 'commit')}:", *lines, ""] if lines else []

    def _made(self) -> list[str]:
        lines = [
            line
            for probe in self.probes
            for line in (f"  {probe.id}: {probe.subject}", *(f"    {note}" for note in probe.notes))
        ]
        return [f"Added {plural(len(self.probes), 'probe')} to the tuning set:", *lines, ""] if lines else []

    def _summary(self) -> list[str]:
        lines = [
            f"The campaign has {self.total:,} of the {plural(self.wanted, 'mined probe')} that you asked for."
        ]
        lines += [self.ending] if self.ending else []
        if self.spending:
            written = sum(probe.model_written for probe in (*self.probes, *self.existing))
            spent = dollars(self.spending.spent_usd) + at_most(
                self.spending.spent_usd, self.spending.at_most_usd
            )
            lines.append(f"{written:,} of their tasks are model-written. Spent: {spent}.")
        if self.probes:
            lines.append(f"Read the tasks in {self.folder}/.")
        if self.total:
            lines += ["", *next_steps(*AUDIT)]
        return lines
