"""From a run's records to its tree of answers, its causes and the one next question."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.campaign.campaign import Campaign
from harness.campaign.conditions import upstream_in
from harness.campaign.config import TUNING
from harness.campaign.records import Run
from harness.common.errors import Refused
from harness.results.estimate import recorded_costs
from harness.results.result import RunResult, load_result, read_result
from harness.runner.budget import reservation_usd
from harness.store.store import Store
from harness.studies.diagnose.case import ComparisonCase, case_of, is_held_out
from harness.studies.diagnose.graph import Graph, Node
from harness.studies.diagnose.questions import evidence_for, root_question
from harness.studies.diagnose.steps import NextStep, Terms, next_step

CAUSES = {
    "broken-oracle": "an oracle is broken",
    "not-delivered": "the layer did not arrive",
    "outages": "sessions were lost to outages",
    "unfinished": "the run is not finished",
    "impossible-base": "the base is zero by construction",
    "saturated": "the base is saturated",
    "unused": "a layer went unused",
    "capped": "limits cut sessions off",
    "no-answer": "answers could not be read",
    "unpassable": "almost nothing passes in either arm",
    "did-not-recur": "it did not recur on fresh sessions",
    "selected": "the tuned gain was the best of several tries",
    "other-tasks": "tuning gained on other tasks",
    "one-probe": "one probe makes most of the difference",
    "too-few-sessions": "there were too few sessions",
}
"""In the order of mending: to mend a later one is wasted while an earlier one stands."""
_FAULTS = ("broken-oracle", "not-delivered", "outages", "unfinished")
_HEADROOM_USD = 10.0


@dataclass(frozen=True)
class Diagnosis:
    case: ComparisonCase
    graph: Graph
    causes: Sequence[Node]
    """The atomic questions that were answered "no", the one to mend first at the front."""
    selected: Node | None
    """The question that the next step follows from."""
    step: NextStep


def why_not(run_result: RunResult) -> str | None:
    """Why this run cannot be diagnosed."""
    if not run_result.comparisons:
        return "it registered no comparison"
    if is_held_out(run_result.run) and not run_result.complete:
        return "it is on the held-out set, which stays unread until `headwater probe final` is complete"
    return None


def diagnose(store: Store, run_result: RunResult, campaign: Campaign | None = None) -> list[Diagnosis]:
    """One for each registered comparison. Without the campaign, prices come from recorded sessions alone."""
    run = run_result.run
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
    """Earlier looks are slow to count, and matter only to a gain."""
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
    usd = fmean(costs) if costs else campaign.config.tiers[tier].session_cost_usd
    headroom = reservation_usd(campaign, tier) if run.mode == "live" else 0.0
    rows = Counter(probe.action for probe in campaign.in_set(TUNING))
    return Terms(usd, headroom, rows or own, seed, campaign.config)
