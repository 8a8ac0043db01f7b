"""A reading in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.report.text import REHEARSAL, arm_title, dollars, plural, points, printable, rate, span
from harness.studies.pooling import count
from harness.studies.reading import Reading


def print_reading(console: Console, reading: Reading) -> None:
    run = reading.run
    console.print(Text(printable(f"{run.plan.title} (run {run.id})"), style="bold"))
    if run.mode == "rehearsal":
        console.print(Text(REHEARSAL, style="yellow"))
    table = Table("Arm", "Layers", "Passed", "Errors", box=None)
    for arm in run.plan.arms:
        own = [record for record in reading.records if record.session.arm == arm.name]
        errors = sum(record.outcome == "error" for record in own)
        cells = (arm_title(run, arm.name), ", ".join(arm.layers), rate(count(own)), str(errors))
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console.print(table)
    for result in reading.results:
        if result.interval:
            console.print(
                f"Difference: {points(result.interval.estimate)} points (95%: {span(result.interval)})"
            )
        verdict = result.verdict or f"none: {result.withheld}"
        console.print(Text(f"Verdict: {verdict}, on {plural(result.probes, 'probe')}", style="bold"))
    console.print(f"Spent: {dollars(reading.spent_usd)}")
