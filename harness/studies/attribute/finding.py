"""The category that a frame's trials earn. The first rule that applies decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from harness.agents.log import parse_log
from harness.campaign.records import Record, Run
from harness.common.text import capitalized, joined
from harness.grading.answers.turns import task_message
from harness.store.store import Store
from harness.studies.attribute.design import FinalMessage, Levels, Trial, TrialDesign, TrialKind

_MEANING: dict[TrialKind, tuple[str, str]] = {
    "repeat": ("it is not stable", "it is stable"),
    "ablation": ("the cut text bears on it", "the cut text does not decide it alone"),
    "sham": ("any cut of this size may change it", "not just any cut changes it"),
    "presentation": ("the wording decides it", "this wording does not decide it"),
    "placement": ("the order of the text decides it", "this order does not decide it"),
    "inversion": ("it follows what the text means", "it ignores what the text means"),
    "input-inversion": ("it follows what is asked", "it ignores what is asked"),
    "bypass": ("no other route to it showed", "something else still leads to it"),
    "control": ("it can be changed", "this does not show that it can be changed"),
}
"""What a trial shows about the answer when that changes, and when it stays."""
_INVERSIONS: tuple[TrialKind, ...] = ("inversion", "input-inversion")

Category = Literal["carried", "cooled", "coupled but misaligned", "unresolved"]


class Grounds(NamedTuple):
    text: str
    advice: str
    """What to do about it."""


@dataclass(frozen=True)
class Attribution:
    category: Category
    reason: str
    evidence: Sequence[str]
    open_checks: Sequence[str]
    carriage: str | None
    levels: Levels
    advice: str


def load_finding(
    store: Store, run: Run, records: Sequence[Record], attributions: Sequence[Run]
) -> Attribution:
    def message(record: Record) -> str:
        return task_message(parse_log(store.content.log(record.attempt.log))) if record.attempt else ""

    design = run.plan.detail_as(TrialDesign)
    finding = read_finding(design, records, message)
    designs = (other.plan.detail_as(TrialDesign) for other in attributions if other.created < run.created)
    hashes = {d.frame_hash for d in designs if (d.anchors, d.inputs) == (design.anchors, design.inputs)}
    if others := sorted(hashes - {design.frame_hash}):
        note = f"The same text was tried before under another frame ({', '.join(others)}): each try is"
        return replace(finding, open_checks=[*finding.open_checks, f"{note} one more chance of a fluke."])
    return finding


def read_finding(design: TrialDesign, records: Sequence[Record], message: FinalMessage) -> Attribution:
    levels = Levels(design, records, message)
    category, reasons = _decide(levels)
    failed = [reason.text for reason in reasons] if category == "unresolved" else []
    checks = list(dict.fromkeys([*failed, *design.limits, *_open_checks(levels)]))
    text, advice = reasons[0]
    return Attribution(category, text, evidence(levels), checks, carriage(levels), levels, advice)


def _decide(levels: Levels) -> tuple[Category, list[Grounds]]:
    if unsettled := list(_unsettled(levels)):
        return "unresolved", unsettled
    (ablation,) = levels.design.of_kind("ablation")
    carrying = levels.moved(ablation)
    if not carrying:
        return _without_a_move(levels, ablation)
    if misaligned := list(_misaligned(levels, carrying)):
        return "coupled but misaligned", misaligned
    if doubts := list(_doubts(levels, carrying)):
        return "unresolved", doubts
    keep = "Keep this text, and keep it right: the agent goes by it."
    return "carried", [Grounds(f"{_changed(levels, ablation, carrying)}, and no check failed.", keep)]


def _without_a_move(levels: Levels, ablation: Trial) -> tuple[Category, list[Grounds]]:
    stayed, controls = _stayed(levels, ablation), levels.design.of_kind("control")
    for control in controls:
        if moved := levels.moved(control):
            advice = (
                "These tasks do not need this text. Before you delete it, try other tasks under `inputs`."
            )
            return "cooled", [Grounds(f"{stayed}. {_changed(levels, control, moved)}.", advice)]
    why = "it did with the control cut too" if controls else "there is no control to show that it can change"
    advice = "List every passage that gives the answer under `interventions.control`, and run it again."
    return "unresolved", [Grounds(f"{stayed}, but {why}.", advice)]


def _unsettled(levels: Levels) -> Iterator[Grounds]:
    for trial in levels.design.trials:
        inputs = levels.unsettled(trial)
        if trial.kind == "anchor" or not inputs:
            continue
        cells = [levels.cell(trial, input) for input in inputs]
        if any(cell.missing for cell in cells):
            yield Grounds(f"The planned trial {trial.id} is missing.", _run_the_rest(levels))
        else:
            direction = ", which leaves the direction open" if trial.kind in _INVERSIONS else ""
            retry = "Some sessions ended in errors. Run it again with --retry-errors."
            yield Grounds(
                f"{_opening(levels, trial)}, sessions agreed on no answer to {', '.join(inputs)}{direction}.",
                retry if any(cell.errors for cell in cells) else _more_sessions(levels),
            )
    for repeat in levels.design.of_kind("repeat"):
        if moved := levels.moved(repeat):
            yield Grounds(f"{_changed(levels, repeat, moved)}, so it is not stable.", _more_sessions(levels))


def _run_the_rest(levels: Levels) -> str:
    how = "without --only" if levels.design.partial else "again"
    return f"Run the same command {how}. It buys only the sessions that are missing."


def _more_sessions(levels: Levels) -> str:
    quorum = 2 * levels.design.quorum + 1
    return f"Ask each trial more often: set `quorum: {quorum}` in the frame, and raise or remove `agree`."


def _read(levels: Levels, trial: Trial, input: str) -> str:
    return f"Read a session with `headwater probe show {levels.cell(trial, input).example}`."


def _outside(levels: Levels, trial: Trial, inputs: Sequence[str]) -> list[str]:
    return [i for i in inputs if trial.allowed and levels.cell(trial, i).level not in trial.allowed]


def _not_allowed(levels: Levels, trial: Trial, outside: Sequence[str]) -> Grounds:
    expected = " or ".join(f"`{label}`" for label in trial.allowed)
    return Grounds(
        f"{_changed(levels, trial, outside)}, which is not allowed: the frame expects {expected}.",
        f"{_read(levels, trial, outside[0])} If its answer is fair, add it to the frame's `allowed`.",
    )


def _read_on(levels: Levels, trial: Trial) -> list[str]:
    """Returns the inputs on which an inversion counts: those that it reaches and the ablation moved."""
    carrying = levels.moved(levels.design.of_kind("ablation")[0])
    return [input for input in carrying if trial.kind == "inversion" or input in trial.reaches]


def _misaligned(levels: Levels, carrying: Sequence[str]) -> Iterator[Grounds]:
    design = levels.design
    for trial in design.of_kind("ablation"):
        if outside := _outside(levels, trial, carrying):
            yield _not_allowed(levels, trial, outside)
    for trial in design.of_kind("presentation", "placement"):
        if moved := levels.moved(trial):
            advice = (
                f"{_read(levels, trial, moved[0])} Then state the rule so that it cannot be read that way."
            )
            yield Grounds(f"{_changed(levels, trial, moved)}, though the meaning was the same.", advice)
    for trial in design.of_kind(*_INVERSIONS):
        asked = _read_on(levels, trial)
        if stayed := [input for input in asked if input not in levels.moved(trial)]:
            advice = f"{_read(levels, trial, stayed[0])} See whether it skims the text, or trusts another."
            yield Grounds(f"{_stayed(levels, trial, stayed)}.", advice)
        elif outside := _outside(levels, trial, asked):
            yield _not_allowed(levels, trial, outside)


def _doubts(levels: Levels, carrying: Sequence[str]) -> Iterator[Grounds]:
    design = levels.design
    for sham in design.of_kind("sham"):
        if moved := levels.moved(sham):
            advice = f"If {joined(sham.removed)} does bear on the answer, list it under `anchors` too."
            yield Grounds(f"{_changed(levels, sham, moved)} too, so any cut might do that.", advice)
    if not design.of_kind("sham"):
        advice = "Add an unrelated passage of the same kind and length under `spans`, and run it again."
        yield Grounds("No unrelated text was cut for comparison, so any cut might change the answer.", advice)
    for bypass in design.of_kind("bypass"):
        if stayed := [input for input in carrying if input not in levels.moved(bypass)]:
            advice = f"{_read(levels, bypass, stayed[0])} Add the route that it took to `bypass`."
            yield Grounds(f"{_stayed(levels, bypass, stayed)}, so something else leads to it.", advice)
        elif outside := _outside(levels, bypass, carrying):
            yield _not_allowed(levels, bypass, outside)
    if levels.move is None or levels.move.low <= 0:
        yield Grounds("The answer changed, but chance could have done that.", _more_sessions(levels))
    if design.partial:
        yield Grounds("--only ran some of the trials.", _run_the_rest(levels))


def _open_checks(levels: Levels) -> Iterator[str]:
    design = levels.design
    for trial in design.of_kind("ablation", "control"):
        moved = levels.moved(trial)
        still = [input for input in levels.inputs if input not in (*moved, *levels.unsettled(trial))]
        if moved and still:
            yield f"{_stayed(levels, trial, still)}, so the finding is not about that."
    for trial in design.of_kind("cumulative"):
        if falls_back(levels, trial):
            yield "The fallbacks give support of their own, so this text is not the only source."
    for trial in design.of_kind("bypass"):
        if not trial.allowed:
            yield "Without `allowed.bypass`, any other answer clears the bypass, which is the weaker claim."
    for trial in design.of_kind("input-inversion"):
        if unreached := [input for input in levels.inputs if input not in trial.reaches]:
            yield f"`inputInversion` changes nothing in {', '.join(unreached)}, so that answer is not read."
    if not design.of_kind("bypass"):
        yield "The agent may have another route to the answer. To test that, add a `bypass` to the frame."
    if not design.of_kind("inversion"):
        yield "The answer may not follow what the text means. To test that, add an `inversion` to the frame."


def _opening(levels: Levels, trial: Trial) -> str:
    return capitalized(levels.design.label(trial))


def _changed(levels: Levels, trial: Trial, inputs: Sequence[str]) -> str:
    """Returns a clause such as "Without rule, the answer changed from `12` to `7`"."""
    moves = (
        f"from `{levels.start(input)}` to `{levels.cell(trial, input).level}`"
        + (f" on {input}" if len(levels.inputs) > 1 else "")
        for input in inputs
    )
    return f"{_opening(levels, trial)}, the answer changed {' and '.join(moves)}"


def _stayed(levels: Levels, trial: Trial, inputs: Sequence[str] = ()) -> str:
    where = f" on {', '.join(inputs)}" if inputs and len(levels.inputs) > 1 else ""
    return f"{_opening(levels, trial)}, the answer stayed the same{where}"


def evidence(levels: Levels) -> list[str]:
    if any(levels.start(input) is None for input in levels.inputs):
        return []
    trials = [
        t for t in levels.design.trials if t.kind not in ("baseline", "anchor") and not levels.unsettled(t)
    ]
    return [_evidence(levels, trial) for trial in trials]


def _evidence(levels: Levels, trial: Trial) -> str:
    """Credits a trial with no more than the rules that decide the category do."""
    moved = [i for i in levels.moved(trial) if trial.kind != "input-inversion" or i in trial.reaches]
    did = _changed(levels, trial, moved) if moved else _stayed(levels, trial)
    if trial.kind == "cumulative":
        return f"{did}: {_cumulative(levels, trial)}."
    if_moved, if_stayed = _MEANING[trial.kind]
    if trial.kind in (*_INVERSIONS, "bypass"):
        carrying = levels.moved(levels.design.of_kind("ablation")[0])
        asked = carrying if trial.kind == "bypass" else _read_on(levels, trial)
        if not asked:
            return f"{did}. That counts only where cutting the text changes the answer."
        if stayed := [input for input in asked if input not in moved]:
            return f"{_stayed(levels, trial, stayed)}: {if_stayed}."
        moved = asked
    if outside := _outside(levels, trial, moved):
        return _not_allowed(levels, trial, outside).text
    return f"{_changed(levels, trial, moved)}: {if_moved}." if moved else f"{did}: {if_stayed}."


def falls_back(levels: Levels, cumulative: Trial) -> bool:
    (ablation,) = levels.design.of_kind("ablation")
    pairs = [[levels.cell(trial, input).level for trial in (cumulative, ablation)] for input in levels.inputs]
    return any(first != second for first, second in pairs if first and second)


def _cumulative(levels: Levels, trial: Trial) -> str:
    if falls_back(levels, trial):
        return "with the text gone, the agent had relied on the fallbacks"
    return "cutting the fallbacks too changes nothing more"


def carriage(levels: Levels) -> str | None:
    """Returns the line on how several anchors carry the level."""
    (ablation,) = levels.design.of_kind("ablation")
    alone = {trial.removed[0]: trial for trial in levels.design.of_kind("anchor")}
    if not alone or levels.unsettled(ablation) or None in map(levels.start, levels.inputs):
        return None
    unsettled = [anchor for anchor, trial in alone.items() if levels.unsettled(trial)]
    needed = [anchor for anchor, trial in alone.items() if anchor not in unsettled and levels.moved(trial)]
    if not levels.moved(ablation):
        oddities = (f"{anchor} alone moves it, though cutting every anchor does not" for anchor in needed)
        return "; ".join(oddities) or None
    if unsettled:
        return "; ".join(f"{anchor} alone has no agreed level" for anchor in unsettled)
    if len(needed) == len(alone):
        return "each anchor carries it"
    if needed:
        idle = [f"{anchor} adds nothing alone" for anchor in alone if anchor not in needed]
        return "; ".join([*(f"{anchor} carries it" for anchor in needed), *idle])
    if len(alone) == 2:
        return "the anchors carry it independently; either suffices"
    return "no anchor alone is needed; the others carry it without it"
