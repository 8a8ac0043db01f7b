"""`status`."""

from typing import Annotated

import typer

from harness.cli import flags
from harness.common.errors import Refused

commands = typer.Typer()


@commands.command()
def status(
    live: Annotated[
        bool, typer.Option("--live", help="Where the live campaign stands. Without it, the rehearsal.")
    ] = False,
    as_json: flags.Json = False,
) -> None:
    """Runs, spend, progress and the next command.

    Example: headwater probe status --live
    """
    from harness.cli.console import campaign_here, out, print_json
    from harness.cli.stores import store_to_read
    from harness.report import status as report
    from harness.report.blocks import Paragraph, print_blocks
    from harness.report.tuning import ledger_blocks, ledger_json
    from harness.studies.progress import progress
    from harness.studies.status import budgets, run_states

    campaign = campaign_here()
    with store_to_read(campaign) as store:
        states = run_states(store)
        spend = budgets(campaign, store, states)
        blocks, body = report.spend_blocks(states, spend), report.spend_json(states, spend)
        try:
            found = progress(campaign, store, "live" if live else "rehearsal", states)
        except Refused as error:
            # What was spent must stay in sight while the campaign's files are being mended.
            blocks.append(Paragraph(f"Where the campaign stands cannot be told: {error}", "bad"))
            body["problem"] = str(error)
        else:
            blocks += report.progress_blocks(found, has_final=campaign.config.final is not None)
            blocks += [*ledger_blocks(store, found.mode), *report.next_blocks(found)]
            body |= report.progress_json(found) | {"ledger": ledger_json(store, found.mode)}
    if not live and any(state.run.mode == "live" for state in states):
        blocks.append(Paragraph("`status --live` says where the live campaign stands.", "warning"))
    if as_json:
        print_json(body)
    else:
        print_blocks(out, blocks)
