"""A calibration in words and as JSON: how often the keep rule errs, and what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from harness.common.text import plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table
from harness.report.text import points
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.simulation import TRIALS
from harness.studies.calibrate.draws import Draw
from harness.studies.calibrate.trials import (
    ALL,
    GAINS,
    ROLES,
    BestRole,
    ClassResult,
    Simulated,
    Tally,
    TrialOutcome,
)

SHARED = "Trials share draws, so they are not independent: read the counts as a description, not as a sample."
_RULE = "The keep rule is the test by which `tune confirm` keeps a change."
_FALSE_KEEPS = 0.05
"""The share of false keeps above which something other than chance is likely to be at work."""
_POWER = 0.8
_ROLES: dict[BestRole, str] = {
    "candidate": "- the first as the change",
    "base": "- the first as the base",
    "neither": "- the first left out",
}


def trial_blocks(repeats: Sequence[Draw], results: Sequence[ClassResult]) -> list[Block]:
    whole, first = results[0], repeats[0]
    draws = (
        f"{_RULE} It was tried on {len(repeats)} draws, or batches of recorded sessions, all "
        f"{first.run.plan.place(first.arm)}: {', '.join(draw.name for draw in repeats)}. "
        "The first stands for your best so far. A trial is one draw against another."
    )
    return [
        *(
            Paragraph(_sentence(tally), "strong")
            for tally in whole.tallies
            if tally.label or tally.kind == "repeats"
        ),
        Paragraph(draws),
        *(block for result in results for block in _class_blocks(result)),
        Paragraph(SHARED, "quiet"),
        Heading("What to do next"),
        Bullets([Bullet(step) for step in _steps(whole, first)]),
    ]


def _sentence(tally: Tally) -> str:
    found = tally.found()
    kept, lost, trials = found["Accepted"], found["Regressed"], plural(sum(found.values()), "trial")
    if tally.kind == "repeats":
        return (
            f"With nothing changed, the keep rule wrongly kept {kept} of {trials}, and called {lost} a loss."
        )
    offset = tally.offset or 0
    passes = f"passes {abs(offset) * 100:.0f} points {'less' if offset < 0 else 'more'} often"
    if tally.kind == "degraded":
        return (
            f"It called {tally.label}, which {passes}, a loss in {lost} of {trials}, and kept it in {kept}."
        )
    return f"It kept {tally.label}, which {passes}, in {kept} of {trials}."


def _class_blocks(result: ClassResult) -> list[Block]:
    rows = [
        _row(tally, role)
        for tally in result.tallies
        for role in (None, *ROLES)
        if any(tally.found(role).values())
    ]
    skipped = (
        f" ({result.skipped} skipped, which some draw lacks or has as an error)" if result.skipped else ""
    )
    blocks: list[Block] = [
        Heading("All probes" if result.name == ALL else f"The probes of {result.name}"),
        Table(("Draws", "Trials", "Kept", "No gain", "Loss", "Points from the mean"), rows, range(1, 6)),
        Paragraph(
            f"Each draw has {plural(result.read, 'session')}{skipped}. With nothing changed, its pass rate "
            f"varies by about {result.noise * 100:.1f} points."
        ),
    ]
    if result.read < MINIMUM_SESSIONS:
        few = f"The rule keeps nothing on under {MINIMUM_SESSIONS} sessions, so these counts say nothing."
        blocks.append(Paragraph(few, "warning"))
    return blocks


def _row(tally: Tally, role: BestRole | None) -> list[str]:
    found = tally.found(role).values()
    names = {
        "repeats": "nothing changed",
        "degraded": f"{tally.label}, known to be worse",
        "candidate": f"{tally.label or 'all that are'}{',' * bool(tally.label)} meant to be better",
    }
    offset = points(tally.offset) if tally.offset is not None and not role else ""
    return [_ROLES[role] if role else names[tally.kind], str(sum(found)), *map(str, found), offset]


def _share(tally: Tally, outcome: TrialOutcome, role: BestRole | None = None) -> float:
    found = tally.found(role)
    return found[outcome] / sum(found.values())


def _steps(whole: ClassResult, first: Draw) -> Iterator[str]:
    repeats, *others = whole.tallies
    if whole.read < MINIMUM_SESSIONS:
        yield f"Use draws of {MINIMUM_SESSIONS} sessions or more: repeat a larger `run` with other seeds."
        return
    if _share(repeats, "Accepted", role="neither") > _FALSE_KEEPS:
        yield "The rule errs more often than it should here. Confirm each keep again with another --seed."
    elif _share(repeats, "Accepted") > _FALSE_KEEPS:
        yield f"The errors come from the first draw, {first.name}. Measure it again with another --seed."
    else:
        yield "False keeps are rare here, so the rule needs no change."
    for tally in (each for each in others if each.label):
        if _share(tally, "Regressed" if tally.kind == "degraded" else "Accepted") < _POWER:
            yield f"To tell {tally.label} from no change reliably, use more than {whole.read} sessions."
    yield "To see how small a gain a confirmation can find, run `headwater probe calibrate --simulate`."


def trials_json(repeats: Sequence[Draw], results: Sequence[ClassResult]) -> dict[str, Any]:
    def counts(tally: Tally, role: BestRole | None) -> dict[str, int]:
        found = tally.found(role)
        return dict(
            zip(
                ("trials", "accepted", "no_gain", "regressed"),
                (sum(found.values()), *found.values()),
                strict=True,
            )
        )

    def line(tally: Tally) -> dict[str, Any]:
        head = {"kind": tally.kind, "label": tally.label, "offset": tally.offset}
        return head | counts(tally, None) | {"by_role": {role: counts(tally, role) for role in ROLES}}

    return {
        "draws": [draw.name for draw in repeats],
        "note": SHARED,
        "classes": [
            {
                "name": result.name,
                "read": result.read,
                "skipped": result.skipped,
                "noise": result.noise,
                "tallies": [line(tally) for tally in result.tallies],
            }
            for result in results
        ],
    }


def simulation_blocks(found: Sequence[Simulated]) -> list[Block]:
    sessions = found[0].sessions
    rows = [
        (
            f"{own.subject}, from {plural(own.recorded, 'session')}" if own.recorded else own.subject,
            f"{own.rate:.0%}",
            f"{own.false_keep:.1%}",
            *("no room" if power is None else f"{power:.0%}" for power in own.power.values()),
        )
        for own in found
    ]
    header = ("Best so far", "Passes", "No gain", *(f"{gain * 100:+.0f} points" for gain in GAINS))
    source = (
        "the pass rates on record" if found[0].recorded else "assumed pass rates, since none is on record"
    )
    larger = f"headwater probe calibrate --simulate --sessions {max(2 * sessions, MINIMUM_SESSIONS)}"
    return [
        Paragraph(
            f"With {plural(sessions, 'session')} on each side, the keep rule keeps a useless change up to "
            f"{max(own.false_keep for own in found):.1%} of the time. {_reach(found)}",
            "strong",
        ),
        Heading("How often a change is kept, by its true gain"),
        Table(header, rows, numeric=range(1, len(header))),
        Paragraph(f"{_RULE} Each figure comes from {TRIALS:,} simulated confirmations at {source}.", "quiet"),
        Heading("What to do next"),
        Paragraph(
            f"If you need to find smaller gains, try a larger size with `{larger}`. "
            "Give the size that you choose to `tune confirm --sessions`."
        ),
    ]


def _reach(found: Sequence[Simulated]) -> str:
    for gain in GAINS:
        powers = [power for own in found if (power := own.power[gain]) is not None]
        if powers and min(powers) >= _POWER:
            return f"It keeps a gain of {gain * 100:.0f} points at least four times in five."
    return f"No gain of up to {GAINS[-1] * 100:.0f} points is sure to be kept four times in five."


def simulation_json(found: Sequence[Simulated]) -> dict[str, Any]:
    return {"simulated": [asdict(own) for own in found], "trials": TRIALS}
