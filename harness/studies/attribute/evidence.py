"""What each trial showed, in words. Nothing here decides a category."""

from collections.abc import Sequence

from harness.studies.attribute.design import Trial, TrialKind
from harness.studies.attribute.levels import Levels

_MEANING: dict[TrialKind, tuple[str, str]] = {
    "repeat": ("the level is unstable at this quorum", "the level recurred"),
    "ablation": ("the anchors influenced the outcome", "the anchors have no operative influence here"),
    "sham": ("the model responds to other text of this kind", "the ablation's change is more specific"),
    "presentation": ("wording drives the observation", "the tested wording change is invariant"),
    "placement": ("the span's place drives the observation", "the tested move is invariant"),
    "inversion": ("the answer responds to the anchors' sense", "the answer ignores the anchors' sense"),
    "input-inversion": ("the answer responds to what is asked", "the answer ignores what is asked"),
    "bypass": ("cutting the connection changes the outcome", "something else still gives the outcome"),
    "control": ("the model can move", "the model or the task is insensitive"),
}


def change(levels: Levels, trial: Trial, inputs: Sequence[str]) -> str:
    """Such as "from 12 to 7", with the input where there are several."""
    return "; ".join(
        f"from `{levels.start(input)}` to `{levels.cell(trial, input).level}`"
        + (f" on {input}" if len(levels.inputs) > 1 else "")
        for input in inputs
    )


def evidence(levels: Levels) -> list[str]:
    if any(levels.start(input) is None for input in levels.inputs):
        return []
    lines = []
    for trial in levels.design.trials:
        if trial.kind in ("baseline", "anchor") or levels.unsettled(trial):
            continue
        moved = [i for i in levels.moved(trial) if trial.kind != "input-inversion" or i in trial.reaches]
        did = f"moved it {change(levels, trial, moved)}" if moved else "left the level"
        meaning = (
            _cumulative(levels, trial) if trial.kind == "cumulative" else _MEANING[trial.kind][not moved]
        )
        lines.append(f"{trial.id} {did}: {meaning}.")
    return lines


def falls_back(levels: Levels, cumulative: Trial) -> bool:
    (ablation,) = levels.design.of_kind("ablation")
    pairs = [[levels.cell(trial, input).level for trial in (cumulative, ablation)] for input in levels.inputs]
    return any(first != second for first, second in pairs if first and second)


def _cumulative(levels: Levels, trial: Trial) -> str:
    if falls_back(levels, trial):
        return "once the anchors were cut, support moved to the fallbacks"
    return "cutting the fallbacks too adds nothing to the ablation"


def carriage(levels: Levels) -> str | None:
    """The line on how several anchors carry the level."""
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
