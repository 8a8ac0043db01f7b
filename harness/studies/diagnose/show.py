"""A diagnosis in words and as JSON: its conclusion, its tree and its next question."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from harness.common.text import capitalized, joined, plural
from harness.report.blocks import Block, Bullet, Bullets, Heading, Paragraph, Table, Tone, Verbatim
from harness.report.run_report import comparison_json
from harness.report.text import dollars
from harness.studies.diagnose.diagnosis import CAUSES, Diagnosis
from harness.studies.diagnose.evidence import ComparisonCase, at_stake
from harness.studies.diagnose.graph import Graph, Node, Propagation, asks_for_explanation, atomicity
from harness.studies.diagnose.steps import NextStep

_WORDS = {True: "Yes", False: "No", None: "Not known"}
_EVIDENCE = {"low": "thin", "medium": "fair", "high": "ample"}
_SHOWN_BY_A_SESSION = ("broken-oracle", "not-delivered", "outages", "unused", "capped", "no-answer")


def foremost(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    """Returns the diagnosis that most needs explaining: a loss, then whatever is no gain."""
    return min(diagnoses, key=lambda d: (d.case.result.verdict != "loss", d.case.result.verdict == "gain"))


def name_of(diagnosis: Diagnosis) -> str:
    comparison = diagnosis.case.result.comparison
    return comparison.label or comparison.treated


def conclusion(diagnosis: Diagnosis) -> str:
    case, root = diagnosis.case, diagnosis.graph.root
    if diagnosis.causes:
        evidence = diagnosis.causes[0].evidence[0]
        return f"{capitalized(CAUSES[evidence.cause or ''])}: {evidence.finding}."
    if diagnosis.selected:
        is_enough = any(leaf.question.key == "sessions" and leaf.answer for leaf in diagnosis.graph.leaves)
        ruled_out = f"The run rules out {at_stake(case)}. " * is_enough
        return (
            f"{ruled_out}Nothing is wrong so far, but this is not known: {diagnosis.selected.question.text}"
        )
    if root.id in ("gain", "loss"):
        return f"Nothing is wrong: the {root.id} is spread over the probes, and other runs repeat it."
    return f"Nothing is wrong with the run: on these probes, it rules out {at_stake(case)}."


def one_diagnosis_blocks(diagnosis: Diagnosis) -> list[Block]:
    root, case = diagnosis.graph.root, diagnosis.case
    causes = list(dict.fromkeys(CAUSES[node.evidence[0].cause or ""] for node in diagnosis.causes))
    return [
        Heading(root.question.text),
        Paragraph(conclusion(diagnosis), "strong"),
        *([Paragraph(f"Once that is fixed, these remain: {'; '.join(causes[1:])}.")] if causes[1:] else []),
        Paragraph(f"Passed: {_passes(case)}."),
        *([Paragraph(f"In tuning (run {case.tuned.run.id}): {_passes(case.tuned)}.")] if case.tuned else []),
        Paragraph(_confidence(root)),
        Heading("What was checked"),
        Bullets([_item(child) for child in root.children]),
    ]


def others_blocks(diagnoses: Sequence[Diagnosis]) -> list[Block]:
    rows = [[name_of(d), d.case.result.verdict or "none", conclusion(d)] for d in diagnoses]
    hint = "`headwater probe diagnose --comparison NAME` explains one of them in full."
    table = Table(["Comparison", "Verdict", "Why"], rows)
    return [Heading("The other comparisons"), table, Paragraph(hint, "quiet")] if rows else []


def next_blocks(diagnosis: Diagnosis) -> list[Block]:
    step = diagnosis.step
    return [
        Heading("What to do next"),
        Paragraph(f"The next question is: {step.question}"),
        Paragraph(f"{step.first} Then run:" if step.first else "To answer it, run:"),
        Verbatim(f"  {step.command}"),
        Paragraph(_price(step, live=diagnosis.case.run.mode == "live")),
    ]


def _passes(case: ComparisonCase) -> str:
    sides = (case.result.treated, case.result.base)
    return ", ".join(
        f"{side.count.passes} of {side.count.n} {case.run.plan.place(side.arm)}" for side in sides
    )


def _price(step: NextStep, *, live: bool) -> str:
    if not step.sessions:
        return "That is free."
    cost = "" if step.usd is None else f", for about {dollars(step.usd)}{'' if live else ' with --live'}"
    return f"That runs {plural(step.sessions, 'new session')}{cost}."


def _confidence(root: Node) -> str:
    trust = root.confidence
    grounds = [
        f"the evidence is {_EVIDENCE[trust.evidence]}",
        "every question below is answered"
        if trust.completeness == "complete"
        else "some questions stay open",
    ]
    if trust.conflicting or trust.corroborating:
        grounds.append(f"another run {'disagrees' if trust.conflicting else 'agrees'}")
    return f"Confidence in this diagnosis is {trust.conclusion}: {joined(grounds)}."


def _item(node: Node) -> Bullet:
    head = f"{node.question.text} {_WORDS[node.answer]}"
    tone: Tone = "plain" if node.answer else "warning" if node.answer is None else "bad"
    if node.children:
        # "How" and "why" take no yes or no.
        text = node.question.text if asks_for_explanation(node.question) else f"{head}."
        return Bullet(text, [_item(child) for child in node.children], tone)
    own, *others = node.evidence
    behind = []
    if own.cause in _SHOWN_BY_A_SESSION and own.sessions:
        behind.append(Bullet(f"To read one: headwater probe show {own.sessions[0]}", tone="quiet"))
    for other in others:
        if other.answer is not None and other.run in node.confidence.conflicting:
            behind.append(Bullet(f"Run {other.run} disagrees: {other.finding}.", tone="warning"))
        elif other.answer is not None and other.run in node.confidence.corroborating:
            behind.append(Bullet(f"Run {other.run} agrees: {other.finding}.", tone="quiet"))
    return Bullet(f"{head}: {own.finding}.", behind, tone)


def diagnosis_json(diagnosis: Diagnosis) -> dict[str, Any]:
    graph, step, tuned = diagnosis.graph, diagnosis.step, diagnosis.case.tuned
    causes = list(dict.fromkeys(node.evidence[0].cause for node in diagnosis.causes))
    selected = diagnosis.selected.id if diagnosis.selected else None
    return {
        "name": name_of(diagnosis),
        "comparison": comparison_json(diagnosis.case.result),
        "tuned": tuned and {"run": tuned.run.id, "layers": tuned.layers, **comparison_json(tuned.result)},
        "question": graph.root.question.text,
        "conclusion": conclusion(diagnosis),
        "cause": causes[0] if causes else None,
        "causes": causes,
        "tree": _node(graph.root),
        "next": {
            "node": selected,
            "question": step.question,
            "first": step.first or None,
            "command": step.command,
            "sessions": step.sessions,
            "estimated_usd": step.usd,
        },
        "diagnostics": {
            "selectedChildNodeId": selected,
            **_decomposition(graph),
            **_propagation(graph.propagations[-1] if graph.propagations else None),
            "propagations": [_propagation(each) for each in graph.propagations],
            **_interaction(graph.root),
        },
    }


def _node(node: Node) -> dict[str, Any]:
    return {
        "id": node.id,
        "question": node.question.text,
        "why": node.question.why,
        "atomicity": atomicity(node.question)[0],
        "status": node.status,
        "answer": node.answer,
        **_confidence_json(node),
        "evidence": [asdict(evidence) for evidence in node.evidence],
        "children": [_node(child) for child in node.children],
    }


def _confidence_json(node: Node) -> dict[str, str]:
    trust = node.confidence
    return {
        "evidenceConfidence": trust.evidence,
        "completeness": trust.completeness,
        "conclusionConfidence": trust.conclusion,
    }


def _decomposition(graph: Graph) -> dict[str, Any]:
    root, nodes = graph.root, list(graph.root.walk())
    assessment, reason = atomicity(root.question)
    unsplit = [leaf.id for leaf in graph.leaves if atomicity(leaf.question)[0] == "composite"]
    stopped = (
        f"too few sound children for {', '.join(unsplit)}" if unsplit else "every question left is atomic"
    )
    return {
        "atomicityAssessment": assessment,
        "atomicityReason": reason,
        "atomicityDecisionReason": f"{'split' if root.children else 'asked as it stands'}, since {reason}",
        "decompositionAttempted": graph.proposed > 0,
        "decompositionAccepted": bool(root.children),
        "decompositionPerformed": bool(root.children),
        "decompositionDepth": max(len(node.ancestors()) for node in nodes),
        "decompositionStoppedReason": stopped,
        "proposedChildCount": graph.proposed,
        "acceptedChildCount": len(nodes) - 1,
        "rejectedChildren": [asdict(rejected) for rejected in graph.rejected],
        "childQualitySummary": {"accepted": len(nodes) - 1, **Counter(r.reason for r in graph.rejected)},
        "childUnknownCount": len(root.children),
        "childNodeIds": [child.id for child in root.children],
    }


def _propagation(step: Propagation | None) -> dict[str, Any]:
    return {
        "propagationPerformed": step is not None,
        "resolvedChildNodeId": step and step.child,
        "parentNodeId": step and step.parent,
        "parentStatusBefore": step and step.status[0],
        "parentStatusAfter": step and step.status[1],
        "parentConfidenceBefore": step and step.confidence[0],
        "parentConfidenceAfter": step and step.confidence[1],
        "affectedAncestorIds": list(step.ancestors) if step else [],
        "nextSelectedSibling": step and step.next_sibling,
        "parentResolved": step is not None and step.status[1] == "resolved",
    }


def _interaction(root: Node) -> dict[str, Any]:
    trust = root.confidence
    agree, disagree, again = len(trust.corroborating), len(trust.conflicting), len(trust.duplicate)
    alone = sum(
        child.status == "resolved" and not (child.confidence.corroborating or child.confidence.conflicting)
        for child in root.children
    )
    return {
        **_confidence_json(root),
        "corroboratingBranchCount": agree,
        "conflictingBranchCount": disagree,
        "duplicateEvidenceCount": again,
        "independentBranchCount": alone,
        "interactionSummary": f"other runs: {agree} agree, {disagree} disagree, {again} share sessions",
        "confidenceAdjustmentReason": trust.reason,
    }
