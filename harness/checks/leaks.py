"""Checks that no sealed tree names a probe, and that no text given unasked holds a leak string."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.agents.protocol import HookRunner
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import distinct_files
from harness.checks.checker import Checker, CheckResult, arm_label
from harness.checks.delivery import Delivered
from harness.checks.findings import Finding, Severity
from harness.common.tasks import together
from harness.common.text import occurrences, plain
from harness.sandbox.protocol import WORKSPACE, SandboxDied
from harness.workspace.seal import Seal
from harness.workspace.workspace import Workspace

_RECORD_ID = re.compile(r"(?:[A-Za-z]+[-_])+\d+")
_FIRST_REQUEST = "the first request, such as an MCP server's descriptions"


def check_sealed(seal: Seal, workspaces: Iterable[Workspace]) -> Iterator[Finding]:
    distinct = {workspace.digest: workspace for workspace in workspaces}.values()
    trees = (tree for workspace in distinct for tree in (workspace.committed, workspace.files))
    for path, file in distinct_files(trees):
        if named := seal.named_probe(os.fsencode(path)) or seal.named_probe(file.data):
            yield Finding("leaks", named, f"{path} names it, and is in a sealed tree. Take the name out.")


async def check_leaks(
    checker: Checker, probe: Probe, prompts: Sequence[str], arms: Mapping[Arm, Delivered]
) -> list[Finding]:
    strings = checker.context.campaign.config.leaks.get(probe.id, ())
    if not strings:
        return []
    places: dict[tuple[str, Severity], list[str]] = defaultdict(list)
    spoken = await together(_hooks_say(checker, arm, probe, prompts) for arm in arms)
    for (arm, delivered), results in zip(arms.items(), spoken, strict=True):
        builder = checker.context.builder
        workspace = builder.workspace(arm, probe)
        files = builder.layout.unasked_files(workspace.files, workspace.set_up.parts)
        texts = {path: plain(file.text) for path, file in files.items()}
        said = [(event, plain(text)) for result in results for event, text in result.facts or ()]
        causes: list[tuple[str, Severity]] = [
            (fault, "failure") for result in results for fault in result.faults
        ]
        for string in strings:
            held = [path for path, text in texts.items() if occurrences(string, text)]
            # What hooks added to that request is judged below, where it may be the treatment.
            if not held and occurrences(string, delivered.given) > occurrences(string, delivered.from_hooks):
                held = [_FIRST_REQUEST]
            causes += [(f"the leak string `{string}` is in {place}", "failure") for place in held]
            causes += [
                (f"the {event} hook says `{string}`", _level(probe, event, string))
                for event, text in said
                if occurrences(string, text)
            ]
        for cause in dict.fromkeys(causes):
            places[cause].append(arm_label(arm))
    told = [
        Finding("leaks", probe.id, f"its own task says the leak string `{string}`.", "note")
        for string in strings
        if any(occurrences(string, plain(prompt)) for prompt in prompts)
    ]
    return told + [
        Finding("leaks", probe.id, f"{cause} ({', '.join(labels)}).", level)
        for (cause, level), labels in places.items()
    ]


def _level(probe: Probe, event: str, string: str) -> Severity:
    """Rates a match. A pointer to the record in force is the treatment, and a quotation of it is a leak."""
    superseded = probe.axes.get("superseded_target", "").lower() == "true"
    points = event == "UserPromptSubmit" and _RECORD_ID.fullmatch(string)
    return "treatment" if superseded and points else "failure"


async def _hooks_say(checker: Checker, arm: Arm, probe: Probe, prompts: Sequence[str]) -> list[CheckResult]:
    """Returns, for each prompt, the event and text of each hook that runs before the first request."""
    workspace = checker.context.builder.workspace(arm, probe)
    runner = checker.context.agent.hooks
    if runner is None or not runner.opening(workspace):
        return []

    async def one(prompt: str) -> CheckResult:
        checker.counts["hooked prompt"] += 1
        key = ("hooks", workspace.digest, prompt)
        return await checker.cached(key, lambda: _run_hooks(checker, runner, workspace, prompt))

    return await together(map(one, prompts))


async def _run_hooks(checker: Checker, runner: HookRunner, workspace: Workspace, prompt: str) -> CheckResult:
    """Runs the hooks in a sandbox of their own, since a hook may speak only once in a session."""
    backend, path = (
        await checker.context.executor.local_backend(),
        [f"{WORKSPACE}/{b}" for b in workspace.bins],
    )
    try:
        async with (
            checker.tree_cache.repository(workspace) as start,
            backend.open(replace(start, path=path)) as sandbox,
        ):
            firings = [
                await runner.fire(sandbox, workspace, hook, prompt) for hook in runner.opening(workspace)
            ]
    except SandboxDied as error:
        return CheckResult([f"the hooks could not be run: {error}"])
    troubles = ((firing, found) for firing in firings if (found := runner.trouble(firing)))
    faults = [
        f"on one of its phrasings, the {firing.name} hook {': '.join(found)}" for firing, found in troubles
    ]
    return CheckResult(faults, [(firing.event, firing.context) for firing in firings])
