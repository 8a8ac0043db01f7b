"""Turns a run's records into a tree of questions and answers, its causes and the one next question."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from harness.campaign.api_variables import upstream_in
from harness.campaign.campaign import Campaign
from harness.campaign.config import TUNING
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.results.estimate import first_estimate, recorded_costs
from harness.results.result import RunResult, load_result, read_result
from harness.runner.budget import headroom_usd
from harness.store.store import Store
from harness.studies.diagnose.evidence import (
    ArmRecords,
    ComparisonCase,
    arrived,
    caps,
    case_of,
    covered,
    enough,
    is_held_out,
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
from harness.studies.diagnose.graph import MOST_CHILDREN, Evidence, Graph, Node, Question
from harness.studies.diagnose.steps import NextStep, Terms, next_step

_USED = "used:"
_WHY_USED = "A layer that the agent never uses can change little."
_ARRIVED = Question(
    "arrived", "Did sessions begin with their layers?", "An arm without its layer is the base again."
)
_ROOM = Question("room", "Was there room to gain?", "A base that nearly always passes cannot be beaten.")
_ENOUGH = Question("sessions", "Were there enough sessions?", "A wide interval hides a real gain.")
_SOUND = Question(
    "sound",
    "Was the measurement sound?",
    "A faulty instrument gives any result.",
    (
        Question(
            "oracles", "Did the grading commands work?", "A session with a broken oracle does not count."
        ),
        Question(
            "machinery", "Were sessions free of outages?", "A session lost to an outage does not count."
        ),
        Question(
            "caps", "Did sessions finish within their limits?", "A session that a limit cuts off fails."
        ),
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
        Question("limits", "Did the change keep sessions within limits?", "Extra steps can run into a cap."),
        _SPREAD,
    ),
)
_TUNED = Question(
    "tuned",
    "Was the tuned gain a fair promise?",
    "A gain that was overstated, or was about other tasks, will not recur.",
    (
        Question(
            "unselected", "Was it measured at the first try?", "The best of several tries overstates a gain."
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

CAUSES = {
    "broken-oracle": "a grading command (an oracle) is broken",
    "not-delivered": "sessions began without the layer",
    "outages": "sessions were lost to outages",
    "unfinished": "the run is not finished",
    "impossible-base": "the tasks cannot be done without the layer",
    "saturated": "the tasks are too easy to show a gain",
    "unused": "a layer went unused",
    "capped": "limits cut sessions off",
    "no-answer": "answers could not be read",
    "unpassable": "almost nothing passes either way",
    "did-not-recur": "it did not recur on fresh sessions",
    "selected": "the tuned gain was the best of several tries",
    "other-tasks": "tuning gained on other tasks",
    "one-probe": "one probe makes most of the difference",
    "too-few-sessions": "there were too few sessions",
}
"""The causes, in the order to fix them. Fixing a later one is wasted while an earlier one stands."""
_FAULTS = ("broken-oracle", "not-delivered", "outages", "unfinished")
_HEADROOM_USD = 1.0


def root_question(case: ComparisonCase) -> Question:
    result, subject = case.result, case.run.plan.place(case.result.treated.arm)
    subject += f" ({result.comparison.label})" if result.comparison.label else ""
    given = (_ARRIVED, _used(case.layers)) if case.layers else (_ARRIVED,)
    reach = Question("reach", "Did the layer reach the agent?", "Else it caused nothing.", given)
    reach = reach if case.layers else _ARRIVED
    why = "The answer says what to do next."
    if result.verdict == "gain":
        return Question(
            "gain", f"How far can the gain {subject} be trusted?", why, (reach, _SPREAD, _RECURS, _SOUND)
        )
    if result.verdict == "loss" and not case.tuned:
        return Question(
            "loss", f"Why did fewer sessions pass {subject}?", why, (reach, _LOST, _RECURS, _SOUND)
        )
    if case.tuned:
        text = f"Why did the gain from tuning not show on the held-out probes {subject}?"
        return Question("not-held", text, why, (_TUNED, reach, _ROOM, _ENOUGH, _SOUND))
    text = f"Why is there no {'detectable effect' if result.verdict else 'verdict'} {subject}?"
    return Question("no-effect", text, why, (*given, _ROOM, _ENOUGH, _SOUND))


def _used(layers: Sequence[str], key: str = "used", text: str = "Was each layer used?") -> Question:
    if len(layers) == 1:
        return Question(f"{_USED}{layers[0]}", f"Was `{layers[0]}` used?", _WHY_USED)
    size = -(-len(layers) // MOST_CHILDREN)
    groups = [layers[at : at + size] for at in range(0, len(layers), size)]
    parts = [_used(group, f"from-{group[0]}", f"Was each of `{', '.join(group)}` used?") for group in groups]
    return Question(key, text, _WHY_USED, parts)


def evidence_for(question: Question, case: ComparisonCase) -> list[Evidence]:
    """Returns this run's answer, then those of the other runs that asked the same."""
    if question.key in _OF_THIS_RUN:
        return [_OF_THIS_RUN[question.key](case)]
    check = _OF_ANY_RUN.get(question.key) or partial(layer_used, question.key.removeprefix(_USED))
    # Sessions that are counted already take no side a second time.
    again = [replace(check(s), answer=None, cause=None, finding="counted already") for s in case.shared]
    return [check(case.sample), *map(check, case.independent), *again]


