"""Proves that a variant changes only the wording of a layer's commands, on every tuning case."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.campaign.config import Oracle, TunedLayer
from harness.campaign.plan import Arm
from harness.campaign.probe import Probe
from harness.campaign.tree import File, Tree, overlay, split, tree_digest
from harness.common.errors import Refused, Stopped
from harness.common.tasks import for_each
from harness.common.value import digest
from harness.grading.cases import UNTOUCHED, Case
from harness.grading.rubric import StartTree, Submission
from harness.runner.builds import run_builds
from harness.runner.context import RunContext
from harness.studies.study import tuning_probes
from harness.studies.tune.variant import Variant
from harness.workspace.patches import DoesNotApply
from harness.workspace.switching import edited

_NOTE = "same-but-for-wording"
_ORACLE = Oracle(command="python oracles/fingerprint.py oracles/order.json")
_ASPECTS = ("its exit code", "its findings", "the files that it writes")
# The fingerprints come back as a grade's evidence, which is cut at 500 characters.
_COMMANDS_AT_ONCE = 12
_NOT_RUN = ("126", "127")


@dataclass(frozen=True)
class _WordingCheck:
    probe: Probe
    case: Case
    submission: Submission
    commands: tuple[str, ...]


async def require_same_but_for_wording(context: RunContext, variants: Sequence[Variant]) -> None:
    """Refuses a variant that changes more than wording. A pass is noted, so it is not tried twice."""
    rules = context.campaign.tune.layers[variants[0].layer]
    trials = list(_trials(context, rules))
    setting = [
        (context.rubrics.of(t.probe).base.digest, tree_digest(t.submission.change), t.probe.phrasings)
        for t in trials
    ]
    proofs = {digest(variant.digest, rules, setting, context.executor.build): variant for variant in variants}
    known = {note.body["proof"] for note in context.store.notes(context.scope) if note.kind == _NOTE}
    proofs = {proof: variant for proof, variant in proofs.items() if proof not in known}
    if not trials or not proofs:
        return
    context.say(f"Checking on {len(trials)} trees that only the wording differs.")

    for variant in proofs.values():
        context.builder.recipes.want(_alone(context, variant))
    await run_builds(context.builder, context.options, context.say)

    async def attempt(trial: _WordingCheck) -> None:
        pinned = await _fingerprints(context, rules, trial, None)
        for variant in proofs.values():
            _compare(variant, trial, pinned, await _fingerprints(context, rules, trial, variant))

    await for_each(trials, attempt, context.options.parallel)
    for proof in proofs:
        context.store.add_note(context.scope, _NOTE, {"proof": proof})


def _trials(context: RunContext, rules: TunedLayer) -> Iterator[_WordingCheck]:
    """Yields a check for each distinct tree. A command that reads `$TASK` runs on each untouched one."""
    on_task = tuple(command for command in rules.same if "$TASK" in command)
    on_tree = tuple(command for command in rules.same if command not in on_task)
    seen = set()
    for probe in tuning_probes(context.campaign) if rules.same else ():
        base = context.rubrics.of(probe).base
        for case in (UNTOUCHED, *context.cases(probe)):
            try:
                submission = case.submission(base.tree)
            except DoesNotApply as error:
                raise Refused(f"The case {case.name} of {probe.id} does not apply: {error}") from None
            tree = (base.digest, tree_digest(submission.change))
            commands = (on_task if case is UNTOUCHED else ()) + (() if tree in seen else on_tree)
            seen.add(tree)
            for at in range(0, len(commands), _COMMANDS_AT_ONCE):
                yield _WordingCheck(probe, case, submission, commands[at : at + _COMMANDS_AT_ONCE])


def _alone(context: RunContext, variant: Variant) -> Arm:
    return context.builder.everything.replace(name=variant.name, edits=variant.edits)


def _with_variant(context: RunContext, base: Tree, variant: Variant) -> Tree:
    config = context.campaign.config
    edits = [edit for edit in variant.edits if config.layers[variant.layer].shows(edit.path)]
    tree = edited(split(base, config.outputs)[1], edits, variant.layer)
    return overlay(tree, context.builder.recipes.outputs(_alone(context, variant)))


async def _fingerprints(
    context: RunContext, rules: TunedLayer, trial: _WordingCheck, variant: Variant | None
) -> list[str]:
    rubric = context.rubrics.of(trial.probe)
    tree = _with_variant(context, rubric.base.tree, variant) if variant else rubric.base.tree
    order = {"commands": trial.commands, "text": rules.text, "task": trial.probe.phrasings[0]}
    held = {
        "oracles/fingerprint.py": File(Path(__file__).with_name("fingerprint.py").read_bytes()),
        "oracles/order.json": File(json.dumps(order).encode()),
    }
    rubric = replace(
        rubric,
        probe=trial.probe.replace(expectation="patched"),
        oracles={"same": _ORACLE},
        held={"same": held},
        base=StartTree(tree, tree_digest(tree)),
    )
    grade = await context.executor.grade(rubric, trial.submission)
    if grade.reason:
        who = f"the variant {variant.name}" if variant else "the pin"
        raise Stopped(f"The wording check of {who} did not finish on {trial.probe.id}: {grade.evidence}")
    return grade.evidence.split()[: len(trial.commands)]


def _compare(variant: Variant, trial: _WordingCheck, pinned: list[str], own: list[str]) -> None:
    for command, was, now in zip(trial.commands, pinned, own, strict=True):
        if was.split(":")[0] in _NOT_RUN:
            raise Refused(f"`{command}`, under `tune.layers.{variant.layer}.same`, does not run on the pin.")
        parts = zip(_ASPECTS, was.split(":"), now.split(":"), strict=True)
        if changed := [aspect for aspect, old, new in parts if old != new]:
            raise Refused(
                f"The variant {variant.name} changes more than wording: on the case {trial.case.name} of "
                f"{trial.probe.id}, `{command}` differs in {' and '.join(changed)}. "
                f"A variant of {variant.layer} may change only the text that it prints."
            )
