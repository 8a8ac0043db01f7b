"""The questions that each kind of result raises, and what answers each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from harness.studies.diagnose.case import ArmRecords, ComparisonCase
from harness.studies.diagnose.evidence import (
    arrived,
    caps,
    covered,
    enough,
    layer_used,
    machinery,
    oracles,
    passable,
    readable,
    recurs,
    room,
    spread,
    unselected,
    within_caps,
)
from harness.studies.diagnose.graph import MOST_CHILDREN, Evidence, Question

_USED = "used:"
_WHY_USED = "A layer that the agent never reaches for can change little."
_ARRIVED = Question("arrived", "Did the layer arrive?", "An arm without its layer is the base again.")
_ROOM = Question("room", "Was there room to gain?", "A base that nearly always passes cannot be beaten.")
_ENOUGH = Question("sessions", "Were there enough sessions?", "A wide interval hides a real gain.")
_SOUND = Question(
    "sound",
    "Was the measurement sound?",
    "A faulty instrument gives any result.",
    (
        Question("oracles", "Did the oracles work?", "A session with a broken oracle does not count."),
        Question("machinery", "Did the machinery hold?", "A session lost to an outage does not count."),
        Question("caps", "Did sessions end by themselves?", "A session that a limit cuts off fails."),
        Question("answers", "Could the answers be read?", "A hedge fails, however right its reasoning."),
        Question("passable", "Could the probes be passed?", "Where nothing passes, the arms cannot differ."),
    ),
)
_SPREAD = Question("spread", "Is the difference spread over probes?", "One probe speaks for itself alone.")
_RECURS = Question("recurs", "Does it recur on fresh sessions?", "One verdict in twenty is a fluke.")
_LOST = Question(
    "lost",
    "How were the passes lost?",
    "The way that they were lost says what to change.",
    (
        Question("limits", "Did the layer keep sessions within limits?", "Extra steps can run into a cap."),
        _SPREAD,
    ),
)
_TUNED = Question(
    "tuned",
    "Was the tuned gain a fair promise?",
    "A gain that was flattered, or was about other tasks, cannot hold out.",
    (
        Question(
            "unselected", "Was it measured at the first try?", "The best of several tries is flattered."
        ),
        Question("covered", "Did tuning gain on this kind of task?", "A pooled gain may lie in other rows."),
    ),
)
_OF_ANY_RUN: dict[str, Callable[[ArmRecords], Evidence]] = {
    "arrived": arrived,
    "room": room,
    "oracles": oracles,
    "machinery": machinery,
    "caps": caps,
    "answers": readable,
    "passable": passable,
}
_OF_THIS_RUN: dict[str, Callable[[ComparisonCase], Evidence]] = {
    "sessions": enough,
    "limits": within_caps,
    "spread": spread,
    "recurs": recurs,
    "unselected": unselected,
    "covered": covered,
}


def root_question(case: ComparisonCase) -> Question:
    result, arm = case.result, case.run.plan.arm(case.result.treated.arm)
    subject = f"scenario {arm.name}" if arm.scenario == arm.name else " with ".join(case.layers)
    subject += f" ({result.comparison.label})" if result.comparison.label else ""
    used = _used(case.layers)
    reach = Question("reach", "Did the layer reach the agent?", "Else it caused nothing.", (_ARRIVED, used))
    why = "The answer says what to do next."
    if result.verdict == "gain":
        return Question(
            "gain", f"How far can the gain of {subject} be trusted?", why, (reach, _SPREAD, _RECURS, _SOUND)
        )
    if result.verdict == "loss" and not case.tuned:
        return Question("loss", f"Why did {subject} do worse?", why, (reach, _LOST, _RECURS, _SOUND))
    if case.tuned:
        text = f"Why did the tuned gain not hold out for {subject}?"
        return Question("not-held", text, why, (_TUNED, reach, _ROOM, _ENOUGH, _SOUND))
    text = f"Why did {subject} {'show no effect' if result.verdict else 'get no verdict'}?"
    return Question("no-effect", text, why, (_ARRIVED, used, _ROOM, _ENOUGH, _SOUND))


def _used(layers: Sequence[str], key: str = "used", text: str = "Was each layer used?") -> Question:
    if len(layers) == 1:
        return Question(f"{_USED}{layers[0]}", f"Was `{layers[0]}` used?", _WHY_USED)
    size = -(-len(layers) // MOST_CHILDREN)
    groups = [layers[at : at + size] for at in range(0, len(layers), size)]
    parts = [_used(group, f"from-{group[0]}", f"Was each of `{', '.join(group)}` used?") for group in groups]
    return Question(key, text, _WHY_USED, parts)


def evidence_for(question: Question, case: ComparisonCase) -> list[Evidence]:
    """This run's answer, then those of the other runs that asked the same."""
    if question.key in _OF_THIS_RUN:
        return [_OF_THIS_RUN[question.key](case)]
    check = _OF_ANY_RUN.get(question.key) or partial(layer_used, question.key.removeprefix(_USED))
    # Sessions that are counted already take no side a second time.
    again = [replace(check(s), answer=None, cause=None, finding="counted already") for s in case.shared]
    return [check(case.sample), *map(check, case.independent), *again]
