"""What `calibrate` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from harness.common.text import plural
from harness.report.blocks import Block, Heading, Paragraph, Table
from harness.report.text import points
from harness.stats.rules import MINIMUM_SESSIONS
from harness.stats.simulation import TRIALS
from harness.studies.calibrate.draws import Draw
from harness.studies.calibrate.simulate import GAINS, Simulated
from harness.studies.calibrate.trials import FINDINGS, ROLES, BestRole, ClassResult, Tally

SHARED = "Trials share draws, so they are not independent: read the counts as a description, not as a sample."


def trial_blocks(repeats: Sequence[Draw], results: Sequence[ClassResult]) -> list[Block]:
    others = ", ".join(draw.name for draw in repeats[1:])
    blocks: list[Block] = [
        Heading(f"The keep rule on {len(repeats)} draws of one arm"),
        Paragraph(f"The recorded best is {repeats[0].name}. Its repeats: {others}."),
        Paragraph("Between repeats, Accepted is a false keep and Regressed a false loss."),
        Paragraph(SHARED, "warning"),
    ]
    for result in results:
        rows = [
            _row(tally, role)
            for tally in result.tallies
            for role in (None, *ROLES)
            if any(tally.found(role).values())
        ]
        blocks += [
            Heading(
                f"Class {result.name}: {plural(result.read, 'session')} a draw, {result.skipped} skipped"
            ),
            Table(("Draws", "Recorded best", "Trials", *FINDINGS, "Offset"), rows, numeric=range(2, 7)),
            Paragraph(f"Mean noise over three-draw floors: {result.noise * 100:.1f} points."),
        ]
        if result.read < MINIMUM_SESSIONS:
            blocks.append(
                Paragraph(f"Under {MINIMUM_SESSIONS} sessions a draw, every trial is NoGain.", "warning")
            )
    return blocks


def _row(tally: Tally, role: BestRole | None) -> list[str]:
    found = tally.found(role).values()
    name = tally.kind if tally.label is None else f"{tally.kind}={tally.label}"
    offset = points(tally.offset) if tally.offset is not None and not role else ""
    return ["" if role else name, role or "any role", str(sum(found)), *map(str, found), offset]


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
    rows = [
        (
            f"{own.subject}, from {plural(own.recorded, 'session')}" if own.recorded else own.subject,
            f"{own.rate:.0%}",
            f"{own.false_keep:.1%}",
            *("no room" if power is None else f"{power:.0%}" for power in own.power.values()),
        )
        for own in found
    ]
    header = ("Best so far", "Rate", "False keeps", *(f"Power at {gain * 100:+.0f}" for gain in GAINS))
    how = (
        f"Each figure is the share of {TRIALS:,} simulated confirmations (fixed design) that keep the change."
    )
    assumed = (
        []
        if found[0].recorded
        else [Paragraph("No session is on record, so the rates are assumed.", "warning")]
    )
    return [
        Heading(f"The keep rule at {plural(found[0].sessions, 'session')} an arm"),
        Table(header, rows, numeric=range(1, len(header))),
        Paragraph(how, "quiet"),
        *assumed,
    ]


def simulation_json(found: Sequence[Simulated]) -> dict[str, Any]:
    return {"simulated": [asdict(own) for own in found], "trials": TRIALS}
