"""The commands that write and check a campaign."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import harness
from harness.cli import flags
from harness.cli.flags import project, show
from harness.common.errors import Refused

commands = typer.Typer()

ExampleFlag = Annotated[
    Path | None, Option(metavar="DIR", help="Write the bundled campaign into a new folder.")
]
SkillFlags = Annotated[
    list[str] | None, Option("--skill", metavar="DIR", help="Also a skill from elsewhere. May be repeated.")
]
PluginFlags = Annotated[
    list[str] | None, Option("--plugin", metavar="DIR", help="Also a plugin from elsewhere. May be repeated.")
]
PartsFlag = Annotated[bool, Option("--parts", help="Make a layer of each part of a plugin.")]
TreeFlag = Annotated[
    Path | None, Option(metavar="DIR", help="Keep the campaign in this folder, and test DIR (`.` or below).")
]
NameArgument = Annotated[
    str | None, Argument(metavar="[NAME]", help="With --from-commit, the subject by default.")
]
CommitFlag = Annotated[str | None, Option(metavar="SHA", help="Make it from a fix that came with tests.")]
CommandFlag = Annotated[str | None, Option(help="Runs the tests, in place of the detected runner's command.")]
ExpectationFlag = Annotated[
    Literal["patched", "answered", "cited", "opened", "not_opened"], Option(help="How it is graded.")
]
ActionFlag = Annotated[str | None, Option(help="The kind of work: its row in a report.")]
SetFlag = Annotated[Literal["tuning", "held-out"], Option("--set", help="The set that it joins.")]
ProbeArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[PROBE]...", help="Check only these probes.")
]
ReasonFlag = Annotated[str | None, typer.Option(help="Why the set changed. The first freeze needs none.")]


@commands.command()
def init(
    example: ExampleFlag = None,
    skills: SkillFlags = None,
    plugins: PluginFlags = None,
    parts: PartsFlag = False,
    tree: TreeFlag = None,
) -> None:
    """Start a campaign. Each plugin, skill, subagent, hook, MCP server and memory file becomes a layer.

    Run it again to add what is new. It overwrites nothing. If Headwater's own probe.yml is there, it brings
    that campaign over to .headwater/campaign.yml.

    Example: headwater probe init
    """
    from harness.cli.console import line, start_waiting

    if example is None:
        start_waiting()
        line(harness.Project.init(skills=skills or (), plugins=plugins or (), parts=parts, tree=tree).text())
        return
    if skills or plugins or parts or tree:
        raise Refused("--example takes no other option.")
    harness.Project.init_example(example)
    line(f"Wrote the example campaign. Next, a free rehearsal:\n  cd {shlex.quote(str(example))}")
    line("  headwater probe run --scenario 4")


@commands.command()
def new(
    name: NameArgument = None,
    from_commit: CommitFlag = None,
    command: CommandFlag = None,
    expectation: ExpectationFlag = "patched",
    action: ActionFlag = None,
    set_name: SetFlag = "tuning",
    sandbox: flags.SandboxFlag = "auto",
) -> None:
    """Add a probe. It is a scaffold to fill in, or is made from a real fix and checked at once.

    Example: headwater probe new empty-input --from-commit HEAD~3
    """
    from harness.cli.console import say_messages, show_blocks, wait_for

    adding = project().new(
        name,
        from_commit=from_commit,
        command=command,
        expectation=expectation,
        action=action,
        probe_set=set_name,
        sandbox=sandbox,
        progress=say_messages,
    )
    probe = wait_for(adding)
    show_blocks(probe.blocks())
    if probe.check and probe.check.failures:
        raise typer.Exit(1)


@commands.command()
def mine(
    revisions: Annotated[
        str, Argument(metavar="[RANGE]", help="The commits to look at, such as v2.0..HEAD.")
    ] = "HEAD",
    count: Annotated[
        int, Option(min=1, max=1000, help="How many mined probes the campaign should have.")
    ] = 20,
    command: CommandFlag = None,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The time limit for each commit.")] = 600,
    live: Annotated[bool, Option("--live", help="Have the model write each task, for a few cents.")] = False,
    ceiling_usd: Annotated[float | None, Option(help="The most that --live may spend.")] = None,
    tier: flags.TierFlag = None,
    parallel: Annotated[
        int | None, Option(min=1, max=1024, help="Commits at a time. Default: one for each core.")
    ] = None,
    sandbox: flags.SandboxFlag = "auto",
    as_json: flags.JsonFlag = False,
) -> None:
    """Make fair probes from the fixes in your history, newest first.

    It needs no key. If you stop it, the same command continues.

    Example: headwater probe mine --count 20
    """
    from harness.cli.console import say_messages, wait_for

    mining = project().mine(
        revisions,
        count=count,
        command=command,
        timeout_s=timeout,
        live=live,
        ceiling_usd=ceiling_usd,
        tier=tier,
        parallel=parallel,
        sandbox=sandbox,
        progress=say_messages,
    )
    try:
        result = wait_for(mining)
    except harness.MineStopped as stopped:
        show(stopped.result, as_json=as_json)
        raise
    show(result, as_json=as_json)
    if not result.total:
        raise typer.Exit(1)


@commands.command()
def check(
    ids: ProbeArguments = None,
    parallel: flags.ParallelFlag = 4,
    sandbox: flags.SandboxFlag = "auto",
    agent: flags.AgentFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Prove the probes, oracles and layers before you pay for a run.

    It calls no model, and exits 1 if a check fails. What has passed is not run again until it changes.

    Example: headwater probe check
    """
    from harness.cli.console import say_messages, wait_for

    report = wait_for(
        project().check(*ids or (), parallel=parallel, sandbox=sandbox, agent=agent, progress=say_messages)
    )
    show(report, as_json=as_json)
    if report.failures:
        raise typer.Exit(1)


@commands.command()
def freeze(reason: ReasonFlag = None, as_json: flags.JsonFlag = False) -> None:
    """Freeze the held-out set, or record a change to it.

    From then on `check` fails if a held-out probe, its oracle or its held files change.

    Example: headwater probe freeze --reason "The key of one probe was wrong."
    """
    show(project().freeze(reason), as_json=as_json)