@dataclass(frozen=True)
class Diagnosis:
    case: ComparisonCase
    graph: Graph
    causes: Sequence[Node]
    """The atomic questions that were answered "no", the one to fix first at the front."""
    selected: Node | None
    """The question that the next step follows from."""
    step: NextStep


def why_not(run_result: RunResult) -> str | None:
    """Returns why this run cannot be diagnosed."""
    if not run_result.comparisons:
        return "it registered no comparison"
    if is_held_out(run_result.run) and not run_result.complete:
        return "it is on the held-out set, which stays unread until `headwater probe final` is complete"
    return None


def diagnose(store: Store, run_result: RunResult, campaign: Campaign | None = None) -> list[Diagnosis]:
    """Diagnoses each registered comparison. Without the campaign, prices come from recorded sessions
    alone."""
    run = run_result.run
    if run.plan.factors:
        raise Refused(
            f"Run {run.id} is an audit, and `headwater probe report` gives its reason for each layer. "
            "To look into one layer, `headwater probe run --layer NAME` makes a run that can be diagnosed."
        )
    if why := why_not(run_result):
        raise Refused(f"Run {run.id} cannot be diagnosed: {why}. `headwater probe status` lists the others.")
    runs = sorted(store.runs(run.scope), key=lambda other: (other.created, other.id))
    others = [_run_result(store, other) for other in runs if _bears_on(run, other)]
    terms = _terms(store, run, runs, campaign)
    return [diagnosis_of(case_of(run_result, result, others), terms) for result in run_result.comparisons]


def diagnosis_of(case: ComparisonCase, terms: Terms) -> Diagnosis:
    graph = Graph(root_question(case))
    for leaf in graph.leaves:
        graph.answer(leaf, evidence_for(leaf.question, case))
    order = list(CAUSES)
    if case.result.verdict is None:
        # Below the minimum there is no verdict to explain, whatever else is so.
        order.sort(key=lambda cause: (cause not in _FAULTS, cause != "too-few-sessions"))
    causes = [leaf for leaf in graph.leaves if leaf.answer is False]
    causes.sort(key=lambda leaf: order.index(leaf.evidence[0].cause or ""))
    still_open = [leaf for leaf in graph.leaves if leaf.status != "resolved"]
    selected = next(iter([*causes, *still_open]), None)
    return Diagnosis(case, graph, causes, selected, next_step(case, selected, terms))


def _bears_on(run: Run, other: Run) -> bool:
    return other.id != run.id and (is_held_out(run) or not other.probes.keys().isdisjoint(run.probes))


def _run_result(store: Store, run: Run) -> RunResult:
    """Reads a run, and counts its earlier looks only for a gain, because that is slow."""
    run_result = read_result(run, store.records(run))
    return load_result(store, run) if any(r.verdict == "gain" for r in run_result.comparisons) else run_result


def _terms(store: Store, run: Run, runs: Sequence[Run], campaign: Campaign | None) -> Terms:
    seed, tier = 1 + max(each.plan.seed for each in runs), run.plan.tier
    upstream = run.conditions.upstream if run.mode == "live" else upstream_in(os.environ)
    costs = recorded_costs(store, tier, run.conditions.replace(upstream=upstream))
    own = Counter(facts.action for facts in run.probes.values())
    if campaign is None or tier not in campaign.config.tiers:
        tuning = {
            id: facts.action for each in runs for id, facts in each.probes.items() if facts.set == TUNING
        }
        return Terms(fmean(costs) if costs else None, _HEADROOM_USD, Counter(tuning.values()) or own, seed)
    usd = fmean(costs) if costs else first_estimate(campaign.config, tier).usd
    headroom = headroom_usd(campaign) if run.mode == "live" else 0.0
    rows = Counter(probe.action for probe in campaign.in_set(TUNING))
    return Terms(usd, headroom, rows or own, seed, campaign.config)
