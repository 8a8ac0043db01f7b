"""`init` and `new`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from harness.cli import flags
from harness.common.errors import Refused

if TYPE_CHECKING:
    from harness.authoring.new.draft import ProbeSlot
    from harness.authoring.new.fix import Fix
    from harness.campaign.campaign import Campaign
    from harness.runner.options import Options

commands = typer.Typer()

Example = Annotated[Path | None, Option(metavar="DIR", help="Write the bundled campaign into a new folder.")]
Skills = Annotated[
    list[str] | None, Option("--skill", metavar="DIR", help="Also a skill from elsewhere. May be repeated.")
]
TreeFolder = Annotated[
    Path | None, Option(metavar="DIR", help="Keep the campaign in this folder, and test DIR (`.` or below).")
]
Name = Annotated[str | None, Argument(metavar="[NAME]", help="With --from-commit, the subject by default.")]
Commit = Annotated[str | None, Option(metavar="SHA", help="Make it from a fix that came with tests.")]
Command = Annotated[str | None, Option(help="Runs the commit's tests, if not pytest or cargo; 0 passes.")]
Expectation = Annotated[
    Literal["patched", "answered", "cited", "opened", "not_opened"], Option(help="How it is graded.")
]
Action = Annotated[str | None, Option(help="The kind of work: its row in a report.")]
SetName = Annotated[Literal["tuning", "held-out"], Option("--set", help="The set that it joins.")]


@commands.command()
def init(example: Example = None, skills: Skills = None, tree: TreeFolder = None) -> None:
    """Start a campaign. Each skill, hook, MCP server and memory file that you have becomes a layer.

    It overwrites nothing.

    Example: headwater probe init
    """
    from harness.authoring.init.start import root_for, start_campaign, write_example
    from harness.campaign.campaign import CAMPAIGN_FILE
    from harness.cli.console import line
    from harness.common.text import plural

    if example is not None:
        if skills or tree:
            raise Refused("--example takes neither --skill nor --tree.")
        write_example(example.expanduser())
        line(f"Wrote the example campaign. Next, a free rehearsal:\n  cd {shlex.quote(str(example))}")
        line("  headwater probe run --scenario 4")
        return
    root = Path.cwd() if tree else root_for(Path.cwd())
    started = start_campaign(root, (root / (tree or ".")).resolve(), skills or ())
    line(f"Wrote {os.path.relpath(root / CAMPAIGN_FILE)}, with {plural(len(started.layers), 'layer')}.")
    for layer in started.layers:
        name = layer.name.ljust(max(len(other.name) for other in started.layers))
        line(f"  {name}  {' '.join([f'{layer.kind}.' if layer.notes else layer.kind, *layer.notes])}")
    if not started.layers:
        line("There is no skill, hook, MCP server or memory file here. Add what to test under `layers`.")
    for note in started.notes:
        line(note)
    line("\nNext, make a probe from a fix that came with a test, and rehearse for free:")
    line("  headwater probe new --from-commit SHA")
    line(f"  headwater probe run --layer {started.layers[0].name if started.layers else 'NAME'}")


@commands.command()
def new(
    name: Name = None,
    from_commit: Commit = None,
    command: Command = None,
    expectation: Expectation = "patched",
    action: Action = None,
    set_name: SetName = "tuning",
    sandbox: flags.Sandbox = "auto",
) -> None:
    """Add a probe. It is a scaffold to fill in, or is made from a real fix and checked at once.

    Example: headwater probe new empty-input --from-commit HEAD~3
    """
    from harness.authoring.new.draft import add_probe, free_slot, scaffold
    from harness.cli.console import campaign_here, line

    campaign = campaign_here()
    if from_commit is not None:
        from harness.authoring.new.fix import read_fix
        from harness.authoring.new.from_commit import name_for
        from harness.runner.context import builder_for
        from harness.runner.options import Options

        if expectation != "patched":
            raise Refused("A probe from a commit is graded by its tests, so it takes no --expectation.")
        fix = read_fix(builder_for(campaign), from_commit)
        slot = free_slot(campaign, name or name_for(fix), action, set_name, "fix")
        _add_fix(campaign, fix, slot, command, Options(sandbox=sandbox))
        return
    if name is None or command is not None:
        raise Refused("Give the probe a NAME, or give --from-commit SHA. Only the second takes --command.")
    slot = free_slot(campaign, name, action, set_name, "change" if expectation == "patched" else "ask")
    draft, steps = scaffold(slot, expectation)
    add_probe(campaign, draft)
    line(f"{_added(slot)} Next:")
    for number, step in enumerate([*steps, f"Run `headwater probe check {slot.id}`."], 1):
        line(f"  {number}. {step}")


def _added(slot: "ProbeSlot") -> str:
    return f"Added {slot.id} to the {slot.set} set, under the action `{slot.action}`."


def _add_fix(
    campaign: "Campaign", fix: "Fix", slot: "ProbeSlot", command: str | None, options: "Options"
) -> None:
    from harness.authoring.checks.suite import check_probes
    from harness.authoring.new.draft import add_probe
    from harness.authoring.new.from_commit import draft_from
    from harness.cli.check import print_report
    from harness.cli.console import line
    from harness.cli.execute import in_context

    draft = in_context(campaign, options, lambda context: draft_from(context, fix, slot, command))
    campaign = add_probe(campaign, draft)
    line(_added(slot))
    report = in_context(campaign, options, lambda context: check_probes(context, [slot.id]))
    print_report(report)
    line(
        f"The task in probes/{slot.name}.md is the commit's message. Rewrite both phrasings to say what is "
        "wanted, with any name that the tests rely on, and not how to do it."
    )
    if report.failures:
        line(f"The probe was kept. Mend what failed, then run `headwater probe check {slot.id}`.")
        raise typer.Exit(1)
