"""What has been run and spent, and where the campaign stands."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.campaign.campaign import Campaign
from harness.campaign.records import Mode, Run
from harness.store.store import Store
from harness.studies.held_out import is_complete
from harness.studies.stopping import wanted

_COMMAND = "command"


def remember_command(store: Store, run: Run, arguments: Sequence[str]) -> None:
    """Notes the command line of a run that has work left, so that `status` can say how to resume it."""
    command = shlex.join(["headwater", *arguments])
    if not is_complete(store, run) and _commands(store, run.mode).get(run.id) != command:
        store.add_note(run.mode, _COMMAND, {"run": run.id, "command": command})


def _commands(store: Store, mode: Mode) -> dict[str, str]:
    return {note.body["run"]: note.body["command"] for note in store.notes(mode) if note.kind == _COMMAND}


@dataclass(frozen=True)
class RunState:
    run: Run
    done: int
    wanted: int
    errors: int
    running: bool
    spent_usd: float
    ceiling_usd: float | None
    command: str | None

    @property
    def complete(self) -> bool:
        return self.done == self.wanted


def run_states(store: Store) -> list[RunState]:
    """Of both modes. The most recently worked on comes last."""
    commands = _commands(store, "rehearsal") | _commands(store, "live")
    states = []
    for run in store.runs():
        outcomes = [record.outcome for record in wanted(run.plan, store.records(run))]
        states.append(
            RunState(
                run,
                done=len(outcomes) - outcomes.count(None),
                wanted=len(outcomes),
                errors=outcomes.count("error"),
                running=store.locks.is_held(run.id),
                spent_usd=store.ledger.spent(run=run.id),
                ceiling_usd=store.ceiling(run.id),
                command=commands.get(run.id),
            )
        )
    return states


@dataclass(frozen=True)
class TierSpending:
    tier: str
    spent_usd: float
    budget_usd: float | None
    """None for a tier that probe.yml no longer has."""


def budgets(campaign: Campaign, store: Store, states: Sequence[RunState]) -> list[TierSpending]:
    tiers = campaign.config.tiers
    names = dict.fromkeys([*tiers, *(state.run.plan.tier for state in states if state.spent_usd)])
    return [
        TierSpending(name, store.ledger.spent(tier=name), tiers[name].budget_usd if name in tiers else None)
        for name in names
    ]
