"""`check` and `freeze`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli import flags

if TYPE_CHECKING:
    from harness.authoring.checks.report import CheckReport
    from harness.runner.options import Options

commands = typer.Typer()

Ids = Annotated[list[str] | None, typer.Argument(metavar="[PROBE]...", help="Check only these probes.")]
Reason = Annotated[str | None, typer.Option(help="Why the set changed. The first freeze needs none.")]


@commands.command()
def check(
    ids: Ids = None,
    parallel: flags.Parallel = 4,
    sandbox: flags.Sandbox = "auto",
    agent: flags.AgentName = None,
    as_json: flags.Json = False,
) -> None:
    """Prove the probes, oracles and layers before you pay for a run.

    It calls no model, and exits 1 if a check fails. What has passed is not run again until it changes.

    Example: headwater probe check
    """
    from harness.cli.console import print_json
    from harness.runner.options import Options

    report = _checked(ids or None, Options(parallel=parallel, sandbox=sandbox, agent=agent))
    if as_json:
        print_json(_summary(report))
    else:
        print_report(report)
    if report.failures:
        raise typer.Exit(1)


def _checked(ids: Sequence[str] | None, options: "Options") -> "CheckReport":
    from harness.authoring.checks import shape, suite
    from harness.authoring.checks.report import CheckReport, Finding
    from harness.campaign.campaign import find_root
    from harness.cli.console import say
    from harness.cli.execute import in_context
    from harness.common.errors import Refused
    from harness.common.text import plural
    from harness.runner.executor import MissingCommand

    campaign, faults = shape.load(find_root(Path.cwd()))
    if campaign is None:
        return CheckReport(tuple(faults))
    findings = suite.check_documents(campaign, ids)
    say(f"Checking {plural(len(set(ids or campaign.probes)), 'probe')}. No model is called.")
    try:
        return in_context(
            campaign,
            options,
            lambda context: suite.check_probes(context, ids) if ids else suite.check_campaign(context),
        )
    except MissingCommand as error:
        faults = [Finding("requires", "sandbox", str(error))]
    except Refused:
        # A layer that cannot be read fails the check. A machine with no sandbox does not.
        if not (faults := shape.check_layers(campaign)):
            raise
    return CheckReport((*findings, *faults))


def _summary(report: "CheckReport") -> dict[str, Any]:
    return {
        "ok": not report.failures,
        "probes": report.probes,
        "failures": [vars(finding) for finding in report.failures],
        "notes": [vars(finding) for finding in report.notes],
        "sealed": report.sealed,
        "impossible": report.impossible,
        "counts": report.counts,
    }


def print_report(report: "CheckReport") -> None:
    from harness.cli.console import line
    from harness.common.text import plural

    if report.sealed:
        line("The seal removes from the tree:")
        for text in _sealed_lines(report.sealed):
            line(f"  {text}")
    if report.impossible:
        line("Zero by construction, since no reference applies there:")
        for arm, ids in report.impossible.items():
            line(f"  in arm {arm}, {plural(len(ids), 'probe')}: {', '.join(ids)}")
    for finding in (*report.notes, *report.failures):
        line(f"{'FAIL' if finding.level == 'failure' else finding.level} {finding}")
    counts = {"probe": len(report.probes), **dict(sorted(report.counts.items()))}
    tried = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    ending = f"Tried {tried}." if tried else "The other checks wait for that."
    line(
        f"{plural(len(report.failures), 'check')} failed. {ending}"
        if report.failures
        else f"All checks pass. {ending}"
    )


def _sealed_lines(sealed: Mapping[str, str]) -> Iterator[str]:
    """The folders of probes and oracles go whole, and would fill the screen."""
    whole = Counter(path.partition("/")[0] for path in sealed if path.startswith(("probes/", "oracles/")))
    for folder, count in whole.items():
        yield f"{folder}/ ({count} {'file' if count == 1 else 'files'}): grading material"
    yield from (f"{path}: {why}" for path, why in sealed.items() if path.partition("/")[0] not in whole)


@commands.command()
def freeze(reason: Reason = None, as_json: flags.Json = False) -> None:
    """Freeze the held-out set, or record a change to it.

    From then on `check` fails if a held-out probe, its oracle or its held files change.

    Example: headwater probe freeze --reason "The key of one probe was wrong."
    """
    from harness.authoring import freeze as freezing
    from harness.campaign.campaign import CAMPAIGN_FILE
    from harness.cli.console import campaign_here, line, print_json

    campaign = campaign_here()
    entry = freezing.freeze(campaign, reason)
    digest = entry.digest if entry else campaign.config.frozen["held-out"]
    if as_json:
        print_json({"digest": digest, "recorded": bool(entry), "changes": entry.changes if entry else {}})
    elif entry is None:
        line(f"Nothing has changed since the held-out set was frozen as {digest}.")
    else:
        for id, change in entry.changes.items():
            line(f"{id}: {change}")
        line(f"The held-out set is frozen as {digest}.")
        line(f"Commit {CAMPAIGN_FILE} and {freezing.FROZEN_FILE}.")
