"""The account of a run that the terminal and Markdown give, as blocks."""

from collections.abc import Mapping, Sequence

from harness.report.answers import Answer, answer, stratified_beside
from harness.report.blocks import Block, Item, Paragraph, Table, Tree
from harness.report.text import ZERO, arm_title, day, dollars, plural, points, rate, share, span
from harness.stats.intervals import Count
from harness.studies.reading import Reading
from harness.studies.tallies import Cell, by_action, tally
from harness.studies.trust import reasons, regraded, reused
from harness.studies.uptake import added_layers, uptake

MOST_COLUMNS = 4
"""More arms than this do not fit side by side in 80 columns."""
MOST_SENTENCES = 2
"""More comparisons than this go in a table."""
NO_COMPARISON = "This run registered no comparison, so it gives rates and no verdict."
LEGEND = (
    "A verdict speaks for its own probes. With no detectable effect, any difference inside the interval "
    "is still possible. Holm's correction allows for the number of comparisons."
)
IMPOSSIBLE = "Zero by construction: a probe of this row needs a file that this arm lacks."


def action_blocks(reading: Reading) -> list[Block]:
    run = reading.run
    arms = [arm.name for arm in run.plan.arms]
    grids = by_action(reading)
    if len(arms) > MOST_COLUMNS:
        return []
    blocks: list[Block] = []
    for name, grid in grids.items():
        header = [f"Passed, by action ({name} set)", *(arm_title(run, arm) for arm in arms)]
        rows = [[action, *(_cell(cells.get(arm)) for arm in arms)] for action, cells in grid.items()]
        blocks.append(Table(header, rows, range(1, len(header))))
    if any(cell.impossible for grid in grids.values() for row in grid.values() for cell in row.values()):
        blocks.append(Paragraph(f"{ZERO} {IMPOSSIBLE}", "quiet"))
    return blocks


def _cell(cell: Cell | None) -> str:
    mark = f"{ZERO} " if cell and cell.impossible else ""
    return f"{mark}{cell.count.passes}/{cell.count.n}" if cell else "-"


def arm_table(reading: Reading) -> Table:
    run, found = reading.run, reasons(reading)
    cells: Mapping[str, Cell] = tally(reading, lambda _: None).get(None, {})
    rows = [
        [
            arm_title(run, arm.name),
            ", ".join(arm.layers) or "none",
            rate(cells[arm.name].count if arm.name in cells else Count(0, 0)),
            str(sum(n for reason, n in found[arm.name].items() if reason.startswith("error"))),
            str(found[arm.name]["fail: no-answer"]),
        ]
        for arm in run.plan.arms
    ]
    return Table(["Arm", "Layers", "Passed", "Errors", "No answer"], rows, (2, 3, 4))


def verdict_blocks(reading: Reading) -> list[Block]:
    answers = [answer(reading.run, result) for result in reading.results]
    if len(answers) > MOST_SENTENCES:
        return _verdict_table(reading, answers)
    # The table of arms has given the rates of a comparison that covers the whole run.
    alone = len(answers) == 1 and len(reading.run.plan.arms) == 2
    blocks: list[Block] = []
    for one in answers:
        if not alone:
            blocks.append(Paragraph(f"{one.title}: {one.rates}"))
        blocks += [
            Paragraph(f"Difference: {one.difference}"),
            Paragraph(f"Verdict: {one.result.verdict or 'none'}", one.tone),
            Paragraph(" ".join((one.sentence, *one.notes))),
        ]
    return blocks


def _verdict_table(reading: Reading, answers: Sequence[Answer]) -> list[Block]:
    run, rows = reading.run, []
    withheld: dict[str, list[str]] = {}
    for one in answers:
        result, beside = one.result, stratified_beside(run, one.result)
        rows.append(
            [
                f"{one.title}\n({plural(result.probes, 'probe')})",
                "\n".join(f"{side.count.passes}/{side.count.n}" for side in (result.treated, result.base)),
                points(result.interval.estimate) if result.interval else "-",
                (span(result.interval) if result.interval else "-")
                + (f"\n({span(beside)})" if beside else ""),
                f"{one.word}\n{one.holm}".rstrip(),
            ]
        )
        if result.withheld:
            withheld.setdefault(result.withheld, []).append(one.title)
    (arms, *others) = {(one.result.treated.arm, one.result.base.arm) for one in answers}
    sides = "Treated\nBase" if others else "\n".join(arm_title(run, arm) for arm in arms)
    header = ["Comparison", sides, "Points", "95% interval\n(stratified)", "Verdict"]
    return [
        Table(header, rows, (1, 2, 3)),
        Paragraph(LEGEND, "quiet"),
        *(
            Paragraph(f"No verdict for {'any' if len(titles) == len(rows) else ', '.join(titles)}: {why}.")
            for why, titles in withheld.items()
        ),
    ]


def use_blocks(reading: Reading) -> list[Block]:
    """A layer that no session reached for can show no effect."""
    run, items = reading.run, []
    for arm in uptake(reading):
        title = arm_title(run, arm.arm.name)
        for layer in added_layers(run, arm.arm) if arm.counted else ():
            used = arm.used[layer]
            text = f"In {title}, {share(used, arm.counted)} sessions used the added layer, {layer}."
            items.append(Item(text, tone="plain" if 2 * used >= arm.counted else "warning"))
        if arm.without_mcp is not None and arm.counted:
            items.append(
                Item(f"In {title}, {share(arm.without_mcp, arm.counted)} sessions made no mcp__ call.")
            )
    return [Tree(items)] if items else []


def caveat_blocks(reading: Reading) -> list[Block]:
    run, items = reading.run, []
    for arm, old in reused(reading).items():
        dates = " to ".join(dict.fromkeys((day(old.first), day(old.last))))
        items.append(Item(f"Reused in {arm_title(run, arm)}: {plural(old.sessions, 'session')} of {dates}."))
    if reading.earlier_looks:
        looks = plural(reading.earlier_looks, "earlier look")
        text = f"This comparison has had {looks}. Each look is one more chance of a false verdict."
        items.append(Item(text, tone="warning"))
    for arm, own in regraded(reading).items():
        text = f"raw {rate(own.raw)}, regraded {rate(own.now)}; {plural(own.changed, 'outcome')} changed."
        items.append(Item(f"In {arm_title(run, arm)}: {text}"))
    return [Tree(items)] if items else []


def spending(reading: Reading) -> str:
    free = " (a rehearsal calls no model)" if reading.run.mode == "rehearsal" else ""
    return f"Spent: {dollars(reading.spent_usd)}{free}"
